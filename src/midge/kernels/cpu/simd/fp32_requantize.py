"""Requantizes to 8 bits with one float32 multiply-add and no conversions, where that is proved exact.

From 2**23 to 2**24 the floats are the whole numbers, and their bits count up by one. So an int32 sum that
starts from the bits of such a float *is* a float: that number plus the sum. A multiply-add whose result lies
there too rounds to a whole number, which is left in the low 16 bits.

A channel's output is a staircase in its sum, with at most 255 steps. So is the rounded line, and the two
are the same if they agree on both sides of every step. One of the few floats nearest to the true slope
nearly always leaves room for an intercept. Its whole part is the addend. Its fraction comes from the number
that the sum starts from, times the slope. TFLM rounds negative sums otherwise, so those may need a line of
their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import FLOAT32, INT16, INT32, Array
from midge.ir import Expr, select
from midge.isa import Simd
from midge.kernels.common.requantize import Requantization
from midge.kernels.cpu.simd.requantize import FusedRequantize, ReadTable

_MIDDLE, _HALF_WIDTH = 3 << 22, 1 << 22  # of the floats that are one apart
_MIDDLE_BITS = int(np.float32(_MIDDLE).view(np.int32))  # whose low 16 are zeros
_NUDGES = (0, 1, -1, 2, -2)  # of the slope, in units of its last place
_CHANNELS_A_TRY = 256  # one that has no line ends the search
_SLACK = 2.0**-36  # for the rounding of float64 in the proof


@dataclass(frozen=True)
class Fp32Requantize:
    """Serves in place of a `FusedRequantize`. Its arrays have a value for each channel."""

    simd: Simd
    slope: Array
    # Each is [for sums that are not negative, and then for the others if they differ][channel].
    starts: Array  # as bits
    addends: Array
    fits_int16: bool  # before the clamp, whatever the input

    @classmethod
    def fit(cls, exact: FusedRequantize, channels: Requantization) -> Fp32Requantize | None:
        simd, clamp, least, most = exact.simd, channels.formula.clamp, channels.least, channels.most
        if simd.has_q31_multiply or clamp.dtype.bits > 8 or clamp.low >= clamp.high:
            return None
        if (most - least > 2**29).any():  # some sum's bits would be those of no positive float
            return None
        levels = np.arange(int(clamp.low), int(clamp.high)) + 1
        slope = np.ldexp(exact.mantissa, -31 - exact.shift).astype(np.float32)
        lines = np.zeros((1 + exact.needs_sign, 3, len(least)))
        for start in range(0, len(least), _CHANNELS_A_TRY):
            some = slice(start, start + _CHANNELS_A_TRY)
            sides = [
                _Staircase(exact.first_sums(levels, is_negative, some), levels, low, high)
                for is_negative, low, high in _sides(least[some], most[some], exact.needs_sign)
            ]
            if not _find_lines(sides, slope[some], lines[..., some]):
                return None
        starts, addends, reaches = lines.swapaxes(0, 1)
        return cls(
            simd, slope, starts.astype(np.int64), addends.astype(np.float32), reaches.max() < INT16.max
        )

    @property
    def head_start(self) -> Array:
        return np.asarray(self.starts[0])

    @property
    def formula(self) -> Fp32Formula:
        return Fp32Formula(self.simd, len(self.starts) > 1, bool(self.fits_int16))

    def tables(self, channels: Array) -> dict[str, Array]:
        """`channels` is [vector][lane]."""
        values = {"slope": self.slope, "addend": self.addends[0]}
        if self.formula.needs_sign:
            upper, lower = self.starts.astype(np.int32)
            values |= {"head_start": upper, "to_lower_start": lower - upper, "lower_addend": self.addends[1]}
        return {name: each[channels] for name, each in values.items()}


@dataclass(frozen=True)
class Fp32Formula:
    """Gives int32, with the zero point added but not clamped."""

    simd: Simd
    needs_sign: bool
    gives_low_halves: bool  # as int16, and the upper halves mean nothing

    def __call__(self, total: Expr, read: ReadTable) -> Expr:
        addend = read("addend", total.lanes)
        if self.needs_sign:
            is_negative = total < read("head_start", total.lanes)
            addend = select(is_negative, read("lower_addend", total.lanes), addend)
            total += select(is_negative, read("to_lower_start", total.lanes), 0)
        terms = (total.bits_as(FLOAT32), read("slope", total.lanes), addend)
        bits = self.simd.fused_multiply_add(*terms).bits_as(INT32)
        return bits if self.gives_low_halves else bits - _MIDDLE_BITS


def _find_lines(sides: Sequence[_Staircase], slope: Array, lines: Array) -> bool:
    """Nudges the slopes, and fills in each side's lines. False if a channel has none."""
    nearest, left = slope.view(np.int32).copy(), np.arange(len(slope))
    for nudge in _NUDGES:
        slope[left] = np.maximum(nearest[left] + np.int32(nudge), 0).view(np.float32)
        lines[..., left] = [side.lines(left, slope[left].astype(np.float64)) for side in sides]
        left = np.flatnonzero(np.isnan(lines).any(axis=(0, 1)))
        if not left.size:
            return True
    return False


