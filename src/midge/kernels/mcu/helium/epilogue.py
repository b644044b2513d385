"""From vectors of four sums to int8.

The rounding shift is a second multiply, by the *divisor* 2**(31 - shift), and so is the step that sends
negative ties away from zero. That leaves the arithmetic unit to the narrowing, with which they overlap.

Record:  for each vector of sums, four multipliers and four divisors
"""

from collections.abc import Sequence

import numpy as np

from midge.dtypes import INT8, INT32, INT64, Array
from midge.ir import Expr, Pointer, clamp
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined
from midge.kernels.mcu.tiled.epilogue import is_all_int8

VECTOR, WORDS = 16, 4  # the bytes and the words of a vector
RECORD_WORDS = 2 * WORDS
# The channel of each lane in two vectors of sums. Narrowing them to one interleaves them.
EVENS_FIRST = (0, 2, 4, 6, 1, 3, 5, 7)


def in_lanes(values: Array, order: Sequence[int]) -> Array:
    """A value or a row for each channel, as [group of channels][lane]. Zeros fill the last group."""
    padded = np.pad(values, [(0, -len(values) % len(order)), *[(0, 0)] * (values.ndim - 1)])
    return padded.reshape(-1, len(order), *values.shape[1:])[:, order]


class VectorEpilogue:
    def __init__(self, layer: Convolution) -> None:
        channels = layer.requantization
        if not is_all_int8(layer):
            raise Declined("it takes int8 and gives int8")
        if layer.step.takes_any_scales:
            raise Declined("an update may scale a sum by one half or more")
        multipliers, shifts = channels.multiplier, channels.shift
        if (((shifts < 1) | (shifts > 31)) & (multipliers != 0) | (multipliers < 0)).any():
            raise Declined("a channel scales its sum by one half or more, or by next to nothing")
        self._rounds_once, self.is_signed = channels.rounds_once, channels.needs_sign
        self._constants = (multipliers, 1 << 31 - shifts.clip(1, 31))
        self.name = "_once" * self._rounds_once + "_signed" * self.is_signed
        self.zero_point = channels.formula.zero_point

    def records(self, order: Sequence[int]) -> Array:
        """As [group of channels][word], for sums whose lanes have this order."""
        parts = np.hstack([in_lanes(values, order).reshape(-1, WORDS) for values in self._constants])
        return parts.reshape(-1, 2 * len(order)).astype(np.int32)

    def output(self, total: Expr, records: Pointer, lane: Expr | int, zero_point: Expr) -> Expr:
        record = records + ((lane >> 2) * RECORD_WORDS + (lane & 3))
        product = total.to(INT64) * record[0].to(INT64)
        high = (product if self._rounds_once else product + 2**30) >> 31
        high = high + (high >> 31) if self.is_signed else high
        scaled = (high * record[WORDS].to(INT64) + 2**30 >> 31).to(INT32)
        return clamp(scaled + zero_point.to(INT32), INT8.min, INT8.max).to(INT8)

    def scale(self, sums: str, multipliers: str, divisors: str, one: str) -> list[str]:
        """If it `is_signed`, a core register must hold 1."""
        return [
            f"{'vqdmulh' if self._rounds_once else 'vqrdmulh'}.s32 {sums}, {sums}, {multipliers}",
            *[f"vqdmlah.s32 {sums}, {sums}, {one}"] * self.is_signed,  # less 1 where negative
            f"vqrdmulh.s32 {sums}, {sums}, {divisors}",
        ]

    def to_halves(self, first: int, records: str, zero_point: str, one: str) -> list[str]:
        """Two vectors of sums become the int16 outputs of the first. Their records pass through q4 to q7."""
        even, odd = f"q{first}", f"q{first + 1}"
        return [
            *(f"vldrw.32 q{n}, [{records}], #{VECTOR}" for n in range(4, 8)),
            *self.scale(even, "q4", "q5", one),
            *self.scale(odd, "q6", "q7", one),
            f"vqmovnb.s32 {even}, {even}",
            f"vqmovnt.s32 {even}, {odd}",
            f"vqadd.s16 {even}, {even}, {zero_point}",
        ]
