"""Ops that take a part of a tensor, or replace one. Where it starts may be known only at run time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from midge.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, Shape
from midge.errors import ModelError
from midge.ir import Expr, clamp, const, select
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.indices import (
    INDEX_TYPES,
    derived,
    entries,
    fixed_integers,
    index_input,
    integers,
    is_known,
    moved_input,
    note_if_computed,
    note_unless_rank,
    vector_of,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Indexed, IndexedMap, Step, View, copy

_TFLM_TYPES = (FLOAT32, INT8, INT16, INT32, BOOL)


def slice_(node: Node) -> Block:
    x = moved_input(node, _TFLM_TYPES, tflm_rank=5)
    begin = index_input(node, 1, "begin", len(x.shape), INDEX_TYPES)
    sizes = index_input(node, 2, "size", len(x.shape), INDEX_TYPES)
    if begin.dtype is not sizes.dtype:
        cause = f"has {sizes.dtype} sizes, which TFLM reads as {begin.dtype}, like its begin."
        node.tflm("wrong", cause, "Give the two one type.")
    shape = _slice_shape(node, x, begin, sizes)
    if len(shape) != len(x.shape) or not all(0 <= size <= n for size, n in zip(shape, x.shape, strict=True)):
        raise ModelError(f"takes shape {list(shape)}, which is not inside its {x}.")
    output = node.output(shape, [x.dtype]).view
    part = x.view.region([0] * len(shape), shape)
    return [
        *_slice_checks(x.shape, begin, sizes, shape),
        *_copy(Indexed(output), Indexed(part, entries(begin), part.strides)),
    ]


def _slice_shape(node: Node, x: Value, begin: Value, sizes: Value) -> Shape:
    """A size of -1 takes the rest."""
    if is_known(begin, sizes):
        parts = zip(x.shape, integers(begin), integers(sizes), strict=True)
        return tuple(extent - start if size == -1 else size for extent, start, size in parts)
    return tuple(integers(sizes)) if is_known(sizes) and -1 not in integers(sizes) else node.declared_shape


def _slice_checks(whole: Shape, begin: Value, sizes: Value, shape: Shape) -> Block:
    def is_bad(start: Expr, size: Expr, wanted: Expr, room: Expr) -> Expr:
        start, size = start.to(INT64), size.to(INT64)
        return (
            (start < 0) | (start > room) | select(size.equals(-1), start.differs(room), size.differs(wanted))
        )

    rooms = [extent - size for extent, size in zip(whole, shape, strict=True)]
    views = [value.view.reshape(len(whole)) for value in (begin, sizes)]
    return fail_if_any(
        [*views, vector_of("shape", shape, INT64), vector_of("rooms", rooms, INT64)],
        is_bad,
        f"was given a part that is not inside shape {list(whole)}, or does not have shape {list(shape)}.",
    )


def dynamic_update_slice(node: Node) -> Block:
    """A start is moved as far as it takes for the update to fit."""
    x = moved_input(node, (FLOAT32, INT8, INT16, INT32), tflm_rank=6)
    update = node.input(1, [x.dtype], "update", rank=len(x.shape))
    start = index_input(node, 2, "start", len(x.shape), INDEX_TYPES)
    note_unless_rank(node, start, 1)
    given = start.view.reshape(len(x.shape))
    rooms = [extent - size for extent, size in zip(x.shape, update.shape, strict=True)]
    if min(rooms, default=0) < 0:
        raise ModelError(f"cannot fit its {update} into its {x}.")
    output = node.output(x.shape, [x.dtype]).view
    if not any(rooms):
        return [copy(output, update.view)]
    steps: Block = [copy(output, x.view)]
    inputs = [given, vector_of("rooms", rooms, INT64)]
    starts = derived("starts", inputs, lambda start, room: clamp(start.to(INT64), 0, room).to(INT32), steps)
    part = output.region([0] * len(rooms), update.shape)
    indices = [starts.at(0, axis) for axis in range(len(rooms))]
    return steps + _copy(Indexed(part, indices, part.strides), Indexed(update.view))


def _copy(output: Indexed, source: Indexed) -> list[Step]:
    output, source = map(_simplified, (output, source))
    if not output.view.size:
        return []
    return [
        IndexedMap(output, [source]) if output.indices or source.indices else copy(output.view, source.view)
    ]


def _simplified(part: Indexed) -> Indexed:
    """The same elements, with the constant indices folded into the view's offset."""
    offset, indices, strides = part.view.offset, [], []
    for index, stride in zip(part.indices, part.strides, strict=True):
        if index.constant is None:
            indices.append(index)
            strides.append(stride)
        else:
            offset += index.constant.item() * stride
    return Indexed(replace(part.view, offset=offset), indices, tuple(strides))


