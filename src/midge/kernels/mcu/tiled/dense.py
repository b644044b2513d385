"""One pixel by four filters at a time: for dense layers, and for convolutions that must save scratch.

It reads the rows of a window straight from the input. Only one that meets padding is gathered first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from midge.dtypes import INT8, INT32, Array
from midge.ir import Expr, Pointer, const, minimum, setting, table
from midge.isa import Target
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.common.window import each_pixel
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.tiled.convolution import Im2col, gemm_microkernel
from midge.kernels.mcu.tiled.epilogue import ScalarEpilogue
from midge.kernels.mcu.tiled.im2col import each_tile, im2col_convolution
from midge.steps import Conv

# Gives four sums from a row's inputs, its first tile of four by four weights, and its count of tiles.
RowSums: TypeAlias = Callable[[KernelBuilder, Pointer, Expr, Expr], list[Expr]]


def lean_convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else in_fours(step, _in_plain_c)


def _in_plain_c(layer: Convolution, filters: Array) -> RowSums:
    weights = table("weights", filters.reshape(-1, 4, filters.shape[1]).swapaxes(1, 2))

    def row_sums(k: KernelBuilder, x: Pointer, tile: Expr, count: Expr) -> list[Expr]:
        sums = k.array("sums", INT32, 4)
        k.call(gemm_microkernel(1, 4, layer.dtype, INT8), x, weights + tile * 16, sums, count * 4)
        return [sums[index] for index in range(4)]

    return row_sums


def in_fours(step: Conv, pack: Callable[[Convolution, Array], RowSums]) -> Kernel:
    """`pack` gets the filters in fours, each with the weights of its rows cut to a multiple of four."""
    layer = im2col_convolution(step)
    rows = layer.window.rows.size if _reads_in_place(layer) else 1
    length, count = layer.depth // rows, min(layer.outputs, 4)
    if length < 4:
        raise Declined("it needs four adjacent inputs")
    # If the filters do not come in fours, the last four overlap those before.
    starts = np.minimum(np.arange(0, layer.outputs, 4), layer.outputs - count)
    order = (starts[:, None] + np.minimum(np.arange(4), count - 1)).ravel()
    filters, left_over = layer.filters.reshape(-1, rows, length), length % 4
    row_sums = pack(layer, filters[order, :, : length - left_over].reshape(len(order), -1))
    last_weights, epilogue = table("last_weights", filters[:, :, length - left_over :]), ScalarEpilogue(layer)

    k = KernelBuilder("dense")
    output, source = operands(k, step.output, [step.input])
    outputs, fours = setting("outputs", layer.outputs), setting("inputs", length) >> 2
    row_stride = setting("row_stride", layer.window.rows.dilation * layer.window.columns.input * layer.inputs)
    with _each_window(k, layer, source) as (pixel, window), k.loop("start", outputs, step=4) as start:
        first = k.let("first", minimum(start, outputs - count))
        totals = [k.mutable("total", const(0, INT32)) for _ in range(count)]
        with k.loop("row", rows) as row:
            x = k.point("x", window + row * row_stride if rows > 1 else window)
            parts = row_sums(k, x, ((start >> 2) * rows + row) * fours, fours)
            for index, (total, part) in enumerate(zip(totals, parts, strict=False)):
                last = last_weights + ((first + index) * rows + row) * left_over
                for i in range(left_over):
                    part += x[fours * 4 + i].to(INT32) * last[i].to(INT32)
                k.assign(total, total + part)
        for index, total in enumerate(totals):
            k.store(output + (pixel * outputs + first + index), epilogue.for_channel(k, first + index)(total))
    return k.finish()


def _reads_in_place(layer: Convolution) -> bool:
    rows, columns = layer.window
    return not (rows.is_padded or columns.is_padded) and columns.dilation == 1


@contextmanager
def _each_window(k: KernelBuilder, layer: Convolution, source: Pointer) -> Iterator[tuple[Expr, Pointer]]:
    """Gives each output pixel, and the first of its inputs."""
    if layer.window.is_pointwise:
        with k.loop("pixel", layer.pixels) as index:
            yield index, source + index * setting("inputs", layer.inputs)
    elif _reads_in_place(layer):
        with each_pixel(k, layer.batch, layer.window) as pixel:
            corner = pixel.cell(pixel.rows.first, pixel.columns.first)
            yield pixel.index, k.point("window", source + corner * setting("input_channels", layer.inputs))
    else:
        im2col = Im2col(k, layer, k.scratch("inputs", layer.dtype, layer.depth), height=1, input_offset=0)
        with each_tile(k, layer, source, 1, im2col) as tile:
            yield tile.first, im2col.inputs
