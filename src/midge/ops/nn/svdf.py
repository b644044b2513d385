"""SVDF: a dense layer whose last few outputs are remembered, and then a filter over time for each."""

from functools import reduce

import numpy as np

from midge import limits
from midge.dtypes import FLOAT32, INT8, INT16, INT32
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint.formulas import Clamp, Product, Requantize
from midge.graph import Op
from midge.ir import Builder, Expr, Pointer, maximum, minimum, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.findings import (
    QUANTIZE_AGAIN,
    ROUNDING,
    SYMMETRIC,
    note_bias,
    note_ignored_zero_points,
    note_sums,
)
from midge.ops.common.node import Node, Value
from midge.ops.common.options import fused_range
from midge.steps import Block, Combine, Conv, Formula, Map, Reduce, Routine, View, Window, identity

_TIME_TYPES = {FLOAT32: [FLOAT32], INT8: [INT8, INT16]}
_MAX_BIAS_SCALE_ERROR = 1e-5


def svdf(node: Node) -> Block:
    x = node.input(0, _TIME_TYPES, rank=2)
    features = node.input(1, [x.dtype], "feature weights", rank=2)
    times = node.input(2, _TIME_TYPES[x.dtype], "time weights", rank=2)
    bias = node.input(3, [FLOAT32 if x.dtype is FLOAT32 else INT32], "bias") if node.has_input(3) else None
    (batch, depth), (filters, memory), rank = x.shape, times.shape, node.option("rank", 0)
    if features.shape != (filters, depth) or not features.view.size or not memory:
        raise ModelError(f"has {features}, that do not fit its {x}, and its {times}.")
    if not 1 <= rank <= limits.MAX_SVDF_RANK or filters % rank:
        raise ModelError(
            f"has rank {rank}, which must divide its {filters} filters and be at most {limits.MAX_SVDF_RANK}."
        )
    units = filters // rank
    if bias and bias.view.size != units:
        raise ModelError(f"has {units} units, which do not fit its {bias}.")
    if bias is None:
        node.tflm("aborts", "has no bias.", "Give it a bias of zeros.")
    state = node.variable(4, [times.dtype], "state", (batch, units, rank, memory))
    output = node.output((batch, units), [x.dtype])

    newest = View.new("features", state.dtype, (1, 1, batch, filters))
    views = (newest, x.view.reshape(1, 1, batch, depth), features.view.reshape(filters, 1, 1, depth))
    if x.dtype is FLOAT32:
        project = Conv(*views, None, Window.pointwise(batch), FLOAT32, lambda total, per_channel: total)
        term: Formula = _product
        zero_point, finish = 0, _float_activation(node)
    else:
        if bias:
            _note_bias(node, state, times, bias, output)
        to_state = Requantize(node.multiplier(_factor(node, x, features, state)), 0, Clamp.full(state.dtype))
        project = Conv(*views, None, Window.pointwise(batch), INT32, to_state, x.zero_point)
        zero_point, term = state.zero_point, Product((state.zero_point, 0), INT32)
        # TFLM ignores the activation here, and relies on the output's range.
        multiplier = node.multiplier(_factor(node, state, times, output))
        finish = Requantize(multiplier, output.zero_point, Clamp.full(INT8))
        note_ignored_zero_points(node, features, times)
        note_sums(node, x, features, 0, None, to_state.multiplier)
        _note_quirks(node, state, output)

    sums = View.new("sums", project.accumulator, (batch, units, rank))
    terms = [*([bias.view.reshape(units)] if bias else []), *(sums.at(2, index) for index in range(rank))]
    return [
        project,
        *_remember(state.view, newest, zero_point),
        Reduce(sums, [state.view, times.view.reshape(units, rank, memory)], (3,), Combine.SUM, term),
        Map(output.view, terms, lambda *values: finish(reduce(Combine.SUM, values))),
    ]


def _factor(node: Node, x: Value, weights: Value, output: Value) -> float:
    if output.scale == 0:
        raise ModelError(f"has a scale of 0 for its {output}. Quantize the model again.")
    return node.intermediate(node.intermediate(x.scale * weights.scale) / output.scale)


def _product(value: Expr, weight: Expr) -> Expr:
    return value * weight


def _float_activation(node: Node) -> Formula:
    """Unlike other ops', it keeps an infinity, and its limits skip NaN."""
    if (name := node.option("fused_activation_function", "NONE")) in ("TANH", "SIGN_BIT"):
        raise UnsupportedError(f"has the activation {name}. Make that an op of its own.")
    low, high = fused_range(node)
    return identity if name == "NONE" else lambda x: maximum(low, x if name == "RELU" else minimum(high, x))


def _note_bias(node: Node, state: Value, times: Value, bias: Value, output: Value) -> None:
    scale = bias.tensor.quantization.scales[0] if bias.tensor.quantization else 0
    if abs(scale - state.scale * times.scale) >= _MAX_BIAS_SCALE_ERROR:
        cause = "has a bias whose scale is not the state's times the time weights'."
        node.tflm("refuses", cause, QUANTIZE_AGAIN)
    else:
        note_bias(node, bias, np.array([state.scale * times.scale]), output.scale)


def _note_quirks(node: Node, state: Value, output: Value) -> None:
    if state.zero_point:
        cause = "adds its state's zero point after saturating, so large values wrap, in TFLM and in midge."
        node.tflm("wrong", cause, SYMMETRIC)
    low, high = fused_range(node)
    least, most = ((end - output.zero_point) * output.scale for end in (INT8.min, INT8.max))
    if max(low - least, most - high) > ROUNDING * abs(output.scale):
        cause = "has a fused activation that TFLM ignores in int8, as midge then does."
        node.tflm("wrong", cause, "Make it an op of its own.")


def _remember(state: View, newest: View, zero_point: int) -> Block:
    """Move every filter's values back by one, and put its newest last. Adding the zero point can wrap."""

    def move_back(b: Builder, state: Pointer) -> None:
        with b.loop("i", setting("moved", count * length - 1)) as i:
            b.store(state + i, state[i + 1])

    def body(b: Builder, state: Pointer, newest: Pointer) -> None:
        filters, memory = setting("filters", count), setting("memory", length)
        with b.loop("filter", filters) as index:
            value = newest[index]
            if zero_point:
                value = (value.to(INT32) + setting("zero_point", zero_point, INT32)).to(value.dtype)
            b.store(state + ((index + 1) * memory - 1), value)

    count, length = newest.size, state.shape[-1]
    return [
        Routine("move_back", move_back, {}, {}, {"state": state}, folds=False),
        Routine("remember", body, {"newest": newest}, {}, {"state": state}, folds=False),
    ]


def _tflm_scratch(op: Op) -> list[int]:
    x = op.input(0)
    return [4 * x.extent(0) * op.input(1).extent(0), *[4 * op.outputs[0].size] * (not x.dtype.is_float)]


OPS = {
    "SVDF": OpDef(
        svdf,
        max_inputs=5,
        record_bytes=80,
        macs=lambda op: op.input(0).extent(0) * (op.input(1).size + op.input(2).size),
        scratch=_tflm_scratch,
    )
}
