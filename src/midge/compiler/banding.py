"""Chooses which layers run as cascades (see passes/bands.py), for the least RAM or to meet a budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from midge.compiler.layout import Layout
from midge.kernels import Choice
from midge.passes import Cascade, is_row_wise
from midge.steps import Block, Program, Step, Storage
from midge.steps.base import readers_of

_LONGEST_CASCADE = 12
_COUNTS = (2, 4, 8, 16, 32)
_LONGEST_CHEAP_CASCADE, _CHEAP_COUNTS = 4, (8, 16)  # which cost 1 to 3% more instructions


class _Option(NamedTuple):
    """A way to run the steps from `start` up to some later one."""

    start: int
    bytes: int  # an estimate, which leaves out gaps in the arena
    cascade: Cascade | None  # None for a single step as it is


class Banding:
    def __init__(self, layout: Layout, choices: Mapping[Step, Choice], is_cheap: bool = False) -> None:
        self._longest = _LONGEST_CHEAP_CASCADE if is_cheap else _LONGEST_CASCADE
        self._counts: Sequence[int] = _CHEAP_COUNTS if is_cheap else _COUNTS
        self._layout, self._choices = layout, choices
        self._body, self._readers = layout.program.body, readers_of(layout.program)
        self._needs = [layout.least_bytes(step) for step in self._body]
        # A cascade is only tried around steps that need more than this, which no plan can go below.
        self._floor = max(
            [need for step, need in zip(self._body, self._needs, strict=True) if not is_row_wise(step)]
            + [view.buffer.nbytes for view in layout.program.inputs],
            default=0,
        )
        self._options = [list(self._ending_at(stop)) for stop in range(1, len(self._body) + 1)]

    @property
    def least_bytes(self) -> int:
        peaks = [0]
        for options in self._options:
            peaks.append(min(max(peaks[option.start], option.bytes) for option in options))
        return peaks[-1]

    def within(self, limit: int) -> list[Cascade]:
        """The cascades that bring the estimated arena down to `limit` bytes with the fewest kernel calls.

        If none can, those that bring it lowest. `plans[n]` is the best plan for the first n steps.
        """
        limit = max(limit, self.least_bytes)
        plans: dict[int, list[Cascade]] = {0: []}
        for stop, options in enumerate(self._options, 1):
            if fitting := [
                plans[option.start] + ([option.cascade] if option.cascade else [])
                for option in options
                if option.bytes <= limit and option.start in plans
            ]:
                plans[stop] = min(
                    fitting, key=lambda plan: sum(len(each.steps) * each.count for each in plan)
                )
        return plans[len(self._body)]

    def program(self, cascades: list[Cascade]) -> Program:
        changes: dict[Step, Block] = {step: [] for cascade in cascades for step in cascade.steps}
        changes |= {cascade.steps[0]: cascade.as_block() for cascade in cascades}
        return self._layout.program.replacing(changes)

    def _ending_at(self, stop: int) -> Iterator[_Option]:
        yield _Option(stop - 1, self._needs[stop - 1], None)
        for start in range(stop - 2, max(stop - self._longest, 0) - 1, -1):
            steps = [step for step in self._body[start:stop] if is_row_wise(step)]
            if len(steps) < stop - start or not self._layout.saved_copies.isdisjoint(steps):
                return
            peak, cascade = max(self._needs[start:stop]), Cascade.of(steps, 1, self._readers)
            if cascade and peak > self._floor and (whole := self._whole_bytes(cascade)) < peak:
                for count in self._counts:
                    cascade = replace(cascade, count=count)
                    yield _Option(start, whole + cascade.band_bytes, cascade)

    def _whole_bytes(self, cascade: Cascade) -> int:
        """The tensors that are alive during any of its steps but are not inner, and a kernel's scratch."""
        own = {view.buffer for step in cascade.steps for view in (*step.reads, *step.writes)}
        scratch = [
            {view.buffer for view in self._choices[step].kernel.views.values()} - own
            for step in cascade.steps
        ]
        alive = (
            set().union(*map(self._layout.alive_during, cascade.steps)).difference(cascade.inner, *scratch)
        )
        largest_scratch = max(sum(buffer.nbytes for buffer in buffers) for buffers in scratch)
        return sum(buffer.nbytes for buffer in alive if buffer.storage is Storage.ARENA) + largest_scratch
