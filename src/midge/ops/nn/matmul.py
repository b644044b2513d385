"""BATCH_MATMUL."""

import math
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INT2, INT4, INT8, INT16, INT32, INT64, Shape
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint.formulas import Centre, Clamp, Product
from midge.graph import Op
from midge.ir import Expr
from midge.ops.common.definition import OpDef
from midge.ops.common.findings import note_wrap, reach
from midge.ops.common.node import Node, Value
from midge.ops.common.options import requantize_to
from midge.ops.nn.hybrid import quantized_rows
from midge.ops.nn.weighted import (
    CONVERT_TO_INT8,
    dense_layer,
    packed,
    require_symmetric,
    weighted_sum,
)
from midge.steps import Block, Combine, Conv, Formula, Map, Reduce, View, fill

_RIGHT_TYPES = {FLOAT32: [FLOAT32, INT8, INT4, INT2], INT8: [INT8], INT16: [INT16, INT8]}
_TFLM_MAX_RANK = 5


def batch_matmul(node: Node) -> Block:
    left = node.input(0, _RIGHT_TYPES, "left input")
    right = node.input(1, _RIGHT_TYPES[left.dtype], "right input")
    if min(len(left.shape), len(right.shape)) < 2:
        raise ModelError(f"needs matrices for its {left}, and its {right}.")
    rows = _transposed(left.view) if node.option("adj_x", False) else left.view
    columns = right.view if node.option("adj_y", False) else _transposed(right.view)
    output = node.output(_product_shape(rows, columns, f"{left}, and its {right}"), [left.dtype])
    _note_refusals(node, left, right, output)

    steps: Block = []
    is_hybrid = left.dtype is FLOAT32 and right.dtype is not FLOAT32
    is_one_matrix = columns.size > 0 and math.prod(columns.shape[:-2]) == 1
    spread = _scales_among_outputs(node, right)
    if spread and any(right.quantization.zero_points):
        is_one_matrix = False  # a dense layer would ignore them
    if is_one_matrix and (is_hybrid or (columns.constant is not None and right.dtype is not INT16)):
        weights = replace(right, view=packed(columns, steps).reshape(*columns.shape[-2:]))
        layer = dense_layer(replace(left, view=packed(rows, steps)), weights, None, output)
        if right.dtype is FLOAT32:
            return steps + weighted_sum(node, layer, _keeping_infinities)
        return steps + weighted_sum(node, layer)
    left, right = replace(left, view=rows), replace(right, view=columns)
    if is_hybrid:
        return _hybrid_product(node, left, right, output, spread)
    if spread:
        return _product_per_channel(node, left, right, output, spread)
    return [_product(node, left, right, output)]


def _keeping_infinities(step: Conv) -> Block:
    """Unlike a dense layer, it has no activation to make them finite."""
    return [replace(step, epilogue=Clamp(-math.inf, math.inf, FLOAT32))]


def _transposed(view: View) -> View:
    rank = len(view.shape)
    return view.transpose(*range(rank - 2), rank - 1, rank - 2)


def _product_shape(rows: View, columns: View, inputs: str) -> Shape:
    try:
        batch = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    except ValueError:
        batch = None
    if batch is None or rows.shape[-1] != columns.shape[-1]:
        raise ModelError(f"cannot multiply its {inputs}.")
    return (*batch, rows.shape[-2], columns.shape[-2])


def _note_refusals(node: Node, left: Value, right: Value, output: Value) -> None:
    if left.dtype is not right.dtype:
        node.tflm("refuses", f"multiplies {left.dtype} by {right.dtype}.", CONVERT_TO_INT8)
    elif left.dtype is not FLOAT32 and right.quantization.per_channel:
        cause = "has a scale per channel for its right input. midge uses each, and TFLM only the first."
        node.tflm("wrong", cause, "Quantize it per tensor.")
    elif left.dtype is INT16 and any(value.zero_point for value in (left, right, output)):
        node.tflm("refuses", "has an int16 zero point other than 0.", "Quantize it symmetrically.")
    if len(output.view.shape) > _TFLM_MAX_RANK:
        node.tflm("refuses", f"has more than {_TFLM_MAX_RANK} dimensions.", "Merge its batch dimensions.")


