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

from midge.dtypes import INDEX
from midge.ir import Builder, Expr, Pointer, minimum
from midge.ir.expr import as_expr
from midge.kernels.common.loops import tile_start, tiles
from midge.kernels.cpu.simd.dot import Geometry
from midge.kernels.cpu.simd.packed_lines import PackedLines, WriteRow
from midge.kernels.kernel import Declined, KernelBuilder
from midge.steps import WindowAxis

_SLACK_REGISTERS = 4  # the furthest that a kernel reads past the image, into values that it ignores
_ALWAYS_ROOM_FOR = 2**16  # elements
_BAND_BYTES = 12 << 10
_FEWEST_BAND_PIXELS = 48  # each band fetches all the weights again
_FEWEST_SHARED_MACS = 1 << 17  # for each thread, to repay the handing over
_MOST_REPEATED = 1.03  # of the work, by a last band that is moved back


@dataclass(frozen=True)
class InputPacking:
    layer: Geometry
    tile: tuple[int, int]  # the rows and columns of output that a kernel takes at once
    reads_past: bool  # the taps, into values that it ignores
    threads: int
    converts: bool = False  # the kernel can bring the input to the operand's type itself
    other_macs: int | None = None  # if other steps share each band. The last is then moved back, as a tile is

    @property
    def row_stride(self) -> int:
        columns = self.layer.window.columns
        return max(columns.span, columns.padding + columns.input) * self.layer.inputs

    @property
    def has_whole_bands(self) -> bool:
        return self.other_macs is not None

    @property
    def band_pixels(self) -> int:
        """Of the output."""
        return self._band // self.layer.pool[self._axis] * (1 if self._axis else self.layer.output_shape[1])

    def in_whole_bands(self, other_macs: int) -> InputPacking:
        whole = replace(self, other_macs=other_macs)
        if whole._band_count * whole._band > self._slide.output * _MOST_REPEATED:
            raise Declined("whole bands would repeat too much")
        if whole._shares < whole._wanted_shares:
            raise Declined("it has too few bands for the threads")
        return whole

    @property
    def may_compute_rows(self) -> bool:
        """Whether each band is filled row by row, and can take over its first lines from the one before."""
        is_even = self._slide.output % self._band == 0 and self._lines >= 2 * self._shared_lines
        return self._is_padded and (is_even or self._band_count == 1)

    @contextmanager
    def bands(
        self, k: KernelBuilder, source: Pointer, padding: Pointer, compute_row: WriteRow | None = None
    ) -> Iterator[Band]:
        """With `compute_row` there is no source. It gets each row once, counted through all images."""
        layer, slide, (rows, columns) = self.layer, self._slide, self.layer.window
        row_size = columns.input * layer.inputs
        with (
            k.in_parallel("share", self._shares) as share,
            k.loop("image", layer.batch) as image,
            self._each_band(k, share) as (start, follows_a_band),
        ):
            first = tile_start(k, start, slide.output, self._band)
            source += image * (rows.input * row_size)
            top, packed = first * slide.stride - slide.padding, self._allocate(k)
            lines = PackedLines(k, layer, packed or source + top * self._line, self._lines, self._line)
            if compute_row:
                shares_lines = self._band_count > 1 and self._shared_lines > 0
                kept = lines.keep_last(self._shared_lines, follows_a_band) if shares_lines else 0
                lines.fill_padded(top, padding, lambda to, y: compute_row(to, image * rows.input + y), kept)
            elif self._is_padded:
                lines.fill_padded(
                    top, padding, lambda to, y: lines.copy(to, source + y * row_size, row_size), 0
                )
            elif packed:
                lines.copy(packed, source + top * self._line, self._lines * self._line)
            origin = k.point("band", lines.start + first * -slide.stride * self._line)
            yield Band(self, origin, image, first if self.has_whole_bands else start)

    @contextmanager
    def _each_band(self, b: Builder, share: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Gives where each starts, and whether this share has just had the one before."""
        first = b.let("first_band", share * self._bands_a_share)
        stop = minimum(first + self._bands_a_share, self._band_count)
        with b.loop("band", self._band_count) if self._shares == 1 else b.loop("band", stop, first) as band:
            yield b.let("band_start", band * self._band), band > first

    @property
    def _band_count(self) -> int:
        return -(-self._slide.output // self._band)

    @property
    def _wanted_shares(self) -> int:
        return max(min(self.threads, (self.layer.macs + (self.other_macs or 0)) // _FEWEST_SHARED_MACS), 1)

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

    @property
    def _shared_lines(self) -> int:
        """Under the windows of one band and of the next."""
        return replace(self._slide, output=1).span - self._slide.stride

    @cached_property
    def _band(self) -> int:
        """Places of output on that axis. The bands are even, and hold whole tiles."""
        slide, tile = self._slide, self.tile[self._axis]
        pixels = 1 if self._axis else self.layer.window.columns.output
        fitting = _BAND_BYTES // (self._line * slide.stride * self.layer.dot.operand.size)
        shared = self._shared_lines  # which both neighbours copy, so they must be the smaller part
        count = max(slide.output // max(fitting, _FEWEST_BAND_PIXELS // pixels, 3 * shared, tile), 1)
        count += -count % self._wanted_shares
        counts = range(count, count // 2 if self.has_whole_bands else count - 1, -self._wanted_shares)
        sizes = (min(-(-slide.output // (n * tile)) * tile, slide.output) for n in counts)
        return min(sizes, key=lambda size: -slide.output % size)

    def _allocate(self, k: KernelBuilder) -> Pointer | None:
        dot, size, (rows, columns) = self.layer.dot, self._lines * self._line, self.layer.window
        if (self.converts or dot.operand is self.layer.dtype) and not (self._is_padded or self.reads_past):
            return None
        if size > max(_ALWAYS_ROOM_FOR, 16 * rows.input * columns.input * self.layer.inputs):
            raise Declined("its padding is many times the size of the image")
        return k.own_scratch("packed", dot.operand, size + _SLACK_REGISTERS * dot.simd.bytes)


@dataclass(frozen=True)
class Band:
    _packing: InputPacking
    _origin: Pointer  # where the padded image would start
    _image: Expr
    _start: Expr

    @property
    def first_pixel(self) -> Expr:
        """Of the output, counted through all images."""
        return self._pixel(0, self._start) if self._packing._axis else self._pixel(self._start, 0)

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
