"""The roundings that every quantized op is made of, under TFLM's and gemmlowp's names.

A Q31 number is an int32 over 2**31.
"""

from midge.dtypes import FLOAT32, INT32, INT64
from midge.ir import Expr, Primitive, clamp, const, maximum, select


@Primitive
def multiply_q31(a: Expr, b: Expr) -> Expr:
    """a * b / 2**31, with ties rounded up: gemmlowp's SaturatingRoundingDoublingHighMul, but unsaturated."""
    return ((a.to(INT64) * b.to(INT64) + (1 << 30)) >> 31).to(INT32)


@Primitive
def rounding_divide_by_pot(x: Expr, bits: Expr) -> Expr:
    """x / 2**bits, with ties rounded away from zero."""
    mask = (1 << bits) - 1
    largest_to_round_down = (mask >> 1) + (x < 0).to(x.dtype)
    return (x >> bits) + ((x & mask) > largest_to_round_down).to(x.dtype)


@Primitive
def shift_right_rounding(x: Expr, bits: Expr) -> Expr:
    """An int32 over 2**bits, with ties rounded up."""
    return ((x.to(INT64) + (1 << bits.to(INT64) >> 1)) >> bits.to(INT64)).to(INT32)


def shift_left_saturating(x: Expr, bits: int) -> Expr:
    limit = INT32.max >> bits
    return select(x > limit, INT32.max, select(x < -limit, INT32.min, x << bits))


@Primitive
def multiply_by_quantized_multiplier(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """x * multiplier * 2**(shift - 31), rounded twice. A left shift wraps."""
    return rounding_divide_by_pot(multiply_q31(x << maximum(shift, 0), multiplier), maximum(-shift, 0))


@Primitive
def multiply_by_quantized_multiplier_once(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """x * multiplier * 2**(shift - 31), with ties rounded up, as in a single-rounding build."""
    bits = (31 - shift).to(INT64)
    return ((x.to(INT64) * multiplier.to(INT64) + (1 << (bits - 1))) >> bits).to(INT32)


@Primitive
def multiply_by_quantized_multiplier_int64(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """For int64 sums: the multiplier is cut to 15 bits, and ties are rounded up, once."""
    short = clamp((multiplier.to(INT64) + (1 << 15)) >> 16, -0x8000, 0x7FFF)
    bits = (15 - shift).to(INT64)
    return ((x * short + (1 << (bits - 1))) >> bits).to(INT32)


def round_to_int32(x: Expr) -> Expr:
    """The nearest integer to a float32 that fits, with ties away from zero."""
    # Adding exactly one half would carry the float just below it up to one.
    nearly_half = const(0.5 - 2**-25, FLOAT32).bits_as(INT32)
    sign = x.bits_as(INT32) & -(1 << 31)
    return (x + (sign | nearly_half).bits_as(FLOAT32)).to(INT32)
