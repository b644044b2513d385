"""Kernels for RISC-V vectors of any length, with no instruction past Zve32x.

Each lane is a channel. A loop takes a *strip* of channels a turn, as many as VSETVLI grants, so neither the
code nor the packed weights depend on the length. They are assembly, which gcc 12 builds as well as clang.
"""

from midge import steps
from midge.isa import Backend, KernelFamily
from midge.kernels.mcu.rvv.convolution import convolution, lean_convolution
from midge.kernels.mcu.rvv.depthwise import depthwise
from midge.kernels.mcu.rvv.elementwise import add
from midge.kernels.mcu.rvv.reduce import LANES

RVV_KERNELS = KernelFamily(
    "rvv",
    Backend.C,
    {
        steps.Conv: [depthwise, convolution],
        steps.Map: [add],
        steps.Pool: [LANES.pool],
        steps.Reduce: [LANES.reduce],
    },
    lean={steps.Conv: [lean_convolution]},
    writes_in_order=True,
)
