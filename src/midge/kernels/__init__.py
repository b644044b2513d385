"""Turns steps into functions.

`generic` has a kernel for every step. The families in `cpu` and `mcu` are tuned, and may decline one.
"""

from midge.kernels.kernel import Kernel
from midge.kernels.select import Choice, select_kernel, select_tuned_kernel

__all__ = ["Choice", "Kernel", "select_kernel", "select_tuned_kernel"]