def _scales_among_outputs(node: Node, right: Value) -> Shape:
    """The shape in which scales for each channel broadcast over the output, or () if there are none."""
    if right.dtype is FLOAT32 or not right.quantization.per_channel:
        return ()
    quantization, rank = right.quantization, len(right.shape)
    columns = rank - 2 if node.option("adj_y", False) else rank - 1
    axis = quantization.axis if quantization.fits(right.shape) else columns
    if right.shape[axis] != len(quantization.scales):
        raise ModelError(f"has {len(quantization.scales)} scales, which fit no axis of its {right}.")
    if axis >= rank - 2 and axis != columns:
        raise UnsupportedError(
            f"has scales along the axis that it sums, in its {right}. Quantize it per tensor."
        )
    return (right.shape[axis], *[1] * (0 if axis == columns else rank - 1 - axis))


def _sums(node: Node, output: View, rows: View, columns: View, term: Formula, *per_output: View) -> Reduce:
    """Over [batch..., row, column, depth], or with the depth outside if that reads the columns in order."""
    space = (*output.shape, rows.shape[-1])
    others = (view.expanded(len(view.shape)) for view in per_output)
    factors = [view.broadcast(space) for view in (rows.expanded(-1), columns.expanded(-2), *others)]
    axis = len(space) - 1
    if not node.option("adj_y", False):
        factors, axis = [_transposed(view) for view in factors], axis - 1
    return Reduce(output, factors, (axis,), Combine.SUM, term)


def _product(node: Node, left: Value, right: Value, output: Value) -> Reduce:
    if left.dtype is FLOAT32:
        return _sums(node, output.view, left.view, right.view, Product((0, 0), FLOAT32))
    accumulator = INT32 if left.dtype is INT8 else INT64
    step = _sums(
        node, output.view, left.view, right.view, Product((left.zero_point, right.zero_point), accumulator)
    )
    real = node.intermediate(left.scale * right.scale) / output.scale
    step.finish = requantize_to(
        node, output, node.multiplier(real, max_shift=14 if accumulator is INT64 else 30)
    )
    if accumulator is INT32:
        note_wrap(node, reach(left) * reach(right) * left.view.shape[-1], step.finish.multiplier)
    return step


def _product_per_channel(node: Node, left: Value, right: Value, output: Value, spread: Shape) -> Block:
    accumulator, quantization = INT32 if left.dtype is INT8 else INT64, right.quantization
    factors = left.scale * np.array(quantization.scales) / output.scale
    multiplier = node.multiplier(factors, max_shift=14 if accumulator is INT64 else 30)
    requantize, sums = (
        requantize_to(node, output, multiplier),
        View.new("sums", accumulator, output.view.shape),
    )

    def term(a: Expr, b: Expr, zero_point: Expr) -> Expr:
        return Centre(left.zero_point, "left")(a).to(accumulator) * (b.to(INT32) - zero_point).to(accumulator)

    def finish(total: Expr, mantissa: Expr, shift: Expr) -> Expr:
        return requantize(total, lambda name, _: shift if name == "shift" else mantissa)

    zero_points = View.of("zero_points", np.array(quantization.zero_points, np.int32).reshape(spread))
    parts = [View.of("multipliers", part.reshape(spread)) for part in (multiplier.mantissa, multiplier.shift)]
    return [
        _sums(node, sums, left.view, right.view, term, zero_points),
        Map(output.view, [sums, *parts], finish),
    ]


def _hybrid_product(node: Node, left: Value, right: Value, output: Value, spread: Shape) -> Block:
    require_symmetric(right)
    if not left.view.size:
        return [fill(output.view, 0)]
    steps: Block = []
    shape, asymmetric = left.view.shape, node.option("asymmetric_quantize_inputs", False)
    quantize, integers, row_scales = quantized_rows(
        packed(left.view, steps).reshape(math.prod(shape[:-1]), shape[-1]), asymmetric
    )
    sums = View.new("sums", INT32, output.view.shape)
    scales = View.of("scales", np.array(right.quantization.scales, np.float32).reshape(spread))
    return [
        *steps,
        *quantize,
        _sums(node, sums, integers.reshape(*shape), right.view, lambda a, b: a.to(INT32) * b.to(INT32)),
        Map(
            output.view,
            [sums, row_scales.reshape(*shape[:-1], 1), scales],
            lambda total, row_scale, scale: total.to(FLOAT32) * (row_scale * scale),
        ),
    ]


def _transposed_copies(op: Op) -> int:
    return op.input(0).nbytes * bool(op.options.get("adj_x")) + op.input(1).nbytes * (
        not op.options.get("adj_y")
    )


OPS = {
    "BATCH_MATMUL": OpDef(
        batch_matmul,
        resolver="AddBatchMatMul",
        max_inputs=2,
        record_bytes=256,
        macs=lambda op: op.outputs[0].size * op.input(0).extent(-2 if op.options.get("adj_x") else -1),
        persistent=_transposed_copies,
    )
}
