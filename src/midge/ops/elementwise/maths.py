"""Mathematical functions of each element."""

import math
from collections.abc import Collection
from functools import partial

from midge.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, DType
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Centre, Clamp, Requantize
from midge.fixedpoint.functions import inverse_square_root
from midge.fixedpoint.rounding import multiply_by_quantized_multiplier
from midge.ir import Expr, const, maximum, minimum, select, setting
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import OpDef
from midge.ops.common.findings import note_wrap, reach
from midge.ops.common.formulas import (
    NUMBERS,
    apply,
    apply_unary,
    binary_operands,
    note_int16_zero_points,
    require_positive_scales,
    square,
    through_floats,
    unary_operands,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Formula, fill

_REAL = (FLOAT32, INT8, INT16)
_RSQRT_BITS = 20  # fraction bits of the result before it is rescaled


def plain(function: Formula, types: Collection[DType], tflm: Collection[DType], node: Node) -> Block:
    x, output = unary_operands(node, types, tflm)
    return apply(output, [x], function)


def _of_floats(function: Formula, node: Node) -> Block:
    return plain(function, [FLOAT32], [FLOAT32], node)


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, x))


def absolute(node: Node) -> Block:
    x, output = unary_operands(node, (*_REAL, INT32), _REAL)
    if x.dtype is FLOAT32:
        return apply(output, [x], floats.absolute)
    if x.dtype is INT32 or (x.dtype is INT16 and x.tensor.quantization is None):
        return apply(output, [x], _magnitude)
    note_int16_zero_points(node, x, output)
    multiplier = node.multiplier(node.intermediate(x.scale / output.scale))
    note_wrap(node, reach(x), multiplier)
    centre, requantize = Centre(x.zero_point), Requantize(multiplier, output.zero_point, Clamp.full(x.dtype))
    return apply_unary(output, x, lambda value: requantize(_magnitude(centre(value))))


def _magnitude(x: Expr) -> Expr:
    return maximum(x, -x)


def exp(node: Node) -> Block:
    x, output = unary_operands(node, _REAL, [FLOAT32])
    return through_floats(output, x, floats.exp)


def log(node: Node) -> Block:
    """Quantized, it gives the lowest output where there is no logarithm."""
    x, output = unary_operands(node, _REAL, [FLOAT32])
    if x.dtype is FLOAT32:
        return apply(output, [x], floats.log)
    lowest = (x.dtype.min - output.zero_point) * output.scale
    return through_floats(output, x, lambda value: select(value > 0, floats.log(value), lowest))


def sqrt(node: Node) -> Block:
    x, output = unary_operands(node, _REAL, [FLOAT32])
    if x.dtype is FLOAT32:
        return apply(output, [x], floats.sqrt)
    require_positive_scales(x, output)

    def root(value: Expr) -> Expr:
        """LiteRT truncates here, where other ops round."""
        real = maximum(Centre(x.zero_point)(value), 0).to(FLOAT32) * setting("scale", x.scale, FLOAT32)
        steps = minimum(floats.sqrt(real) / setting("output_scale", output.scale, FLOAT32), 2**30)
        return Clamp.full(x.dtype)(steps.to(INT32) + setting("output_zero_point", output.zero_point, INT32))

    return _refuse_negative(x) + apply_unary(output, x, root)


def rsqrt(node: Node) -> Block:
    x, output = unary_operands(node, _REAL, _REAL)
    if x.dtype is FLOAT32:
        return apply(output, [x], lambda value: const(1, FLOAT32) / floats.sqrt(value))
    require_positive_scales(x, output)
    note_int16_zero_points(node, x, output)
    held = node.intermediate
    factor = 1 / (held(held(math.sqrt(x.scale)) * output.scale) or math.nan)
    multiplier = node.multiplier(factor / 2**_RSQRT_BITS, max_shift=30 - _RSQRT_BITS)
    note_wrap(node, 2**_RSQRT_BITS, multiplier)
    requantize = Requantize(multiplier, output.zero_point, Clamp.full(x.dtype))

    def inverse_root(value: Expr) -> Expr:
        centred = Centre(x.zero_point)(value)
        mantissa, shift = inverse_square_root(centred)
        result = requantize(multiply_by_quantized_multiplier(const(1, INT32), mantissa, shift + _RSQRT_BITS))
        return select(centred > 0, result, x.dtype.max)

    return _refuse_negative(x) + apply_unary(output, x, inverse_root)


def _refuse_negative(x: Value) -> Block:
    if x.zero_point <= x.dtype.min:
        return []
    centre = Centre(x.zero_point)
    return fail_if_any(
        [x.view], lambda value: centre(value) < 0, f"takes the root of a negative number in {x.tensor}."
    )


def _cube(x: Expr) -> Expr:
    """x**3 for GELU's approximation. It is worked out in float64, so that it is rounded once."""
    wide = x.to(FLOAT64)
    return (wide * wide * wide).to(FLOAT32)


def power(node: Node) -> Block:
    a, b, output = binary_operands(node, (FLOAT32, INT32), ())
    if a.dtype is FLOAT32:
        exponents = b.view.constant
        if exponents is not None and a.view.size == output.view.size and (exponents == 2).all():
            return apply(output, [a], square)
        if exponents is not None and a.view.size == output.view.size and (exponents == 3).all():
            return apply(output, [a], _cube)
        return apply(output, [a, b], floats.power)

    def by_squaring(base: Expr, exponent: Expr) -> Expr:
        """An integer power by repeated squaring, which wraps on overflow."""
        result = const(1, INT32)
        for bit in range(31):
            result, base = result * select((exponent & (1 << bit)).equals(0), 1, base), base * base
        return result

    check = fail_if_any([b.view], lambda y: y < 0, f"raises an integer to a negative power in {b.tensor}.")
    return check + apply(output, [a, b], by_squaring)


def zeros_like(node: Node) -> Block:
    x, output = unary_operands(node, NUMBERS, (FLOAT32, INT8, INT32, INT64))
    if x.dtype is INT8 and output.tensor.quantization and output.zero_point:
        cause = "has a zero point other than 0. TFLM writes a raw 0 all the same, and so does midge."
        node.tflm("wrong", cause, "Use a constant instead.")
    return [fill(output.view, 0)]


OPS = {
    "SIN": OpDef(partial(_of_floats, floats.sin), max_inputs=1),
    "COS": OpDef(partial(_of_floats, floats.cos), max_inputs=1),
    "FLOOR": OpDef(partial(_of_floats, floats.floor)),
    "CEIL": OpDef(partial(_of_floats, floats.ceil), max_inputs=1),
    "ROUND": OpDef(partial(_of_floats, floats.round_to_even), max_inputs=1),
    "SQUARE": OpDef(partial(_of_floats, square), max_inputs=1),
    "NEG": OpDef(partial(plain, Expr.__neg__, (FLOAT32, INT32, INT64), [FLOAT32])),
    "SIGN": OpDef(partial(plain, _sign, (FLOAT32, INT32), ()), in_tflm=False),
    "ABS": OpDef(absolute, max_inputs=1),
    "EXP": OpDef(exp, max_inputs=1),
    "LOG": OpDef(log, max_inputs=1),
    "SQRT": OpDef(sqrt, max_inputs=1),
    "RSQRT": OpDef(rsqrt, max_inputs=1),
    "POW": OpDef(power, in_tflm=False),
    "ZEROS_LIKE": OpDef(zeros_like, max_inputs=1),
}
