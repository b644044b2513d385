"""The epilogue of a 16x8 layer in 32 bits, where TFLM's takes 64.

TFLM cuts the multiplier of an int64 sum to 15 bits, and rounds once. If the sum fits an int32, then

    output = ((sum * multiplier >> 16) + 2**(s-1)) >> s

for a shift s of at least 1, and the first term is one instruction on a DSP core.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT16, INT32, INT64, Array
from midge.fixedpoint.formulas import Requantize
from midge.ir import Expr, clamp, setting
from midge.isa.multiplies import plus_product_by_half
from midge.kernels.common.convolution import Convolution


@dataclass(frozen=True)
class WideRequantize:
    formula: Requantize
    biases: Array
    multipliers: Array
    shifts: Array

    @classmethod
    def of(cls, layer: Convolution, biases: Array) -> WideRequantize | None:
        """None if it might not give TFLM's result."""
        if layer.step.accumulator is not INT64 or not isinstance(layer.step.epilogue, Requantize):
            return None
        channels = layer.requantization
        multipliers = channels.short_multiplier
        shifts = np.where(multipliers == 0, 1, channels.shift - 1)
        if channels.largest.max() > INT32.max or shifts.min() < 1 or multipliers.min() < 0:
            return None
        return cls(
            channels.formula, biases.astype(np.int32), multipliers.astype(np.int16), shifts.astype(np.int8)
        )

    def output(self, total: Expr, multiplier: Expr, shift: Expr) -> Expr:
        """`total` has its bias."""
        formula, bounds = self.formula, self.formula.clamp
        scaled = plus_product_by_half(1 << shift >> 1, total, multiplier) >> shift
        if formula.zero_point:
            scaled += setting("output_zero_point", formula.zero_point, INT32)
        if bounds.low in (0, INT16.min) and bounds.high == INT16.max:  # as literals, they are one instruction
            return clamp(scaled, bounds.low, bounds.high).to(bounds.dtype)
        return bounds(scaled)
