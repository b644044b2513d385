"""Fills the lines of a packed band: with rows of input as operands, and with the padding around them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from midge.dtypes import INDEX, Array
from midge.ir import Builder, Expr, Pointer, const, select, splat
from midge.kernels.common.loops import power_of_two_within
from midge.kernels.cpu.simd.dot import Geometry, SimdConvolution

WriteRow: TypeAlias = Callable[[Pointer, Expr], None]  # of operands, given where and which


def padding_table(layer: SimdConvolution) -> Array:
    """The operand that stands for the padding."""
    return np.array([layer.zero_point + layer.dot.offset], layer.dot.operand.numpy)


@dataclass(frozen=True)
class PackedLines:
    b: Builder
    layer: Geometry
    start: Pointer
    count: int
    stride: int

    def copy(self, to: Pointer, source: Pointer, count: int) -> None:
        for at, lanes in self._pieces(count):
            self.b.store(to + at, self.layer.dot.as_operand((source + at).load(lanes)))

    def fill_padded(self, top: Expr, padding: Pointer, write_row: WriteRow, first: Expr | int) -> None:
        """From line `first` on. Line 0 is for row `top`."""
        b, (rows, columns) = self.b, self.layer.window
        left, length = columns.padding * self.layer.inputs, columns.input * self.layer.inputs
        zero = b.let("zero", padding[0])
        with b.loop("line", self.count, first) as line:
            row, start = b.let("row", top + line), b.point("start", self.start + line * self.stride)
            with b.when((row >= 0) & (row < rows.input)):
                self._pad(start, left, zero)
                write_row(start + left, row)
                self._pad(start + (left + length), self.stride - left - length, zero)
            with b.otherwise():
                self._pad(start, self.stride * rows.is_padded, zero)

    def keep_last(self, count: int, condition: Expr) -> Expr:
        """Moves so many lines to the top, if the condition holds. Returns how many are there."""
        last = self.start + (self.count - count) * self.stride
        with self.b.when(condition):
            for at, lanes in self._pieces(count * self.stride):
                self.b.store(self.start + at, (last + at).load(lanes))
        return self.b.let("kept_lines", select(condition, const(count, INDEX), 0))

    def _pad(self, to: Pointer, count: int, zero: Expr) -> None:
        for at, lanes in self._pieces(count):
            self.b.store(to + at, splat(zero, lanes))

    def _pieces(self, count: int) -> Iterator[tuple[Expr | int, int]]:
        """Vectors that cover `count` elements: one in a loop, then one for the rest that may overlap it."""
        if count:
            dot = self.layer.dot
            lanes = min(2 * dot.simd.bytes // dot.operand.size, power_of_two_within(count))
            with self.b.loop("at", count - count % lanes, step=lanes) as at:
                yield at, lanes
            if count % lanes:
                lanes = 1 << (count % lanes - 1).bit_length()
                yield count - lanes, lanes
