"""TFLM's 64-bit products and roundings, in forms that suit 32-bit cores."""

from midge.dtypes import INT32, INT64, UINT32
from midge.fixedpoint import rounding
from midge.ir import Expr, Primitive
from midge.ir.assembly import instruction
from midge.ir.expr import Const, Setting
from midge.isa.arm import DSP


@instruction(DSP, "smmlar %0, %2, %3, %1")
def plus_upper_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus a * b / 2**32 with ties rounded up. Twice `a` must fit in an int32."""
    return total + (((a * 2).to(INT64) * b.to(INT64) >> 32).to(INT32) + 1 >> 1)


@instruction(DSP, "smlawb %0, %2, %3, %1")
def plus_product_by_half(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus a * b / 2**16 rounded down. `b` must fit in an int16."""
    return total + (a >> 16) * b + ((a & 0xFFFF) * b >> 16)


@Primitive
def multiply_by_smaller_than_one(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """MultiplyByQuantizedMultiplier where the shift is negative: x * multiplier * 2**(shift - 31)."""
    high = rounding.multiply_q31(x, multiplier)
    return ((high + (high >> 31)) >> (-1 - shift)) + 1 >> 1


@Primitive
def multiply_q31_by_halves(a: Expr, b: Expr) -> Expr:
    """a * b / 2**31, with ties rounded up, from four 16-bit products."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    first = a_high * b_low + (a_low.to(UINT32) * b_low.to(UINT32) >> 16).to(INT32)
    second = a_low * b_high + (first & 0xFFFF) + (1 << 14)
    return (a_high * b_high + (first >> 16)) * 2 + (second >> 15)


@Primitive
def plus_upper_product_by_halves(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus a * b / 2**32 with ties rounded up, where `a` is even."""
    return total + multiply_q31_by_halves(a >> 1, b)


def _known_shift(x: Expr, multiplier: Expr, shift: Expr) -> Expr | None:
    is_negative = isinstance(shift, Const | Setting) and shift.value < 0
    is_positive = isinstance(multiplier, Const | Setting) and multiplier.value >= 0
    return multiply_by_smaller_than_one(x, multiplier, shift) if is_negative and is_positive else None


WITH_LONG_MULTIPLY = {rounding.multiply_by_quantized_multiplier: _known_shift}
# The compiler's routine for a 64-bit product takes three times as long.
WITHOUT_LONG_MULTIPLY = {
    **WITH_LONG_MULTIPLY,
    rounding.multiply_q31: multiply_q31_by_halves,
    plus_upper_product: plus_upper_product_by_halves,
}
