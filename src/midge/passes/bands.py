"""Runs consecutive layers a band of rows at a time, so that the tensors between them never exist whole.

As in Arm's Vela, such layers are a *cascade*.
A band is an ordinary step on a few rows. The rows that a window needs again are copied into the buffer of
the next band, so that no value is computed twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeGuard

from midge.steps import Block, Buffer, Conv, Map, Pool, Step, View, Window, WindowAxis, copy
from midge.steps.base import Readers

RowWise: TypeAlias = Conv | Pool | Map
_FEWEST_COLUMNS = 4  # a narrower band would get another kernel, and so a second copy of the weights


def is_row_wise(step: Step) -> TypeGuard[RowWise]:
    if not isinstance(step, Conv | Pool | Map) or not _is_image(step.output):
        return False
    if isinstance(step, Map):
        return all(_is_image(view) or view.constant is not None for view in step.inputs)
    has_constants = all(view.constant is not None for view in step.reads[1:])
    return has_constants and _is_image(step.input) and bool(step.window.rows.taps_inside()[1].all())


def _is_image(view: View) -> bool:
    shape = view.shape
    return view.is_whole_tensor and len(shape) == 4 and shape[0] == 1 and shape[2] >= _FEWEST_COLUMNS


class _Band(NamedTuple):
    step: RowWise
    held_from: int  # the first row that a later band still reads
    start: int
    stop: int


@dataclass(frozen=True)
class Cascade:
    """Consecutive steps, and the number of bands that each is cut into."""

    steps: Sequence[RowWise]
    count: int
    inner: frozenset[Buffer]  # written and read by these steps alone

    @classmethod
    def of(cls, steps: Sequence[RowWise], count: int, readers: Readers) -> Cascade | None:
        """None if a RESHAPE between two of the steps mixes up the rows."""
        shapes = {step.output.buffer: step.output.shape for step in steps}
        if any(shapes.get(view.buffer, view.shape) != view.shape for step in steps for view in step.reads):
            return None
        inner = (buffer for buffer in shapes if readers[buffer] and set(readers[buffer]) <= set(steps))
        return cls(steps, count, frozenset(inner))

    @property
    def band_bytes(self) -> int:
        """What the inner tensors take at the most."""
        largest = dict.fromkeys(self.inner, 0)
        for step, held_from, _, stop in self._bands():
            if (buffer := step.output.buffer) in largest:
                largest[buffer] = max(largest[buffer], (stop - held_from) * buffer.nbytes // _height(step))
        return sum(largest.values())

    def as_block(self) -> Block:
        block: Block = []
        held: dict[Buffer, tuple[View, int]] = {}  # each inner tensor's rows at hand, and the first of them

        def rows(view: View, start: int, stop: int) -> View:
            view, first = held.get(view.buffer, (view, 0))
            return view.region((0, start - first, 0, 0), (1, stop - start, *view.shape[2:]))

        for step, held_from, start, stop in self._bands():
            whole = step.output
            if whole.buffer in self.inner:
                earlier = rows(whole, held_from, start)
                band = View.new(whole.buffer.name, whole.dtype, (1, stop - held_from, *whole.shape[2:]))
                held[whole.buffer] = (band, held_from)
                if earlier.size:
                    block.append(replace(copy(rows(whole, held_from, start), earlier), origin=step.origin))
            output = rows(whole, start, stop)
            if isinstance(step, Map):
                block.append(replace(step, output=output, inputs=[rows(x, start, stop) for x in step.inputs]))
            else:
                slide, top = step.window.rows, _top(_slide(step), start)
                low, high = max(top, 0), _bottom(slide, stop)
                slide = replace(slide, input=high - low, output=stop - start, padding=low - top)
                source = rows(step.input, low, high)
                block.append(
                    replace(step, output=output, input=source, window=Window(slide, step.window.columns))
                )
        return block

    def _bands(self) -> Iterator[_Band]:
        """In each round, each step computes as much of its share as its inputs allow."""
        done = {step.output.buffer: 0 for step in self.steps}
        slides = {step: _slide(step) for step in self.steps}
        users = {buffer: [step for step in self.steps if buffer in _sources(step)] for buffer in done}
        while unfinished := [step for step in self.steps if done[step.output.buffer] < _height(step)]:
            for step in unfinished:
                buffer, slide = step.output.buffer, slides[step]
                start, ready = (
                    done[buffer],
                    min([slide.input, *(done[source] for source in _sources(step) if source in done)]),
                )
                stop = min(start + -(-slide.output // self.count), slide.output)
                while stop > start and _bottom(slide, stop) > ready:
                    stop -= 1
                if stop > start:
                    tops = (_top(slides[user], done[user.output.buffer]) for user in users[buffer])
                    yield _Band(step, max(min([*tops, start]), 0), start, stop)
                    done[buffer] = stop


def _sources(step: RowWise) -> list[Buffer]:
    return [view.buffer for view in step.reads]


def _height(step: RowWise) -> int:
    return step.output.shape[1]


def _slide(step: RowWise) -> WindowAxis:
    return WindowAxis(_height(step), _height(step)) if isinstance(step, Map) else step.window.rows


def _top(slide: WindowAxis, row: int) -> int:
    return row * slide.stride - slide.padding


def _bottom(slide: WindowAxis, stop: int) -> int:
    """The end of the input rows that the output rows before `stop` read."""
    return min(_top(slide, stop - 1) + (slide.size - 1) * slide.dilation + 1, slide.input)
