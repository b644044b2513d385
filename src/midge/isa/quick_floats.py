"""Float functions in float32 throughout, for LLVM's kernels where no integer depends on the result.

Those of `fixedpoint.floats` work in float64. These are right to a few units in the last place.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from midge.dtypes import FLOAT32, INT32
from midge.fixedpoint import floats
from midge.ir import Expr, Primitive, clamp, const, minimum, select, splat
from midge.ir.expr import Intrinsic, Operand, as_expr

_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, and leaves that in the low bits
_LN2_HIGH = 355 / 512  # its product with any exponent is exact
_UNDERFLOW, _OVERFLOW = -104, 89
_ERFC_REACH = 10.5  # past which it is 0


def _exp(x: Expr) -> Expr:
    series, exponent = _exp_parts(clamp(x, _UNDERFLOW, _OVERFLOW))
    # A product that underflows is slow, and masked logits would all have one.
    fraction, half = select(x <= _UNDERFLOW, 0, series + 1), exponent >> 1
    return fraction * _power_of_two(half) * _power_of_two(exponent - half)


def _tanh(x: Expr) -> Expr:
    series, exponent = _exp_parts(minimum(floats.absolute(x) * 2, 40))
    power = _power_of_two(exponent)
    grown = _multiply_add(series, power, power - 1)
    return floats.with_sign_of(x, grown / (grown + 2))


def _erfc(x: Expr) -> Expr:
    z = minimum(floats.absolute(x), _ERFC_REACH)
    t = const(2, FLOAT32) / (z + 2)
    tail = _exp(-z * z) * t * _polynomial(t - 0.5, _erfc_coefficients())
    return select(x < 0, 2 - tail, tail)


@cache
def _erfc_coefficients() -> Sequence[float]:
    """Of erfc(z) * e**(z * z) / t, which is nearly flat in t = 2 / (z + 2), about t = 1 / 2."""
    t = np.linspace(2 / (_ERFC_REACH + 2), 1, 200)
    values = np.array([math.erfc(z) * math.exp(z * z) for z in 2 / t - 2]) / t
    return list(np.polynomial.polynomial.polyfit(t - 0.5, values, 9).tolist())


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """e**x is (the first + 1) * 2 ** the second."""
    shifted = _multiply_add(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = _multiply_add(whole, _LN2_HIGH - math.log(2), _multiply_add(whole, -_LN2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(order) for order in range(1, 8)]) * rest
    return series, shifted.bits_as(INT32) - int(np.float32(_ROUNDER).view(np.int32))


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 127) << 23).bits_as(FLOAT32)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total = const(coefficients[-1], FLOAT32)
    for coefficient in coefficients[-2::-1]:
        total = _multiply_add(x, total, coefficient)
    return total


def _multiply_add(a: Expr, b: Operand, c: Operand) -> Expr:
    """One instruction, where the CPU has it."""
    operands = tuple(splat(as_expr(each, FLOAT32), a.lanes) for each in (a, b, c))
    return Intrinsic(FLOAT32, a.lanes, operands, f"llvm.fmuladd.{f'v{a.lanes}' * (a.lanes > 1)}f32")


QUICK_FLOATS: Mapping[Primitive, Callable[..., Expr]] = {
    floats.exp: _exp,
    floats.tanh: _tanh,
    floats.erfc: _erfc,
}
