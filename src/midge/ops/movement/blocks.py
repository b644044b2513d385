"""Ops that trade blocks of an image for channels, or for a larger batch."""

import math
import operator
from dataclasses import replace
from functools import partial, reduce

from midge.dtypes import FLOAT32, INT8, INT32, INT64, Shape
from midge.errors import ModelError
from midge.ir import Expr, const, setting
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.indices import (
    aligned,
    derived,
    entries,
    index_input,
    integers,
    is_known,
    moved_input,
    places_along,
)
from midge.ops.common.node import Node, Value
from midge.ops.movement.padding import real_zero
from midge.steps import Block, Indexed, IndexedMap, View, copy, fill

_TFLM_TYPES = (FLOAT32, INT8)


def space_to_depth(node: Node) -> Block:
    x, size = _image(node)
    batch, rows, columns, channels = x.shape
    if rows % size or columns % size:
        raise ModelError(f"cannot cut its {x} into blocks of {size}.")
    output = node.output((batch, rows // size, columns // size, channels * size**2), [x.dtype])
    space, depth = _blocks(x.view, output.view, size)
    return [copy(depth, space)]


def depth_to_space(node: Node) -> Block:
    x, size = _image(node)
    batch, rows, columns, channels = x.shape
    if channels % size**2:
        raise ModelError(f"cannot make blocks of {size} from the channels of its {x}.")
    output = node.output((batch, rows * size, columns * size, channels // size**2), [x.dtype])
    return [copy(*_blocks(output.view, x.view, size))]


def _image(node: Node) -> tuple[Value, int]:
    x, size = moved_input(node, _TFLM_TYPES), node.option("block_size", 0)
    if len(x.shape) != 4 or size < 1:
        raise ModelError(f"needs a block size above 0, and rank 4 for its {x}.")
    return x, size


def _blocks(space: View, depth: View, size: int) -> tuple[View, View]:
    """Views of the image and of its deep form that have the same axes, so that a copy converts."""
    (batch, rows, columns, _), run = depth.shape, size * space.shape[3]
    by_depth = depth.reshape(batch, rows, columns, size, run).transpose(0, 1, 3, 2, 4)
    return space.reshape(*by_depth.shape), by_depth


def space_to_batch(node: Node) -> Block:
    x, blocks, margins = _operands(node, "paddings")
    if is_known(blocks, margins):
        sizes, added = _sizes(blocks, margins)
        extents = tuple(
            (n + extra) // size for n, extra, size in zip(x.shape[1:], added, sizes, strict=False)
        )
        shape = (x.shape[0] * math.prod(sizes), *extents, *x.shape[1 + len(sizes) :])
    else:
        shape = node.declared_shape
    output = node.output(shape, [x.dtype])
    steps, places = _places(x.view, output.view, blocks, margins)
    if output.view.size != x.view.size:
        steps.append(fill(output.view, real_zero(output)))
        node.tflm(
            "wrong",
            "pads with a real 0, where TFLM pads with whatever its arena held.",
            "Convert again with a fixed batch size, so that a dilated convolution stays one op.",
        )
    return steps + [IndexedMap(places, [Indexed(x.view)])] * bool(x.view.size)


def batch_to_space(node: Node) -> Block:
    x, blocks, margins = _operands(node, "crops")
    if is_known(blocks, margins):
        sizes, cropped = _sizes(blocks, margins)
        extents = tuple(n * size - extra for n, extra, size in zip(x.shape[1:], cropped, sizes, strict=False))
        shape = (x.shape[0] // math.prod(sizes), *extents, *x.shape[1 + len(sizes) :])
    else:
        shape = node.declared_shape
    output = node.output(shape, [x.dtype]).view
    steps, places = _places(output, x.view, blocks, margins)
    return [*steps, IndexedMap(Indexed(output), [places])]


def _operands(node: Node, role: str) -> tuple[Value, Value, Value]:
    x, blocks = moved_input(node, _TFLM_TYPES, tflm_rank=4), node.input(1, [INT32], "block shape")
    if not 0 < blocks.view.size < len(x.shape):
        raise ModelError(f"cannot cut its {x} by its {blocks}.")
    if blocks.view.size != len(x.shape) - 2:
        node.tflm("wrong", "has blocks over other axes than all the middle ones.", "Reshape it to NHWC.")
    return x, blocks, index_input(node, 2, role, 2 * blocks.view.size)


def _sizes(blocks: Value, margins: Value) -> tuple[list[int], list[int]]:
    """For each axis, the size of a block and the sum of the two margins."""
    sizes, amounts = integers(blocks), integers(margins)
    if min(sizes) < 1:
        raise ModelError(f"has blocks of {sizes}.")
    return sizes, list(map(sum, zip(amounts[0::2], amounts[1::2], strict=True)))


def _places(space: View, batches: View, blocks: Value, margins: Value) -> tuple[Block, Indexed]:
    """Where each element of `space` lies in `batches`: its place within a block picks the batch."""
    count, rank = blocks.view.size, len(space.shape)
    misfit = (
        f"has blocks or {margins.role} that do not relate shape {list(space.shape)} to {list(batches.shape)}."
    )
    if len(batches.shape) != rank or batches.shape[1 + count :] != space.shape[1 + count :]:
        raise ModelError(misfit)
    if not space.size:
        return [], Indexed(space)
    sizes, amounts = entries(blocks), entries(margins)
    steps = fail_if_any([*sizes, *amounts], partial(_misfits, space.shape, batches.shape), misfit)
    offsets = []
    for axis in range(1, 1 + count):
        offset = partial(_offset, batches.strides[axis], batches.strides[0] * space.shape[0])
        inputs = [
            View.of("places", places_along(space.shape[axis])),
            amounts[2 * axis - 2],
            *sizes[axis - 1 :],
        ]
        offsets.append(aligned(derived("offsets", inputs, offset, steps), axis, rank))
    strides = (batches.strides[0], *[0] * count, *batches.strides[1 + count :])
    return steps, Indexed(replace(batches, shape=space.shape, strides=strides), offsets, (1,) * count)


def _offset(
    block_stride: int, batch_stride: int, place: Expr, before: Expr, size: Expr, *later: Expr
) -> Expr:
    padded = place + before.to(INT32)
    block = padded / size
    batch = reduce(operator.mul, later, padded - block * size)
    return block * setting("block_stride", block_stride, INT32) + batch * setting(
        "batch_stride", batch_stride, INT32
    )


def _misfits(space: Shape, batches: Shape, *values: Expr) -> Expr:
    """Whether the block sizes, then the margins, misfit the shapes. Each is bounded, so none wraps."""
    count = len(values) // 3
    sizes, amounts = ([value.to(INT64) for value in part] for part in (values[:count], values[count:]))
    batch, faults = const(space[0], INT64), []
    for axis, (size, before, after) in enumerate(zip(sizes, amounts[0::2], amounts[1::2], strict=True), 1):
        batch *= size
        faults += [size < 1, batch > batches[0], before < 0, after < 0]
        faults.append((before + after + space[axis]).differs(size * batches[axis]))
    return reduce(operator.or_, faults, batch.differs(batches[0]))


OPS = {
    "SPACE_TO_DEPTH": OpDef(space_to_depth, max_inputs=1, copies=FIRST),
    "DEPTH_TO_SPACE": OpDef(depth_to_space, max_inputs=1, copies=FIRST),
    "SPACE_TO_BATCH_ND": OpDef(space_to_batch, max_inputs=3, copies=FIRST),
    "BATCH_TO_SPACE_ND": OpDef(batch_to_space, max_inputs=3, copies=FIRST),
}
