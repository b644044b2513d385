"""Ops that give a tensor another shape, or its elements another order."""

import itertools
import math

import numpy as np

from midge.dtypes import BOOL, DATA_TYPES, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Shape
from midge.errors import ModelError
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.indices import (
    INDEX_TYPES,
    axis_within,
    fixed_integers,
    integers,
    is_known,
    moved_input,
    note_absence,
    note_unless_rank,
)
from midge.ops.common.node import Node
from midge.ops.reduction.axes import among_axes
from midge.steps import Block, Step, View, copy


def reshape(node: Node) -> Block:
    """As in TFLM, the output's own shape is the one that counts, for as long as it can be relied on."""
    x, shape = node.input(0, DATA_TYPES), node.output_tensor.shape
    if node.scope.context.infers_shapes or math.prod(shape) != x.view.size:
        shape = _requested_shape(node)
        known = math.prod(extent for extent in shape if extent != -1)
        if shape.count(-1) == 1 and known and x.view.size % known == 0:
            shape = tuple(x.view.size // known if extent == -1 else extent for extent in shape)
    if math.prod(shape) != x.view.size:
        raise ModelError(f"cannot give shape {list(shape)} to its {x}.")
    node.output(shape, [x.dtype], alias=x.view)
    return []


def _requested_shape(node: Node) -> Shape:
    if node.has_input(1) and node.input_tensor(1, "shape").rank == 1:
        requested = node.input(1, INDEX_TYPES, "shape")
        if is_known(requested):
            return tuple(integers(requested))
    elif "new_shape" in node.op.options:
        shape = tuple(node.option("new_shape", ()))
        return () if shape == (0,) else shape  # how old converters wrote a scalar
    return node.output_tensor.shape_signature or node.declared_shape


def squeeze(node: Node) -> Block:
    x = node.input(0, DATA_TYPES)
    ones = {axis for axis, extent in enumerate(x.shape) if extent == 1}
    axes = {axis_within(axis, len(x.shape)) for axis in node.option("squeeze_dims", ())} or ones
    if not axes <= ones:
        raise ModelError(f"cannot drop axes {sorted(axes)} of its {x}.")
    node.output(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), [x.dtype], alias=x.view)
    return []


def expand_dims(node: Node) -> Block:
    x = moved_input(node, (FLOAT32, INT8, INT16))
    axis = axis_within(fixed_integers(node, 1, "axis", 1)[0], len(x.shape) + 1)
    node.output(x.view.expanded(axis).shape, [x.dtype], alias=x.view)
    return []


def shape_(node: Node) -> Block:
    x, output = node.input(0, DATA_TYPES), node.output_tensor
    if output.dtype is INT64:
        node.tflm("refuses", "gives int64.", "Ask for an int32 shape.")
    extents = np.array(x.shape, np.int64 if output.dtype is INT64 else np.int32)
    node.output(extents.shape, INDEX_TYPES, alias=View.of(output.name, extents))
    return []


def rank_(node: Node) -> Block:
    rank = np.array(len(node.input(0, DATA_TYPES).shape), np.int32)
    note_absence(node, "Convert again with fixed shapes, which makes it a constant.")
    node.output((), [INT32], alias=View.of("rank", rank))
    return []


def transpose(node: Node) -> Block:
    x = moved_input(node, (FLOAT32, INT8, INT16), tflm_rank=5)
    rank = len(x.shape)
    given = fixed_integers(node, 1, "permutation", rank)
    order = [axis_within(axis, rank) for axis in given]
    if len(set(order)) != rank:
        raise ModelError(f"has a permutation, {given}, that repeats an axis.")
    if order != given:
        node.tflm("refuses", "has a negative axis.", "Count axes from 0.")
    source = x.view.transpose(*order)
    return [copy(node.output(source.shape, [x.dtype]).view, source)]


def reverse(node: Node) -> Block:
    x = moved_input(node, (FLOAT32, INT8, INT16, INT32, INT64, UINT8, BOOL), tflm_rank=6)
    listed, rank = node.input(1, [INT32], "axes"), len(x.shape)
    note_unless_rank(node, listed, 1)
    output = node.output(x.shape, [x.dtype]).view

    def reversed_along(axes: Shape) -> Step:
        source = x.view
        for axis in axes:
            source = source.along(axis, range(x.shape[axis])[::-1])
        return copy(output, source)

    if not is_known(listed):
        choices = itertools.combinations(range(rank), listed.view.size)
        cause = f"was given an axis twice, or one out of range for shape {list(x.shape)}."
        return among_axes(
            listed.view, range(rank), rank, {axes: reversed_along(axes) for axes in choices}, cause
        )
    axes = sorted(axis_within(axis, rank) for axis in integers(listed))
    if len(set(axes)) != len(axes):
        raise ModelError(f"lists an axis twice in {integers(listed)}.")
    if axes and axes[-1] - axes[0] >= len(axes):
        node.tflm("refuses", "has axes that are not next to each other.", "Reverse one axis at a time.")
    return [reversed_along(tuple(axes))]


OPS = {
    "RESHAPE": OpDef(reshape, max_inputs=2, copies=FIRST, record_bytes=48),
    "SQUEEZE": OpDef(squeeze, max_inputs=1, copies=FIRST, record_bytes=48),
    "EXPAND_DIMS": OpDef(expand_dims, max_inputs=2, copies=FIRST),
    "SHAPE": OpDef(shape_, max_inputs=1, ignores_scales=True),
    "TRANSPOSE": OpDef(transpose, max_inputs=2, copies=FIRST),
    "RANK": OpDef(rank_, in_tflm=False),
    "REVERSE_V2": OpDef(reverse, max_inputs=2, copies=FIRST),
}
