"""Requantizes vectors of sums by the fused formula of `common.requantize`.

NEON has an instruction for `high`. On x86 sums start from their bias plus 2**31, so a lane holds
u = sum + 2**31, which is unsigned. Then `high` is the upper half of the 64-bit u * 2M + (2**31 - 2**32 * M),
and the offset joins that constant.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from midge.dtypes import INT8, INT16, INT32, UINT8, UINT32, UINT64, Array
from midge.ir import Expr, shuffle
from midge.isa import Simd
from midge.kernels.common.requantize import Requantization

# Given a table's name and the lanes of each of its rows, reads the row for the vector at hand.
ReadTable: TypeAlias = Callable[[str, int], Expr]

_LOW_HALF = 0xFFFF_FFFF


@dataclass(frozen=True)
class FusedRequantize:
    """The constants of a `FusedFormula`. Each array has a value for each channel."""

    simd: Simd
    mantissa: Array
    offset: Array
    shift: Array
    rounds_high: Array
    needs_sign: bool

    @classmethod
    def of(cls, channels: Requantization, simd: Simd) -> FusedRequantize | None:
        """None if the fused formula fails for a channel."""
        if channels.formula.clamp.dtype not in (INT8, UINT8, INT16) or (channels.largest > INT32.max).any():
            return None
        if (channels.multiplier < 0).any() or (channels.shift < 0).any():
            return None
        (mantissa, offset, shift), needs_sign = channels.fused, channels.needs_sign
        rounds_high = (shift == 0) | (not channels.rounds_once)
        if ((channels.largest * mantissa >> 31) + 3 + np.abs(offset) > INT32.max).any():
            return None
        if (needs_sign and (shift == 0).any()) or (simd.has_q31_multiply and not rounds_high.all()):
            return None
        return cls(simd, mantissa, offset, shift.astype(np.int32), rounds_high, needs_sign)

    @property
    def head_start(self) -> int:
        """What each sum must start from, beside its bias."""
        return 0 if self.simd.has_q31_multiply else 2**31

    @property
    def formula(self) -> FusedFormula:
        return FusedFormula(self.simd, self.needs_sign)

    def tables(self, channels: Array) -> dict[str, Array]:
        """`channels` is [vector][lane]."""
        tables = {"shift": self.shift[channels[:, self.formula.order]]}
        if self.simd.has_q31_multiply:
            values = {"mantissa": self.mantissa, "offset": self.offset}
            return tables | {name: each.astype(np.int32)[channels] for name, each in values.items()}
        addends = ((self.offset - self.needs_sign - self.mantissa) << 32) + 2**31 * self.rounds_high
        for name, each in (("factor", 2 * self.mantissa), ("addend", addends)):
            for first, half in enumerate(("even", "odd")):
                tables[f"{half}_{name}"] = each.astype(np.uint64)[channels[:, first::2]]
        return tables

    def first_sums(self, levels: Array, is_negative: bool, channels: slice) -> Array:
        """[channel][level]: the least sum that gives the level or more, by the formula for one sign."""
        mantissa, offset, shift, rounds_high = (
            values[channels, None] for values in (self.mantissa, self.offset, self.shift, self.rounds_high)
        )
        # A constant channel has no sign to mind.
        high = ((levels << shift) - offset + is_negative * (mantissa > 0)).clip(-(2**31), 2**31)
        products = (high << 31) - 2**30 * rounds_high
        return np.where(
            mantissa > 0, -(-products // np.maximum(mantissa, 1)), np.where(high > 0, 2**40, -(2**40))
        )


@dataclass(frozen=True)
class FusedFormula:
    """Gives int32, with the zero point added but not clamped."""

    simd: Simd
    needs_sign: bool
    gives_low_halves = False

    @cached_property
    def order(self) -> Array:
        """The lane of a sum that each lane of its result comes from.

        At 256 bits one instruction joins the two products only if it may swap the middle lanes of each four.
        """
        lanes = np.arange(self.simd.lanes)
        swaps = self.simd.bytes == 32 and not self.needs_sign
        return lanes.reshape(-1, 2, 2).swapaxes(1, 2).ravel() if swaps else lanes

    def __call__(self, total: Expr, read: ReadTable) -> Expr:
        high = (self._high_in_one if self.simd.has_q31_multiply else self._high_in_halves)(total, read)
        return high >> read("shift", total.lanes)

    def _high_in_one(self, total: Expr, read: ReadTable) -> Expr:
        high = self.simd.multiply_q31(total, read("mantissa", total.lanes)) + read("offset", total.lanes)
        return high + (total >> 31) if self.needs_sign else high

    def _high_in_halves(self, total: Expr, read: ReadTable) -> Expr:
        pairs = total.bits_as(UINT64)
        even, odd = (
            values * (read(f"{half}_factor", pairs.lanes) & _LOW_HALF) + read(f"{half}_addend", pairs.lanes)
            for half, values in (("even", pairs & _LOW_HALF), ("odd", pairs >> 32))
        )
        upper_halves = np.where(self.order % 2, self.order + total.lanes, self.order + 1)
        high = shuffle(upper_halves, even.bits_as(INT32), odd.bits_as(INT32))
        # The addend has taken one off already.
        return high + (total.bits_as(UINT32) >> 31).bits_as(INT32) if self.needs_sign else high
