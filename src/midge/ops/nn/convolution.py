"""CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED, and DENSIFY for their weights."""

import math
from dataclasses import replace
from functools import partial

from midge.dtypes import INT4, INT8, INT32, INT64, NUMERIC_TYPES
from midge.errors import ModelError, UnsupportedError
from midge.graph import Op
from midge.ops.common.definition import OpDef
from midge.ops.common.findings import CONVERT_WITHOUT_SPARSITY, note_grouped_pointwise
from midge.ops.common.node import Node, Value
from midge.ops.common.options import UNIT_STRIDES, window_over, windowed_output
from midge.ops.nn.weighted import (
    WeightedLayer,
    bias_of,
    channel_multipliers,
    dense_layer,
    operands,
    refuses_int4,
    weighted_sum,
)
from midge.steps import Block, View


def conv_2d(node: Node) -> Block:
    image, weights = operands(node, rank=4)
    note_grouped_pointwise(node, image, weights)
    return _convolve(node, image, weights, weights.view, bias_of(node, image, tflm_takes=[INT32, INT64]))


def depthwise_conv_2d(node: Node) -> Block:
    image, weights = operands(node, rank=4)
    if weights.shape[0] != 1:
        raise ModelError(f"needs a first dimension of 1 for its {weights}.")
    filters = weights.view.transpose(3, 1, 2, 0)
    if (multiplier := node.option("depth_multiplier", 0)) * image.shape[3] != weights.shape[3]:
        cause = f"has a depth_multiplier of {multiplier}, which TFLM trusts, but its weights imply another."
        node.tflm("wrong", cause, "Convert the model again.")
    return _convolve(node, image, weights, filters, bias_of(node, image, tflm_takes=[INT64]))


def fully_connected(node: Node) -> Block:
    x, weights = operands(node, rank=None)
    if len(weights.shape) != 2 or x.view.size % weights.shape[1]:
        raise ModelError(f"has {weights}, that do not fit its {x}.")
    if node.option("weights_format", "DEFAULT") != "DEFAULT":
        raise UnsupportedError("has shuffled weights. Convert again with the default format.")
    if weights.dtype is INT4 and x.dtype is INT8 and weights.quantization.per_channel:
        refuses_int4(node, "with a scale for each channel")
    units, depth = weights.shape
    keeps_dims = node.option("keep_num_dims", False) and x.shape[-1:] == (depth,)
    output = node.output((*x.shape[:-1], units) if keeps_dims else (x.view.size // depth, units), [x.dtype])
    return weighted_sum(node, dense_layer(x, weights, bias_of(node, x, tflm_takes=[INT32, INT64]), output))


def _convolve(node: Node, image: Value, weights: Value, filters: View, bias: Value | None) -> Block:
    channels, rows, columns, group_inputs = filters.shape
    groups, left_over = divmod(image.shape[3], group_inputs)
    if left_over or not groups or channels % groups:
        raise ModelError(f"has {weights}, whose channels do not fit those of its {image}.")
    window = window_over(node, image, (rows, columns))
    output = windowed_output(node, image, window, channels)
    return weighted_sum(node, WeightedLayer(image, replace(weights, view=filters), bias, output, window))


def densify(node: Node) -> Block:
    """The reader has done the work."""
    weights = node.input(0, NUMERIC_TYPES, "weights")
    node.tflm("refuses", "expands sparse weights.", CONVERT_WITHOUT_SPARSITY)
    node.output(weights.shape, [weights.dtype], alias=weights.view)
    return []


def _conv_macs(op: Op) -> int:
    return op.outputs[0].size * math.prod(op.input(1).shape[1:])


def _depthwise_macs(op: Op) -> int:
    return op.outputs[0].size * math.prod(op.input(1).shape[:3])


def _unpacked_weights(op: Op) -> list[int]:
    return [op.input(1).size] * (op.input(1).dtype is INT4)


def _dense_multipliers(op: Op) -> int:
    scales = op.input(1).quantization
    return channel_multipliers(0)(op) if scales and scales.per_channel else 0


_with_weights = partial(OpDef, scratch=_unpacked_weights, channel_axis=0)
_convolution = partial(_with_weights, defaults=UNIT_STRIDES, max_inputs=3, record_bytes=112)

OPS = {
    "CONV_2D": _convolution(conv_2d, macs=_conv_macs, persistent=channel_multipliers(0)),
    "DEPTHWISE_CONV_2D": _convolution(
        depthwise_conv_2d, macs=_depthwise_macs, channel_axis=3, persistent=channel_multipliers(3)
    ),
    "FULLY_CONNECTED": _with_weights(
        fully_connected, macs=_conv_macs, record_bytes=80, persistent=_dense_multipliers
    ),
    "DENSIFY": OpDef(densify, in_tflm=False),
}
