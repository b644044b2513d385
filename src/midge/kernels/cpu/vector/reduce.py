"""Reduce, with the lanes along the input's innermost axis."""

from collections.abc import Sequence
from functools import reduce

from midge.dtypes import INT16, INT32
from midge.ir import Expr, Pointer, splat, split, variable
from midge.ir.expr import Convert
from midge.isa import Target
from midge.kernels.common.loops import (
    Axis,
    kept_and_reduced,
    load_lanes,
    nest,
    operands,
    power_of_two_within,
    reduction_axes,
    tile_start,
)
from midge.kernels.cpu.vector.elementwise import REGISTERS_A_VALUE, lanes_for
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Combine, Reduce

_ROWS_AT_ONCE = 8
_BYTE_VECTORS_AT_ONCE = 32  # their sum fits in int16


def reduce_runs(step: Reduce, target: Target) -> Kernel | None:
    """For a dense run that is reduced to a few columns, often one.

    The run is combined in vectors that hold the columns many times over, and those are then folded in
    half until they hold them once. What is left of the run joins in on the way down.
    """
    axes, lanes = reduction_axes(step), _lanes(step, target.simd.bytes)
    columns = axes.pop().extent if axes and set(axes[-1].strides) == {1} else 1
    if not axes or axes[-1].strides[0] or columns > lanes or step.inputs[0].size == 0:
        return None
    if step.accumulator.is_float and columns > target.simd.bytes // 4 and columns.bit_count() > 1:
        return None  # LLVM keeps such a vector in memory
    run = axes.pop()
    if not set(run.strides[1:]) <= ({0, 1} if columns == 1 else {columns}):
        return None
    if step.accumulator.is_float and step.combine is Combine.PRODUCT:
        return None  # in another order, it could overflow elsewhere
    if step.accumulator.is_float and not step.may_reorder:
        if columns > 1:
            return None
        raise Declined("an integer depends on the result, so the floats keep TFLM's order")
    length = run.extent * columns
    width = columns * power_of_two_within(min(lanes, length) // columns)

    # Otherwise one at a time: LLVM reorders the loads of a longer loop, and the CPU stops prefetching.
    batch = _BYTE_VECTORS_AT_ONCE if sums_bytes(step) else 1

    k = KernelBuilder("reduce_runs")
    kept, reduced = kept_and_reduced(axes)
    start = step.combine.start(step.accumulator)
    with nest(k, kept, operands(k, step.output, step.inputs)) as row:
        total = k.mutable("total", splat(start, columns))
        with nest(k, reduced, row, "j") as (_, *inputs):
            wide = k.mutable("wide", splat(start, width))
            for first, stop, count in _batches(length // width, batch):
                with k.loop("at", stop * width, first * width, count * width) as at:
                    terms = [_term(step, inputs, run, at + index * width, width) for index in range(count)]
                    k.assign(wide, _combine_all(step, wide, terms))
            folded, done = k.let("folded", wide), length - length % width
            while folded.lanes > columns:
                folded = k.let("folded", step.combine(*split(folded, folded.lanes // 2)))
                if length - done >= folded.lanes:
                    folded = step.combine(folded, _term(step, inputs, run, done, folded.lanes))
                    done += folded.lanes
            k.assign(total, step.combine(total, folded))
        k.store(row[0], step.finish(total))
    return k.finish()


def reduce_columns(step: Reduce, target: Target) -> Kernel | None:
    """For an innermost axis that is kept. Each lane keeps TFLM's order.

    The totals stay in scratch memory, so that the input is read in order, a few rows at a time.
    """
    kept, reduced = kept_and_reduced(axes := reduction_axes(step))
    if (
        not kept
        or axes[-1] is not kept[-1]
        or not set(kept[-1].strides) <= {0, 1}
        or step.inputs[0].size == 0
    ):
        return None
    columns = kept.pop()
    rows = reduced.pop() if reduced else Axis(1, (0,) * len(columns.strides))
    lanes = min(_lanes(step, target.simd.bytes), columns.extent)

    k = KernelBuilder("reduce_columns")
    totals = k.scratch("totals", step.accumulator, columns.extent + lanes)
    with nest(k, kept, operands(k, step.output, step.inputs)) as slab:
        with k.loop("slot", columns.extent, step=lanes) as slot:
            k.store(totals + slot, splat(step.combine.start(step.accumulator), lanes))
        with nest(k, reduced, slab, "j") as (_, *inputs):
            for first, stop, count in _batches(rows.extent, _ROWS_AT_ONCE):
                with (
                    k.loop("row", stop, first, count) as row,
                    k.loop("slot", columns.extent, step=lanes) as slot,
                ):
                    at = tile_start(k, slot, columns.extent, lanes)
                    terms = [
                        _term(step, _moved(inputs, rows, row + i), columns, at, lanes) for i in range(count)
                    ]
                    k.store(totals + slot, _combine_all(step, (totals + slot).load(lanes), terms))
        with k.loop("slot", columns.extent, step=lanes) as slot:
            at = tile_start(k, slot, columns.extent, lanes)
            k.store(slab[0] + at, step.finish((totals + slot).load(lanes)))
    return k.finish()


def _lanes(step: Reduce, register_bytes: int) -> int:
    most = REGISTERS_A_VALUE * register_bytes // step.accumulator.size
    return min(most, lanes_for(register_bytes, step.term, *(view.dtype for view in step.inputs)))


def _batches(count: int, size: int) -> list[tuple[int, int, int]]:
    """Ranges, with their steps, that cover range(count) in full batches and then one short one."""
    whole = count - count % size
    return [batch for batch in ((0, whole, size), (whole, count, count - whole)) if batch[1] > batch[0]]


def _moved(inputs: Sequence[Pointer], axis: Axis, index: Expr) -> list[Pointer]:
    return [pointer + index * stride for pointer, stride in zip(inputs, axis.strides[1:], strict=True)]


def _term(step: Reduce, inputs: Sequence[Pointer], axis: Axis, at: Expr | int, lanes: int) -> Expr:
    placed = zip(inputs, axis.strides[1:], strict=True)
    return step.term(
        *(load_lanes(pointer + (at if stride else 0), stride, lanes) for pointer, stride in placed)
    )


def sums_bytes(step: Reduce) -> bool:
    values = [variable("x", view.dtype) for view in step.inputs]
    term = step.term(*values)
    widens = isinstance(term, Convert) and term.args[0] is values[0] and term.dtype is INT32
    return step.combine is Combine.SUM and widens and values[0].dtype.bits == 8


def _combine_all(step: Reduce, total: Expr, terms: list[Expr]) -> Expr:
    if sums_bytes(step):  # in int16 first, which takes half the registers and instructions
        terms = [reduce(step.combine, (term.args[0].to(INT16) for term in terms)).to(INT32)]
    return reduce(step.combine, terms, total)
