"""DIV, FLOOR_DIV and FLOOR_MOD. Where a zero divisor has no answer, it ends the inference."""

import numpy as np

from midge.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT32, UINT64
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Centre
from midge.fixedpoint.functions import reciprocal_of_one_plus
from midge.fixedpoint.rounding import (
    multiply_by_quantized_multiplier,
    multiply_by_quantized_multiplier_once,
    multiply_q31,
)
from midge.ir import Expr, clamp, leading_zeros, maximum, select, setting
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import QUANTIZED, apply, binary_operands
from midge.ops.common.node import Node, Value
from midge.ops.common.options import quantized_activation, real_activation
from midge.ops.elementwise.arithmetic import note_quantized_int32
from midge.steps import Block, Formula

_PLAIN_TYPES = (FLOAT32, INT8, INT16, INT32, INT64)


def div(node: Node) -> Block:
    a, b, output = binary_operands(node, (FLOAT32, *QUANTIZED, INT32), (FLOAT32, INT8, INT32))
    if a.dtype in QUANTIZED:
        return _refuse_zero(b, b.zero_point) + apply(output, [a, b], _quantized_quotient(node, a, b, output))
    activation = real_activation(node, output)
    if a.dtype is FLOAT32:
        return apply(output, [a, b], lambda x, y: activation(x / y))
    note_quantized_int32(node, a, b)
    return _refuse_zero(b) + apply(output, [a, b], lambda x, y: activation(_truncated_quotient(x, y)))


def _quantized_quotient(node: Node, a: Value, b: Value, output: Value) -> Formula:
    """Both sides are shifted up as far as they go, and the divisor becomes a reciprocal."""
    held = node.intermediate
    multiplier = node.multiplier(held(a.scale / (held(b.scale * output.scale) or float("nan"))))
    activation = quantized_activation(node, output)
    _note_shifts_out_of_range(node, b, multiplier.shift.item())

    def quotient(x: Expr, y: Expr) -> Expr:
        top, bottom = Centre(a.zero_point, "a")(x), Centre(b.zero_point, "b")(y)
        top, bottom = select(bottom < 0, -top, top), maximum(maximum(bottom, -bottom), 1)
        zeros = leading_zeros(bottom)
        headroom = leading_zeros((top ^ (top >> 31)) << 1 | 1)
        unscaled = multiply_q31(top << headroom, reciprocal_of_one_plus((bottom << zeros) & INT32.max))
        shift = setting("shift", multiplier.shift.item(), INT32) - (31 - zeros) - headroom
        mantissa = setting("multiplier", multiplier.mantissa.item(), INT32)
        # Above these shifts the result saturates as it is, and below them it rounds to nothing.
        scaled = (
            multiply_by_quantized_multiplier_once
            if multiplier.rounds_once
            else multiply_by_quantized_multiplier
        )(unscaled, mantissa, clamp(shift, -31, -1))
        return activation(select(shift < -31, 0, scaled) + setting("zero_point", output.zero_point, INT32))

    return quotient


def _note_shifts_out_of_range(node: Node, b: Value, shift: int) -> None:
    divisors = np.array([b.dtype.min, b.dtype.max]) if b.view.constant is None else b.view.constant
    largest = int(np.abs(divisors.astype(int) - b.zero_point).max(initial=0))
    if b.dtype is INT8 and not largest.bit_length() - 1 <= shift <= 31 - INT8.bits:
        node.tflm(
            "wrong",
            "can have quotients so small or large that TFLM gives garbage. midge gives 0, or saturates.",
            "Divide in float32, or use MUL with the reciprocal.",
        )


def floor_div(node: Node) -> Block:
    a, b, output = binary_operands(node, _PLAIN_TYPES, [FLOAT32])

    def quotient(x: Expr, y: Expr) -> Expr:
        if x.dtype is FLOAT32:
            return floats.floor(x.to(FLOAT64) / y.to(FLOAT64)).to(FLOAT32)
        truncated = _truncated_quotient(x, y)
        return truncated - _signs_differ(x - truncated * y, y).to(x.dtype)

    return _refuse_zero(b) + apply(output, [a, b], quotient)


def floor_mod(node: Node) -> Block:
    a, b, output = binary_operands(node, _PLAIN_TYPES, [FLOAT32])

    def remainder(x: Expr, y: Expr) -> Expr:
        rest = floats.remainder(x, y) if x.dtype is FLOAT32 else x - _truncated_quotient(x, y) * y
        return select(_signs_differ(rest, y), rest + y, rest)

    return ([] if a.dtype is FLOAT32 else _refuse_zero(b)) + apply(output, [a, b], remainder)


def _truncated_quotient(x: Expr, y: Expr) -> Expr:
    """The lowest integer over -1 wraps to itself."""
    signed, unsigned = (INT64, UINT64) if x.dtype is INT64 else (INT32, UINT32)
    top, bottom = (select(side < 0, -side.to(signed), side.to(signed)).to(unsigned) for side in (x, y))
    magnitude = (top / maximum(bottom, 1)).to(x.dtype)
    return select((x ^ y) < 0, -magnitude, magnitude)


def _signs_differ(rest: Expr, divisor: Expr) -> Expr:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _refuse_zero(divisor: Value, zero_point: int = 0) -> Block:
    def is_zero(y: Expr) -> Expr:
        return (Centre(zero_point)(y) if y.dtype in QUANTIZED else y).equals(0)

    return fail_if_any([divisor.view], is_zero, f"divides by zero: {divisor.tensor} holds one.")


OPS = {
    "DIV": OpDef(div),
    "FLOOR_DIV": OpDef(floor_div, max_inputs=2),
    "FLOOR_MOD": OpDef(floor_mod, max_inputs=2),
}
