"""Ops that surround a tensor with a value, or with its own mirror image."""

from midge.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Shape
from midge.errors import ModelError
from midge.ir import Expr, select
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.indices import (
    INDEX_TYPES,
    aligned,
    derived,
    entries,
    fixed_integers,
    index_input,
    integers,
    is_known,
    moved_input,
    note_unless_rank,
    places_along,
    scalar,
    vector_of,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Indexed, IndexedMap, Pad, View, copy


def pad(node: Node) -> Block:
    x = moved_input(node, (FLOAT32, INT8, INT16, INT32), tflm_rank=5)
    before, output = _padded(node, x, fixed_integers(node, 1, "paddings", 2 * len(x.shape)))
    if not node.has_input(2):
        if x.dtype is INT16 and output.tensor.quantization and any(output.quantization.zero_points):
            cause = "pads int16 with a raw 0, not with its zero point, in TFLM and in midge."
            node.tflm("wrong", cause, "Quantize it symmetrically.")
        return [Pad(output.view, x.view, before, real_zero(output))]
    value = node.input(2, [x.dtype], "value")
    background = scalar(value)
    if x.dtype is INT8 and value.tensor.quantization != output.tensor.quantization:
        node.tflm("refuses", "has a value that is quantized unlike its output.", "Quantize the two alike.")
    if is_known(value):
        return [Pad(output.view, x.view, before, value.constant().item())]
    return [copy(output.view, background), copy(output.view.region(before, x.shape), x.view)]


def real_zero(value: Value) -> int:
    """The zero point of bytes. That of int16 is taken for 0."""
    zero = value.zero_point if value.dtype in (INT8, UINT8) and value.tensor.quantization else 0
    if not value.dtype.min <= zero <= value.dtype.max:
        raise ModelError(f"has a zero point of {zero} for its {value}.")
    return zero


def _padded(node: Node, x: Value, amounts: list[int]) -> tuple[Shape, Value]:
    if min(amounts, default=0) < 0:
        raise ModelError(f"has negative paddings, {amounts}.")
    before, after = tuple(amounts[0::2]), amounts[1::2]
    return before, node.output(tuple(map(sum, zip(before, x.shape, after, strict=True))), [x.dtype])


def mirror_pad(node: Node) -> Block:
    """Each axis in turn copies from what the output has so far, which fills the corners too."""
    x = moved_input(node, (FLOAT32, INT8))
    paddings = index_input(node, 1, "paddings", 2 * len(x.shape), INDEX_TYPES)
    note_unless_rank(node, paddings, 2)
    edge = int(node.option("mode", 0) == 0)  # REFLECT leaves the edge out of the image, unlike SYMMETRIC
    if not is_known(paddings):
        return _mirror_at_run_time(node, x, paddings, edge)
    before, output = _padded(node, x, integers(paddings))
    start, shape = list(before), list(x.shape)
    steps: Block = [copy(output.view.region(start, x.shape), x.view)]
    for axis, (first, extent, total) in enumerate(zip(before, x.shape, output.view.shape, strict=True)):
        end = first + extent
        if max(first, total - end) > max(extent - edge, 0):
            raise ModelError(f"has more padding than axis {axis} of its {x} can mirror.")
        start[axis], shape[axis] = 0, total
        line = output.view.region(start, tuple(shape)).along
        steps += [
            copy(line(axis, range(first)), line(axis, range(2 * first + edge - 1, first + edge - 1, -1))),
            copy(
                line(axis, range(end, total)),
                line(axis, range(end - edge - 1, 2 * end - total - edge - 1, -1)),
            ),
        ]
    return steps


def _mirror_at_run_time(node: Node, x: Value, paddings: Value, edge: int) -> Block:
    output, rank = node.output(node.declared_shape, [x.dtype]).view, len(x.shape)
    if len(output.shape) != rank or not x.view.size:
        raise ModelError(f"cannot give shape {list(output.shape)} to its {x}.")
    pairs = paddings.view.reshape(rank, 2)

    def is_bad(before: Expr, after: Expr, extent: Expr, total: Expr) -> Expr:
        too_wide = (before > extent - edge) | (after > extent - edge)
        return (before < 0) | (after < 0) | too_wide | (before + extent + after).differs(total)

    def mirrored(place: Expr, before: Expr, extent: Expr) -> Expr:
        index = place - before.to(INT32)
        return select(
            index < 0, edge - 1 - index, select(index < extent, index, 2 * extent - edge - 1 - index)
        )

    extents, totals = (vector_of("extents", shape, paddings.dtype) for shape in (x.shape, output.shape))
    cause = f"was given paddings that cannot mirror shape {list(x.shape)} into {list(output.shape)}."
    steps = fail_if_any([pairs.at(1, 0), pairs.at(1, 1), extents, totals], is_bad, cause)
    indices = []
    for axis, before in enumerate(entries(paddings)[::2]):
        inputs = [
            View.of("places", places_along(output.shape[axis])),
            before,
            vector_of("extent", [x.shape[axis]]),
        ]
        indices.append(aligned(derived("mirrored", inputs, mirrored, steps), axis, rank))
    first = View(x.view.buffer, (), (), x.view.offset)
    return [*steps, IndexedMap(Indexed(output), [Indexed(first, indices, x.view.strides)])]


OPS = {
    "PAD": OpDef(pad, max_inputs=3, copies=FIRST, record_bytes=112),
    "PADV2": OpDef(pad, resolver="AddPadV2", max_inputs=3, copies=slice(0, 3, 2), record_bytes=112),
    "MIRROR_PAD": OpDef(mirror_pad, copies=FIRST, scratch=lambda op: [4 * op.input(0).rank] * 2),
}
