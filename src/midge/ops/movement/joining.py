"""Ops that join tensors along an axis, or take one apart. `passes.aliases` saves the copies that it can."""

import itertools
from collections.abc import Sequence

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Shape
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint.formulas import Quantize
from midge.ir import setting
from midge.ops.common.definition import ALL, FIRST, SECOND, OpDef
from midge.ops.common.indices import (
    INDEX_TYPES,
    axis_within,
    fixed_integers,
    index_input,
    integers,
    moved_input,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Map, View, copy

_SPLIT_TYPES = (FLOAT32, INT8, INT16, INT32)
_TFLM_MAX_INPUTS = 10


def concatenation(node: Node) -> Block:
    first = moved_input(node, (*_SPLIT_TYPES, INT64, BOOL), tflm_rank=6)
    inputs, axis = _all_inputs(node, first), axis_within(node.option("axis", 0), len(first.shape))
    for x in inputs:
        if len(x.shape) != len(first.shape) or _without(x.shape, axis) != _without(first.shape, axis):
            raise ModelError(f"cannot join its {x} to shape {list(first.shape)} along axis {axis}.")
    if node.option("fused_activation_function", "NONE") != "NONE":
        raise UnsupportedError("has a fused activation, which no runtime takes. Make it an op of its own.")
    if len(inputs) > _TFLM_MAX_INPUTS:
        node.tflm("refuses", f"has {len(inputs)} inputs.", f"Join {_TFLM_MAX_INPUTS} or fewer at a time.")
    extents = [x.shape[axis] for x in inputs]
    output = node.output(_with_extent(first.shape, axis, sum(extents)), [first.dtype])
    parts = _parts(output.view, axis, extents)
    return [_joined(node, part, x, output) for part, x in zip(parts, inputs, strict=True)]


def _joined(node: Node, part: View, x: Value, output: Value) -> Map:
    """TFLM copies int16 whatever its scale, and refuses to rescale bytes. LiteRT rescales uint8."""
    ours, theirs = x.tensor.quantization, output.tensor.quantization
    if x.dtype is INT16 and any(q and q.zero_points[0] for q in (ours, theirs)):
        node.tflm("refuses", "has int16 data with a zero point other than 0.", "Quantize it symmetrically.")
    firsts = {(q.scales[0], q.zero_points[0]) if q else (0, 0) for q in (ours, theirs)}  # all that TFLM sees
    if x.dtype not in (INT8, UINT8) or len(firsts) == 1:
        return copy(part, x.view)
    node.tflm("refuses", "has inputs that are quantized unlike its output.", "Put a QUANTIZE before each.")
    if not ours or not theirs or ours.per_channel or theirs.per_channel:
        return copy(part, x.view)
    with np.errstate(all="ignore"):
        scale = np.float32(x.scale) * (1 / np.float32(output.scale))
        bias = np.float32(-x.zero_point) * scale
    rounded = Quantize(1.0, output.zero_point, x.dtype)
    return Map(
        part,
        [x.view],
        lambda v: rounded(v.to(FLOAT32) * setting("ratio", scale, FLOAT32) + setting("bias", bias, FLOAT32)),
    )


def pack(node: Node) -> Block:
    first = moved_input(node, (*_SPLIT_TYPES, INT64))
    inputs, axis = _all_inputs(node, first), axis_within(node.option("axis", 0), len(first.shape) + 1)
    _require_option(node, "values_count", len(inputs), "inputs")
    for x in inputs:
        if x.shape != first.shape:
            raise ModelError(f"cannot stack its {x} on shape {list(first.shape)}.")
    output = node.output((*first.shape[:axis], len(inputs), *first.shape[axis:]), [first.dtype])
    return [copy(output.view.at(axis, index), x.view) for index, x in enumerate(inputs)]


def unpack(node: Node) -> Block:
    x = moved_input(node, _SPLIT_TYPES)
    axis = axis_within(node.option("axis", 0), len(x.shape))
    _require_option(node, "num", len(node.op.outputs), "outputs")
    if x.shape[axis] != len(node.op.outputs):
        raise ModelError(f"cannot make {len(node.op.outputs)} outputs of axis {axis} of its {x}.")
    return _copied_out(node, x, [x.view.at(axis, index) for index in range(x.shape[axis])])


def split(node: Node) -> Block:
    x, count = moved_input(node, _SPLIT_TYPES, index=1), len(node.op.outputs)
    axis = _split_axis(node, 0, x)
    if count == 0 or x.shape[axis] % count:
        raise ModelError(f"cannot make {count} equal parts of axis {axis} of its {x}.")
    return _copied_out(node, x, _parts(x.view, axis, [x.shape[axis] // count] * count))


def split_v(node: Node) -> Block:
    x, sizes = (
        moved_input(node, _SPLIT_TYPES),
        index_input(node, 1, "sizes", len(node.op.outputs), INDEX_TYPES),
    )
    axis = _split_axis(node, 2, x)
    if sizes.view.constant is None:  # TFLM never reads them
        extents = [sum(tensor.shape[axis : axis + 1]) for tensor in node.op.outputs]
    else:
        extents = integers(sizes)
    if -1 in extents:
        extents[extents.index(-1)] = x.shape[axis] - (sum(extents) + 1)
    if sum(extents) != x.shape[axis] or min(extents, default=0) < 0:
        raise ModelError(f"cannot make parts of {extents} of axis {axis} of its {x}.")
    return _copied_out(node, x, _parts(x.view, axis, extents))


def _split_axis(node: Node, index: int, x: Value) -> int:
    return axis_within(fixed_integers(node, index, "axis", 1, INDEX_TYPES)[0], len(x.shape))


def _all_inputs(node: Node, first: Value) -> list[Value]:
    return [node.input(index, [first.dtype]) for index in range(len(node.op.inputs))]


def _require_option(node: Node, name: str, count: int, what: str) -> None:
    if node.option(name, 0) != count:
        raise ModelError(f"has {count} {what}, but its option {name} is {node.option(name, 0)}.")


def _parts(whole: View, axis: int, extents: Sequence[int]) -> list[View]:
    edges = itertools.accumulate(extents, initial=0)
    return [whole.along(axis, range(start, stop)) for start, stop in itertools.pairwise(edges)]


def _copied_out(node: Node, x: Value, parts: Sequence[View]) -> Block:
    return [copy(node.output(part.shape, [x.dtype], index=i).view, part) for i, part in enumerate(parts)]


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


OPS = {
    "CONCATENATION": OpDef(concatenation, copies=ALL, record_bytes=112),
    "PACK": OpDef(pack, copies=ALL),
    "UNPACK": OpDef(unpack, copies=FIRST),
    "SPLIT": OpDef(split, copies=SECOND),
    "SPLIT_V": OpDef(split_v, max_inputs=3, copies=FIRST),
}
