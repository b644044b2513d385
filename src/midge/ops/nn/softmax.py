"""SOFTMAX and LOG_SOFTMAX along the last axis: find each row's largest value, sum the weights, and divide."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, Array, DType
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import apply_multiplier
from midge.fixedpoint.functions import (
    exp_of_negative,
    interpolate,
    interpolation_table,
    log_of_sum,
    reciprocal_of_one_plus,
)
from midge.fixedpoint.rounding import multiply_q31, rounding_divide_by_pot, shift_right_rounding
from midge.fixedpoint.scales import Multiplier
from midge.ir import Expr, clamp, evaluate, leading_zeros, maximum, minimum, select, setting, table
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import (
    BYTES,
    QUANTIZED,
    first_input,
    note_int16_zero_points,
    require_positive_scales,
    unary_operands,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Combine, Formula, Map, Reduce, View

_DIFFERENCE_BITS = 5  # integer bits of beta * (x - largest)
_FRACTION_BITS = 31 - _DIFFERENCE_BITS
_INT16_TABLE_BYTES = 2080  # TFLM's two tables of 513 int16
_SUM_BITS = 12  # integer bits of the sum of the weights
_LONGEST_INT16_ROW = 256  # each logit has a weight of at least exp(-10), or 4.5e-5


@dataclass(frozen=True)
class _Recipe:
    term: Formula  # (x, largest), for the sum
    invert: Formula  # (sum), once a row
    share: Formula  # (x, largest, sum, inverse)


def softmax(node: Node) -> Block:
    x = first_input(node, (FLOAT32, *QUANTIZED), (FLOAT32, INT8, INT16))
    find_largest = _largest_in_each_row(x)
    largest, last, rows = find_largest.output, find_largest.axes, find_largest.output.shape
    output = node.output(x.shape, (INT8, INT16) if x.dtype is INT8 else [x.dtype])
    beta = node.option("beta", 0.0)
    if x.dtype is FLOAT32:
        factor, total = setting("beta", beta, FLOAT32), View.new("total", FLOAT32, rows)
        weights = View.new("weights", FLOAT32, x.shape)
        return [
            find_largest,
            Map(weights, [x.view, largest], lambda value, most: floats.exp((value - most) * factor)),
            Reduce(total, [weights], last, Combine.SUM),
            Map(output.view, [weights, total], lambda weight, sum_: weight / sum_),
        ]
    if not 0 <= beta * x.scale < math.inf:
        raise ModelError(f"has beta {beta} and input scale {x.scale:.3g}. Neither may be negative.")
    recipe = (_from_int16 if x.dtype is INT16 else _from_bytes)(node, x, output, beta)
    total, inverse = View.new("total", _sum_type(x), rows), View.new("inverse", INT32, rows)
    return [
        find_largest,
        Reduce(total, [x.view, largest], last, Combine.SUM, recipe.term),
        Map(inverse, [total], recipe.invert),
        Map(output.view, [x.view, largest, total, inverse], recipe.share),
    ]


def _largest_in_each_row(x: Value) -> Reduce:
    if not x.shape:
        raise ModelError(f"needs at least one axis for its {x}.")
    return Reduce(
        View.new("largest", x.dtype, (*x.shape[:-1], 1)), [x.view], (len(x.shape) - 1,), Combine.MAX
    )


def _from_bytes(node: Node, x: Value, output: Value, beta: float) -> _Recipe:
    dtype, sum_type = output.dtype, _sum_type(x)
    _check_output(node, output, 2.0**-dtype.bits, dtype.min)
    weights = table("weights", _Gaps.of(node, beta * x.scale).weights())
    if x.dtype is INT8 and x.shape[-1] >= 2 ** min(1 + dtype.bits, _SUM_BITS):
        node.tflm(
            "aborts",
            f"has rows of {x.shape[-1]:,} logits, and TFLM fails where many are near the largest.",
            "Leave the op out, or keep it in float32.",
        )

    def weight(value: Expr, largest: Expr) -> Expr:
        return weights[(largest.to(INT32) - value.to(INT32)) & 0xFF]

    def term(value: Expr, largest: Expr) -> Expr:
        return _halve_rounding(weight(value, largest) >> _SUM_BITS - 1).to(sum_type)

    def invert(total: Expr) -> Expr:
        normalised = (total << leading_zeros(total)) >> (sum_type.bits - 32)
        return reciprocal_of_one_plus(normalised.to(INT32) & INT32.max)

    def share(value: Expr, largest: Expr, total: Expr, inverse: Expr) -> Expr:
        shift = _top_bit(total) + (_SUM_BITS - dtype.bits)
        # Past 31, as with 512 equal logits, TFLM aborts. The share then rounds to nothing.
        steps = _halve_rounding(multiply_q31(inverse, weight(value, largest)) >> clamp(shift - 1, 1, 31))
        return clamp(steps + dtype.min, dtype.min, dtype.max).to(dtype)

    return _Recipe(term, invert, share)


def _halve_rounding(x: Expr) -> Expr:
    """The last bit of a division with rounding. Weights are never negative, so ties simply go up."""
    return (x + 1) >> 1


@dataclass(frozen=True)
class _Gaps:
    """How far each byte lies below its row's largest, as a negative real number in Q5.26."""

    multiplier: Multiplier
    widest: int  # past this gap the number does not fit, and the weight counts as 0

    @classmethod
    def of(cls, node: Node, step: float) -> _Gaps:
        if step * 2**_FRACTION_BITS <= 1:
            cause = "has beta times input scale of 2**-26 or less. midge gives every class an equal share."
            node.tflm("aborts", cause, "Quantize again with more representative data.")
        most = 2 ** (30 if node.rounds_once else 31) - 1
        multiplier = node.multiplier(min(step * 2**_FRACTION_BITS, most), max_shift=31)
        return cls(
            multiplier, ((2**_DIFFERENCE_BITS - 1) << _FRACTION_BITS) >> max(multiplier.shift.item(), 0)
        )

    def real(self, gap: Expr) -> Expr:
        return apply_multiplier(-gap, self.multiplier)

    def weights(self) -> Array:
        """The exponential of each, in Q31."""

        def weight(gap: Expr) -> Expr:
            return select(gap > self.widest, 0, exp_of_negative(self.real(gap), _DIFFERENCE_BITS))

        return evaluate(weight, np.arange(256, dtype=np.int32))


