"""RELU and its kin, as ops of their own."""

import math
from functools import partial

from midge.dtypes import FLOAT32, INT8, INT16, INT32, UINT8
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Centre, Clamp, Requantize, apply_multiplier
from midge.fixedpoint.rounding import rounding_divide_by_pot
from midge.ir import Expr, clamp, maximum, select, setting
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.findings import note_wrap, reach
from midge.ops.common.formulas import (
    BYTES,
    QUANTIZED,
    apply,
    apply_unary,
    broadcast_shape,
    first_input,
    note_int16_zero_points,
    require_positive_scales,
    through_floats,
    unary_operands,
)
from midge.ops.common.node import Node, Value
from midge.ops.common.options import quantized_range
from midge.steps import Block, Formula

_TYPES = (FLOAT32, *QUANTIZED)
_TFLM_TYPES = (FLOAT32, INT8, INT16)


def relu(node: Node) -> Block:
    x, output = unary_operands(node, _TYPES, _TFLM_TYPES)
    if x.dtype is FLOAT32:
        return apply(output, [x], lambda value: maximum(value, 0))
    note_int16_zero_points(node, x, output)
    return _rescaled(node, x, output, 0, math.inf)


def relu6(node: Node) -> Block:
    x, output = unary_operands(node, _TYPES, _TFLM_TYPES)
    if x.dtype is FLOAT32:
        return apply(output, [x], Clamp(0, 6, FLOAT32))
    if x.dtype is UINT8:
        return _rescaled(node, x, output, 0, 6)
    require_positive_scales(x)
    return apply(output, [x], quantized_range(x, 0, 6))


def bounded_relu(low: float, high: float, node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, *BYTES), ())
    if x.dtype is FLOAT32:
        return apply(output, [x], Clamp(low, high, FLOAT32))
    return _rescaled(node, x, output, low, high)


def _rescaled(node: Node, x: Value, output: Value, low: float, high: float) -> Block:
    require_positive_scales(output)
    bounds = quantized_range(output, low, high)
    if (x.scale, x.zero_point) == (output.scale, output.zero_point):
        return apply(output, [x], bounds)
    multiplier = node.multiplier(node.intermediate(x.scale / output.scale))
    note_wrap(node, reach(x), multiplier)
    centre, requantize = Centre(x.zero_point), Requantize(multiplier, output.zero_point, bounds)
    return apply(output, [x], lambda value: requantize(centre(value)))


def leaky_relu(node: Node) -> Block:
    x, output = unary_operands(node, _TYPES, _TFLM_TYPES)
    alpha = node.option("alpha", 0.0)
    if x.dtype is FLOAT32:
        return apply(
            output, [x], lambda value: select(value > 0, value, value * setting("alpha", alpha, FLOAT32))
        )
    held = node.intermediate
    rising = node.multiplier(held(x.scale / output.scale))
    leaking = node.multiplier(held(held(x.scale * abs(alpha)) / output.scale))
    note_wrap(node, reach(x), rising)
    note_wrap(node, reach(x), leaking)

    def formula(value: Expr) -> Expr:
        centred = Centre(x.zero_point)(value)
        leak = apply_multiplier(centred, leaking, "leak_")
        return _stored(
            output, select(centred < 0, -leak if alpha < 0 else leak, apply_multiplier(centred, rising))
        )

    return apply_unary(output, x, formula)


def prelu(node: Node) -> Block:
    x = first_input(node, _TYPES, _TFLM_TYPES)
    alpha = node.input(1, [INT8 if x.dtype is INT16 else x.dtype], "slopes")
    output = node.output(broadcast_shape(x, alpha), [x.dtype])
    if x.dtype is FLOAT32:
        if len(output.shape) > 4:
            node.tflm("aborts", "has float32 input of rank 5 or more.", "Reshape it to rank 4.")
        return apply(output, [x, alpha], lambda value, slope: select(value >= 0, value, value * slope))
    rising, leaking = (node.multiplier(x.scale * factor / output.scale) for factor in (1, alpha.scale))
    note_wrap(node, reach(x), rising)
    note_wrap(node, reach(x) * reach(alpha), leaking)

    def formula(value: Expr, slope: Expr) -> Expr:
        centred = Centre(x.zero_point)(value)
        leak = apply_multiplier(centred * Centre(alpha.zero_point, "slope")(slope), leaking, "leak_")
        return _stored(output, select(centred < 0, leak, apply_multiplier(centred, rising)))

    return apply(output, [x, alpha], formula)


