"""Fits int8 ADD with one rounding in place of TFLM's six.

The output is nearly floor(a * slope_a + b * slope_b + constant). There are only 65,536 pairs of inputs,
so that affine function is checked against them all while compiling. Each slope has 30 bits, in two halves.
"""

import math
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT8, Array
from midge.fixedpoint.formulas import ScaledSum
from midge.ir import evaluate
from midge.kernels.kernel import Declined

HALF_BITS = 15
_FAR = 2**62
# TFLM sends ties away from zero. So does an affine function that is a little too steep.
_STEEPENINGS = (0.0, *(2.0**-power for power in range(28, 17, -1)))


@dataclass(frozen=True)
class AffineAdd:
    """y = (upper terms + (lower terms >> HALF_BITS)) >> shift, each sum in int32."""

    upper: Array  # the factors of a and of b, and the constant
    lower: Array
    shift: int


def fit_affine_add(formula: ScaledSum) -> AffineAdd:
    if formula.output.clamp.dtype is not INT8:
        raise Declined(f"it takes int8, not {formula.output.clamp.dtype}")
    values = np.arange(INT8.min, INT8.max + 1)
    a, b = values[:, None], values[None, :]
    wanted = evaluate(formula, a.astype(np.int8), b.astype(np.int8))
    gain = formula.output.multiplier.real() * 2 ** formula.headroom(INT8)
    slopes = np.concatenate([multiplier.real() * gain for multiplier in formula.multipliers])
    slopes[1] *= -1 if formula.subtracts else 1
    bits = min(2 * HALF_BITS - math.frexp(np.abs(slopes).max() * 1.001)[1], 36)
    clamp = formula.output.clamp
    above_floor, below_ceiling = wanted > clamp.low, wanted < clamp.high
    for steepening in _STEEPENINGS if bits >= HALF_BITS and above_floor.any() and below_ceiling.any() else ():
        fixed = np.round(slopes * (1 + steepening) * 2**bits).astype(np.int64)
        # Each pair bounds the constant from below and from above, except on a side that is clamped.
        least = np.left_shift(wanted, bits, dtype=np.int64)
        least -= a * fixed[0]
        least -= b * fixed[1]
        constant = int(least.max(where=above_floor, initial=-_FAR))
        if constant < least.min(where=below_ceiling, initial=_FAR) + 2**bits and abs(constant) < 2 ** (
            30 + HALF_BITS
        ):
            upper, lower = np.divmod(np.append(fixed, constant), 2**HALF_BITS)
            return AffineAdd(upper, lower, bits - HALF_BITS)
    raise Declined("no single rounding gives TFLM's result for every pair of inputs")
