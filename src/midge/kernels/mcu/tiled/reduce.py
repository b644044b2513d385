"""int8 pools and reductions, several bytes at a time. Each class of core brings its `ByteReducer`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Expr, Memory, Pointer, const, evaluate, minimum, setting, variable
from midge.ir.assembly import Assembly, settled
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.kernels.common.loops import Axis, kept_and_reduced, nest, operands, reduction_axes
from midge.kernels.common.window import each_pixel
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Combine, Formula, Pool, Reduce

_ZERO, _ONE = const(0, INDEX), const(1, INDEX)


@dataclass(frozen=True)
class Grid:
    """The places, at least one, from which the lanes' bytes are read."""

    source: Pointer
    columns: Expr
    column_stride: Expr
    rows: Expr = _ONE
    row_stride: Expr = _ZERO

    @contextmanager
    def each(self, b: Builder) -> Iterator[Pointer]:
        with (
            b.loop("row", 1 if self.rows is _ONE else self.rows) as row,
            b.loop("column", self.columns) as column,
        ):
            yield b.point("values", self.source + (row * self.row_stride + column * self.column_stride))


def _combine_four(k: KernelBuilder, combine: Combine, grid: Grid, to: Pointer) -> None:
    dtype = to.memory.dtype
    totals = [k.mutable("total", combine.start(dtype).to(INT32)) for _ in range(4)]
    with grid.each(k) as values:
        for lane, total in enumerate(totals):
            # gcc 12 vectorizes interleaved sums wrongly if they wrap, as does what follows them.
            combined = combine(total, values[lane].to(INT32))
            k.assign(total, settled(combined) if combine is Combine.SUM else combined)
    for lane, total in enumerate(totals):
        k.store(to + lane, total.to(dtype))


def combine_sixteen(k: KernelBuilder, combine: Combine, grid: Grid, to: Pointer, assembly: Assembly) -> None:
    """Calls a vector loop, whose arguments are those of its twin here."""
    dtype = to.memory.dtype
    memories = [Memory("results", dtype, writable=True), Memory("input", INT8)]
    numbers = [variable(name, INDEX) for name in ("columns", "column_stride", "rows", "row_stride")]
    b, (results, source) = Builder(), map(Pointer.at, memories)
    with b.loop("lane", 16) as lane:
        total = b.mutable("total", combine.start(dtype))
        with Grid(source, *numbers).each(b) as values:
            b.assign(total, combine(total, values[lane].to(dtype)))
        b.store(results + lane, total)
    name = f"{combine.name.lower()}_of_sixteen"
    loop = Subroutine(name, "For sixteen columns.", [*memories, *numbers], b.body, assembly)
    k.call(loop, to, grid.source, grid.columns, grid.column_stride, grid.rows, grid.row_stride)


