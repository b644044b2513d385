"""Narrows int32 lanes with saturation, and stores vectors whose lanes are in any order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from midge.dtypes import INT16, Array, DType
from midge.fixedpoint.formulas import Clamp
from midge.ir import Builder, Expr, Pointer, maximum, minimum, part, shuffle
from midge.isa import Simd

Registers: TypeAlias = Mapping[str, Expr]  # tables that fill one each, by name

NOWHERE = -1


class Placed(NamedTuple):
    """A vector, and where each of its lanes goes in a tensor, or NOWHERE."""

    values: Expr
    places: Array

    def in_order(self) -> Placed:
        lanes = np.flatnonzero(self.places != NOWHERE)
        lanes = lanes[np.argsort(self.places[lanes])]
        return Placed(shuffle(lanes, self.values), self.places[lanes])

    def store(self, b: Builder, output: Pointer) -> None:
        """The places must be in order."""
        values, breaks = b.let("ordered", self.values), np.flatnonzero(np.diff(self.places) != 1) + 1
        for start, stop in itertools.pairwise([0, *breaks.tolist(), self.places.size]):
            b.store(output + int(self.places[start]), part(values, start, stop - start))


@dataclass(frozen=True)
class Saturation:
    """A clamp without its values, which are in the tables "low" and "high" where the type's own won't do."""

    simd: Simd
    dtype: DType
    has_low: bool = False
    has_high: bool = False
    takes_low_halves: bool = False  # of the lanes, as int16

    @classmethod
    def of(cls, simd: Simd, clamp: Clamp, takes_low_halves: bool = False) -> Saturation:
        dtype = clamp.dtype
        return cls(simd, dtype, clamp.low > dtype.min, clamp.high < dtype.max, takes_low_halves)

    def tables(self, clamp: Clamp) -> dict[str, Array]:
        ends = (("low", clamp.low, self.has_low), ("high", clamp.high, self.has_high))
        lanes = self.simd.bytes // self.dtype.size
        return {name: np.full(lanes, end, self.dtype.numpy) for name, end, is_needed in ends if is_needed}

    def __call__(self, vectors: Sequence[Placed], registers: Registers) -> Iterator[Placed]:
        """Clamps int32 lanes, and packs them into whole registers of bytes or int16."""
        count = 4 // self.dtype.size
        for first in range(0, len(vectors), count):
            group = vectors[first : first + count]
            for dtype in dict.fromkeys([INT16, self.dtype]):
                spare = Placed(group[-1].values, np.full_like(group[-1].places, NOWHERE))
                group = [
                    self._pack(*pair, dtype) for pair in zip(group[::2], [*group[1::2], spare], strict=False)
                ]
            ((packed, places),) = group
            packed = maximum(packed, registers["low"]) if self.has_low else packed
            yield Placed(minimum(packed, registers["high"]) if self.has_high else packed, places)

    def _pack(self, a: Placed, b: Placed, dtype: DType) -> Placed:
        simd, places = self.simd, self.simd.pack_order(a.places, b.places)
        if dtype is INT16 and self.takes_low_halves:
            return Placed(simd.pack_low_halves(a.values, b.values), places)
        return Placed(simd.pack(a.values, b.values, dtype), places)


def registers_of(simd: Simd, tables: Mapping[str, Pointer]) -> Registers:
    return {name: table.load(simd.bytes // table.memory.dtype.size) for name, table in tables.items()}
