"""Float functions written out, so that every engine on every platform gives the same bits.

Each takes and gives float32. Most work in float64 and round once, at the end.
"""

import math
from collections.abc import Sequence

from midge.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32
from midge.ir import Expr, Primitive, clamp, const, maximum, select


def absolute(x: Expr) -> Expr:
    bits = x.bits_as(INT32 if x.dtype is FLOAT32 else INT64)
    return (bits & int(bits.dtype.max)).bits_as(x.dtype)


def with_sign_of(source: Expr, magnitude: Expr) -> Expr:
    """`magnitude`, negated if the sign bit of `source` is set."""
    dtype = INT32 if source.dtype is FLOAT32 else INT64
    return (magnitude.bits_as(dtype) ^ (source.bits_as(dtype) & int(dtype.min))).bits_as(source.dtype)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


@Primitive
def round_to_even(x: Expr) -> Expr:
    """The nearest whole number, with ties to even."""
    all_whole, magnitude = 2.0**23 if x.dtype is FLOAT32 else 2.0**52, absolute(x)
    return with_sign_of(x, select(magnitude < all_whole, magnitude + all_whole - all_whole, magnitude))


@Primitive
def floor(x: Expr) -> Expr:
    """The greatest whole number that is not above x."""
    nearest = round_to_even(x)
    return select(nearest > x, nearest - 1, nearest)


def ceil(x: Expr) -> Expr:
    return -floor(-x)


@Primitive
def remainder(x: Expr, y: Expr) -> Expr:
    """What is left of x after taking out whole multiples of y, exactly, with the sign of x."""
    rest, divisor = absolute(x).to(FLOAT64), absolute(y).to(FLOAT64)
    inverse = const(1, FLOAT64) / divisor
    # A quotient can have 277 bits. 28 of them times the divisor's 24 are exact in float64.
    for bits in range(252, -1, -28):
        multiple = rest * inverse * 2.0**-bits + 1.5 * 2**52 - 1.5 * 2**52
        rest = rest - multiple * divisor * 2.0**bits
    rest = select(rest < 0, rest + divisor, rest)
    return select(absolute(x) < absolute(y), x, with_sign_of(x, rest.to(FLOAT32)))


@Primitive
def sqrt(x: Expr) -> Expr:
    """The square root, correctly rounded: an estimate in float32, put right in integers."""
    is_tiny = x < 2.0**-100
    bits = select(is_tiny, x * 2.0**48, x).bits_as(INT32) & INT32.max
    half_exponent = ((bits >> 23) - 127) >> 1
    reduced_bits = bits - (half_exponent << 24)
    reduced = reduced_bits.bits_as(FLOAT32)  # in [1, 4)
    inverse = (0x5F370000 - (reduced_bits >> 1)).bits_as(FLOAT32)  # halving the bits halves the exponent
    for _ in range(3):
        inverse = inverse * (1.5 - reduced * 0.5 * inverse * inverse)
    # Only the low bits of the squares are kept, which is enough for their small difference.
    square = (reduced * 2.0**23).to(INT32) << 23
    root = (reduced * inverse * 2.0**23).to(INT32)
    root = root + ((square - root * root).to(FLOAT32) * inverse * 2.0**-24).to(INT32)
    for _ in range(2):
        excess = square - root * root
        root = root + (excess > root).to(INT32) - (excess <= -root).to(INT32)
    result = (root + ((half_exponent + 126 - (is_tiny.to(INT32) * 24)) << 23)).bits_as(FLOAT32)
    return select(x < 0, math.nan, select((x > 0) & (x < math.inf), result, x))


@Primitive
def exp(x: Expr) -> Expr:
    """e**x for float32, worked out in float64 and then rounded."""
    return _wide_exp(x.to(FLOAT64)).to(FLOAT32)


@Primitive
def exp_minus_one(x: Expr) -> Expr:
    """e**x - 1, which keeps its precision near 0."""
    return _wide_exp_minus_one(x.to(FLOAT64)).to(FLOAT32)


def _wide_exp(x: Expr) -> Expr:
    series, power_of_two = _exp_parts(x)
    return (series + 1) * power_of_two


def _wide_exp_minus_one(x: Expr) -> Expr:
    series, power_of_two = _exp_parts(x)
    return series * power_of_two + (power_of_two - 1)


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """e**x is (the first + 1) * the second, as far as float32 reaches."""
    wide = clamp(x, -120, 120)
    # Adding 1.5 * 2**52 rounds to an integer and leaves it in the low bits.
    shifted = wide * (1 / math.log(2)) + 1.5 * 2**52
    rest = wide - (shifted - 1.5 * 2**52) * math.log(2)
    series = polynomial(rest, [1 / math.factorial(order) for order in range(1, 13)]) * rest
    return series, ((shifted.bits_as(INT64) + 1023) << 52).bits_as(FLOAT64)


@Primitive
def log(x: Expr) -> Expr:
    """The natural logarithm."""
    return _wide_log(x.to(FLOAT64)).to(FLOAT32)