@dataclass(frozen=True)
class ByteReducer:
    """`combine` stores an int32 sum, or an int8 maximum or minimum, for each lane."""

    count: int = 4
    combine: Callable[[KernelBuilder, Combine, Grid, Pointer], None] = _combine_four
    longest_sum: float = math.inf

    def pool(self, step: Pool, target: Target) -> Kernel | None:
        rows, columns = step.window
        if step.input.dtype is not INT8 or step.input.shape[3] < self.count:
            return None
        self._check(step.combine, rows.size * columns.size, lambda x: step.finish(x, const(1, INT32)))
        if not step.window.always_meets_input:
            raise Declined("a window lies wholly on the padding")
        k = KernelBuilder("pool")
        output, source = operands(k, step.output, [step.input])
        channels = setting("channels", step.input.shape[3])
        with each_pixel(k, step.input.shape[0], step.window) as pixel:
            y, x, count = pixel.rows, pixel.columns, k.let("count", pixel.tap_count.to(INT32))
            corner = k.point("corner", source + pixel.cell(y.first, x.first) * channels)
            grid = Grid(corner, x.count, x.dilation * channels, y.count, y.dilation * x.extent * channels)
            to = k.point("to", output + pixel.index * channels)
            self._columns(k, step.combine, grid, channels, to, lambda total: step.finish(total, count))
        return k.finish()

    def reduce(self, step: Reduce, target: Target) -> Kernel | None:
        axes = reduction_axes(step)
        kept, reduced = kept_and_reduced(axes)
        if [view.dtype for view in step.inputs] != [INT8] or not step.inputs[0].size or not reduced:
            return None
        last, is_run = axes[-1], not axes[-1].strides[0]
        if last.strides != (int(not is_run), 1) or last.extent < self.count * (1 + is_run):
            return None
        if not _changes_no_byte(step.term) or len(reduced) > 2 - is_run:
            raise Declined("it takes plain bytes, along a last axis or along two others")
        if step.accumulator is not (INT32 if step.combine is Combine.SUM else INT8):
            raise Declined(f"it keeps no totals in {step.accumulator}")
        terms = math.prod(axis.extent for axis in reduced)
        self._check(step.combine, terms // self.count if is_run else terms, step.finish)
        k = KernelBuilder("reduce")
        with nest(k, kept if is_run else kept[:-1], operands(k, step.output, step.inputs)) as (
            output,
            source,
        ):
            if is_run:
                k.store(output, step.finish(self._run(k, step, source, setting("length", last.extent))))
            else:
                extents = _settings(reduced[-1], "columns") + (
                    _settings(reduced[0], "rows") if reduced[1:] else ()
                )
                self._columns(
                    k,
                    step.combine,
                    Grid(source, *extents),
                    setting("width", last.extent),
                    output,
                    step.finish,
                )
        return k.finish()

    def _check(self, combine: Combine, terms: int, finish: Formula) -> None:
        if combine is Combine.SUM and terms > self.longest_sum:
            raise Declined(f"it sums at most {self.longest_sum} bytes in a lane")
        if combine is Combine.OR or (
            combine is not Combine.SUM and not _changes_no_byte(finish, keeps_type=True)
        ):
            raise Declined("it takes sums, and plain maxima and minima")

    def _columns(
        self, k: KernelBuilder, combine: Combine, grid: Grid, width: Expr, to: Pointer, finish: Formula
    ) -> None:
        """The last group of lanes is moved back to overlap the one before."""
        with k.loop("start", width, step=self.count) as start:
            first = k.let("first", minimum(start, width - self.count))
            moved = Grid(grid.source + first, grid.columns, grid.column_stride, grid.rows, grid.row_stride)
            if combine is Combine.SUM:
                sums = k.array("sums", INT32, self.count)
                self.combine(k, combine, moved, sums)
                with k.loop("lane", self.count) as lane:
                    k.store(to + (first + lane), finish(k.let("sum", sums[lane])))
            else:
                self.combine(k, combine, moved, k.point("results", to + first))

    def _run(self, k: KernelBuilder, step: Reduce, source: Pointer, length: Expr) -> Expr:
        partial, turns = k.array("partial", step.accumulator, self.count), length / self.count
        self.combine(k, step.combine, Grid(source, turns, const(self.count, INDEX)), partial)
        total = k.mutable("result", step.combine.start(step.accumulator))
        with k.loop("lane", self.count) as lane:
            k.assign(total, step.combine(total, partial[lane]))
        with k.loop("rest", length, turns * self.count) as rest:
            k.assign(total, step.combine(total, step.term(source[rest])))
        return total


def _settings(axis: Axis, name: str) -> tuple[Expr, ...]:
    return setting(name, axis.extent), setting(f"{name}_stride", axis.strides[1])


def _changes_no_byte(formula: Formula, keeps_type: bool = False) -> bool:
    every = np.arange(INT8.min, INT8.max + 1, dtype=np.int8)
    results = evaluate(formula, every)
    return bool((results == every).all() and (results.dtype == every.dtype or not keeps_type))
