"""int8 convolution and dense layers, with VMLADAVA: sixteen products into a core register.

Inputs:   [pixel][input of the window], copied to scratch and padded to whole vectors
Weights:  [eight filters][each tile: a bias for each sum, then [vector][filter]; then a record]
"""

import numpy as np

from midge.dtypes import INT8, INT32, Array
from midge.ir import Expr, setting, table
from midge.isa import Target
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.helium.epilogue import LANES, VectorEpilogue
from midge.kernels.mcu.helium.im2col import COPY_ROWS, FILL_BYTES
from midge.kernels.mcu.helium.microkernel import VECTOR, Microkernel
from midge.kernels.mcu.tiled.epilogue import apply_narrow_clamp
from midge.kernels.mcu.tiled.im2col import ReceptiveField, each_tile, im2col_convolution
from midge.steps import Conv


def convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else _kernel(step, most_pixels=3)


def lean_convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else _kernel(step, most_pixels=1)


def _kernel(step: Conv, most_pixels: int) -> Kernel:
    layer = im2col_convolution(step)
    epilogue, depth = VectorEpilogue(layer), layer.depth + -layer.depth % VECTOR
    if depth >= 2**16:
        raise Declined("its filters are too long")
    height, width = (3, 2) if min(layer.pixels, most_pixels) >= 3 else (1, LANES)
    microkernel = Microkernel(height, width, depth, layer.outputs % LANES != 0, epilogue)
    weights = table("weights", _packed(layer, microkernel))

    k = KernelBuilder("convolve")
    output, source = operands(k, step.output, [step.input])
    channels, stride = setting("output_channels", layer.outputs), setting("padded_depth", depth)
    if height == 1 and layer.window.is_pointwise and layer.depth == depth:
        with k.loop("pixel", layer.pixels) as pixel:
            k.call(
                microkernel.subroutine(),
                source + pixel * stride,
                weights,
                output + pixel * channels,
                channels,
            )
    else:
        inputs = k.scratch("inputs", INT8, height * depth)

        def im2col(slot: Expr, field: ReceptiveField) -> None:
            to, zero_point = (
                k.point("to", inputs + slot * stride),
                setting("zero_point", layer.zero_point, INT32),
            )
            field.when_padded(k, lambda: k.call(FILL_BYTES, to, zero_point, stride))
            with field.each_patch(k) as patch:
                strides = (patch.stride, patch.source_stride)
                k.call(COPY_ROWS, to + patch.offset, patch.source, patch.length, patch.rows, *strides)

        with each_tile(k, layer, source, height, im2col) as tile:
            places = [tile.place(slot) * channels for slot in range(1, height)]
            k.call(
                microkernel.subroutine(), inputs, weights, output + tile.first * channels, channels, *places
            )
    apply_narrow_clamp(k, layer, output)
    return k.finish()


def _packed(layer: Convolution, microkernel: Microkernel) -> Array:
    spare, width = -layer.outputs % LANES, microkernel.width
    filters = np.pad(layer.filters, [(0, spare), (0, microkernel.depth - layer.depth)])
    vectors = filters.reshape(-1, width, microkernel.depth // VECTOR, VECTOR).swapaxes(1, 2)
    biases = np.pad(layer.folded_bias(), (0, spare)).astype(np.int32).reshape(-1, width)
    words = np.ascontiguousarray(vectors).reshape(len(biases), -1).view("<i4")
    tiles, records = np.hstack([np.tile(biases, microkernel.height), words]), microkernel.epilogue.records
    return np.hstack([tiles.reshape(len(records), -1), records])
