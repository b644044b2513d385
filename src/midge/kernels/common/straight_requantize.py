"""Requantizing as one multiply and a shift that all channels share, which an instruction can hold.

Where the sign plays no part, a channel's output is a staircase over its sum, and any straight line that
passes through each of the 255 steps gives the same outputs:

    output = ((sum * gain + nudge) * multiplier // 2**32 + offset) >> shift

The *gain* is a factor that a kernel's sums have anyway. The offset places the line roughly, and the *nudge*,
which joins the bias, places it finely. The steps bound both, so what is found is exact for every sum.
"""

from functools import lru_cache

import numpy as np

from midge.dtypes import INT8, INT32, INT64, Array
from midge.ir import Expr, clamp
from midge.kernels.common.requantize import Requantization

_OUTPUTS = np.arange(INT8.min, INT8.max) + 1  # each has a step below it
_WORD = 2**32


def line_output(nudged: Expr, multiplier: Expr, offset: Expr, shift: int) -> Expr:
    high = (nudged.to(INT64) * multiplier.to(INT64) >> 32).to(INT32)
    return clamp((high + offset) >> shift, INT8.min, INT8.max)


def fit_lines(
    channels: Requantization, gains: Array | int, shifts: Array | int, order: Array
) -> Array | None:
    """The nudge, multiplier and offset of each channel in `order`. None if one has no such line.

    The channels must suit the fused formula. Outputs saturate to int8, and to no narrower range.
    """
    if channels.needs_sign or channels.rounds_once:
        return None
    columns = np.broadcast_arrays(
        *(each[order] for each in (*channels.fused, channels.least, channels.most)), gains, shifts
    )
    lines = []
    for row in zip(*(column.tolist() for column in columns), strict=True):
        if (line := _fit_line(*row)) is None:
            return None
        lines.append(line)
    return np.array(lines, np.int64)


@lru_cache(maxsize=4096)  # the bands and pieces of a layer have the same channels
def _fit_line(
    multiplier: int, offset: int, own_shift: int, least: int, most: int, gain: int, shift: int
) -> tuple[int, int, int] | None:
    if not multiplier:
        return 0, 0, offset >> own_shift << shift
    room = INT32.max - gain * max(-least, most)
    if room < 0:
        return None
    # The least sum that gives each output.
    steps = -((2**30 - ((_OUTPUTS << own_shift) - offset << 31)) // multiplier)
    levels, reached, missed = _OUTPUTS << 32 + shift, steps <= most, steps > least
    below = (multiplier << shift + 1) // (gain << own_shift)
    for slope in (slope for slope in (below, below + 1) if slope <= INT32.max):
        lows = (levels - steps.clip(least, most) * gain * slope)[reached]
        highs = (levels - (steps - 1).clip(least, most) * gain * slope)[missed]
        low = int(lows.max()) if lows.size else int(highs.min()) - _WORD
        high = int(highs.min()) if highs.size else low + _WORD
        nudge = _first_multiple_within(slope, _WORD, low, high - 1) if low < high else None
        if nudge is not None and nudge <= room:
            return nudge, slope, -((nudge * slope - low) // _WORD)
    return None


def _first_multiple_within(factor: int, modulus: int, low: int, high: int) -> int | None:
    """The least count for which count * factor lies from low to high, give or take the modulus."""
    if high // modulus * modulus >= low:
        return 0
    factor, low, high = factor % modulus, low % modulus, high % modulus
    if not factor:
        return None
    # As in Euclid's algorithm: first find how often the multiples wrap.
    wraps = _first_multiple_within(modulus, factor, -high, -low)
    return None if wraps is None else -(-(low + wraps * modulus) // factor)
