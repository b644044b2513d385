"""Sums, products and extremes of inputs that broadcast together."""

import math
import operator
from functools import partial, reduce

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from midge.errors import ModelError
from midge.fixedpoint.formulas import Centre, Clamp, Requantize, ScaledProduct, ScaledSum, apply_multiplier
from midge.ir import Expr, clamp, maximum, minimum
from midge.ops.common.definition import ALL, OpDef
from midge.ops.common.findings import note_wrap, reach
from midge.ops.common.formulas import (
    NUMBERS,
    QUANTIZED,
    apply,
    binary_operands,
    note_int16_zero_points,
    require_positive_scales,
    square,
    unary_operands,
)
from midge.ops.common.node import Node, Value
from midge.ops.common.options import real_activation, requantize_to
from midge.steps import Block, Formula, Map, View, identity

_MOST_TERMS_A_STEP = 64

_TFLM_TYPES = (FLOAT32, INT8, INT16, INT32)


def add(node: Node) -> Block:
    a, b, output = binary_operands(node, NUMBERS, _TFLM_TYPES)
    if a.dtype in QUANTIZED:
        return apply(output, [a, b], _scaled_sum(node, a, b, output, subtracts=False))
    note_quantized_int32(node, a, b)
    if a.dtype is INT32:
        if node.option("fused_activation_function", "NONE") != "NONE":
            cause = "has an activation on int32. TFLM ignores it, and so does midge."
            node.tflm("wrong", cause, "Use MAXIMUM and MINIMUM for it.")
        return apply(output, [a, b], operator.add)
    activation = real_activation(node, output)
    return apply(output, [a, b], lambda x, y: activation(x + y))


def sub(node: Node) -> Block:
    a, b, output = binary_operands(node, NUMBERS, _TFLM_TYPES)
    if a.dtype in QUANTIZED:
        return apply(output, [a, b], _scaled_sum(node, a, b, output, subtracts=True))
    note_quantized_int32(node, a, b, output)
    activation = real_activation(node, output)
    return apply(output, [a, b], lambda x, y: activation(x - y))


def _scaled_sum(node: Node, a: Value, b: Value, output: Value, subtracts: bool) -> Formula:
    require_positive_scales(a, b, output)
    held = node.intermediate if subtracts else float
    common_scale = 2 * max(a.scale, b.scale)
    factor = held(common_scale / (2 ** ScaledSum.headroom(a.dtype) * output.scale))
    formula = ScaledSum(
        (a.zero_point, b.zero_point),
        (node.multiplier(held(a.scale / common_scale)), node.multiplier(held(b.scale / common_scale))),
        requantize_to(node, output, node.multiplier(min(factor, 2**22))),
        subtracts,
    )
    if factor < 1:
        return formula
    node.tflm(
        "aborts",
        "has an output scale far smaller than its inputs'. midge saturates.",
        "Quantize again with more representative data.",
    )
    enough = math.ceil(2**22 / factor)  # enough to saturate, and too little to wrap
    return lambda x, y: formula.output(clamp(formula.total(x, y), -enough, enough))


def mul(node: Node) -> Block:
    a, b, output = binary_operands(node, NUMBERS, _TFLM_TYPES)
    if a.dtype not in QUANTIZED:
        activation = real_activation(node, output)
        return apply(output, [a, b], lambda x, y: activation(x * y))
    note_int16_zero_points(node, a, b, output)
    requantize = requantize_to(node, output, node.multiplier(a.scale * b.scale / output.scale))
    note_wrap(node, reach(a) * reach(b), requantize.multiplier)
    return apply(output, [a, b], ScaledProduct((a.zero_point, b.zero_point), requantize))


def squared_difference(node: Node) -> Block:
    a, b, output = binary_operands(node, (FLOAT32, INT8, INT16, INT32), _TFLM_TYPES)
    if a.dtype not in QUANTIZED:
        return apply(output, [a, b], lambda x, y: square(x - y))
    require_positive_scales(a, b)
    note_int16_zero_points(node, a, b, output)
    headroom, common_scale = 7 if a.dtype is INT8 else 0, 2 * max(a.scale, b.scale)
    to_output = node.multiplier(common_scale**2 / (4**headroom * output.scale))
    widest = (reach(a) * a.scale + reach(b) * b.scale) * 2**headroom / common_scale
    note_wrap(node, min(widest**2, INT32.max), to_output)
    requantize = Requantize(to_output, output.zero_point, Clamp.full(a.dtype))

    def scaled(value: Value, name: str, x: Expr) -> Expr:
        multiplier = node.multiplier(value.scale / common_scale)
        return apply_multiplier(Centre(value.zero_point, name)(x) << headroom, multiplier, f"{name}_")

    return apply(output, [a, b], lambda x, y: requantize(square(scaled(a, "a", x) - scaled(b, "b", y))))


