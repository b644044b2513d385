"""Map, IndexedMap, Pad and Routine, with the lanes along the innermost axis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from midge.dtypes import DType
from midge.ir import Builder, Expr, Pointer, splat, variable
from midge.ir.expr import walk
from midge.isa import Target
from midge.kernels.common.loops import Axis, load_lanes, merged_axes, nest, operands, tiles
from midge.kernels.generic import indexed as indexed_with
from midge.kernels.generic import pad as pad_with
from midge.kernels.generic import routine as scalar_routine
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Formula, IndexedMap, Map, Pad, Routine

REGISTERS_A_VALUE = 4  # enough to hide latency, and to fill a register when int32 is narrowed to bytes
_LONG_FORMULA = 24  # nodes; one this long keeps the CPU busy unaided, and would be slow to compile


def lanes_for(register_bytes: int, formula: Formula, *dtypes: DType) -> int:
    """The most that are worth taking through a formula with inputs of these types."""
    nodes = list(walk([formula(*(variable("x", dtype) for dtype in dtypes))]))
    widest = min(max(node.dtype.size for node in nodes), 4)
    return register_bytes // widest * (1 if len(nodes) > _LONG_FORMULA else REGISTERS_A_VALUE)


class MapAxes(NamedTuple):
    outer: tuple[Axis, ...]
    run: Axis  # along which the output is dense, and each input dense or repeated


def map_axes(step: Map) -> MapAxes:
    views = [step.output, *step.inputs]
    axes = merged_axes(step.output.shape, views)
    if axes and axes[-1].strides[0] == 1 and set(axes[-1].strides) <= {0, 1}:
        return MapAxes(tuple(axes[:-1]), axes[-1])
    return MapAxes(tuple(axes), Axis(1, (1,) * len(views)))


def require_run(step: Map, lanes: int) -> None:
    if map_axes(step).run.extent < lanes:
        raise Declined(f"it needs {lanes} adjacent elements")


@contextmanager
def each_vector(
    b: Builder, axes: MapAxes, pointers: Sequence[Pointer], lanes: int, counter: str = "i"
) -> Iterator[tuple[Pointer, list[Expr]]]:
    """Gives where `lanes` results go, and the inputs for them."""
    outer, run = axes
    with nest(b, outer, pointers, counter) as (output, *inputs), tiles(b, "at", run.extent, lanes) as at:
        moved = zip(inputs, run.strides[1:], strict=True)
        yield output + at, [b.let("x", load_lanes(p + at * stride, stride, lanes)) for p, stride in moved]


def _map_loops(register_bytes: int, b: Builder, step: Map, pointers: Sequence[Pointer], counter: str) -> None:
    best = lanes_for(register_bytes, step.formula, *(view.dtype for view in step.inputs))
    # One store a turn. LLVM puts several in falling order, which slows a long stream.
    axes = map_axes(step)
    lanes = min(best, register_bytes // step.output.dtype.size, axes.run.extent)
    with each_vector(b, axes, pointers, lanes, counter) as (output, values):
        b.store(output, splat(step.formula(*values), lanes))


def elementwise(step: Map, target: Target) -> Kernel:
    k = KernelBuilder("elementwise")
    _map_loops(target.simd.bytes, k, step, operands(k, step.output, step.inputs), "i")
    return k.finish()


def pad(step: Pad, target: Target) -> Kernel:
    return pad_with(step, partial(_map_loops, target.simd.bytes))


def indexed(step: IndexedMap, target: Target) -> Kernel:
    return indexed_with(step, partial(_map_loops, target.simd.bytes))


def routine(step: Routine, target: Target) -> Kernel | None:
    lanes = min(step.max_lanes, target.simd.bytes // 4)
    return scalar_routine(replace(step, body=partial(step.body, lanes=lanes))) if lanes > 1 else None