def _sides(least: Array, most: Array, needs_sign: bool) -> Iterator[tuple[bool, Array, Array]]:
    """Ranges of sums that one line serves. One that no input reaches is 0 or -1 alone."""
    if needs_sign:
        yield False, np.maximum(least, 0), np.maximum(most, 0)
        yield True, np.minimum(least, -1), np.minimum(most, -1)
    else:
        yield False, least, most


class _Staircase:
    """For each channel and level: the first sum that must reach the level, and the last that must not.

    They are counted from the channel's centre, the sum halfway up its stairs.
    """

    def __init__(self, steps: Array, levels: Array, low: Array, high: Array) -> None:
        foot, top = (ends.clip(low, high) for ends in (steps[:, 0] - 1, steps[:, -1]))
        self._centre = (foot + top) // 2
        self._room = _HALF_WIDTH - 1 - (top - self._centre)  # to move the stairs among the whole floats
        self._ends = np.stack([low, high]) - self._centre
        steps, (low, high) = steps - self._centre[:, None], self._ends[..., None]
        self._reaching = np.where(steps <= high, np.maximum(steps, low), np.nan)
        self._short = np.where(steps > low, np.minimum(steps - 1, high), np.nan)
        self._edges = levels - 0.5

    def lines(self, channels: Array, slope: Array) -> Array:
        """The starts, the addends, and how far from zero the results reach. NaN where there is no line."""
        least = np.fmax.reduce(self._edges - self._reaching[channels] * slope[:, None], axis=1)
        most = np.fmin.reduce(self._edges - self._short[channels] * slope[:, None], axis=1)
        least, most = np.where(np.isnan(least), most - 2, least), np.where(np.isnan(most), least + 2, most)
        intercept, tolerance, room = (least + most) / 2, (most - least) / 2 - _SLACK, self._room[channels]
        moves = _multiples(slope, intercept - _MIDDLE * slope, tolerance, room)
        product = (_MIDDLE + moves) * slope
        whole = np.round(intercept - product)
        bits = (_MIDDLE_BITS + moves + self._ends[:, channels]).astype(np.int32)
        reach = np.abs(bits.view(np.float32) * slope + whole).max(axis=0)
        holds = (np.abs(product + whole - intercept) < tolerance) & (np.abs(moves) <= room)
        line = [_MIDDLE_BITS + moves - self._centre[channels], _MIDDLE + whole, reach]
        return np.where(holds & (reach < _HALF_WIDTH), line, np.nan)


@np.errstate(all="ignore")
def _multiples(slope: Array, wanted: Array, tolerance: Array, room: Array) -> Array:
    """Seeks whole numbers within `room` whose products with the slopes have the fractions of `wanted`.

    A move of some stride shifts the fraction by its product's. Euclid's algorithm gives ever longer strides
    with ever smaller shifts, and each takes off what it can of the miss.
    """
    moves, miss = np.zeros_like(slope), wanted - np.round(wanted)
    last_stride, last_shift, stride, shift = moves, np.ones_like(slope), np.ones_like(slope), slope
    is_open = tolerance > 0
    while (is_open := is_open & (np.abs(miss) >= tolerance) & (np.abs(stride) <= room) & (shift != 0)).any():
        most = (room - np.abs(moves)) // np.abs(stride)
        count = np.round(miss / shift).clip(-most, most)
        moves, miss = np.where(is_open, [moves + count * stride, miss - count * shift], [moves, miss])
        times = np.round(last_shift / shift)
        last_stride, stride = stride, last_stride - times * stride
        last_shift, shift = shift, last_shift - times * shift
    return moves
