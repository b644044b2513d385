"""Repairs of layers with weights, and of constants whose type TFLM does not take."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from midge.dtypes import FLOAT32, INT2, INT4, INT8, INT16, INT32, INT64, Array
from midge.errors import ModelError
from midge.graph import Op, Quantization, Tensor
from midge.ops import definition
from midge.rewrite.patch import Patch, Results

BIAS_PLACES = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_LSTM_BIASES = range(12, 16)
_SAME_SCALE = 1e-4  # relative. A bias this near to the scale of the sums keeps its integers
_MOST_COPIES = 64  # of a layer, for the matrices of a batch or for groups


def bias_places(op: Op) -> list[int]:
    places = _LSTM_BIASES if op.kind == _LSTM else [BIAS_PLACES[op.kind]] if op.kind in BIAS_PLACES else []
    return [place for place in places if op.input(place).size]


def data_input(op: Op) -> Tensor:
    return op.input(2 if op.kind == "TRANSPOSE_CONV" else 0)


def plain_operands(p: Patch, op: Op) -> Results:
    """Weights of under 8 bits become int8, biases for int16 become int64, and indices int32."""
    inputs, changes, x, biases = list(op.inputs), dict[str, Any](), data_input(op), bias_places(op)
    for place, tensor in enumerate(op.inputs):
        if tensor is None or tensor.data is None:
            continue
        if place in biases:
            if x.dtype is INT16 and tensor.dtype is not INT64:
                inputs[place] = replace(tensor, dtype=INT64, data=tensor.data.astype(np.int64))
                changes = {"quantized_bias_type": "INT64"} if "quantized_bias_type" in op.options else {}
                p.is_exact = tensor.dtype is not INT32  # an int64 sum is rounded in another way
        elif tensor.dtype in (INT2, INT4) and x.dtype is not FLOAT32 and not tensor.blocks:
            inputs[place] = replace(tensor, dtype=INT8)
        elif tensor.dtype is INT64 and op.outputs[0].dtype is not INT64 and INT32.holds(tensor.data):
            inputs[place] = replace(tensor, dtype=INT32, data=tensor.data.astype(np.int32))
    if op.kind == "DEPTHWISE_CONV_2D":
        changes["depth_multiplier"] = op.input(1).shape[3] // x.shape[3]
    if op.kind == "TRANSPOSE" and (order := op.input(1).data) is not None and (order < 0).any():
        inputs[1] = p.constant((order % x.rank).tolist())
    is_same = inputs == list(op.inputs) and changes.items() <= op.options.items()
    return None if is_same else p.redo(inputs, **changes)


def requantized_layer(p: Patch, op: Op) -> Results:
    """For weights with a zero point that TFLM ignores, and for a bias with another scale than the sums'."""
    weights = op.input(1)
    if op.kind not in BIAS_PLACES or weights.dtype is not INT8 or weights.data is None:
        return None
    if not (data_input(op).quantization and weights.quantization):
        return None
    inputs = with_symmetric_weights(p, op, list(op.inputs))
    p.is_exact &= not any(weights.quantization.zero_points)
    return None if p.is_exact else p.redo(inputs)


def with_symmetric_weights(p: Patch, op: Op, inputs: list[Tensor | None]) -> list[Tensor | None]:
    """Weights lose their zero point. Only a filter that then overflows int8 gets a larger scale."""
    weights, axis, x = op.input(1), definition(op.kind).channel_axis or 0, data_input(op)
    assert weights.quantization and x.quantization
    centred = np.moveaxis(np.asarray(weights.data), axis, -1) - np.array(weights.quantization.zero_points)
    stretch = np.maximum(abs(centred).reshape(-1, centred.shape[-1]).max(axis=0) / INT8.max, 1)
    p.is_exact &= bool((stretch == 1).all())
    scales, data = weights.quantization.scales * stretch, np.moveaxis(np.round(centred / stretch), -1, axis)
    inputs[1] = replace(
        weights, dtype=INT8, quantization=Quantization(scales, 0, axis), data=data.astype(np.int8, order="C")
    )
    for place in bias_places(op):
        bias, sums = op.input(place), Quantization(scales * x.quantization.scales[0])
        if bias.data is None:
            continue
        values, own = bias.data.ravel() / stretch, bias.quantization
        if own and len(own.scales) not in (1, stretch.size):
            own = None
        if own and not np.allclose(own.scales * stretch, sums.scales, rtol=_SAME_SCALE, atol=0):
            values, p.is_exact = (bias.data.ravel() - own.zero_points) * own.scales / sums.scales, False
        if not bias.dtype.holds(values := np.round(values)):
            raise ModelError(f"has no room in {bias} for the scale of its sums.")
        inputs[place] = replace(bias, quantization=sums, data=values.astype(bias.dtype.numpy))
    return inputs


