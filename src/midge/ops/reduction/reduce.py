"""MEAN, SUM, REDUCE_PROD, and the extremes: REDUCE_MAX, REDUCE_MIN, REDUCE_ANY and REDUCE_ALL."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INDEX, INT8, INT16, INT32, INT64, DType, Shape
from midge.errors import ModelError
from midge.fixedpoint.formulas import Centre, Clamp, Requantize, apply_multiplier
from midge.fixedpoint.scales import Arithmetic, Multiplier
from midge.graph import Op
from midge.ir import Builder, Expr, Pointer, const, setting
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.findings import note_wrap, reach
from midge.ops.common.formulas import NUMBERS, QUANTIZED, first_input, require_positive_scales
from midge.ops.common.node import Node, Value
from midge.ops.reduction.axes import over_axes
from midge.steps import Block, Combine, Reduce, Routine, Step, fill

_ANY_TYPE = (*NUMBERS, BOOL)


def mean(node: Node, x: Value, output: Value, axes: Shape) -> Step:
    count = _count(x, axes)
    if x.dtype in QUANTIZED:
        return _quantized_sum(node, x, output, axes, _divided(node.multiplier(x.scale / output.scale), count))
    if x.dtype is FLOAT32:
        if x.view.size == 0:
            node.tflm("aborts", "has an empty float32 input.", "Remove the op.")
        elif len(axes) > 4 and node.arithmetic is Arithmetic.LEGACY:
            node.tflm(
                "aborts", "has five or more axes, too many for the older TFLM.", "Reshape to merge some."
            )
        divisor = setting("count", count, FLOAT32)
        return Reduce(output.view, [x.view], axes, Combine.SUM, finish=lambda total: total / divisor)
    divisor = setting("count", max(count, 1), INT64)
    return Reduce(
        output.view, [x.view], axes, Combine.SUM, _to(INT64), lambda total: (total / divisor).to(x.dtype)
    )


def total(node: Node, x: Value, output: Value, axes: Shape) -> Step:
    if x.dtype in QUANTIZED:
        return _quantized_sum(node, x, output, axes, node.multiplier(x.scale / output.scale))
    return Reduce(output.view, [x.view], axes, Combine.SUM)


def extreme(combine: Combine, node: Node, x: Value, output: Value, axes: Shape) -> Step:
    if x.dtype in QUANTIZED and x.tensor.quantization != output.tensor.quantization:
        raise ModelError(
            "has an output whose scale or zero point differs from its input's, which TFLM refuses. "
            "Give them the same, and requantize with a QUANTIZE op."
        )
    return Reduce(output.view, [x.view], axes, combine)


def reduce_prod(node: Node) -> Block:
    x = first_input(node, (FLOAT32, INT8, INT16, INT32, INT64), ())
    return over_axes(node, x, partial(_product, node))


def _product(node: Node, x: Value, output: Value, axes: Shape) -> Step:
    if x.dtype not in (INT8, INT16) or x.tensor.quantization is None:
        return Reduce(output.view, [x.view], axes, Combine.PRODUCT)
    require_positive_scales(x, output)
    if x.view.size == 0:
        return fill(
            output.view, min(max(round(1 / output.scale) + output.zero_point, x.dtype.min), x.dtype.max)
        )
    # Each factor is rescaled as it joins, by an equal share of the output's scale, so the order matters.
    count = math.prod(x.shape[axis] for axis in axes)
    multiplier = node.multiplier(x.scale / output.scale ** (1 / count), max_shift=7)
    centre, requantize = Centre(x.zero_point), Requantize(multiplier, output.zero_point, Clamp.full(x.dtype))
    kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)

    def position(number: Expr, among: Shape) -> Expr:
        """The input's offset of the element that has this number, counting along some axes only."""
        at = const(0, INDEX)
        for axis in reversed(among):
            outer = number / x.shape[axis]
            at, number = at + (number - outer * x.shape[axis]) * x.view.strides[axis], outer
        return at

    def body(b: Builder, result: Pointer, factors: Pointer) -> None:
        with b.loop("row", output.view.size) as row:
            first = b.let("first", position(row, kept))
            product = b.mutable("product", centre(factors[first]))
            with b.loop("i", count, 1) as i:
                factor = centre(factors[first + position(i, axes)])
                b.assign(product, apply_multiplier(product.to(INT64) * factor.to(INT64), multiplier))
            b.store(result + row, requantize(product.to(INT64)))

    return Routine("product", body, {"factors": x.view}, {"result": output.view})


