"""What a CPU can do: its instructions, and the record that describes it to kernels and printers."""

from midge.isa.simd import Simd
from midge.isa.target import Backend, KernelFamily, Target

__all__ = ["Backend", "KernelFamily", "Simd", "Target"]
