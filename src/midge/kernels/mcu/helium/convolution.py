"""int8 convolution and dense layers, with VMLADAVA: sixteen products into a core register.

Inputs:   [pixel][input of the window], copied to scratch and padded to whole vectors
Weights:  [eight filters, the even ones first][[tile][vector][filter], the biases, the records].
          For a tile of one pixel the biases come first
"""

import numpy as np

from midge.dtypes import INDEX, INT8, INT32, Array
from midge.ir import Expr, Pointer, const, setting, table
from midge.isa import Target
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.helium.epilogue import EVENS_FIRST, VECTOR, VectorEpilogue, in_lanes
from midge.kernels.mcu.helium.im2col import COPY_ROWS, FILL_BYTES
from midge.kernels.mcu.helium.microkernel import LANES, PIXELS, Microkernel
from midge.kernels.mcu.tiled.byte_copies import window_copiers
from midge.kernels.mcu.tiled.epilogue import apply_narrow_clamp
from midge.kernels.mcu.tiled.im2col import each_tile, im2col_convolution
from midge.steps import Conv


def convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else _kernel(step, most_pixels=PIXELS)


def lean_convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else _kernel(step, most_pixels=1)


def _kernel(step: Conv, most_pixels: int) -> Kernel:
    layer = im2col_convolution(step)
    epilogue, depth = VectorEpilogue(layer), layer.depth + -layer.depth % VECTOR
    if depth >= 2**16:
        raise Declined("its filters are too long")
    height = most_pixels if layer.pixels >= 3 else 1
    microkernel = Microkernel(height, depth, layer.outputs % LANES != 0, epilogue)
    weights, dot = table("weights", _packed(layer, microkernel)), microkernel.subroutine()

    k = KernelBuilder("convolve")
    output, source = operands(k, step.output, [step.input])
    channels, stride = setting("output_channels", layer.outputs), setting("padded_depth", depth)

    def multiply(inputs: Pointer, first: Expr, count: Expr) -> None:
        zero_point = setting("output_zero_point", epilogue.zero_point, INT32)
        k.call(dot, inputs, weights, output + first * channels, channels, zero_point, *[count] * (height > 1))

    if height == 1 and layer.window.is_pointwise and layer.depth == depth:
        with k.loop("pixel", layer.pixels) as pixel:
            multiply(source + pixel * stride, pixel, const(1, INDEX))
    else:
        inputs = k.scratch("inputs", INT8, height * depth)
        copiers = window_copiers(k, layer, inputs, stride, FILL_BYTES, COPY_ROWS)
        with each_tile(k, layer, source, height, *copiers) as tile:
            multiply(inputs, tile.first, tile.count)
    apply_narrow_clamp(k, layer, output)
    return k.finish()


def _packed(layer: Convolution, microkernel: Microkernel) -> Array:
    filters = in_lanes(np.pad(layer.filters, [(0, 0), (0, microkernel.depth - layer.depth)]), EVENS_FIRST)
    vectors = filters.reshape(-1, microkernel.width, microkernel.depth // VECTOR, VECTOR).swapaxes(1, 2)
    words = np.ascontiguousarray(vectors).reshape(len(filters), -1).view("<i4")
    biases = in_lanes(layer.folded_bias(), EVENS_FIRST).astype(np.int32)
    sums = [biases, words] if microkernel.height == 1 else [words, biases]
    return np.hstack([*sums, microkernel.epilogue.records(EVENS_FIRST)])
