"""Ops that reshape, join, split, slice and pad. Each works in the order in which its input is stored."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from midge import limits
from midge.dtypes import BOOL, INT32
from midge.errors import UnsupportedError
from midge.formats.onnx.layout import channels_last, permuted
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.value import Value

# TFLM's limits.
_MAX_JOINED = 10
_MAX_RANK = 4  # of a strided slice, which has the lowest


def concatenate(values: Sequence[Value], axis: int) -> Value:
    while len(values) > _MAX_JOINED:
        values = [concatenate(values[i : i + _MAX_JOINED], axis) for i in range(0, len(values), _MAX_JOINED)]
    if len(values) == 1:
        return values[0]
    lead = max(values, key=lambda value: (not value.is_constant, not value.layout.is_dense, value.size))
    order, shape = lead.order, list(lead.shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    inputs = [value.laid(order) for value in values]
    joined = lead.net.emit("CONCATENATION", inputs, permuted(shape, order), axis=order.index(lead.axis(axis)))
    return Value.of(lead.net, joined, order)


def stack(values: Sequence[Value]) -> Value:
    """Along a new first axis."""
    first, count = values[0], len(values)
    if any(value.shape != first.shape for value in values):
        raise ValueError("the tensors to stack differ in shape")
    if count == 1 or first.dtype is BOOL:
        return concatenate([value.reshape(1, *value.shape) for value in values], 0)
    inputs = [value.laid() for value in values]
    return Value.of(
        first.net, first.net.emit("PACK", inputs, (count, *first.shape), values_count=count, axis=0)
    )


def unstack(x: Value) -> list[Value]:
    """Along the first axis."""
    if x.shape[0] == 1:
        return [x.reshape(*x.shape[1:])]
    order = x.order
    rest = [axis - 1 for axis in order if axis]
    parts = [x.net.tensor(permuted(x.shape[1:], rest), x.dtype) for _ in range(x.shape[0])]
    x.net.add("UNPACK", [x.laid(order)], parts, num=len(parts), axis=order.index(0))
    return [Value.of(x.net, part, rest) for part in parts]


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    axis, order, net = x.axis(axis), x.order, x.net
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"cannot split {x.shape[axis]} into {list(sizes)}")
    if x.is_constant or x.dtype is BOOL or 0 in sizes or len(sizes) == 1:
        ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [sliced(x, {axis: range(start, stop)}) for start, stop in ends]
    parts = [net.tensor(permuted(resized(x, {axis: size}), order), x.dtype) for size in sizes]
    inputs = [x.laid(order), net.constant(sizes), net.constant(order.index(axis))]
    net.add("SPLIT_V", inputs, parts, num_splits=len(parts))
    return [Value.of(net, part, order) for part in parts]


def resized(x: Value, extents: Mapping[int, int]) -> list[int]:
    return [extents.get(axis, extent) for axis, extent in enumerate(x.shape)]


def sliced(x: Value, kept: Mapping[int, range]) -> Value:
    """`kept` has the indices to keep along some of the axes."""
    kept = {axis: indices for axis, indices in kept.items() if indices != range(x.shape[axis])}
    if not kept:
        return x
    shape = resized(x, {axis: len(indices) for axis, indices in kept.items()})
    if 0 in shape:
        return x.like(np.zeros(shape))
    ranges = [kept.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
    if x.is_constant:
        return x.rearranged(lambda array: array[np.ix_(*ranges)])
    order = x.order
    if x.rank > _MAX_RANK:  # one axis at a time, with those on each side of it merged
        axis = min(kept)
        stored, place = permuted(x.shape, order), order.index(axis)
        flat = x.transpose(order).reshape(
            math.prod(stored[:place]), stored[place], math.prod(stored[place + 1 :])
        )
        part = sliced(flat, {1: kept.pop(axis)}).reshape(*stored[:place], shape[axis], *stored[place + 1 :])
        return sliced(Value.of(x.net, part.laid(), order), kept)
    ranges = [ranges[axis] for axis in order]
    starts, stored = [each[0] for each in ranges], permuted(shape, order)
    steps = [each.step if len(each) > 1 else 1 for each in ranges]
    if set(steps) == {1}:
        return Value.of(x.net, x.net.emit("SLICE", [x.laid(order), starts, stored], stored), order)
    stops = [each[-1] + (1 if step > 0 else -1) for each, step in zip(ranges, steps, strict=True)]
    to_start = sum(1 << place for place, stop in enumerate(stops) if stop < 0)
    output = x.net.emit("STRIDED_SLICE", [x.laid(order), starts, stops, steps], stored, end_mask=to_start)
    return Value.of(x.net, output, order)


def padded(x: Value, amounts: Sequence[tuple[int, int]], fill: Value | None = None) -> Value:
    """`amounts` has what goes before and after each axis. Without `fill`, that is zeros."""
    if not np.any(amounts):
        return x
    if x.dtype is BOOL:
        return padded(x.cast(INT32), amounts, fill and fill.cast(INT32)).cast(BOOL)
    order = x.order
    shape = [extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True)]
    inputs = [x.laid(order), x.net.constant([amounts[axis] for axis in order])]
    if fill and (not fill.is_constant or fill.data.any()):
        inputs.append(fill.reshape(1).laid())
    return Value.of(
        x.net, x.net.emit("PAD" if len(inputs) == 2 else "PADV2", inputs, permuted(shape, order)), order
    )


def slice_(node: Node) -> Value:
    x, starts, kept = node[0], node.setting("starts", []), {}
    axes, steps = node.setting("axes", range(len(starts))), node.setting("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, node.setting("ends", []), steps, strict=True):
        extent = x.shape[axis]
        kept[x.axis(axis)] = range(extent)[max(start, -extent) : end : step]
    return sliced(x, kept)


def split_(node: Node) -> list[Value]:
    axis = node.setting("axis")
    if None in node.shapes:
        raise UnsupportedError("sizes that are computed at run time")
    return split(node[0], axis, [shape[axis] for shape in node.shapes if shape])


def split_to_sequence(node: Node) -> list[Value]:
    """PyTorch's `chunk`, `split` and `unbind`, where its exporter has not simplified them."""
    x, axis, sizes = node[0], node[0].axis(node.setting("axis")), node.setting("split", 1)
    if isinstance(sizes, int):
        limits.TENSORS.check(count := x.shape[axis] // sizes, f"it has {count:,} parts")
        sizes = [min(sizes, x.shape[axis] - start) for start in range(0, x.shape[axis], sizes)]
    parts = [replace(part, element=x.element, codes=x.codes) for part in split(x, axis, sizes)]
    if not node.optional(1) and not node.setting("keepdims"):
        parts = [part.reshape(*x.shape[:axis], *x.shape[axis + 1 :]) for part in parts]
    return [replace(x, parts=tuple(parts))]


def expand(node: Node) -> Value:
    x = node[0].with_rank(len(node.shape))
    if x.shape == node.shape:
        return x
    is_pooled = x.rank > 2 and set(x.shape[2:]) == {1}  # so it is about to meet an image
    order = channels_last(x.rank) if is_pooled else x.order
    shape = permuted(node.shape, order)
    return Value.of(x.net, x.net.emit("BROADCAST_TO", [x.laid(order), shape], shape), order)


def depth_to_space(node: Node) -> Value:
    (n, channels, height, width), size = node[0].shape, node.setting("blocksize")
    depth = channels // size**2
    if node.setting("mode", "DCR") == "DCR":
        blocks = node[0].reshape(n, size, size, depth, height, width).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = node[0].reshape(n, depth, size, size, height, width).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape(*node.shape)


def space_to_depth(node: Node) -> Value:
    (n, channels, height, width), size = node[0].shape, node.setting("blocksize")
    order = [0, 3, 5, 1, 2, 4] if node.setting("mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = node[0].reshape(n, channels, height // size, size, width // size, size)
    return blocks.transpose(order).reshape(*node.shape)


def shape_of(node: Node) -> Value:
    extents = node[0].shape[node.setting("start", 0) : node.setting("end")]
    return Value.constant(node.net, np.array(extents, np.int64))


OPS: dict[str, Handler] = {
    **dict.fromkeys(
        ("Flatten", "Reshape", "Squeeze", "Unsqueeze"), lambda node: node[0].reshape(*node.shape)
    ),
    "Concat": lambda node: concatenate(
        [value for value in node.operands if value.size], node.setting("axis")
    ),
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Identity": lambda node: node[0],
    "Shape": shape_of,
    "Size": lambda node: Value.constant(node.net, np.int64(node[0].size)),
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split_,
    "Transpose": lambda node: node[0].transpose(node.setting("perm", range(node[0].rank)[::-1])),
}
