"""LOGISTIC and TANH."""

import math
from collections.abc import Callable

from midge.dtypes import FLOAT32, INT8, INT16, UINT8
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Centre, Clamp, apply_multiplier
from midge.fixedpoint.rounding import rounding_divide_by_pot
from midge.fixedpoint.sigmoid import INPUT_INTEGER_BITS, Int16Sigmoid, logistic_q31, tanh_q31
from midge.ir import Expr, select
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import (
    QUANTIZED,
    apply_unary,
    note_fixed_output,
    require_positive_scales,
    through_floats,
    unary_operands,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Formula


def logistic(node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, *QUANTIZED), (FLOAT32, INT8, INT16))
    if x.dtype in (FLOAT32, UINT8):
        return through_floats(output, x, floats.logistic)
    if x.dtype is INT16:
        return apply_unary(output, x, _int16(node, x, output, {-12: 3}).logistic)
    if output.zero_point != INT8.min:
        raise ModelError(f"needs scale 1/256 and zero point -128 for its {output}.")
    return apply_unary(output, x, _int8(node, x, output, logistic_q31, 8, INT8.min))


def tanh(node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, *QUANTIZED), (FLOAT32, INT8, INT16))
    if x.dtype in (FLOAT32, UINT8):
        return through_floats(output, x, floats.tanh)
    if x.dtype is INT16:
        return apply_unary(output, x, _int16(node, x, output, {-12: 3, -11: 6}).tanh)
    return apply_unary(output, x, _int8(node, x, output, tanh_q31, 7, 0))


def _int8(
    node: Node, x: Value, output: Value, function: Callable[[Expr], Expr], bits: int, zero_point: int
) -> Formula:
    require_positive_scales(x)
    note_fixed_output(node, output, bits, zero_point)
    fraction_bits = 31 - INPUT_INTEGER_BITS
    multiplier = node.multiplier(x.scale * 2**fraction_bits, max_shift=127)
    radius = math.floor(math.ldexp(2**INPUT_INTEGER_BITS - 1, fraction_bits - multiplier.shift.item()))
    radius = min(radius, 2**30)

    def formula(value: Expr) -> Expr:
        centred = Centre(x.zero_point)(value)
        steps = (
            rounding_divide_by_pot(function(apply_multiplier(centred, multiplier)), 31 - bits) + zero_point
        )
        return Clamp.full(INT8)(
            select(centred <= -radius, INT8.min, select(centred >= radius, INT8.max, steps))
        )

    if radius == 0:
        cause = "has an input scale of 8 or more, so TFLM and midge give the lowest output for a real 0."
        node.tflm("wrong", cause, "Clip the input's range, and quantize again.")
    elif multiplier.shift.item() < 0:
        cause = "has an input scale under 2**-28, for which TFLM gives garbage. midge gives the value at 0."
        node.tflm("wrong", cause, "Use a constant instead.")
    return formula


def _int16(node: Node, x: Value, output: Value, multipliers: dict[int, int]) -> Int16Sigmoid:
    """`multipliers` has the exponents of the input scales that TFLM knows as powers of two."""
    require_positive_scales(x, output)
    if x.zero_point or output.zero_point or _exponent(output.scale) != -15:
        raise ModelError(f"needs zero points of 0, and scale 1/32768 for its {output}.")
    if (exponent := _exponent(x.scale)) in multipliers:
        return Int16Sigmoid(multipliers[exponent])
    sigmoid = Int16Sigmoid.for_scale(x.scale)
    if sigmoid.wraps:
        cause = "has an int16 input scale of over 5.33, so large inputs wrap in TFLM and in midge."
        node.tflm("wrong", cause, "Clip the input's range, and quantize again.")
    return sigmoid


def _exponent(scale: float) -> int | None:
    """log2 of a scale that TFLM takes for a power of two, and otherwise None."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


OPS = {"LOGISTIC": OpDef(logistic), "TANH": OpDef(tanh, max_inputs=1)}