def add_n(node: Node) -> Block:
    first, output = unary_operands(node, (FLOAT32, INT8, INT32), (FLOAT32, INT8))
    terms = [node.input(index, [first.dtype]) for index in range(len(node.op.inputs))]
    if any(term.shape != first.shape for term in terms):
        raise ModelError("has inputs whose shapes differ. Use ADD, which broadcasts.")
    if len(terms) == 1:
        node.tflm("refuses", "has only one input.", "Remove the op.")
    if first.dtype is not INT8:
        return _sum_in_order(output, terms, identity, identity)
    if any((term.scale, term.zero_point) != (first.scale, first.zero_point) for term in terms):
        raise ModelError("has int8 inputs whose scales or zero points differ, which TFLM refuses. Use ADD.")
    note_wrapping_sum(node, first, len(terms))
    return _sum_in_order(output, terms, *shifted_sum(node, first, output))


def _sum_in_order(output: Value, terms: list[Value], term: Formula, finish: Formula) -> Block:
    """Adds the terms in order, a few to a step, since a formula is walked by recursion."""
    steps: Block = []
    so_far: list[View] = []
    for start in range(0, len(terms), _MOST_TERMS_A_STEP):
        is_last = start + _MOST_TERMS_A_STEP >= len(terms)

        def add(
            *values: Expr, carried: int = len(so_far), end: Formula = finish if is_last else identity
        ) -> Expr:
            return end(reduce(operator.add, [*values[:carried], *map(term, values[carried:])]))

        accumulator = FLOAT32 if output.dtype is FLOAT32 else INT32
        total = output.view if is_last else View.new("total", accumulator, output.view.shape)
        steps.append(
            Map(total, so_far + [each.view for each in terms[start : start + _MOST_TERMS_A_STEP]], add)
        )
        so_far = [total]
    return steps


def shifted_sum(node: Node, x: Value, output: Value) -> tuple[Formula, Formula]:
    """The term and the finish of the int8 sum in ADD_N and CUMSUM. TFLM's two quirks are kept.

    The sum starts at minus the input's zero point, not at zero. And it is held shifted up in an
    int32, so it wraps once it leaves [-4096, 4095].
    """
    headroom, centre = 19, Centre(x.zero_point)
    multiplier = node.multiplier(x.scale / (2**headroom * output.scale), max_shift=0)
    if x.zero_point:
        node.tflm(
            "wrong",
            "has an int8 zero point other than 0. TFLM subtracts it once too often, as midge then does.",
            "Give the input a zero point of 0, or keep this op in float32.",
        )
    requantize = Requantize(multiplier, output.zero_point, Clamp.full(INT8))
    return centre, lambda total: requantize(centre(total) << headroom)


def note_wrapping_sum(node: Node, x: Value, count: int) -> None:
    lowest, highest = (count * (end - x.zero_point) - x.zero_point for end in (INT8.min, INT8.max))
    if lowest < -4096 or highest > 4095:
        cause = f"sums {count} int8 values, which can wrap in TFLM, as it then does in midge."
        node.tflm("wrong", cause, "Keep this op in float32.")


def extreme(pick: Formula, node: Node) -> Block:
    a, b, output = binary_operands(node, NUMBERS, (*_TFLM_TYPES, INT64))
    return apply(output, [a, b], lambda x, y: pick(y, x))  # the second wins a tie, and where either is NaN


def note_quantized_int32(node: Node, *values: Value) -> None:
    if any(value.dtype is INT32 and value.tensor.quantization for value in values):
        node.tflm("refuses", "has a scale on an int32 tensor. midge ignores it.", "Remove the scale.")


OPS = {
    "ADD": OpDef(add, record_bytes=80),
    "SUB": OpDef(sub, record_bytes=80),
    "MUL": OpDef(mul, max_inputs=2, record_bytes=48),
    "SQUARED_DIFFERENCE": OpDef(squared_difference, max_inputs=2, record_bytes=80),
    "ADD_N": OpDef(add_n, scratch=lambda op: [8 * len(op.inputs)]),
    "MAXIMUM": OpDef(partial(extreme, maximum), copies=ALL),
    "MINIMUM": OpDef(partial(extreme, minimum), copies=ALL),
}