def float_weights(p: Patch, op: Op) -> Results:
    """A hybrid layer rounds its input to 8 bits as it runs. This one does not, so results move."""
    narrow = [tensor for tensor in op.inputs if tensor and tensor.dtype in (INT2, INT4, INT8)]
    is_layer = op.kind in (*BIAS_PLACES, "BATCH_MATMUL", "EMBEDDING_LOOKUP", "SVDF", _LSTM)
    if not (is_layer and narrow and op.outputs[0].dtype is FLOAT32):
        return None
    p.is_exact = op.kind == "EMBEDDING_LOOKUP"
    return p.redo([p.real(_along_channels(op, x)) if x and x in narrow else x for x in op.inputs])


def _along_channels(op: Op, weights: Tensor) -> Tensor:
    """A layer takes scales for those of its output's channels, whatever axis the file names."""
    old, axis = weights.quantization, definition(op.kind).channel_axis
    if old is None or axis is None:
        return weights
    return replace(weights, quantization=Quantization(old.scales, old.zero_points, axis))


def dense_matmul(p: Patch, op: Op) -> Results:
    """Unlike BATCH_MATMUL, a dense layer takes a scale for each column, and int8 weights with int16 input."""
    left, right = op.input(0), op.input(1)
    if op.kind != "BATCH_MATMUL" or right.data is None or not right.quantization or right.dtype is not INT8:
        return None
    is_transposed, old = op.options.get("adj_y"), right.quantization
    axis = old.axis if old.fits(right.shape) else right.rank - 1 - bool(is_transposed)

    def matrices(values: Array) -> Array:
        """[matrix, column, depth], from values that broadcast over the right input."""
        spread = np.broadcast_to(values, right.shape).reshape(-1, *right.shape[-2:])
        return spread if is_transposed else spread.swapaxes(1, 2)

    spread = (-1, *[1] * (right.rank - 1 - axis)) if old.per_channel else ()
    scales, zero_points = (
        matrices(np.reshape(each, spread))[..., 0] for each in (old.scales, old.zero_points)
    )
    weights = [
        p.constant(np.ascontiguousarray(matrix), Quantization(*parameters))
        for matrix, *parameters in zip(matrices(right.data), scales, zero_points, strict=True)
    ]
    rows = p.reshape(left, math.prod(left.shape[:-2]), *left.shape[-2:])
    rows = p.add("TRANSPOSE", rows, [0, 2, 1]) if op.options.get("adj_x") else rows
    operands = [(rows, weights[0])]
    if len(weights) > 1:
        places = (np.arange(math.prod(x.shape[:-2])).reshape(x.shape[:-2]) for x in (left, right))
        if (pairs := np.broadcast(*places)).size > _MOST_COPIES:
            return None
        operands = [(p.slice(rows, 0, int(i), 1), weights[j]) for i, j in pairs]
    scale = op.outputs[0].quantization
    return p.join([p.add("FULLY_CONNECTED", *pair, None, quantization=scale) for pair in operands], 0)


def split_groups(p: Patch, op: Op) -> Results:
    x, weights, output = op.input(0), op.input(1), op.outputs[0]
    if op.kind != "CONV_2D" or not 1 < (groups := x.shape[3] // weights.shape[3]) <= _MOST_COPIES:
        return None
    constants = list(filter(None, op.inputs[1:]))
    if any(tensor.data is None for tensor in constants):
        return None
    depth, channels = weights.shape[3], weights.shape[0] // groups

    def share(tensor: Tensor, group: int) -> Tensor:
        part, scale = slice(group * channels, (group + 1) * channels), tensor.quantization
        if scale and scale.per_channel:
            scale = Quantization(scale.scales[part], scale.zero_points[part])
        data = np.asarray(tensor.data)[part]
        return replace(tensor, shape=data.shape, data=data, quantization=scale)

    parts = []
    for group in range(groups):
        inputs = [p.slice(x, 3, group * depth, depth), *(share(tensor, group) for tensor in constants)]
        parts += p.redo(inputs, [p.tensor((*output.shape[:3], channels), output.dtype, output.quantization)])
    return p.join(parts, 3)
