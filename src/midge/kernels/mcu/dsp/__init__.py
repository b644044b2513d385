"""Kernels for cores with Arm's 32-bit DSP extension: Cortex-M4, M7 and M33."""

from midge import steps
from midge.isa import Backend, KernelFamily
from midge.kernels.mcu.dsp.add import add
from midge.kernels.mcu.dsp.convolution import convolution
from midge.kernels.mcu.dsp.dense import dense, lean_convolution
from midge.kernels.mcu.dsp.depthwise import depthwise
from midge.kernels.mcu.dsp.elementwise import copy, quantize
from midge.kernels.mcu.dsp.mixed import lean_mixed_convolution, mixed_convolution
from midge.kernels.mcu.dsp.mixed_depthwise import mixed_depthwise
from midge.kernels.mcu.dsp.paired_depthwise import paired_depthwise
from midge.kernels.mcu.dsp.products import MATRICES, dot_products, move_back
from midge.kernels.mcu.dsp.reduce import LANES
from midge.kernels.mcu.dsp.signal import fft_pass, headroom, rfft_scatter, rfft_untangle

DSP_KERNELS = KernelFamily(
    "dsp",
    Backend.C,
    {
        steps.Conv: [paired_depthwise, depthwise, mixed_depthwise, mixed_convolution, dense, convolution],
        steps.Map: [copy, quantize, add],
        steps.Pool: [LANES.pool],
        steps.Reduce: [LANES.reduce, MATRICES.matmul, dot_products],
        steps.Routine: [fft_pass, rfft_scatter, rfft_untangle, headroom, move_back],
    },
    lean={steps.Conv: [lean_mixed_convolution, lean_convolution]},
    writes_in_order=True,
)
