"""MEAN, SUM, and the extremes over axes: REDUCE_MAX, REDUCE_MIN, REDUCE_ANY and REDUCE_ALL."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, DType, Shape
from midge.errors import ModelError
from midge.fixedpoint.arithmetic import Arithmetic
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.fixedpoint.scales import Multiplier
from midge.ir import Expr, setting
from midge.ops.axes import over_axes
from midge.ops.elementwise import NUMBERS, QUANTIZED, first_input
from midge.ops.node import Node, Value
from midge.ops.parameters import note_wrap, reach
from midge.steps import Block, Combine, Reduce, Step, fill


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


OPS = {
    "MEAN": partial(_prepare, NUMBERS, (FLOAT32, INT8, INT16), mean),
    "SUM": partial(_prepare, (*NUMBERS, BOOL), (FLOAT32, INT8, INT16), total),
    "REDUCE_MAX": partial(_prepare, (*NUMBERS, BOOL), (FLOAT32, INT8), partial(extreme, Combine.MAX)),
    "REDUCE_MIN": partial(_prepare, (*NUMBERS, BOOL), (FLOAT32, INT8), partial(extreme, Combine.MIN)),
    "REDUCE_ALL": partial(_prepare, [BOOL], [BOOL], partial(extreme, Combine.MIN)),
    "REDUCE_ANY": partial(_prepare, [BOOL], (), partial(extreme, Combine.MAX)),
}
