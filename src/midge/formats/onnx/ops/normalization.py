"""Normalisations and softmax."""

import functools
import math
from collections.abc import Collection

import numpy as np

from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.movement import padded, sliced
from midge.formats.onnx.ops.reduce import reduced
from midge.formats.onnx.value import Value

_TINY = float(np.finfo(np.float32).tiny)


def _moments(x: Value, axes: Collection[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` standardised, its mean, and the inverse of its deviation."""
    mean = reduced("MEAN", x, axes)
    centred = x - mean
    factor = (reduced("MEAN", centred * centred, axes) + epsilon).apply("RSQRT")
    return centred * factor, mean, factor


def _standardised(x: Value, first: int, epsilon: float) -> Value:
    """Over the axes from `first` on. Axes that a reshape has merged come apart, which saves a TRANSPOSE."""
    if (axes := x.layout.by_axis()) is None or all(len(runs) < 2 for runs in axes):
        return _moments(x, range(first, x.rank), epsilon)[0]
    apart = x.reshape(*(run.size for runs in axes for run in runs))
    return _moments(apart, range(sum(map(len, axes[:first])), apart.rank), epsilon)[0].reshape(*x.shape)


def _by_channel(node: Node, index: int) -> Value:
    return node[index].reshape(node[0].shape[1], *[1] * (node[0].rank - 2))


def _affine(x: Value, scale: Value, bias: Value | None) -> Value:
    if not scale.is_constant or (scale.data != 1).any():
        x *= scale
    return x + bias if bias and (not bias.is_constant or bias.data.any()) else x


def batch_norm(node: Node) -> Value:
    if node.setting("training_mode") or node.gives(1):
        raise UnsupportedError("training mode")
    scale, bias, mean, variance = (_by_channel(node, index).data.astype(float) for index in range(1, 5))
    factor = scale / np.sqrt(variance + node.setting("epsilon"))
    return node[0].apply("MUL", factor).apply("ADD", bias - mean * factor)


def instance_norm(node: Node) -> Value:
    return _affine(
        _standardised(node[0], 2, node.setting("epsilon")), _by_channel(node, 1), _by_channel(node, 2)
    )


def group_norm(node: Node) -> Value:
    x, groups = node[0], node.setting("num_groups")
    grouped = _standardised(
        x.reshape(x.shape[0], groups, x.size // x.shape[0] // groups), 2, node.setting("epsilon")
    )
    if node[1].size == groups:  # before opset 21, each group had one scale
        return _affine(grouped, node[1].reshape(groups, 1), node[2].reshape(groups, 1)).reshape(*x.shape)
    return _affine(grouped.reshape(*x.shape), _by_channel(node, 1), _by_channel(node, 2))


def _last_axes(node: Node) -> range:
    return range(node[0].axis(node.setting("axis")), node[0].rank)


def layer_norm(node: Node) -> list[Value]:
    x, *statistics = _moments(node[0], _last_axes(node), node.setting("epsilon"))
    return [_affine(x, node[1], node.optional(2)), *statistics]


def rms_norm(node: Node) -> Value:
    x = node[0]
    return _affine(
        x * (reduced("MEAN", x * x, _last_axes(node)) + node.setting("epsilon")).apply("RSQRT"), node[1], None
    )


def unit_length(x: Value, axis: int, order: float) -> Value:
    """By the norm of that order. Zeros stay zeros."""
    if order == 2:
        norm = reduced("SUM", x * x, [axis]).apply("SQRT")
    else:
        norm = reduced("SUM" if order == 1 else "REDUCE_MAX", x.apply("ABS"), [axis])
    return x / norm.apply("MAXIMUM", _TINY)


def local_response_norm(node: Node) -> Value:
    x, size = node[0], node.setting("size")
    squares = padded(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)])
    total = functools.reduce(
        Value.__add__, (sliced(squares, {1: range(i, i + x.shape[1])}) for i in range(size))
    )
    base: Value = total * (node.setting("alpha") / size) + node.setting("bias")
    return x * (base.apply("LOG") * -float(node.setting("beta"))).apply("EXP")


def softmax(node: Node) -> Value:
    x, axis = node[0], node[0].axis(node.setting("axis"))
    if node.schema.since_version < 13:  # it then took in all the later axes too
        x = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    order = [*(other for other in x.order if other != axis), axis]
    rows = Value.of(x.net, x.laid(order), order)
    result = rows.apply("SOFTMAX", beta=1.0) if node.kind == "Softmax" else rows.apply("LOG_SOFTMAX")
    return result.reshape(*node[0].shape)


OPS: dict[str, Handler] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": instance_norm,
    "LRN": local_response_norm,
    "LayerNormalization": layer_norm,
    "LogSoftmax": softmax,
    "LpNormalization": lambda node: unit_length(node[0], node.setting("axis"), node.setting("p")),
    "RMSNormalization": rms_norm,
    "Softmax": softmax,
}
