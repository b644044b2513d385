"""Narrows int32 lanes with saturation, and stores vectors whose lanes are in any order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from midge.dtypes import INT16, Array, DType
from midge.fixedpoint.formulas import Clamp
from midge.ir import Builder, Expr, Pointer, maximum, minimum, part, shuffle
from midge.isa import Simd
from midge.kernels.cpu.simd.sharing import Tables

NOWHERE = -1


@dataclass(frozen=True)
class Saturation:
    """A clamp without its values, which are in the tables "low" and "high" where the type's own won't do."""

    dtype: DType
    has_low: bool = False
    has_high: bool = False
    takes_low_halves: bool = False  # of the lanes, as int16

    @classmethod
    def of(cls, clamp: Clamp, takes_low_halves: bool = False) -> Saturation:
        return cls(clamp.dtype, clamp.low > clamp.dtype.min, clamp.high < clamp.dtype.max, takes_low_halves)

    def tables(self, clamp: Clamp, simd: Simd) -> dict[str, Array]:
        ends = (("low", clamp.low, self.has_low), ("high", clamp.high, self.has_high))
        lanes = simd.bytes // self.dtype.size
        return {name: np.full(lanes, end, self.dtype.numpy) for name, end, is_needed in ends if is_needed}

    def store(
        self, b: Builder, simd: Simd, vectors: Sequence[Expr], output: Pointer, places: Array, tables: Tables
    ) -> None:
        """Clamps int32 lanes, and stores them as bytes or int16. `places` is as for `store_lanes`."""
        count = 4 // self.dtype.size
        for first in range(0, len(vectors), count):
            values, labels = list(vectors[first : first + count]), list(places[first : first + count])
            for dtype in dict.fromkeys([INT16, self.dtype]):
                if len(values) % 2:
                    values, labels = [*values, values[-1]], [*labels, np.full_like(labels[-1], NOWHERE)]
                pack = (
                    simd.pack_low_halves
                    if dtype is INT16 and self.takes_low_halves
                    else partial(simd.pack, dtype=dtype)
                )
                values = [pack(values[i], values[i + 1]) for i in range(0, len(values), 2)]
                labels = [simd.pack_order(*labels[i : i + 2]) for i in range(0, len(labels), 2)]
            (packed,) = values
            if self.has_low:
                packed = maximum(packed, tables["low"].load(packed.lanes))
            if self.has_high:
                packed = minimum(packed, tables["high"].load(packed.lanes))
            store_lanes(b, packed, output, labels[0])


def store_lanes(b: Builder, values: Expr, output: Pointer, places: Array) -> None:
    """`places` has where each lane goes, counted from `output`, or NOWHERE."""
    lanes = np.flatnonzero(places != NOWHERE)
    if not lanes.size:
        return
    lanes = lanes[np.argsort(places[lanes])]
    ordered = b.let("ordered", shuffle(lanes, values))
    breaks = [0, *(np.flatnonzero(np.diff(places[lanes]) != 1) + 1).tolist(), len(lanes)]
    for start, stop in itertools.pairwise(breaks):
        b.store(output + int(places[lanes[start]]), part(ordered, start, stop - start))
