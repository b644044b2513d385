"""The epilogue of a 16x8 layer in 32 bits, where TFLM's takes 64.

TFLM cuts the multiplier of an int64 sum to 15 bits, and rounds once. If the sum fits an int32, then

    output = ((sum * multiplier >> 16) + 2**(s-1)) >> s

for a shift s of at least 1, and all but that shift is one instruction on a DSP core.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT16, INT32, INT64, Array
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.ir import Expr, Pointer, clamp
from midge.isa.multiplies import plus_product_by_half
from midge.kernels.common.convolution import Convolution


def saturation_of(activation: Clamp) -> Clamp:
    """The nearest bounds that take one instruction: the type's own, or a ReLU on int16."""
    dtype = activation.dtype
    return Clamp(0 if dtype is INT16 and activation.low >= 0 else dtype.min, dtype.max, dtype)


@dataclass(frozen=True)
class WideRequantize:
    biases: Array
    multipliers: Array
    shifts: Array
    bounds: Clamp  # a narrower clamp is left to the caller

    @classmethod
    def of(cls, layer: Convolution, biases: Array) -> WideRequantize | None:
        """None if it might not give TFLM's result."""
        formula = layer.step.epilogue
        if layer.step.accumulator is not INT64 or not isinstance(formula, Requantize) or formula.zero_point:
            return None
        channels = layer.requantization
        multipliers = channels.short_multiplier
        shifts = np.where(multipliers == 0, 1, channels.shift - 1)
        if layer.step.takes_any_scales:
            return None
        if channels.largest.max() > INT32.max or shifts.min() < 1 or multipliers.min() < 0:
            return None
        constants = biases.astype(np.int32), multipliers.astype(np.int16), shifts.astype(np.int8)
        return cls(*constants, saturation_of(formula.clamp))

    @property
    def name(self) -> str:
        return "int16" + "_relu" * (self.bounds.low == 0)

    @property
    def words(self) -> Array:
        """For each channel: 2**(s-1), and a word with the multiplier in its upper half and s in its lower."""
        shifts = self.shifts.astype(np.int32)
        return np.stack([1 << shifts >> 1, self.multipliers.astype(np.int32) << 16 | shifts], axis=1)

    def output(self, total: Expr, multiplier: Expr, shift: Expr) -> Expr:
        """For a sum with its bias."""
        scaled = plus_product_by_half(1 << shift >> 1, total, multiplier) >> shift
        return clamp(scaled, self.bounds.low, self.bounds.high)

    def saturated(self, total: Expr, words: Pointer) -> Expr:
        return self.output(total, words[1] >> 16, words[1] & 31)

    def lines(self, total: str, half: str, word: str) -> list[str]:
        """`saturated` in the assembly of a DSP core."""
        saturate = f"usat {total}, #15, {total}" if self.bounds.low == 0 else f"ssat {total}, #16, {total}"
        return [f"smlawt {total}, {total}, {word}, {half}", f"asr {total}, {total}, {word}", saturate]