def _stored(output: Value, steps: Expr) -> Expr:
    return Clamp.full(output.dtype)(steps + setting("output_zero_point", output.zero_point, INT32))


def elu(node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, INT8), (FLOAT32, INT8))

    def function(value: Expr) -> Expr:
        below = floats.exp_minus_one(value) if x.dtype is FLOAT32 else floats.exp(value) - 1
        return select(value < 0, below, value)

    return through_floats(output, x, function)


def gelu(node: Node) -> Block:
    x, output = unary_operands(node, _TYPES, ())

    def exact(value: Expr) -> Expr:
        return value * 0.5 * floats.erfc(value * -math.sqrt(0.5))

    def approximate(value: Expr) -> Expr:
        inner = (value + 0.044715 * value * value * value) * math.sqrt(2 / math.pi)
        return value * 0.5 * (floats.tanh(inner) + 1)

    return through_floats(output, x, approximate if node.option("approximate", False) else exact)


def hard_swish(node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, *BYTES), (FLOAT32, INT8))
    if x.dtype is FLOAT32:
        return apply(output, [x], lambda value: value * clamp(value + 3, 0, 6) / 6)
    return apply_unary(output, x, _quantized_hard_swish(node, x, output))


def _quantized_hard_swish(node: Node, x: Value, output: Value) -> Formula:
    """x times a gate that rises from 0 at -3 to 1 at 3, all in 16 bits."""
    require_positive_scales(x, output)
    held, fine_scale = node.intermediate, x.scale / 128
    if fine_scale >= output.scale:
        raise ModelError(
            "has an input scale of 128 times its output's or more, which TFLM refuses. "
            "Quantize again with more representative data."
        )
    to_output, output_shift = _in_q15(node, held(fine_scale / output.scale))
    to_gate, gate_shift = _in_q15(node, held(fine_scale / (3 / 2**15)))

    def times(value: Expr, factor: int) -> Expr:
        return (value * factor + (1 << 14)) >> 15

    def saturated(value: Expr) -> Expr:
        return clamp(value, INT16.min, INT16.max)

    def formula(value: Expr) -> Expr:
        fine = (Centre(x.zero_point)(value) << 7).to(INT16).to(INT32)
        if gate_shift > 0:  # the last bit is shifted in afterwards, so that only that step saturates for good
            gate = saturated(times(saturated(fine << min(gate_shift - 1, 15)), to_gate) << 1)
        else:
            gate = _shift_right_in_int16(times(fine, to_gate), -gate_shift)
        product = ((gate + (1 << 15)) >> 1) * times(fine, to_output) / (1 << 15)
        return _stored(output, _shift_right_in_int16(product, max(-output_shift, 0)))

    return formula


def _shift_right_in_int16(x: Expr, bits: int) -> Expr:
    """From 16 bits up, TFLM's mask for the remainder overflows, and it rounds everything away from zero."""
    return rounding_divide_by_pot(x, bits) if bits < 16 else (x >> 31) | 1


def _in_q15(node: Node, real: float) -> tuple[int, int]:
    multiplier = node.multiplier(real)
    return min((multiplier.mantissa.item() + (1 << 15)) >> 16, INT16.max), multiplier.shift.item()


OPS = {
    "RELU": OpDef(relu),
    "RELU6": OpDef(relu6, copies=FIRST),
    "RELU_N1_TO_1": OpDef(partial(bounded_relu, -1, 1), in_tflm=False),
    "RELU_0_TO_1": OpDef(partial(bounded_relu, 0, 1), in_tflm=False),
    "LEAKY_RELU": OpDef(leaky_relu, max_inputs=1),
    "PRELU": OpDef(prelu),
    "ELU": OpDef(elu, max_inputs=1, record_bytes=256),
    "GELU": OpDef(gelu, in_tflm=False),
    "HARD_SWISH": OpDef(hard_swish, max_inputs=1),
}
