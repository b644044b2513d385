"""Packs the input into scratch memory, padded and in the type that the dot instruction takes.

Unlike im2col, it copies each input once. No kernel then has an edge to mind, and each may read past the end
of a row. A large image is taken in bands that stay in the L1 cache: of rows, or of pixels if it is one long
row. Input that is fit to use as it lies is not copied. Threads that share a layer take some bands each.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midge.dtypes import INDEX, Array, DType
from midge.ir import Builder, Expr, Pointer, minimum, splat
from midge.ir.expr import as_expr
from midge.kernels.common.loops import power_of_two_within, tile_start, tiles
from midge.kernels.cpu.simd.dot import Geometry, SimdConvolution
from midge.kernels.kernel import Declined, KernelBuilder
from midge.steps import WindowAxis

_SLACK_REGISTERS = 4  # the furthest that a kernel reads past the image, into values that it ignores
_ALWAYS_ROOM_FOR = 2**16  # elements
_BAND_BYTES = 12 << 10
_FEWEST_BAND_PIXELS = 48  # each band fetches all the weights again
_FEWEST_SHARED_MACS = 1 << 17  # for each thread, to repay the handing over
_CACHE_LINE = 64
_MOST_REPEATED = 1.03  # of the work, by a last band that is moved back


def padding_table(layer: SimdConvolution) -> Array:
    """The operand that stands for the padding."""
    return np.array([layer.zero_point + layer.dot.offset], layer.dot.operand.numpy)


@dataclass(frozen=True)
class InputPacking:
    layer: Geometry
    tile: tuple[int, int]  # the rows and columns of output that a kernel takes at once
    reads_past: bool  # the taps, into values that it ignores
    threads: int
    converts: bool = False  # the kernel can bring the input to the operand's type itself
    later_macs: int | None = None  # if later steps take each band. The last is then moved back, as a tile is

    @property
    def row_stride(self) -> int:
        columns = self.layer.window.columns
        return max(columns.span, columns.padding + columns.input) * self.layer.inputs

    @property
    def has_whole_bands(self) -> bool:
        return self.later_macs is not None

    @property
    def band_pixels(self) -> int:
        """Of the output."""
        return self._band // self.layer.pool[self._axis] * (1 if self._axis else self.layer.output_shape[1])

    def in_whole_bands(self, later_macs: int) -> InputPacking:
        whole = replace(self, later_macs=later_macs)
        if whole._band_count * whole._band > self._slide.output * _MOST_REPEATED:
            raise Declined("whole bands would repeat too much")
        if whole._shares < whole._wanted_shares:
            raise Declined("it has too few bands for the threads")
        return whole

    @contextmanager
    def bands(self, k: KernelBuilder, source: Pointer, padding: Pointer) -> Iterator[Band]:
        layer, slide, (rows, columns) = self.layer, self._slide, self.layer.window
        image_size = rows.input * columns.input * layer.inputs
        with (
            k.in_parallel("share", self._shares) as share,
            k.loop("image", layer.batch) as image,
            self._each_band(k, share) as start,
        ):
            first = tile_start(k, start, slide.output, self._band)
            source += image * image_size
            packed = self._allocate(k, share, image_size)
            if packed is None:
                packed = source + first * slide.stride * self._line
            elif self._is_padded:
                self._fill_padded(k, packed, source, first * slide.stride - slide.padding, padding)
            else:
                self._copy(k, packed, source + first * slide.stride * self._line, self._lines * self._line)
            origin = k.point("band", packed + first * -slide.stride * self._line)
            yield Band(self, origin, share, image, first if self.has_whole_bands else start)

    @contextmanager
    def _each_band(self, b: Builder, share: Expr) -> Iterator[Expr]:
        """Gives where each starts."""
        first = b.let("first_band", share * self._bands_a_share)
        stop = minimum(first + self._bands_a_share, self._band_count)
        with b.loop("band", self._band_count) if self._shares == 1 else b.loop("band", stop, first) as band:
            yield b.let("band_start", band * self._band)

    @property
    def _band_count(self) -> int:
        return -(-self._slide.output // self._band)

    @property
    def _wanted_shares(self) -> int:
        return max(min(self.threads, (self.layer.macs + (self.later_macs or 0)) // _FEWEST_SHARED_MACS), 1)

    @property
    def _bands_a_share(self) -> int:
        return -(-self._band_count // self._wanted_shares)

    @property
    def _shares(self) -> int:
        return -(-self._band_count // self._bands_a_share)

    @property
    def _is_padded(self) -> bool:
        return any(slide.is_padded for slide in self.layer.window)

    @property
    def _axis(self) -> int:
        """The axis along which the input is cut into bands."""
        return int(self.layer.window.rows == WindowAxis(1, 1) and not self._is_padded)

    @property
    def _slide(self) -> WindowAxis:
        return self.layer.window[self._axis]

    @property
    def _line(self) -> int:
        """Elements from one place on that axis to the next."""
        return self.layer.inputs if self._axis else self.row_stride

    @property
    def _lines(self) -> int:
        return replace(self._slide, output=self._band).span

    @cached_property
    def _band(self) -> int:
        """Places of output on that axis. The bands are even, and hold whole tiles."""
        slide, tile = self._slide, self.tile[self._axis]
        pixels = 1 if self._axis else self.layer.window.columns.output
        fitting = _BAND_BYTES // (self._line * slide.stride * self.layer.dot.operand.size)
        # Neighbours both copy the lines that their windows share, which must be the smaller part.
        shared = replace(slide, output=1).span - slide.stride
        count = max(slide.output // max(fitting, _FEWEST_BAND_PIXELS // pixels, 3 * shared, tile), 1)
        count += -count % self._wanted_shares
        counts = range(count, count // 2 if self.has_whole_bands else count - 1, -self._wanted_shares)
        sizes = (min(-(-slide.output // (n * tile)) * tile, slide.output) for n in counts)
        return min(sizes, key=lambda size: -slide.output % size)

    def _allocate(self, k: KernelBuilder, share: Expr, image_size: int) -> Pointer | None:
        dot, size = self.layer.dot, self._lines * self._line
        if (self.converts or dot.operand is self.layer.dtype) and not (self._is_padded or self.reads_past):
            return None
        if size > max(_ALWAYS_ROOM_FOR, 16 * image_size):
            raise Declined("its padding is many times the size of the image")
        return self._scratch(k, share, "packed", dot.operand, size + _SLACK_REGISTERS * dot.simd.bytes)

    def _scratch(self, k: KernelBuilder, share: Expr, name: str, dtype: DType, count: int) -> Pointer:
        count += -count % (_CACHE_LINE // dtype.size)
        return k.point(name, k.scratch(name, dtype, count * self._shares) + share * count)

    def _fill_padded(self, b: Builder, packed: Pointer, source: Pointer, top: Expr, padding: Pointer) -> None:
        rows, columns = self.layer.window
        left, length = columns.padding * self.layer.inputs, columns.input * self.layer.inputs
        zero = b.let("zero", padding[0])
        with b.loop("line", self._lines) as line:
            row, start = b.let("row", top + line), b.point("start", packed + line * self.row_stride)
            with b.when((row >= 0) & (row < rows.input)):
                self._pad(b, start, left, zero)
                self._copy(b, start + left, source + row * length, length)
                self._pad(b, start + (left + length), self.row_stride - left - length, zero)
            with b.otherwise():
                self._pad(b, start, self.row_stride * rows.is_padded, zero)

    def _copy(self, b: Builder, to: Pointer, source: Pointer, count: int) -> None:
        for at, lanes in self._pieces(b, count):
            b.store(to + at, self.layer.dot.as_operand((source + at).load(lanes)))

    def _pad(self, b: Builder, to: Pointer, count: int, zero: Expr) -> None:
        for at, lanes in self._pieces(b, count):
            b.store(to + at, splat(zero, lanes))

    def _pieces(self, b: Builder, count: int) -> Iterator[tuple[Expr | int, int]]:
        """Vectors that cover `count` elements: one in a loop, then one for the rest that may overlap it."""
        if count:
            dot = self.layer.dot
            lanes = min(2 * dot.simd.bytes // dot.operand.size, power_of_two_within(count))
            with b.loop("at", count - count % lanes, step=lanes) as at:
                yield at, lanes
            if count % lanes:
                lanes = 1 << (count % lanes - 1).bit_length()
                yield count - lanes, lanes


@dataclass(frozen=True)
class Band:
    _packing: InputPacking
    _origin: Pointer  # where the padded image would start
    _share: Expr
    _image: Expr
    _start: Expr

    @property
    def first_pixel(self) -> Expr:
        """Of the output, counted through all images."""
        return self._pixel(0, self._start) if self._packing._axis else self._pixel(self._start, 0)

    def scratch(self, k: KernelBuilder, name: str, dtype: DType, count: int) -> Pointer:
        """Memory that no other thread uses."""
        return self._packing._scratch(k, self._share, name, dtype, count)

    @contextmanager
    def tiles(self, b: Builder) -> Iterator[tuple[Pointer, Expr, Expr]]:
        """Gives the corner of each tile's first window, where its first output goes, and its row."""
        with self._along(b, "y", 0) as y, self._along(b, "x", 1) as x:
            yield *self._at(y, x), y

    @contextmanager
    def rows(self, b: Builder) -> Iterator[tuple[Pointer, Expr]]:
        """The corner and the output of the first tile of each row."""
        with self._along(b, "y", 0) as y:
            yield self._at(y, 0)

    @contextmanager
    def strips(self, b: Builder) -> Iterator[tuple[Pointer, Expr, Expr | int]]:
        """Those of the top tile of each column, with the column's height."""
        packing, rows = self._packing, self._packing.layer.window.rows.output
        is_whole = packing._axis == 1 or packing._band == rows
        left = packing._band if packing.has_whole_bands else minimum(rows - self._start, packing._band)
        top, height = (0, rows) if is_whole else (self._start, left)
        with self._along(b, "x", 1) as x:
            yield *self._at(top, x), height

    def _at(self, y: Expr | int, x: Expr | int) -> tuple[Pointer, Expr]:
        layer, (rows, columns) = self._packing.layer, self._packing.layer.window
        corner = y * (rows.stride * self._packing.row_stride) + x * (columns.stride * layer.inputs)
        return self._origin + corner, self._pixel(y, x) * layer.outputs

    def _pixel(self, y: Expr | int, x: Expr | int) -> Expr:
        (height, width), (down, across) = self._packing.layer.output_shape, self._packing.layer.pool
        return (self._image * height + as_expr(y, INDEX) / down) * width + as_expr(x, INDEX) / across

    @contextmanager
    def _along(self, b: Builder, name: str, axis: int) -> Iterator[Expr]:
        packing = self._packing
        extent, size = packing.layer.window[axis].output, packing.tile[axis]
        if axis != packing._axis or packing._band == extent:
            with tiles(b, name, extent, size) as start:
                yield start
        elif packing.has_whole_bands:
            with tiles(b, name, packing._band, size) as start:
                yield self._start + start
        else:
            # To stop just past the last tile's start changes nothing, but lets `confine` see that it fits.
            stop = minimum(self._start + packing._band, extent - (extent - 1) % size)
            with b.loop(name, stop, self._start, size) as start:
                yield tile_start(b, start, extent, size)
