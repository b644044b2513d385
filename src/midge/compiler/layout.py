"""Gives each buffer its place in the arena, which holds the scratch and then the state."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from midge import arena
from midge.compiler.lifetimes import Lifetimes
from midge.compiler.options import Keep
from midge.isa import Target
from midge.kernels import Choice
from midge.passes import Aliases, Footprint, Nesting, find_aliases, reorder
from midge.steps import Buffer, Origin, Program, Step, Storage, walk

_SEARCH_EFFORT = 60_000  # blocks placed: a fraction of a second


@dataclass(frozen=True)
class Layout:
    program: Program  # with its ops in the order that the layout is for
    offsets: dict[Buffer, int]  # from the start of the arena
    scratch_bytes: int
    state_bytes: int
    saved_copies: set[Step]  # their source is in place already
    lifetimes: Lifetimes = field(repr=False)

    @property
    def arena_bytes(self) -> int:
        return self.scratch_bytes + self.state_bytes

    def alive_during(self, step: Step) -> set[Buffer]:
        return set().union(*(self._alive.get(nested, ()) for nested in walk([step])))

    def least_bytes(self, step: Step) -> int:
        """The scratch that a step needs if its output overlaps an input as far as it may."""
        alive = self.alive_during(step)
        savings = (
            min(output.nbytes - safe_offset, source.nbytes, output.nbytes)
            for output in alive & {view.buffer for view in step.writes}
            for source, safe_offset in self._safe_offsets.get(output, {}).items()
            if source in alive
        )
        return sum(buffer.nbytes for buffer in alive) - max([0, *savings])

    @cached_property
    def _safe_offsets(self) -> dict[Buffer, dict[Buffer, int]]:
        return self.lifetimes.safe_offsets()

    @cached_property
    def _alive(self) -> dict[Step, list[Buffer]]:
        """The buffers that are alive at each step, in order of their offsets."""
        spans = self.lifetimes.spans
        steps = {moment: step for step, moment in self.lifetimes.moments.items()}
        alive: dict[Step, list[Buffer]] = {step: [] for step in steps.values()}
        for buffer in sorted((b for b in spans if b.storage is Storage.ARENA), key=self.offsets.__getitem__):
            for moment in steps.keys() & range(spans[buffer][0], spans[buffer][1] + 1):
                alive[steps[moment]].append(buffer)
        return alive

    @cached_property
    def live_bytes(self) -> dict[Origin, int]:
        """The most scratch that is in use at any step of each op that has code."""
        peaks: dict[Origin, int] = {}
        for outer in self.program.body:
            for step in walk([outer]):
                if step in self._alive and outer.origin is not None:
                    total = covered_to = 0
                    for buffer in self._alive[step]:
                        start = max(self.offsets[buffer], covered_to)
                        covered_to = max(self.offsets[buffer] + buffer.nbytes, covered_to)
                        total += covered_to - start
                    peaks[outer.origin] = max(total, peaks.get(outer.origin, 0))
        return peaks


def lay_out(program: Program, choices: Mapping[Step, Choice], keep: Keep, target: Target) -> Layout:
    """A desktop saves every copy that it can. A device takes whatever gives the smallest arena."""
    word_aligned = [view for choice in choices.values() if (view := choice.kernel.word_aligned)]

    def attempt(ordered: Program, nesting: Nesting, effort: int = 0) -> Layout:
        aliases = find_aliases(ordered, nesting)
        if any(aliases.home(view)[1] % 4 for view in word_aligned):
            aliases = find_aliases(ordered, nesting, alignment=4)
        return _lay_out(ordered, choices, aliases, keep, target.alignment, effort)

    if not target.has_scarce_memory:
        return attempt(program, Nesting.NONE if keep is Keep.TENSORS else Nesting.ALL)
    footprints = {
        s: Footprint(choice.kernel.scratch_bytes, choice.safe_offsets) for s, choice in choices.items()
    }
    orders = {tuple(ordered.body): ordered for ordered in (program, reorder(program, footprints))}.values()
    nestings = {
        frozenset(find_aliases(program, nesting).hosts): nesting
        for nesting in (Nesting.ALL, Nesting.SLICES, Nesting.CONCATENATIONS, Nesting.NONE)
    }.values()
    variants = list(itertools.product(orders, nestings))
    attempts = (attempt(*variant, _SEARCH_EFFORT // len(variants)) for variant in variants)
    return min(attempts, key=lambda layout: (layout.scratch_bytes, -len(layout.saved_copies)))


def _lay_out(
    program: Program,
    choices: Mapping[Step, Choice],
    aliases: Aliases,
    keep: Keep,
    alignment: int,
    effort: int,
) -> Layout:
    lifetimes = Lifetimes(program, choices, aliases, keep.views(program))
    scratch = [buffer for buffer in lifetimes.spans if buffer.storage is Storage.ARENA]
    numbers, safe_offsets = (
        {buffer: number for number, buffer in enumerate(scratch)},
        lifetimes.safe_offsets(),
    )
    requests = [
        arena.Request(
            buffer.nbytes,
            *lifetimes.spans[buffer],
            {numbers[source]: safe_offset for source, safe_offset in safe_offsets.get(buffer, {}).items()},
        )
        for buffer in scratch
    ]
    plan = arena.plan(requests, alignment, effort)
    offsets, end = dict(zip(scratch, plan.offsets, strict=True)), plan.size
    for buffer in lifetimes.spans:
        if buffer.storage is Storage.STATE:
            offsets[buffer] = end
            end += arena.align(buffer.nbytes, alignment)
    for guest, host in aliases.hosts.items():
        home, offset = aliases.home(host)
        if home in offsets:
            offsets[guest] = offsets[home] + offset
    return Layout(program, offsets, plan.size, end - plan.size, aliases.saved_copies, lifetimes)
