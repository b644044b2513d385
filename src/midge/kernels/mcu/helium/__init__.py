"""Kernels for Helium, the vectors of Cortex-M55 and M85. They are assembly, since gcc spills its vectors."""

from midge import steps
from midge.isa import Backend, KernelFamily
from midge.kernels.mcu.helium.convolution import convolution, lean_convolution
from midge.kernels.mcu.helium.depthwise import depthwise
from midge.kernels.mcu.helium.elementwise import elementwise, lookup, quantize
from midge.kernels.mcu.helium.mixed import lean_mixed_convolution, mixed_convolution
from midge.kernels.mcu.helium.mixed_depthwise import mixed_depthwise
from midge.kernels.mcu.helium.paired_depthwise import paired_depthwise
from midge.kernels.mcu.helium.products import MATRICES, move_back
from midge.kernels.mcu.helium.reduce import LANES, scan
from midge.kernels.mcu.helium.signal import fft_pass, rfft_scatter, rfft_untangle
from midge.kernels.mcu.helium.terms import reduce_terms

HELIUM_KERNELS = KernelFamily(
    "helium",
    Backend.C,
    {
        steps.Conv: [paired_depthwise, depthwise, mixed_depthwise, mixed_convolution, convolution],
        steps.Map: [quantize, elementwise, lookup],
        steps.Pool: [LANES.pool],
        steps.Reduce: [LANES.reduce, MATRICES.matmul, reduce_terms],
        steps.Routine: [fft_pass, rfft_scatter, rfft_untangle, move_back],
        steps.Scan: [scan],
    },
    lean={steps.Conv: [lean_mixed_convolution, lean_convolution]},
    writes_in_order=True,
)
