"""Ops that pick elements by their indices. Most become a GATHER with a constant table."""

import math

import numpy as np

from midge.dtypes import BOOL, INT32, INT64, Array
from midge.errors import UnsupportedError
from midge.formats.onnx.layout import permuted
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.elementwise import select
from midge.formats.onnx.ops.movement import concatenate, padded, resized, sliced
from midge.formats.onnx.value import Value
from midge.graph import check_shape


def gather(x: Value, axis: int, indices: Value) -> Value:
    axis, net = x.axis(axis), x.net
    extent, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.is_constant:
        listed = indices.data.ravel().astype(np.int64)
        if not -extent <= listed.min() <= listed.max() < extent:
            raise ValueError(f"an index is out of range for {extent} elements")
        listed %= extent
        if (np.diff(listed) == 1).all():
            return sliced(x, {axis: range(listed[0], listed[-1] + 1)}).reshape(*shape)
        table = net.constant(listed)
    else:
        if not ((op := net.producers.get(indices.tensor)) and op.kind in ("ARG_MAX", "ARG_MIN")):
            indices += indices.apply("LESS", 0, dtype=BOOL).cast(INT32) * extent  # TFLM has no negative ones
        table = indices.reshape(indices.size).laid()
    order = x.order
    stored = permuted(resized(x, {axis: table.size}), order)
    return Value.of(
        net, net.move("GATHER", x.laid(order), table, stored, axis=order.index(axis)), order
    ).reshape(*shape)


def take(x: Value, axis: int, indices: Array) -> Value:
    return gather(x, axis, Value.constant(x.net, indices))


def places(*shape: int) -> Array:
    """0, 1, 2 and so on, in this shape."""
    check_shape(shape, INT64, "a table of indices")
    return np.arange(math.prod(shape)).reshape(shape)


def gather_elements(node: Node) -> Value:
    x, indices, axis = node[0], node[1].data, node[0].axis(node.setting("axis"))
    region = tuple(slice(None if other == axis else extent) for other, extent in enumerate(indices.shape))
    return take(x.reshape(x.size), 0, np.take_along_axis(places(*x.shape)[region], indices, axis))


def gather_nd(node: Node) -> Value:
    if node.setting("batch_dims", 0):
        raise UnsupportedError("batch_dims")
    rows, table = _rows(node[0], node[1].shape[-1])
    return take(rows, 0, table[tuple(np.moveaxis(node[1].data, -1, 0))])


def scatter_nd(node: Node) -> Value:
    """PyTorch's assignment to a slice. Each row comes from the data or from the updates."""
    if node.setting("reduction", "none") != "none":
        raise UnsupportedError("a reduction")
    rows, table = _rows(node[0], node[1].shape[-1])
    written = places(*node[1].shape[:-1])
    table[tuple(np.moveaxis(node[1].data, -1, 0))] = table.size + written
    return take(concatenate([rows, node[2].reshape(written.size, *rows.shape[1:])], 0), 0, table)


def _rows(x: Value, depth: int) -> tuple[Value, Array]:
    """`x` with its first axes merged, and the place in that of each index into them."""
    table = places(*x.shape[:depth])
    return x.reshape(table.size, *x.shape[depth:]), table


def tile(node: Node) -> Value:
    x = node[0]
    for axis, (extent, total) in enumerate(zip(x.shape, node.shape, strict=True)):
        x = take(x, axis, places(total) % extent)
    return x


def pad(node: Node) -> Value:
    x, mode, pads = node[0], node.setting("mode"), node.setting("pads")
    axes = [x.axis(axis) for axis in node.setting("axes", range(x.rank))]
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    x = sliced(
        x, {a: range(max(-before, 0), x.shape[a] + min(after, 0)) for a, (before, after) in given.items()}
    )
    amounts = [
        (max(before, 0), max(after, 0)) for before, after in (given.get(a, (0, 0)) for a in range(x.rank))
    ]
    if mode == "constant":
        return padded(x, amounts, node.optional(2) or x.like(node.setting("value", 0)))
    if mode == "reflect" and all(max(pair) < extent for pair, extent in zip(amounts, x.shape, strict=True)):
        order = x.order
        table = [amounts[axis] for axis in order]
        return Value.of(
            x.net, x.net.move("MIRROR_PAD", x.laid(order), table, permuted(node.shape, order)), order
        )
    if mode not in ("reflect", "edge", "wrap"):
        raise UnsupportedError(f"the mode {mode!r}")
    for axis, pair in enumerate(amounts):
        x = take(x, axis, np.pad(places(x.shape[axis]), pair, mode))
    return x


def triangle(node: Node) -> Value:
    x, diagonal = node[0], np.ravel(node.setting("k", 0))[0]
    offsets = places(x.shape[-1]) - places(x.shape[-2], 1)
    kept = offsets >= diagonal if node.setting("upper") else offsets <= diagonal
    return select(Value.constant(x.net, kept), x, x.like(0))


OPS: dict[str, Handler] = {
    "Gather": lambda node: gather(node[0], node.setting("axis"), node[1]),
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "Pad": pad,
    "ScatterND": scatter_nd,
    "Tile": tile,
    "Trilu": triangle,
}
