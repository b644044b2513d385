"""Functions as TFLM works them out in integers. Qm.n has m integer and n fraction bits."""

import math
from collections.abc import Callable

import numpy as np

from midge.dtypes import FLOAT32, INT16, INT32, INT64, Array
from midge.fixedpoint.rounding import multiply_q31, rounding_divide_by_pot, shift_left_saturating
from midge.fixedpoint.scales import round_half_away
from midge.ir import Expr, Pointer, Primitive, const, leading_zeros, maximum, minimum, select

ONE_Q31 = INT32.max  # the nearest that Q31 gets


def fixed(real: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(real, fraction_bits))


def exp_of_negative(x: Expr, integer_bits: int) -> Expr:
    """exp(x) in Q31, for x <= 0 with at most five integer bits."""
    fraction_bits = 31 - integer_bits
    quarter = fixed(1 / 4, fraction_bits)
    # x = near - quarters, where near is in [-1/4, 0). Each bit of `quarters` is one constant factor.
    near = (x & (quarter - 1)) - quarter
    quarters = near - x
    result = _exp_near_zero(shift_left_saturating(near, integer_bits))
    for power in range(-2, integer_bits):
        is_set = (quarters & (1 << (fraction_bits + power))).differs(0)
        result = select(is_set, multiply_q31(result, fixed(math.exp(-(2.0**power)))), result)
    return select(x.equals(0), ONE_Q31, result)


def _exp_near_zero(x: Expr) -> Expr:
    """exp(x) for Q31 x in [-1/4, 0): four terms of the Taylor series about -1/8."""
    d = x + fixed(1 / 8)
    d2 = multiply_q31(d, d)
    d3, d4 = multiply_q31(d2, d), multiply_q31(d2, d2)
    higher_terms = rounding_divide_by_pot(
        multiply_q31(rounding_divide_by_pot(d4, 2) + d3, fixed(1 / 3)) + d2, 1
    )
    centre = fixed(math.exp(-1 / 8))
    return multiply_q31(d + higher_terms, centre) + centre


@Primitive
def reciprocal_of_one_plus(x: Expr) -> Expr:
    """1 / (1 + x) in Q31, for Q31 x in [0, 1)."""
    return shift_left_saturating(reciprocal_in_q29(x), 1)


def reciprocal_in_q29(x: Expr) -> Expr:
    """2 / (1 + x) in Q2.29, for Q31 x in [0, 1): three Newton steps."""
    half = ((x.to(INT64) + (ONE_Q31 + 1)) >> 1).to(INT32)
    estimate = multiply_q31(half, fixed(-32 / 17, 29)) + fixed(48 / 17, 29)
    for _ in range(3):
        error = fixed(1, 29) - multiply_q31(half, estimate)
        estimate = estimate + shift_left_saturating(multiply_q31(estimate, error), 2)
    return estimate


@np.errstate(all="ignore")  # absurd scales overflow float32, as they do in TFLM
def interpolation_table(
    function: Callable[[Array], Array],
    scale: float,
    zero_point: int,
    output_scale: float = 2 / 65535,
    output_zero_point: int = 0,
) -> Array:
    """513 int16 samples of a function over the int16 range. TFLM takes every step in float32."""
    single = FLOAT32.numpy.type
    low, high = (single(scale) * single(end - zero_point) for end in (INT16.min, INT16.max))
    step = (high - low) / single(512)
    least, most = (single(output_scale) * single(end - output_zero_point) for end in (INT16.min, INT16.max))
    gain = single(65536) / (most - least)

    def sample(points: Array) -> Array:
        return np.asarray(function(points.astype(np.float64)).astype(single) * gain).clip(-1e30, 1e30)

    def rounded(values: Array) -> Array:
        return round_half_away(values).astype(single)

    points = low + np.arange(513, dtype=single) * step
    starts = rounded(sample(points[:-1]))
    # Each sample is moved by half of the error that interpolation makes midway to the next.
    midway_error = rounded((sample(points[1:]) + starts) / 2) - rounded(sample(points[:-1] + step / 2))
    samples = np.append(starts - rounded(midway_error / 2), rounded(sample(np.array([high]))))
    return np.asarray(samples.clip(INT16.min, INT16.max), np.int16)


def interpolate(samples: Pointer, x: Expr) -> Expr:
    """Read an interpolation table at an int32 in the int16 range."""
    index = (x >> 7) + 256
    start, end = samples[index].to(INT32), samples[index + 1].to(INT32)
    return start + (((end - start) * (x & 0x7F) + 64) >> 7)


def inverse_square_root(x: Expr) -> tuple[Expr, Expr]:
    """1 / sqrt(x) as a mantissa and a shift to multiply by: five Newton steps in Q3.28. Below 2, it is 1."""
    pairs = ((leading_zeros(maximum(x, 2)) - 1) >> 1) - 1
    normalised = select(pairs < 0, x >> 2, x << maximum(2 * pairs, 0))  # in [2**27, 2**29)
    half, estimate = rounding_divide_by_pot(normalised >> 1, 1), const(fixed(1, 28), INT32)
    for _ in range(5):
        cube = shift_left_saturating(multiply_q31(multiply_q31(estimate, estimate), estimate), 6)
        estimate = shift_left_saturating(
            multiply_q31(estimate, fixed(3 / 2, 28)) - multiply_q31(half, cube), 3
        )
    mantissa, shift = multiply_q31(estimate, fixed(math.sqrt(1 / 2))), pairs - 11
    return select(x < 2, ONE_Q31, mantissa << maximum(shift, 0)), minimum(shift, 0)


@Primitive
def log_of_sum(x: Expr) -> Expr:
    """log(x) in Q5.26, for Q12.19 x of at least 1: a power of two, and a rational function of the rest."""
    root_half, fourth_root_two = fixed(math.sqrt(1 / 2)), 2**0.25
    # Of two ways to split x, one has its rest within a factor of 2**(1/4) of 2**(-1/4).
    zeros, zeros_of_less = leading_zeros(x), leading_zeros(multiply_q31(x, root_half)) - 1
    first = shift_left_saturating(multiply_q31(x << (zeros - 1), root_half), 1)
    rest = minimum(first, select(zeros_of_less < zeros, x << zeros_of_less, ONE_Q31))
    exponent = maximum(
        ((12 - zeros) << 25) + fixed(1 / 4, 25), ((12 - zeros_of_less) << 25) - fixed(1 / 4, 25)
    )

    centre = fixed(1 / fourth_root_two)
    mean, gap = ((rest.to(INT64) + (centre + 1)) >> 1).to(INT32), (rest - centre) * 2
    square = multiply_q31(gap, gap)
    top = multiply_q31(gap, rest) + multiply_q31(multiply_q31(gap, square), fixed(11 / 240 * fourth_root_two))
    slope = (
        gap + fixed(2 / fourth_root_two - fourth_root_two) + multiply_q31(square, fixed(fourth_root_two / 20))
    )
    bottom = multiply_q31(mean, slope) + multiply_q31(gap, fixed(fourth_root_two / 4))
    fraction = multiply_q31(rounding_divide_by_pot(top, 6), reciprocal_of_one_plus(bottom))
    return shift_left_saturating(multiply_q31(exponent, fixed(math.log(2))) + fraction, 1)