def _from_int16(node: Node, x: Value, output: Value, beta: float) -> _Recipe:
    _check_output(node, output, 2.0**-15, 0)
    sum_type = _sum_type(x)
    note_int16_zero_points(node, x)
    if x.shape[-1] > _LONGEST_INT16_ROW:
        cause = (
            f"has rows of {x.shape[-1]:,} logits. TFLM and midge take none to lie more than 10 below the "
            "largest, so the largest share can be too low by over 1%."
        )
        node.tflm("wrong", cause, "Keep this op in float32.")
    multiplier = node.multiplier(x.scale * beta / (10 / 65535))  # the int16 range stands for [-10, 0]
    exp = table("exp", interpolation_table(np.exp, 10 / 65535, INT16.max))
    reciprocal = table(
        "reciprocal", interpolation_table(lambda v: 1 / (1 + v).astype(np.float32), 1 / 65535, INT16.min)
    )

    def weight(value: Expr, largest: Expr) -> Expr:
        difference = apply_multiplier(value.to(INT32) - largest.to(INT32), multiplier)
        return interpolate(exp, clamp(difference + INT16.max, INT16.min, INT16.max))

    def invert(total: Expr) -> Expr:
        normalised = (total << (leading_zeros(total) - 1)).to(INT64) >> (sum_type.bits - 32)
        centred = ((normalised + (1 << 13)) >> 14).to(INT32) - (3 << 15)
        return interpolate(reciprocal, clamp(centred, INT16.min, INT16.max))

    def share(value: Expr, largest: Expr, total: Expr, inverse: Expr) -> Expr:
        steps = shift_right_rounding(weight(value, largest) * inverse, _top_bit(total))
        return clamp(steps, 0, INT16.max).to(INT16)

    return _Recipe(lambda value, largest: weight(value, largest).to(sum_type), invert, share)


