"""Kernels in plain C for any 32-bit core, and the plans that `dsp` and `helium` share with them."""

from midge import steps
from midge.isa import Backend, KernelFamily
from midge.kernels.mcu.tiled.convolution import convolution
from midge.kernels.mcu.tiled.dense import lean_convolution
from midge.kernels.mcu.tiled.depthwise import depthwise
from midge.kernels.mcu.tiled.elementwise import add, lookup, quantize
from midge.kernels.mcu.tiled.matmul import MatrixMultiplier
from midge.kernels.mcu.tiled.mixed_depthwise import mixed_depthwise
from midge.kernels.mcu.tiled.mixed_microkernel import lean_mixed_convolution, mixed_convolution
from midge.kernels.mcu.tiled.reduce import ByteReducer

TILED_KERNELS = KernelFamily(
    "tiled",
    Backend.C,
    {
        steps.Conv: [depthwise, mixed_depthwise, mixed_convolution, convolution],
        steps.Map: [add, quantize, lookup],
        steps.Pool: [ByteReducer().pool],
        steps.Reduce: [ByteReducer().reduce, MatrixMultiplier().matmul],
    },
    lean={steps.Conv: [lean_mixed_convolution, lean_convolution]},
    writes_in_order=True,
)
