"""Expressions that move values between the lanes of vectors."""

from collections.abc import Iterable

import numpy as np

from midge.dtypes import Array, dtype_of
from midge.ir.expr import Const, Expr, Shuffle


def vector(values: Array) -> Expr:
    return Const(dtype_of(values), values.size, (), values.ravel())


def shuffle(indices: Iterable[int], first: Expr, second: Expr | None = None) -> Expr:
    """Pick lanes from one vector, or from two of the same type laid end to end."""
    picks = tuple(indices.tolist() if isinstance(indices, np.ndarray) else indices)
    if picks == tuple(range(first.lanes)):
        return first
    args = (first,) if second is None else (first, second)
    return Shuffle(first.dtype, len(picks), args, picks)


def part(value: Expr, start: int, count: int) -> Expr:
    return shuffle(range(start, start + count), value)


def split(value: Expr, lanes: int) -> list[Expr]:
    return [part(value, start, lanes) for start in range(0, value.lanes, lanes)]


def reverse(value: Expr) -> Expr:
    return shuffle(reversed(range(value.lanes)), value)
