"""Narrows int32 lanes with saturation, and stores vectors whose lanes are in any order."""

import itertools
from collections.abc import Sequence

import numpy as np

from midge.dtypes import INT16, Array, DType
from midge.fixedpoint.formulas import Clamp
from midge.ir import Builder, Expr, Pointer, maximum, minimum, part, shuffle, table
from midge.isa import Simd

NOWHERE = -1


def store_clamped(
    b: Builder,
    simd: Simd,
    vectors: Sequence[Expr],
    output: Pointer,
    places: Array,
    clamp: Clamp,
) -> None:
    """Clamps int32 lanes, and stores them as bytes or int16. `places` is as for `store_lanes`."""
    count = 4 // clamp.dtype.size
    low, high = (repeated("clamp", end, clamp.dtype, count * simd.lanes) for end in (clamp.low, clamp.high))
    for first in range(0, len(vectors), count):
        values, labels = list(vectors[first : first + count]), list(places[first : first + count])
        for dtype in dict.fromkeys([INT16, clamp.dtype]):
            if len(values) % 2:
                values, labels = [*values, values[-1]], [*labels, np.full_like(labels[-1], NOWHERE)]
            values = [simd.pack(values[i], values[i + 1], dtype) for i in range(0, len(values), 2)]
            labels = [simd.pack_order(*labels[i : i + 2]) for i in range(0, len(labels), 2)]
        (packed,) = values
        if clamp.low > clamp.dtype.min:
            packed = maximum(packed, low)
        if clamp.high < clamp.dtype.max:
            packed = minimum(packed, high)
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


def repeated(name: str, values: Array | float, dtype: DType, lanes: int) -> Expr:
    """A vector that is read from a table, so that layers which differ only in it share their code."""
    return table(name, np.resize(np.array(values, dtype.numpy), lanes)).load(lanes)