@dataclass(frozen=True)
class _Span:
    """The entry of a strided slice for one axis."""

    extent: int
    stride: int
    lacks_begin: bool
    lacks_end: bool
    is_index: bool  # it takes one element, and the axis goes
    end_is_relative: bool

    def first(self, begin: Expr) -> Expr:
        if self.lacks_begin:
            return const(0 if self.stride > 0 else self.extent - 1, INT32)
        return self._within(begin.to(INT64), is_clamped=not self.is_index)

    def count(self, begin: Expr, end: Expr) -> Expr:
        """How many elements the slice takes along this axis."""
        first = self.first(begin)
        if self.is_index:
            return ((first >= 0) & (first < self.extent)).to(INT32)
        if self.lacks_end:
            last = const(self.extent if self.stride > 0 else -1, INT32)
        else:
            last = self._within(
                end.to(INT64) + (first.to(INT64) if self.end_is_relative else 0), is_clamped=True
            )
        distance, step = last - first if self.stride > 0 else first - last, min(abs(self.stride), INT32.max)
        return select(distance > 0, (distance - 1) / step + 1, 0)

    def _within(self, index: Expr, is_clamped: bool) -> Expr:
        low, high = (0, self.extent) if self.stride > 0 else (-1, self.extent - 1)
        index = select(index < 0, index + self.extent, index)
        return (clamp(index, low, high) if is_clamped else clamp(index, -1, self.extent)).to(INT32)


def strided_slice(node: Node) -> Block:
    """As NumPy indexes. Masks tell which entries are `...`, None or integers, and which lack an end."""
    x, strides = moved_input(node, _TFLM_TYPES, tflm_rank=4), fixed_integers(node, 3, "strides")
    begin, end = (index_input(node, index, role, len(strides)) for index, role in ((1, "begin"), (2, "end")))
    ellipses, new_axes, shrunk, no_begin, no_end = (
        {entry for entry in range(min(len(strides), 32)) if node.option(f"{name}_mask", 0) >> entry & 1}
        for name in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    )
    skipped = len(x.shape) - len(strides) + len(ellipses | new_axes)
    if skipped < 0 or len(ellipses) > 1 or 0 in strides:
        raise ModelError(f"has too many indices or ellipses, or a stride of 0, for its {x}.")
    is_relative = node.option("offset", False)
    if skipped or ellipses or new_axes:
        node.tflm("refuses", "is more than a plain slice or index for each axis.", "Write out each axis.")
    elif any(strides[entry] < 0 for entry in shrunk):
        node.tflm(
            "wrong", "has an index with a negative stride, so TFLM writes nothing.", "Make that stride 1."
        )
    note_if_computed(node, begin)
    note_if_computed(node, end)

    view, axis, firsts, first_strides = x.view, 0, [], []
    steps: Block = []
    for entry, (stride, *ends) in enumerate(zip(strides, entries(begin), entries(end), strict=True)):
        if entry in ellipses:
            axis += skipped
        elif entry in new_axes:
            view, axis = view.expanded(axis), axis + 1
        else:
            span = _Span(
                view.shape[axis], stride, entry in no_begin, entry in no_end, entry in shrunk, is_relative
            )
            count, first = _located(node, span, axis, ends, steps)
            if (
                is_relative
                and _located(node, replace(span, end_is_relative=False), axis, ends, [])[0] != count
            ):
                node.tflm(
                    "refuses", "counts its ends from its begins.", "Count each from the start of its axis."
                )
            firsts.append(first)
            first_strides.append(view.strides[axis])
            view = view.at(axis, 0) if span.is_index else view.along(axis, range(0, count * stride, stride))
            axis += not span.is_index
    output = node.output(view.shape, [x.dtype]).view
    return steps + _copy(Indexed(output), Indexed(view, firsts, tuple(first_strides)))


def _located(node: Node, span: _Span, axis: int, ends: Sequence[View], steps: Block) -> tuple[int, View]:
    """How many elements a span takes for this axis of the output, and where it starts."""
    unread = (span.lacks_begin, span.lacks_end or span.is_index)
    ends = [
        vector_of("unread", [0]).reshape() if skip else view for skip, view in zip(unread, ends, strict=True)
    ]
    if span.is_index:
        count = 1
    elif (known := derived("count", ends, span.count, []).constant) is not None:
        count = known.item()
    else:
        count = sum(node.declared_shape[axis : axis + 1])
    cause = f"was given indices that do not take {count} of the {span.extent} elements of an axis."
    if count > len(range(0, span.extent, abs(span.stride))):
        raise ModelError(cause)
    steps += fail_if_any(ends, lambda begin, end: span.count(begin, end).differs(count), cause)
    return count, derived("first", ends[:1], span.first, steps)


OPS = {
    "SLICE": OpDef(slice_, max_inputs=3, copies=FIRST),
    "STRIDED_SLICE": OpDef(strided_slice, max_inputs=4, copies=FIRST, record_bytes=112),
    "DYNAMIC_UPDATE_SLICE": OpDef(dynamic_update_slice, max_inputs=3, copies=slice(2)),
}
