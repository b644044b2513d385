"""Cuts large steps into pieces of bounded cost, between which an invoke can pause.

A piece is an ordinary step on a part of the output. The pieces follow the output's order, so together they
may overlap an input as far as the whole step may.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

from midge.dtypes import INT32, Array
from midge.fixedpoint.formulas import ChannelReader, Epilogue, Requantize
from midge.ir import Expr, setting
from midge.steps import (
    Block,
    Combine,
    Conv,
    IndexedMap,
    Map,
    Pad,
    Pool,
    Program,
    Reduce,
    Routine,
    Scan,
    Step,
    View,
    Window,
    WindowAxis,
    copy,
    identity,
    walk,
)
from midge.steps.foreign import Host, Vendor
from midge.steps.indexed import Indexed

STORE_COST = 8  # of each value that is worked out, where a term of a sum costs 1
_LEAST_FOR_STAGES = 4 * STORE_COST  # so that each stage of a reduction has fewer terms than the last
_FILTER_GRANULE = 8  # every tuned kernel is at its best on a multiple of this


class Uncuttable(Exception):
    """A step costs more than is allowed, and has no smaller pieces."""

    def __init__(self, step: Step) -> None:
        self.least = cost(step)
        super().__init__(f"{step.origin} cannot be cut into pieces of less than {cost(step):,}")


def cost(step: Step) -> int:
    """Without that of the steps that a loop or a branch runs."""
    match step:
        case Conv() | Pool() | Reduce():
            return step.work + STORE_COST * step.output.size
        case Map() | Scan():
            return STORE_COST * step.output.size
        case IndexedMap():
            return STORE_COST * step.output.view.size
        case Pad():
            return sum(map(cost, step.as_maps()))
        case Vendor():
            return sum(map(cost, walk(step.replaces)))
        case Routine() | Host():
            return STORE_COST * step.work
    return 0


def cut_into_pieces(program: Program, most: int, spared: Collection[Step]) -> Program:
    """No step then costs more than `most`, except those that are `spared`."""
    failures: list[Uncuttable] = []

    def cut(block: Block) -> Block:
        steps: Block = []
        for step in block:
            if cost(step) > most and step not in spared:
                try:
                    steps += [replace(piece, whole=step.whole or step) for piece in _pieces(step, most)]
                except Uncuttable as failure:
                    failures.append(failure)
            else:
                steps.append(step if cost(step) else step.with_blocks(list(map(cut, step.blocks))))
        return steps

    body = cut(program.body)
    if failures:
        raise max(failures, key=lambda failure: failure.least)
    return replace(program, body=body)


def _pieces(step: Step, most: int) -> Iterator[Step]:
    if cost(step) <= most:
        yield step
        return
    for part in _parts(step, most):
        yield from _pieces(replace(part, origin=step.origin, is_updatable=step.is_updatable), most)


def _parts(step: Step, most: int) -> Block:
    """The step, cut along its outermost axis. A single index of that axis may still cost too much."""

    def runs(extent: int, granule: int = 1) -> list[range]:
        longest = max(most * extent // cost(step), 1)
        granule = granule if longest >= granule else 1
        granules = -(-extent // granule)
        count = -(-granules // (longest // granule))
        ends = (min(granules * index // count * granule, extent) for index in range(count + 1))
        return [range(*pair) for pair in pairwise(ends)]

    if isinstance(step, Pad):
        return list(step.as_maps())
    if not isinstance(step, Map | Reduce | IndexedMap | Scan | Conv | Pool):
        raise Uncuttable(step)
    shape = step.output.view.shape if isinstance(step, IndexedMap) else step.output.shape
    axis = next((axis for axis, extent in enumerate(shape) if extent > 1), None)
    match step, axis:
        case Map() | Reduce(), int():
            return [
                replace(
                    step,
                    output=step.output.along(axis, run),
                    inputs=[x.along(axis, run) for x in step.inputs],
                )
                for run in runs(shape[axis])
            ]
        case Reduce(), None if most >= _LEAST_FOR_STAGES and not _depends_on_order(step):
            axis = next(axis for axis, extent in enumerate(step.shape) if extent > 1)
            return _in_stages(step, axis, runs(step.shape[axis]))
        case IndexedMap(), int():
            return [_indexed_along(step, axis, run) for run in runs(shape[axis])]
        case Scan() | Conv() | Pool(), 0:
            return [
                replace(step, output=step.output.along(0, run), input=step.input.along(0, run))
                for run in runs(shape[0])
            ]
        case Conv() | Pool(), 1 | 2:
            return [part for run in runs(shape[axis]) for part in _pixels_along(step, axis, run)]
        case Conv(groups=1), 3:
            return [_some_filters(step, run) for run in runs(shape[axis], _FILTER_GRANULE)]
        case Pool(), 3:
            return [_as_reduction(step)]
    raise Uncuttable(step)


def _depends_on_order(step: Reduce) -> bool:
    return step.accumulator.is_float and step.combine in (Combine.SUM, Combine.PRODUCT)


def _in_stages(step: Reduce, axis: int, runs: list[range]) -> Block:
    """A single result, from that of each run."""
    partial = View.new("partial", step.accumulator, (len(runs),))
    first: Block = [
        replace(
            step,
            output=partial.region((index,), (1,)),
            inputs=[x.along(axis, run) for x in step.inputs],
            finish=identity,
        )
        for index, run in enumerate(runs)
    ]
    return [*first, Reduce(step.output, [partial], (0,), step.combine, finish=step.finish)]


def _indexed_along(step: IndexedMap, axis: int, run: range) -> IndexedMap:
    def part(each: Indexed) -> Indexed:
        indices = [index.along(axis, run) for index in each.indices]
        return replace(each, view=each.view.along(axis, run), indices=indices)

    return replace(step, output=part(step.output), inputs=list(map(part, step.inputs)))


def _pixels_along(step: Conv | Pool, axis: int, run: range) -> Block:
    """Some rows, or some columns of one row. Kernels need dense inputs, so those of columns are gathered."""
    slides = list(step.window)
    slide = replace(slides[axis - 1], output=len(run))
    start = run.start * slide.stride - slide.padding
    low = min(max(start, 0), slide.input - 1)
    cells = range(low, max(min(start + slide.span, slide.input), low + 1))
    padding = low - start if start <= low else slide.span  # windows past the end meet only padding
    slides[axis - 1] = replace(slide, input=len(cells), padding=padding)
    source = step.input.along(axis, cells)
    dense = (
        source.reshape(*source.shape) if source.is_dense else View.new("patch", source.dtype, source.shape)
    )
    output = step.output.along(axis, run)
    part = replace(step, output=output.reshape(*output.shape), input=dense, window=Window(*slides))
    return [part] if source.is_dense else [copy(dense, source), part]


def _some_filters(step: Conv, run: range) -> Conv:
    """Of a single pixel."""

    def own(values: Array) -> Array:
        return values[run.start : run.stop] if len(values) > 1 else values

    def finish(total: Expr, per_channel: ChannelReader) -> Expr:
        return step.epilogue(total, lambda name, values: per_channel(name, own(values)))

    epilogue: Epilogue = finish
    if isinstance(step.epilogue, Requantize):  # which tuned kernels must still recognise
        scale = step.epilogue.multiplier
        epilogue = replace(
            step.epilogue, multiplier=replace(scale, mantissa=own(scale.mantissa), shift=own(scale.shift))
        )
    return replace(
        step,
        output=step.output.along(3, run).reshape(1, 1, 1, len(run)),
        weights=step.weights.along(0, run),
        bias=step.bias and step.bias.along(0, run),
        epilogue=epilogue,
        widening=step.widening
        and replace(step.widening, parameters=list(map(own, step.widening.parameters))),
    )


def _as_reduction(step: Pool) -> Reduce:
    """A pool with a single pixel, in a form whose channels can be parted."""
    cells = step.input.along(1, _cells_inside(step.window.rows)).along(2, _cells_inside(step.window.columns))
    count = setting("count", cells.shape[1] * cells.shape[2], INT32, is_size=True)
    return Reduce(
        step.output,
        [cells],
        (1, 2),
        step.combine,
        lambda x: x.to(step.accumulator),
        lambda total: step.finish(total, count),
    )


def _cells_inside(slide: WindowAxis) -> range:
    first, count = (int(each[0]) for each in slide.taps_inside())
    start = first * slide.dilation - slide.padding
    return range(start, start + count * slide.dilation, slide.dilation)