def _wide_log(x: Expr) -> Expr:
    bits = x.bits_as(INT64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # the bits of sqrt(1/2), which centres the rest on 1
    rest = (bits - (exponent << 52)).bits_as(FLOAT64)
    ratio = (rest - 1) / (rest + 1)
    series = polynomial(ratio * ratio, [2 / order for order in range(1, 20, 2)]) * ratio
    finite = exponent.to(INT32).to(FLOAT64) * math.log(2) + series
    return select(x < 0, math.nan, select(x.equals(0), -math.inf, select(x < math.inf, finite, x)))


@Primitive
def power(x: Expr, y: Expr) -> Expr:
    """x**y, with C's special cases."""
    magnitude = _wide_exp(_wide_log(absolute(x).to(FLOAT64)) * y.to(FLOAT64)).to(FLOAT32)
    magnitude = select(y.equals(0) | (absolute(x).equals(1) & (y.equals(y) | (x > 0))), 1, magnitude)
    is_odd = absolute(round_to_even(y * 0.5) * 2 - y).equals(1)
    has_no_real_value = (x < 0) & (x > -math.inf) & round_to_even(y).differs(y)
    return select(has_no_real_value, math.nan, select(is_odd, with_sign_of(x, magnitude), magnitude))


@Primitive
def logistic(x: Expr) -> Expr:
    """1 / (1 + e**-x), in TFLM's float32 steps."""
    is_far_below = x < -9
    exponential = exp(select(is_far_below, x, -x))
    return select(is_far_below, exponential, const(1, FLOAT32) / (exponential + 1))


@Primitive
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
    grown = _wide_exp_minus_one(absolute(x).to(FLOAT64) * 2)
    return with_sign_of(x, (grown / (grown + 2)).to(FLOAT32))


@Primitive
def erfc(x: Expr) -> Expr:
    """1 - erf(x), by the trapezoid rule with a term for its pole, good to one part in 10**8."""
    z, step = maximum(absolute(x), 1e-9).to(FLOAT64), 0.7
    square = z * z
    total = const(0.5, FLOAT64) / square
    for point in (step * count for count in range(1, 7)):
        total = total + const(math.exp(-(point**2)), FLOAT64) / (square + point**2)
    pole = select(z < math.pi / step, const(2, FLOAT64) / _wide_exp_minus_one(z * (2 * math.pi / step)), 0)
    tail = select(z > 11, 0, z * (2 * step / math.pi) * _wide_exp(-square) * total - pole)
    return select(x < 0, 2 - tail, tail).to(FLOAT32)


@Primitive
def sin(x: Expr) -> Expr:
    """The sine, of any float32."""
    turns = _turns(absolute(x))
    folded = select(absolute(turns) > 0.25, with_sign_of(turns, 0.5 - absolute(turns)), turns)
    return with_sign_of(x, _sine_of_turns(folded))


@Primitive
def cos(x: Expr) -> Expr:
    """The cosine, of any float32."""
    return _sine_of_turns(0.25 - absolute(_turns(absolute(x))))


def _turns(angle: Expr) -> Expr:
    """angle / 2 pi, less the nearest whole number. Each 29-bit piece of 1 / 2 pi gives an exact product."""
    wide, total = angle.to(FLOAT64), const(0, FLOAT64)
    for piece in range(1, _PIECES + 1):
        product = wide * math.ldexp(_TURNS_A_RADIAN >> 29 * (_PIECES - piece) & (2**29 - 1), -29 * piece)
        total = total + (product - round_to_even(product))
        total = total - round_to_even(total)
    return total


def _sine_of_turns(turns: Expr) -> Expr:
    """The sine of an angle that is given in turns, and is a quarter of a turn at most."""
    angle = turns * (2 * math.pi)
    coefficients = [(-1) ** order / math.factorial(2 * order + 1) for order in range(10)]
    return (polynomial(angle * angle, coefficients) * angle).to(FLOAT32)


def _turns_a_radian(bits: int) -> int:
    """2**bits / 2 pi, by Machin's formula."""
    one = 1 << 2 * bits

    def arccot(n: int) -> int:
        return sum((1 - 2 * (k % 2)) * (one // ((2 * k + 1) * pow(n, 2 * k + 1))) for k in range(bits // 4))

    return int((one << bits) // (32 * arccot(5) - 8 * arccot(239)))


_PIECES = 7
_TURNS_A_RADIAN = _turns_a_radian(29 * _PIECES)


@Primitive
def widen_half(bits: Expr) -> Expr:
    """The float32 equal to the float16 with these bits."""
    half = bits.to(UINT32)
    magnitude, sign = half & 0x7FFF, (half & 0x8000) << 16
    subnormal = (magnitude.to(INT32).to(FLOAT32) * 2**-24).bits_as(UINT32)
    normal = (magnitude << 13) + ((127 - 15) << 23)
    finite = select(magnitude < 0x400, subnormal, normal)
    return (select(magnitude < 0x7C00, finite, normal | 0x7F800000) | sign).bits_as(FLOAT32)
