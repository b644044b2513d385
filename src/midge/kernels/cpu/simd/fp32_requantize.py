"""Requantizes to 8 bits with one float32 multiply-add, where that is proved to give TFLM's integers.

A channel's output is a staircase in its sum, with at most 255 steps. So is floor(sum * slope + intercept),
and the two are the same if they agree on both sides of every step. One of the few floats nearest to the
true slope nearly always leaves room for an intercept. A head start for the sum keeps the intercept near
zero, where floats are finest. TFLM rounds negative sums otherwise, so those may need another intercept.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import FLOAT32, Array
from midge.ir import Expr, select
from midge.isa import Simd
from midge.kernels.common.requantize import Requantization
from midge.kernels.cpu.simd.requantize import FusedRequantize, ReadTable

_NUDGES = (0, 1, -1, 2, -2)  # of the slope, in units of its last place
_CHANNELS_A_TRY = 32  # one that has no line ends the search, and wide layers mostly have one
_SLACK = 2.0**-40  # for the rounding of float64 in the proof


@dataclass(frozen=True)
class Fp32Requantize:
    """Serves in place of a `FusedRequantize`. Its arrays have a value for each channel."""

    simd: Simd
    head_start: Array
    slope: Array
    intercepts: Array  # [for sums that are not negative, and then for the others if they differ]

    @classmethod
    def fit(cls, exact: FusedRequantize, channels: Requantization) -> Fp32Requantize | None:
        simd, clamp, least, most = exact.simd, channels.formula.clamp, channels.least, channels.most
        if simd.has_q31_multiply or clamp.dtype.bits > 8 or clamp.low >= clamp.high:
            return None
        true_slope = np.ldexp(exact.mantissa, -31 - exact.shift)
        head_start = np.round(exact.offset * 2.0**31 / np.maximum(exact.mantissa, 1)) * (exact.mantissa > 0)
        if (channels.largest + np.abs(head_start) > 2**30).any():
            return None

        levels = np.arange(int(clamp.low), int(clamp.high)) + 1
        slope = true_slope.astype(np.float32)
        intercepts = np.zeros((1 + exact.needs_sign, len(least)), np.float32)
        for start in range(0, len(least), _CHANNELS_A_TRY):
            some = slice(start, start + _CHANNELS_A_TRY)
            sides = [
                _Staircase(
                    exact.first_sums(levels, is_negative, some), levels, low, high, head_start[some], simd
                )
                for is_negative, low, high in _sides(least[some], most[some], exact.needs_sign)
            ]
            if not _find_lines(sides, slope[some], intercepts[:, some]):
                return None
        return cls(simd, head_start.astype(np.int64), slope, intercepts)

    @property
    def formula(self) -> Fp32Formula:
        return Fp32Formula(self.simd, needs_sign=len(self.intercepts) > 1)

    def tables(self, channels: Array) -> dict[str, Array]:
        """`channels` is [vector][lane]."""
        values = {"slope": self.slope, "intercept": self.intercepts[0]}
        if self.formula.needs_sign:
            values |= {"lower_intercept": self.intercepts[1], "head_start": self.head_start.astype(np.int32)}
        return {name: each[channels] for name, each in values.items()}


@dataclass(frozen=True)
class Fp32Formula:
    """Gives int32, with the zero point added but not clamped."""

    simd: Simd
    needs_sign: bool

    def __call__(self, total: Expr, read: ReadTable) -> Expr:
        intercept = read("intercept", total.lanes)
        if self.needs_sign:
            is_negative = total < read("head_start", total.lanes)
            intercept = select(is_negative, read("lower_intercept", total.lanes), intercept)
        terms = (total.to(FLOAT32), read("slope", total.lanes), intercept)
        if self.simd.rounds_down:
            return self.simd.floor_of_multiply_add(*terms)
        return self.simd.round(self.simd.fused_multiply_add(*terms))


def _find_lines(sides: Sequence[_Staircase], slope: Array, intercepts: Array) -> bool:
    """Nudges the slopes and fills in the intercepts. False if a channel has none."""
    nearest, left = slope.view(np.int32).copy(), np.arange(len(slope))
    for nudge in _NUDGES:
        slope[left] = np.maximum(nearest[left] + np.int32(nudge), 0).view(np.float32)
        intercepts[:, left] = [side.intercepts(left, slope[left]) for side in sides]
        left = np.flatnonzero(np.isnan(intercepts).any(axis=0))
        if not left.size:
            return True
    return False


def _sides(least: Array, most: Array, needs_sign: bool) -> Iterator[tuple[bool, Array, Array]]:
    """Ranges of sums that one intercept serves. One that no input reaches is 0 or -1 alone."""
    if needs_sign:
        yield False, np.maximum(least, 0), np.maximum(most, 0)
        yield True, np.minimum(least, -1), np.minimum(most, -1)
    else:
        yield False, least, most


class _Staircase:
    """For each channel and level: the first sum that must reach the level, and the last that must not."""

    def __init__(
        self,
        steps: Array,
        levels: Array,
        low: Array,
        high: Array,
        head_start: Array,
        simd: Simd,
    ) -> None:
        low, high, head_start = low[:, None], high[:, None], head_start[:, None]
        reaching = np.where(steps <= high, np.maximum(steps, low), np.nan)
        short = np.where(steps > low, np.minimum(steps - 1, high), np.nan)
        self._reaching, self._short = ((sums + head_start).astype(np.float32) for sums in (reaching, short))
        # A CPU that cannot round down rounds to the nearest float, and then to the nearest integer.
        self._edges = levels - 0.5 * (not simd.rounds_down)
        last_places = np.spacing(np.abs(self._edges).astype(np.float32)).astype(np.float64)
        self._errors = _SLACK + last_places / 2 * (not simd.rounds_down)

    def intercepts(self, channels: Array, slope: Array) -> Array:
        """NaN where there is none."""
        factor = slope.astype(np.float64)[:, None]
        least = np.fmax.reduce(self._edges + self._errors - self._reaching[channels] * factor, axis=1)
        most = np.fmin.reduce(self._edges - self._errors - self._short[channels] * factor, axis=1)
        least, most = np.where(np.isnan(least), most - 1, least), np.where(np.isnan(most), least + 1, most)
        middle = ((least + most) / 2).astype(np.float32)
        return np.where((least <= middle) & (middle <= most), middle, np.nan)