def log_softmax(node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, *BYTES), (FLOAT32, INT8))
    find_largest = _largest_in_each_row(x)
    largest = find_largest.output
    log_total = View.new("log_total", FLOAT32 if x.dtype is FLOAT32 else INT32, largest.shape)
    term, logarithm, share = _log_from_floats() if x.dtype is FLOAT32 else _log_from_bytes(node, x, output)
    return [
        find_largest,
        Reduce(log_total, [x.view, largest], find_largest.axes, Combine.SUM, term, logarithm),
        Map(output.view, [x.view, largest, log_total], share),
    ]


def _log_from_floats() -> tuple[Formula, Formula, Formula]:
    return (
        lambda x, largest: floats.exp(x - largest),
        floats.log,
        lambda x, largest, log_total: x - largest - log_total,
    )


def _log_from_bytes(node: Node, x: Value, output: Value) -> tuple[Formula, Formula, Formula]:
    dtype, sum_type = x.dtype, _sum_type(x)
    require_positive_scales(x)
    _check_output(node, output, 1 / 16, dtype.max)
    if sum_type is INT64:
        cause = "has rows so long that TFLM's sum can wrap. midge's saturates."
        node.tflm("wrong", cause, "Keep this op in float32.")
    gaps = _Gaps.of(node, x.scale)
    terms = table(
        "weights", evaluate(lambda weight: rounding_divide_by_pot(weight, _SUM_BITS), gaps.weights())
    )

    def term(value: Expr, largest: Expr) -> Expr:
        return terms[largest.to(INT32) - value.to(INT32)].to(sum_type)

    def share(value: Expr, largest: Expr, log_total: Expr) -> Expr:
        # Anything below -16 gives the lowest output, so it is held there before it can wrap.
        gap = largest.to(INT32) - value.to(INT32)
        lowest = -17 << _FRACTION_BITS
        real = select(gap > setting("widest", gaps.widest, INT32), lowest, maximum(gaps.real(gap), lowest))
        steps = rounding_divide_by_pot(real - log_total, _FRACTION_BITS - 4)
        return clamp(steps + dtype.max, dtype.min, dtype.max).to(dtype)

    return term, lambda total: log_of_sum(minimum(total, INT32.max).to(INT32)), share


def _sum_type(x: Value) -> DType:
    """TFLM's int32 sum can overflow on a longer row."""
    return INT32 if x.shape[-1] < 2 ** (16 if x.dtype is INT16 else _SUM_BITS) else INT64


def _top_bit(total: Expr) -> Expr:
    return (total.dtype.bits - 1 - leading_zeros(total)).to(INT32)


def _check_output(node: Node, output: Value, scale: float, zero_point: int) -> None:
    if not math.isclose(output.scale, scale, rel_tol=1e-3) or output.zero_point != zero_point:
        raise ModelError(f"needs scale 1/{1 / scale:.0f} and zero point {zero_point} for its {output}.")
    is_refused = output.dtype is INT8 and output.scale != scale
    if is_refused or (output.dtype is INT16 and abs(output.scale / scale - 1) > 2**-16):
        cause = f"has an output scale that is only near 1/{1 / scale:.0f}."
        remedy = f"Give the output scale 1/{1 / scale:.0f} and zero point {zero_point}."
        node.tflm("refuses" if is_refused else "wrong", cause, remedy)


OPS = {
    "SOFTMAX": OpDef(
        softmax,
        max_inputs=1,
        record_bytes=80,
        defaults={"beta": 1.0},
        persistent=lambda op: _INT16_TABLE_BYTES * (op.input(0).dtype is INT16),
    ),
    "LOG_SOFTMAX": OpDef(log_softmax, max_inputs=1),
}
