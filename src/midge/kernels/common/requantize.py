"""The analysis of requantizing, which every tuned family shares.

For a multiplier M and a right shift s, TFLM's MultiplyByQuantizedMultiplier rounds twice:

    high = (sum * M + 2**30) >> 31
    output = ((high + 2**(s-1) - (1 if sum < 0 else 0)) >> s) + zero_point

The second rounding and the zero point fuse into one constant, the *offset*:

    output = (high + offset - (1 if sum < 0 else 0)) >> s

Under a ReLU every negative sum gives the same output, so the sign can be left out too.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from midge.dtypes import INT32, Array
from midge.fixedpoint.formulas import Requantize
from midge.ir import Expr, evaluate, table

_PLAINLY_VARYING = 8  # steps of output, which no rounding hides


class FusedConstants(NamedTuple):
    multiplier: Array
    offset: Array
    shift: Array


@dataclass(frozen=True)
class Requantization:
    """A layer's requantizing, with the range of its sums. Each array has a value for each channel."""

    formula: Requantize
    least: Array  # that a sum can be, with its bias
    most: Array

    @cached_property
    def largest(self) -> Array:
        return np.asarray(np.maximum(-self.least, self.most))

    @cached_property
    def multiplier(self) -> Array:
        return np.resize(self.formula.multiplier.mantissa.astype(np.int64), len(self.least))

    @property
    def short_multiplier(self) -> Array:
        """The multiplier in 15 bits, as TFLM applies it to an int64 sum."""
        return np.asarray(np.minimum(self.multiplier + (1 << 15) >> 16, 0x7FFF))

    @cached_property
    def shift(self) -> Array:
        """Each channel's shift, counted to the right."""
        return -np.resize(self.formula.multiplier.shift.astype(np.int64), len(self.least))

    @property
    def rounds_once(self) -> bool:
        return self.formula.multiplier.rounds_once

    @property
    def needs_sign(self) -> bool:
        return self.formula.clamp.low < self.formula.zero_point and not self.rounds_once

    @cached_property
    def is_constant(self) -> Array:
        """Which channels give one output for every input, as pruned filters with their tiny scales do."""
        clamp, reals = self.formula.clamp, np.ldexp(self.multiplier, -31 - self.shift)
        low, high = (sums * reals + self.formula.zero_point for sums in (self.least, self.most))
        if (np.minimum(high, clamp.high) - np.maximum(low, clamp.low) > _PLAINLY_VARYING).all():
            return np.zeros(len(low), bool)
        # Requantizing is monotonic as long as nothing wraps.
        is_monotonic = self.largest * 2.0 ** (-self.shift).clip(0) <= INT32.max - 2**21
        return np.asarray((self.least == self.most) | is_monotonic & (self._ends[0] == self._ends[1]))

    @cached_property
    def fused(self) -> FusedConstants:
        """The fused formula's constants, where channels shift right. A constant channel's multiplier is 0."""
        shift = np.where(self.is_constant, 1, self.shift.clip(0))
        zero_point = np.where(
            self.is_constant, self._ends[0] if self.is_constant.any() else 0, self.formula.zero_point
        )
        offset = (1 << shift >> 1) + (zero_point << shift)
        return FusedConstants(self.multiplier * ~self.is_constant, offset, shift)

    @cached_property
    def _ends(self) -> Array:
        """The outputs for the least and the most sums."""
        count = len(self.least)

        def output(total: Expr, channel: Expr) -> Expr:
            return self.formula(total, lambda name, values: table(name, np.resize(values, count))[channel])

        sums = np.stack([self.least, self.most]).astype(np.int32)
        return evaluate(output, sums, np.arange(count)).astype(np.int64)
