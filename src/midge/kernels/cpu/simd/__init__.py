"""Kernels tuned for desktop CPUs. Each is written once, for any register width and dot instruction."""

from midge import steps
from midge.isa import Backend, KernelFamily
from midge.kernels.cpu.simd.byte_sum import byte_sum
from midge.kernels.cpu.simd.convolution import convolution, dense
from midge.kernels.cpu.simd.depthwise import depthwise
from midge.kernels.cpu.simd.elementwise import add, lookup, multiply
from midge.kernels.cpu.simd.fused import fused
from midge.kernels.cpu.simd.matrices import dense_at_run_time, matrices
from midge.kernels.cpu.simd.quantize import quantize
from midge.kernels.cpu.simd.winograd import winograd

SIMD_KERNELS = KernelFamily(
    None,
    Backend.LLVM,
    {
        steps.Conv: [dense_at_run_time, depthwise, winograd, dense, convolution],
        steps.Fused: [fused],
        steps.Map: [add, multiply, quantize, lookup],
        steps.Reduce: [matrices, byte_sum],
    },
)
