"""Ops that make a large tensor out of little: by repeating, counting or marking."""

import math

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, NUMERIC_TYPES
from midge.errors import ModelError
from midge.ir import select
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import FIRST, SECOND, OpDef
from midge.ops.common.indices import (
    INDEX_TYPES,
    aligned,
    axis_within,
    fixed_integers,
    moved_input,
    note_absence,
    note_unless_rank,
    places_along,
    scalar,
)
from midge.ops.common.node import Node
from midge.steps import Block, Map, Scan, View, copy


def fill_(node: Node) -> Block:
    shape = fixed_integers(node, 0, "shape", tflm_types=(INT8, INT16, *INDEX_TYPES))
    value = moved_input(node, (FLOAT32, INT8, INT32), index=1)
    note_unless_rank(node, value, 0)
    return [copy(node.output(tuple(shape), [value.dtype]).view, scalar(value))]


def broadcast_to(node: Node) -> Block:
    x, shape = node.input(0, NUMERIC_TYPES), tuple(fixed_integers(node, 1, "shape", tflm_types=INDEX_TYPES))
    extents = zip(reversed(x.shape), reversed(shape), strict=False)
    if len(x.shape) > len(shape) or any(extent not in (1, wanted) for extent, wanted in extents):
        raise ModelError(f"cannot broadcast its {x} to {list(shape)}.")
    if len(shape) > 5:
        node.tflm("refuses", f"gives rank {len(shape)}.", "Reshape it to rank 5 or less.")
    return [copy(node.output(shape, [x.dtype]).view, x.view)]


def broadcast_args(node: Node) -> Block:
    """The shape to which two shapes broadcast."""
    first = node.input(0, INDEX_TYPES, "first shape", rank=1)
    second = node.input(1, [first.dtype], "second shape", rank=1)
    short, long = sorted((first.view, second.view), key=lambda view: view.size)
    output = node.output(long.shape, [first.dtype]).view
    alone, shared = range(long.size - short.size), range(long.size - short.size, long.size)
    pair = [short, long.along(0, shared)]
    return [
        *fail_if_any(
            pair,
            lambda a, b: a.differs(b) & a.differs(1) & b.differs(1),
            "was given shapes that do not broadcast.",
        ),
        copy(output.along(0, alone), long.along(0, alone)),
        Map(output.along(0, shared), pair, lambda a, b: select(a.equals(1), b, a)),
    ]


def tile(node: Node) -> Block:
    x = node.input(0, NUMERIC_TYPES)
    counts = fixed_integers(node, 1, "multiples", len(x.shape), INDEX_TYPES)
    note_absence(node, "Use a concatenation, a broadcast or a nearest-neighbour resize.")
    output = node.output(tuple(n * count for n, count in zip(x.shape, counts, strict=True)), [x.dtype]).view
    if not output.size:
        return []
    source = x.view
    for axis, count in enumerate(counts):
        source = source.expanded(2 * axis, count)
    return [copy(output.reshape(*source.shape), source)]


def one_hot(node: Node) -> Block:
    """An index out of range marks nothing."""
    indices, depth = node.input(0, INDEX_TYPES, "indices"), fixed_integers(node, 1, "depth", 1)[0]
    on = node.input(2, NUMERIC_TYPES, "on value")
    off = node.input(3, [on.dtype], "off value")
    note_absence(node, "Gather rows of an identity matrix.")
    axis = axis_within(node.option("axis", 0), len(indices.shape) + 1)
    spread = indices.view.expanded(axis, depth)
    output = node.output(spread.shape, [on.dtype]).view
    if not output.size:
        return []
    classes = aligned(View.of("classes", places_along(depth)), axis, len(spread.shape))
    inputs = [spread, classes, scalar(on), scalar(off)]
    return [
        Map(output, inputs, lambda index, each, on, off: select(index.equals(each.to(index.dtype)), on, off))
    ]


def range_(node: Node) -> Block:
    """A running sum, as in LiteRT, so floats round at each step."""
    start = node.input(0, (FLOAT32, INT32, INT64), "start")
    limit, delta = node.input(1, [start.dtype], "limit"), node.input(2, [start.dtype], "delta")
    note_absence(node, "Convert again with fixed shapes, which makes it a constant.")
    for value in (start, limit, delta):
        scalar(value)
    first, end, step = (value.constant().ravel() for value in (start, limit, delta))
    with np.errstate(all="ignore"):
        count = ((end - first.astype(np.float32 if start.dtype.is_float else np.float64)) / step).item()
    if not 0 <= count < math.inf:
        raise ModelError(f"cannot count from {first.item()} to {end.item()} by {step.item()}.")
    output = node.output((math.ceil(count),), [start.dtype]).view
    if not output.size:
        return []
    terms = View.new("terms", start.dtype, (1, output.size, 1))
    return [
        copy(terms.along(1, range(1)), scalar(start)),
        copy(terms.along(1, range(1, output.size)), scalar(delta)),
        Scan(output.reshape(*terms.shape), terms, exclusive=False, reverse=False),
    ]


OPS = {
    "FILL": OpDef(fill_, copies=SECOND),
    "BROADCAST_TO": OpDef(broadcast_to, max_inputs=2, copies=FIRST),
    "BROADCAST_ARGS": OpDef(broadcast_args, max_inputs=2),
    "TILE": OpDef(tile, in_tflm=False),
    "ONE_HOT": OpDef(one_hot, in_tflm=False),
    "RANGE": OpDef(range_, in_tflm=False),
}
