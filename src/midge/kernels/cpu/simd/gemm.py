"""The GEMM microkernel, and its blocking: tiles of pixels by vectors of channels, summed in registers.

Each turn of the inner loop takes one word of input from each pixel, repeats it across a register, and
multiplies it with each vector of weights.

Weights:    [group][block of channels][word][vector][lane][element of the word]
Registers:  pixels * vectors sums, one for each vector of weights, and two to work in
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from midge.dtypes import INDEX, INT16, INT32, Array
from midge.ir import Builder, Expr, Pointer, Var, const, maximum, minimum, splat, table
from midge.kernels.cpu.simd.dot import Geometry, SimdConvolution
from midge.kernels.cpu.simd.stores import NOWHERE
from midge.kernels.cpu.simd.weight_packing import PackedFilters, Words
from midge.kernels.kernel import Declined

_MOST_SUMS = 24
_SUMS_IN_FLIGHT = 8  # that hide the latency of a multiply and add
_MOST_WORDS_UNROLLED = 4
_MOST_BYTES_IN_L1 = 16 << 10  # of a block's weights, beside a band of input


def cheapest_blocking(layers: Sequence[SimdConvolution]) -> tuple[PackedFilters, Blocking]:
    """`layers` are ways to compute the same."""
    ways = (PackedFilters(shape) for layer in layers for shape in _shapes(layer))
    return min(((way, _best_tile(way.words)) for way in ways), key=lambda pair: pair[1].rank)


@lru_cache(512)
def _best_tile(words: Words) -> Blocking:
    layer = words.layer
    # Sums that must be added in order have only each other to hide their latency.
    most = layer.dot.simd.registers // 4 if layer.dot.may_reorder else _SUMS_IN_FLIGHT
    choices = (
        Blocking(words, vectors, tile)
        for vectors in range(1, min(_count(layer.group_outputs, layer.dot.lanes), most) + 1)
        for tile in _tiles(layer, vectors)
    )
    if best := min(choices, key=lambda choice: choice.rank, default=None):
        return best
    raise Declined("the sums of one window of its pool do not fit the registers")


def _shapes(layer: SimdConvolution) -> list[SimdConvolution]:
    lanes, columns = layer.dot.lanes, layer.window.columns
    is_narrow = layer.groups == layer.pool[1] == 1 and layer.outputs % lanes and layer.outputs < 2 * lanes
    # Wide pixels bring zero weights, which would spread an infinite input as NaN.
    if not is_narrow or layer.dot.operand.is_float or max(columns.stride, columns.dilation) > 4:
        return [layer]
    factors = [n for n in range(2, lanes + 1) if columns.output % n == 0]
    return [layer, *(layer.with_wide_pixels(n) for n in factors if n * layer.outputs <= 4 * lanes)]


def _tiles(layer: Geometry, vectors: int) -> Iterator[tuple[int, int]]:
    """The rows and columns of pixels whose sums fit the registers."""
    rows, columns = layer.window
    most = max(min(_MOST_SUMS, layer.dot.simd.registers - vectors - 2) // vectors, 1)
    down, across = layer.pool
    for width in range(across, min(columns.output, most) + 1, across):
        for height in range(down, min(rows.output, most // width) + 1, down):
            yield height, width


@dataclass(frozen=True)
class Blocking:
    words: Words
    vectors: int
    tile: tuple[int, int]

    @property
    def layer(self) -> Geometry:
        return self.words.layer

    @property
    def block(self) -> int:
        """Output channels in a tile."""
        return min(self.vectors * self.layer.dot.lanes, self.layer.group_outputs)

    @property
    def blocks(self) -> int:
        return _count(self.layer.group_outputs, self.block)

    @cached_property
    def rank(self) -> tuple[float, tuple[int, int]]:
        """Of equal tiles the widest is best, since its outputs are adjacent."""
        return self._cost, self.tile

    @property
    def _cost(self) -> float:
        """The cycles that the layer takes with this blocking, roughly."""
        (rows, columns), (height, width), dot = self.layer.window, self.tile, self.layer.dot
        pixels = height * width
        sums = pixels * self.vectors
        turn = max(sums, _SUMS_IN_FLIGHT) * (1 + dot.saturates / 2) + 0.3 * (pixels + self.vectors)
        if dot.operand is INT16 and not self.words.are_widened:
            turn += self.vectors / 2
        if dot.operand.is_float:  # which takes one instruction, and so may wait for its loads
            turn += max(pixels + self.vectors - sums, 0) * 1.25
        if self.words.count * self.vectors * dot.simd.bytes > _MOST_BYTES_IN_L1:
            turn += self.vectors / 5
        outputs = sums // math.prod(self.layer.pool)
        finish = sums + 4 * outputs + 3 * _count(outputs, 4) + 15
        tile_count = _count(rows.output, height) * _count(columns.output, width) * self.blocks
        taken = 1 - (rows.span - rows.input) / (rows.size * rows.output) if self.skips_padding else 1
        return tile_count * (self.words.count * max(taken, 0.5) * turn + finish)

    @property
    def skips_padding(self) -> bool:
        return self.words.skips_padding and self.tile[0] == 1

    def words_inside(self, b: Builder, y: Expr) -> tuple[Expr, Expr]:
        """The first word of a row of windows that is not on the padding, and the end of those."""
        rows = self.layer.window.rows
        first, count = (table("rows", each.astype(np.int32))[y].to(INDEX) for each in rows.taps_inside())
        start, row = b.let("first_row", minimum(first, rows.size)), self.words.count // rows.size
        return start * row, b.let("last_word", minimum(start + count, rows.size) * row)

    @cached_property
    def channels(self) -> Array:
        """[group][block][lane of a vector]: the output channel. Spare lanes repeat the last."""
        layer = self.layer
        starts = np.minimum(np.arange(self.blocks) * self.block, layer.group_outputs - self.block)
        within = np.minimum(np.arange(self.vectors * layer.dot.lanes), self.block - 1)
        return np.arange(layer.groups)[:, None, None] * layer.group_outputs + starts[:, None] + within

    @property
    def places(self) -> Array:
        """[sum][lane]: where it goes, from the tile's first output."""
        layer, lanes = self.layer, np.arange(self.vectors * self.layer.dot.lanes)
        down, across = layer.pool
        pixels = np.ndindex(self.tile[0] // down, self.tile[1] // across)
        starts = np.array([[(y * layer.output_shape[1] + x) * layer.outputs] for y, x in pixels])
        return np.where(lanes < self.block, starts + lanes, NOWHERE).reshape(-1, layer.dot.lanes)

    def corners(self, row_stride: int) -> list[int]:
        """The offset of each pixel's window in a tile, from that of the first pixel."""
        (rows, columns), inputs = self.layer.window, self.layer.inputs
        return [y * rows.stride * row_stride + x * columns.stride * inputs for y, x in np.ndindex(self.tile)]

    def pooled(self, totals: Sequence[Expr]) -> list[Expr]:
        """The largest of each window of the pool."""
        (height, width), (down, across) = self.tile, self.layer.pool
        numbers = np.arange(len(totals)).reshape(height // down, down, width // across, across, self.vectors)
        windows = numbers.transpose(0, 2, 4, 1, 3).reshape(-1, down * across)
        return [reduce(maximum, [totals[number] for number in window]) for window in windows]


@dataclass(frozen=True)
class Microkernel:
    b: Builder
    blocking: Blocking
    window: Pointer
    corners: list[int]
    filters: Pointer

    def add_up(self, starts: Sequence[Expr], offsets: Array, y: Expr | None = None) -> list[Expr]:
        """A total for each vector of each pixel. If those are few, words take turns among several sets.

        `y` is the tile's row, for a layer that may skip its padding.
        """
        b, dot, words = self.b, self.blocking.layer.dot, len(offsets)
        ways = max(min(_SUMS_IN_FLIGHT // len(starts), words // _MOST_WORDS_UNROLLED), 1)
        sets = [[b.mutable("sum", start) for start in starts]]
        if dot.may_reorder:
            sets += [[b.mutable("sum", dot.zero()) for _ in starts] for _ in range(ways - 1)]
        looped = words - words % len(sets) if words > _MOST_WORDS_UNROLLED else 0
        if looped:
            spacings = np.unique(np.diff(offsets)).tolist()
            listed = table("offsets", offsets)
            start, stop = const(0, INDEX), const(looped, INDEX)
            if y is not None and self.blocking.skips_padding and len(sets) == 1:
                start, stop = self.blocking.words_inside(b, y)
            with b.loop("word", stop, start, len(sets)) as first:
                for word, totals in ((first + way, totals) for way, totals in enumerate(sets)):
                    offset = word * spacings[0] if len(spacings) == 1 else listed[word].to(word.dtype)
                    self._multiply(totals, word, offset)
        for rest, totals in zip(range(looped, words), itertools.cycle(sets)):
            self._multiply(totals, rest, int(offsets[rest]))
        return [reduce(Expr.__add__, parts) for parts in zip(*sets, strict=True)]

    def _multiply(self, totals: list[Var], word: Expr | int, offset: Expr | int) -> None:
        b, dot, vectors = self.b, self.blocking.layer.dot, self.blocking.vectors
        words = b.point("words", self.window + offset)
        filters = b.point("filters", self.filters + word * (vectors * dot.size))
        weights = [b.let("weights", (filters + v * dot.size).load(dot.size)) for v in range(vectors)]
        for pixel, corner in enumerate(self.corners):
            value = (words + corner).load(1, None if dot.depth == 1 else INT32)
            x = b.let("x", splat(value, dot.lanes).bits_as(dot.operand))
            for total, vector in zip(totals[pixel * vectors :], weights, strict=False):
                b.assign(total, dot.add(total, x, vector))


def _count(total: int, size: int) -> int:
    return -(-total // size)
