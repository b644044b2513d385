"""Ops that pick elements by their indices. An index out of range ends the inference."""

import numpy as np

from midge.dtypes import FLOAT32, INT2, INT4, INT8, Shape
from midge.errors import ModelError, UnsupportedError
from midge.ir import setting
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import FIRST, SECOND, OpDef
from midge.ops.common.indices import aligned, axis_within, index_input, moved_input, vector_of
from midge.ops.common.node import Node, Value
from midge.ops.elementwise.conversion import real_value
from midge.ops.nn.blockwise import BlockScales
from midge.steps import Block, Indexed, IndexedMap, View, copy

_TFLM_TYPES = (FLOAT32, INT8)


def gather(node: Node) -> Block:
    x, indices = moved_input(node, _TFLM_TYPES), index_input(node, 1, "indices")
    axis, batch = axis_within(node.option("axis", 0), len(x.shape)), node.option("batch_dims", 0)
    batch += len(indices.shape) if batch < 0 else 0
    if not 0 <= batch <= axis or x.shape[:batch] != indices.shape[:batch]:
        raise ModelError(f"cannot share {batch} leading axes between its {x} and its {indices}.")
    picked, inner = indices.shape[batch:], x.shape[axis + 1 :]
    output = node.output(x.shape[:axis] + picked + inner, [x.dtype]).view
    checks = _checked(indices.view, x.shape[axis])
    if not output.size:
        return checks
    if not batch and (evenly_spaced := _as_range(indices.view)):
        source = x.view.along(axis, evenly_spaced)
        return [copy(output.reshape(*source.shape), source)]
    index = indices.view.reshape(*x.shape[:batch], *[1] * (axis - batch), *picked, *[1] * len(inner))
    source = _repeated(x.view.at(axis, 0), axis, picked)
    return [*checks, IndexedMap(Indexed(output), [Indexed(source, [index], (x.view.strides[axis],))])]


def gather_nd(node: Node) -> Block:
    x, indices = moved_input(node, _TFLM_TYPES), index_input(node, 1, "indices")
    if not indices.shape or indices.shape[-1] > len(x.shape):
        raise ModelError(f"cannot index its {x} with its {indices}.")
    picked, depth = indices.shape[:-1], indices.shape[-1]
    output = node.output(picked + x.shape[depth:], [x.dtype]).view
    _require_elements(x.shape[:depth])
    checks = fail_if_any(
        [indices.view, vector_of("extents", x.shape[:depth], indices.dtype)],
        lambda index, extent: (index < 0) | (index >= extent),
        f"was given an index out of range for shape {list(x.shape)}.",
    )
    inner = View(x.view.buffer, x.shape[depth:], x.view.strides[depth:], x.view.offset)
    columns = [
        _repeated(indices.view.at(len(picked), axis), len(picked), (1,) * len(inner.shape))
        for axis in range(depth)
    ]
    return [*checks, IndexedMap(Indexed(output), [Indexed(inner, columns, x.view.strides[:depth])])]


def embedding_lookup(node: Node) -> Block:
    indices, table = index_input(node, 0, "indices"), moved_input(node, _TFLM_TYPES, index=1)
    if len(indices.shape) != 1 or len(table.shape) < 2:
        raise ModelError(f"needs rank 1 for its {indices}, and 2 or more for its {table}.")
    types = [table.dtype, FLOAT32] if table.dtype in (INT2, INT4, INT8) else [table.dtype]
    output = node.output(indices.shape + table.shape[1:], types)
    checks = _checked(indices.view, table.shape[0])
    index = indices.view.reshape(indices.view.size, *[1] * (len(table.shape) - 1))
    rows = Indexed(table.view.at(0, 0), [index], table.view.strides[:1])
    if output.dtype is table.dtype:
        return [*checks, IndexedMap(Indexed(output.view), [rows])]
    if table.tensor.blocks:
        return [*checks, _rows_by_blocks(BlockScales.of(node, table), table.view, indices.view, output.view)]
    scales = _row_scales(node, table)
    scale = Indexed(scales.at(0, 0), [index], (int(scales.size > 1),))
    return [*checks, IndexedMap(Indexed(output.view), [rows, scale], lambda x, scale: x.to(FLOAT32) * scale)]


def _rows_by_blocks(blocks: BlockScales, table: View, indices: View, output: View) -> IndexedMap:
    index = aligned(indices, 0, len(blocks.grouped))
    sources = [
        table.reshape(*blocks.grouped),
        View.of("scales", blocks.scales[..., np.newaxis]),
        View.of("zero_points", blocks.zero_points[..., np.newaxis]),
    ]
    rows = [Indexed(view.at(0, 0), [index], view.strides[:1]) for view in sources]
    return IndexedMap(Indexed(output.reshape(indices.size, *blocks.grouped[1:])), rows, real_value)


def _row_scales(node: Node, table: Value) -> View:
    quantization = table.quantization
    if any(quantization.zero_points) or not quantization.fits(table.shape[:1]):
        raise UnsupportedError(f"needs a zero point of 0, and one scale or one a row, for its {table}.")
    if quantization.per_channel:
        node.tflm("wrong", "has a scale for each row, and TFLM uses the first.", "Quantize it per tensor.")
    return View.of("scales", np.array(quantization.scales, np.float32))


def _checked(indices: View, extent: int) -> Block:
    _require_elements((extent,))
    limit = setting("extent", extent, indices.dtype, is_size=True)
    cause = f"was given an index out of range (use 0 to {extent - 1})."
    return fail_if_any([indices], lambda index: (index < 0) | (index >= limit), cause)


def _require_elements(extents: Shape) -> None:
    if 0 in extents:
        raise ModelError("picks from an empty axis.")


def _as_range(indices: View) -> range | None:
    """Constant indices are often a slice in disguise, which needs no table and may need no copy."""
    if indices.constant is None:
        return None
    values = indices.constant.ravel()
    first, last = int(values[0]), int(values[-1])
    step = int(values[1]) - first if len(values) > 1 else 1
    return range(first, last + step, step) if step and (np.diff(values) == step).all() else None


def _repeated(view: View, axis: int, extents: Shape) -> View:
    for extent in reversed(extents):
        view = view.expanded(axis, extent)
    return view


OPS = {
    "GATHER": OpDef(gather, max_inputs=2, copies=FIRST),
    "GATHER_ND": OpDef(gather_nd, max_inputs=2, copies=FIRST),
    "EMBEDDING_LOOKUP": OpDef(embedding_lookup, max_inputs=2, copies=SECOND),
}
