"""Partial im2col: copies the windows of a few output pixels to scratch, for a GEMM microkernel to multiply.

A tile's outputs are stored only after all of its inputs were copied, so the output may overlap the input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from midge.dtypes import INDEX, INT32
from midge.ir import Builder, Expr, Pointer, const, minimum, setting
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.window import Pixel, each_pixel
from midge.kernels.kernel import Declined
from midge.kernels.mcu.tiled.epilogue import quantized_convolution
from midge.steps import Conv

_ZERO, _ONE = const(0, INDEX), const(1, INDEX)


@dataclass(frozen=True)
class Patch:
    """Rows of consecutive inputs, and where they go among the inputs of a window. None is empty."""

    source: Pointer
    length: Expr
    offset: Expr = _ZERO
    rows: Expr = _ONE
    source_stride: Expr = _ZERO
    stride: Expr = _ZERO


@dataclass(frozen=True)
class ReceptiveField:
    """The inputs that lie under one output pixel's window."""

    _layer: Convolution
    _source: Pointer
    _pixel: Pixel | None  # None for a 1x1 window, whose inputs start at `_source`

    def when_padded(self, b: Builder, fill: Callable[[], None]) -> None:
        rows, columns = self._layer.window
        if self._pixel and (rows.is_padded or columns.is_padded):
            with b.when(self._pixel.tap_count < setting("taps", rows.size * columns.size)):
                fill()

    @contextmanager
    def each_patch(self, b: Builder) -> Iterator[Patch]:
        channels, pixel = setting("input_channels", self._layer.inputs), self._pixel
        if pixel is None:
            yield Patch(self._source, channels)
            return
        rows, columns = pixel.rows, pixel.columns

        def patch(y: Expr, length: Expr, count: Expr, source_stride: Expr, stride: Expr) -> Patch:
            source = b.point("patch", self._source + pixel.cell(y, columns.first) * channels)
            offset = (y * columns.size + columns.first) * channels
            return Patch(source, b.let("length", length), offset, count, source_stride * channels, stride)

        if self._layer.window.columns.dilation == 1:
            source_stride, stride = rows.dilation * columns.extent, columns.size * channels
            yield patch(rows.first, columns.count * channels, rows.count, source_stride, stride)
        else:
            with b.loop("tap_y", rows.stop, rows.first) as y:
                yield patch(y, channels, columns.count, columns.dilation, channels)

    @contextmanager
    def each_row(self, b: Builder) -> Iterator[Patch]:
        with self.each_patch(b) as patch, b.loop("row", 1 if patch.rows is _ONE else patch.rows) as row:
            source = b.point("values", patch.source + row * patch.source_stride)
            yield Patch(source, patch.length, patch.offset + row * patch.stride)


@dataclass(frozen=True)
class Tile:
    first: Expr  # among the output's pixels
    count: Expr

    def place(self, slot: int) -> Expr:
        """The output pixel of a slot, counted from the tile's first.

        The last tile may have slots left over. Those get the last real pixel, so store the slots in reverse,
        and the real result overwrites theirs.
        """
        return minimum(slot, self.count - 1) if slot else _ZERO


CopyWindow: TypeAlias = Callable[[Expr, ReceptiveField], None]  # copies a window's inputs to the slot given
# Copies all of a pointwise layer's tile, given its first input, its channels and its count of pixels.
CopyPixels: TypeAlias = Callable[[Pointer, Expr, Expr], None]


def im2col_convolution(step: Conv) -> Convolution:
    """The layer, if a GEMM microkernel can sum it in 32 bits and add the bias afterwards."""
    layer = quantized_convolution(step)
    if layer.groups > 1:
        raise Declined("it has groups")
    if layer.step.accumulator.bits > 32 and layer.largest_sum() > INT32.max:
        raise Declined("a sum could pass 32 bits")
    return layer


@contextmanager
def each_tile(
    b: Builder,
    layer: Convolution,
    source: Pointer,
    size: int,
    im2col: CopyWindow,
    copy_pixels: CopyPixels | None = None,
) -> Iterator[Tile]:
    pixels = setting("pixels", layer.pixels)
    if layer.window.is_pointwise:
        with b.loop("first", pixels, step=size) as first:
            count = b.let("count", minimum(pixels - first, size)) if size > 1 else _ONE
            channels = setting("input_channels", layer.inputs)
            if copy_pixels:
                copy_pixels(source + first * channels, channels, count)
            else:
                with b.loop("slot", count if size > 1 else 1) as slot:
                    im2col(slot, ReceptiveField(layer, source + (first + slot) * channels, None))
            yield Tile(first, count)
    elif size == 1:
        with each_pixel(b, layer.batch, layer.window) as pixel:
            im2col(_ZERO, ReceptiveField(layer, source, pixel))
            yield Tile(pixel.index, _ONE)
    else:
        filled = b.mutable("filled", _ZERO)
        with each_pixel(b, layer.batch, layer.window) as pixel:
            im2col(filled, ReceptiveField(layer, source, pixel))
            b.assign(filled, filled + 1)
            with b.when(filled.equals(size) | pixel.index.equals(pixels - 1)):
                yield Tile(pixel.index + 1 - filled, filled)
                b.assign(filled, _ZERO)