def _quantized_sum(node: Node, x: Value, output: Value, axes: Shape, multiplier: Multiplier) -> Step:
    """The sum is an int32, and wraps."""
    if x.view.size == 0:
        if output.zero_point:
            cause = "has an empty input, for which TFLM and midge give a raw 0, not the zero point."
            node.tflm("wrong", cause, "Use a constant instead.")
        return fill(output.view, 0)
    if _count(x, axes) * max(x.dtype.max - x.zero_point, x.zero_point - x.dtype.min) > 2**31:
        cause = "sums so many values that TFLM's int32 can wrap, as midge's then does."
        node.tflm("wrong", cause, "Reduce in two stages.")
    else:
        note_wrap(node, min(_count(x, axes) * reach(x), INT32.max), multiplier)
    zero_points = setting("input_offset", np.int64(x.zero_point * _count(x, axes)).astype(np.int32), INT32)
    requantize = Requantize(multiplier, output.zero_point, Clamp.full(output.dtype))
    return Reduce(
        output.view, [x.view], axes, Combine.SUM, _to(INT32), lambda sum_: requantize(sum_ - zero_points)
    )


def _divided(multiplier: Multiplier, count: int) -> Multiplier:
    """MEAN never divides its sum. It divides the mantissa, truncating, after shifting it up."""
    mantissa, shift, count = multiplier.mantissa.item(), multiplier.shift.item(), max(count, 1)
    bits = min(count.bit_length() - 1, 31 + shift)
    quotient = math.copysign((abs(mantissa) << bits) // count, mantissa)
    return replace(
        multiplier, mantissa=np.array([quotient], np.int32), shift=np.array([shift - bits], np.int8)
    )


def _count(x: Value, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _to(dtype: DType) -> Callable[[Expr], Expr]:
    return lambda x: x.to(dtype)


def _prepare(
    types: Collection[DType],
    tflm: Collection[DType],
    step: Callable[[Node, Value, Value, Shape], Step],
    node: Node,
) -> Block:
    x = first_input(node, types, tflm)
    return over_axes(node, x, partial(step, node))


def _tflm_axes(op: Op) -> list[int]:
    return [4 * op.input(0).rank, 4 * op.input(1).size]


def _tflm_sums(op: Op) -> list[int]:
    return [4 * op.outputs[0].size] * (not op.input(0).dtype.is_float) + _tflm_axes(op)


_summing = partial(OpDef, max_inputs=2, record_bytes=112, scratch=_tflm_sums)
_picking = partial(_summing, copies=FIRST, scratch=_tflm_axes)

OPS = {
    "MEAN": _summing(partial(_prepare, NUMBERS, (FLOAT32, INT8, INT16), mean)),
    "SUM": _summing(partial(_prepare, _ANY_TYPE, (FLOAT32, INT8, INT16), total)),
    "REDUCE_MAX": _picking(partial(_prepare, _ANY_TYPE, (FLOAT32, INT8), partial(extreme, Combine.MAX))),
    "REDUCE_MIN": _picking(partial(_prepare, _ANY_TYPE, (FLOAT32, INT8), partial(extreme, Combine.MIN))),
    "REDUCE_ALL": _picking(partial(_prepare, [BOOL], [BOOL], partial(extreme, Combine.MIN))),
    "REDUCE_ANY": OpDef(partial(_prepare, [BOOL], (), partial(extreme, Combine.MAX)), in_tflm=False),
    "REDUCE_PROD": OpDef(reduce_prod, in_tflm=False),
}
