"""The logistic function and tanh, as TFLM works them out in integers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from midge.dtypes import INT16, INT32, Array
from midge.fixedpoint.functions import ONE_Q31, exp_of_negative, fixed, reciprocal_in_q29
from midge.fixedpoint.rounding import shift_left_saturating
from midge.ir import Expr, maximum, minimum, select, setting, table

INPUT_INTEGER_BITS = 4
_SAMPLES_A_UNIT = 24
_LAST_SAMPLE = 255


def logistic_q31(x: Expr) -> Expr:
    """The logistic function of a Q4.27 number, in Q31."""
    falling = exp_of_negative(minimum(x, -x), INPUT_INTEGER_BITS)
    upper_half = shift_left_saturating(reciprocal_in_q29(falling), 1)
    return select(x.equals(0), fixed(1 / 2), select(x > 0, upper_half, ONE_Q31 - upper_half))


def tanh_q31(x: Expr) -> Expr:
    """tanh of a Q4.27 number, in Q31. One more integer bit reads the same integer as twice the number."""
    falling = exp_of_negative(minimum(x, -x), INPUT_INTEGER_BITS + 1)
    magnitude = shift_left_saturating(reciprocal_in_q29(falling) - fixed(1, 29), 2)
    return select(x.equals(0), 0, select(x > 0, magnitude, -magnitude))


@dataclass(frozen=True)
class Int16Sigmoid:
    """From int16 to Q15 in an int16, by interpolating in one table.

    `x * multiplier >> shift`, rounded, must be the input in units of 1 / (3 * 4096).
    """

    multiplier: int = 3  # for Q3.12
    shift: int = 0
    name: str = "input"  # keeps the settings of several in one kernel apart

    @classmethod
    def for_scale(cls, scale: float) -> Int16Sigmoid:
        """The multiplier is cut, not rounded, to 15 bits."""
        multiplier, shift = scale * 3 * 4096, 0
        while multiplier <= INT16.max / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
        return cls(int(min(multiplier, INT32.max)), shift)

    @property
    def wraps(self) -> bool:
        """The product with a large input does, as in TFLM."""
        return self.multiplier >= 2**16

    def logistic(self, x: Expr) -> Expr:
        scaled = self._scaled(x)
        upper_half = _interpolated(scaled, 9, INT16.max << 10)
        return ((select(scaled < 0, (1 << 25) - 1 - upper_half, upper_half) + (1 << 9)) >> 10).to(INT16)

    def tanh(self, x: Expr) -> Expr:
        """tanh(x) = 2 * logistic(2 * x) - 1."""
        scaled = self._scaled(x)
        magnitude = _interpolated(scaled, 8, 0xFFFF << 8) - (1 << 23)
        return ((select(scaled < 0, -1 - magnitude, magnitude) + (1 << 7)) >> 8).to(INT16)

    def _scaled(self, x: Expr) -> Expr:
        multiplier = setting(f"{self.name}_multiplier", self.multiplier, INT32)
        half = setting(f"{self.name}_half", (1 << self.shift) >> 1, INT32)
        scaled = (x.to(INT32) * multiplier + half) >> setting(f"{self.name}_shift", self.shift, INT32)
        return maximum(scaled, -INT32.max) if self.wraps else scaled  # the lowest has no magnitude


def _interpolated(x: Expr, fraction_bits: int, beyond: int) -> Expr:
    """The table at |x|, where both x and the result have `fraction_bits` more bits than it has."""
    samples, magnitude = table("logistic", _samples()), maximum(x, -x)
    index = magnitude >> fraction_bits
    inside = minimum(index, _LAST_SAMPLE - 1)
    start, end = samples[inside].to(INT32), samples[inside + 1].to(INT32)
    between = (start << fraction_bits) + (magnitude & ((1 << fraction_bits) - 1)) * (end - start)
    return select(index < _LAST_SAMPLE, between, beyond)


@cache
def _samples() -> Array:
    """The logistic function in Q16. Each sample is moved by half of the error midway to the next."""
    start, midway, end = (
        2**16 / (1 + np.exp(-(np.arange(_LAST_SAMPLE) + offset) / _SAMPLES_A_UNIT)) for offset in (0, 0.5, 1)
    )
    return np.append(np.round(start + (midway - (start + end) / 2) / 2), 0xFFFF).astype(np.uint16)
