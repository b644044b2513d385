"""Gives each buffer its place in the arena, which holds the scratch and then the state.

The arena is a row of regions. Exported C can take each from another part of the device's memory.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from midge import arena
from midge.compiler.heat import hottest_first
from midge.compiler.lifetimes import Lifetimes
from midge.compiler.options import Keep
from midge.isa import Target
from midge.kernels import Choice
from midge.passes import Footprint, Nesting, find_aliases, reorder
from midge.steps import Buffer, Origin, Program, Step, Storage, View, walk

_SEARCH_EFFORT = 60_000  # blocks placed: a fraction of a second


@dataclass(frozen=True)
class Region:
    name: str  # of the pointer to it
    start: int
    size: int
    homes: frozenset[Buffer]  # the buffers that have memory of their own in it
    buffer: Buffer | None = None  # the input or output, if it holds nothing else


@dataclass(frozen=True)
class Layout:
    program: Program  # with its ops in the order that the layout is for
    offsets: dict[Buffer, int]  # from the start of the arena
    regions: Sequence[Region]  # the main scratch first, and the state last
    saved_copies: set[Step]  # their source is in place already
    lifetimes: Lifetimes = field(repr=False)

    @property
    def scratch_bytes(self) -> int:
        return self.regions[-1].start

    @property
    def state_bytes(self) -> int:
        return self.regions[-1].size

    def region_of(self, view: View) -> Region:
        home, _ = self.lifetimes.aliases.home(view)
        return next(region for region in self.regions if home in region.homes)

    def stride_of(self, view: View) -> int:
        """The bytes by which it lies further on at each turn of the rings."""
        rings = self.program.rings
        return rings.strides.get(self.lifetimes.aliases.home(view)[0], 0) if rings else 0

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

    ports = {"input": program.inputs, "output": program.outputs} if keep is Keep.APART else {}
    apart = {f"caller_{role}{n}": view.buffer for role in ports for n, view in enumerate(ports[role])}

    def attempt(ordered: Program, nesting: Nesting, effort: int = 0) -> Layout:
        aliases = find_aliases(ordered, nesting)
        if any(aliases.home(view)[1] % 4 for view in word_aligned):
            aliases = find_aliases(ordered, nesting, alignment=4)
        lifetimes = Lifetimes(ordered, choices, aliases, keep.views(ordered))
        return _placed(ordered, lifetimes, target.alignment, effort, apart)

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


def with_fast_region(layout: Layout, choices: Mapping[Step, Choice], capacity: int, target: Target) -> Layout:
    """Moves the hottest buffers to a region of their own, as far as they fit."""
    lifetimes, alignment = layout.lifetimes, target.alignment
    apart = {region.name: region.buffer for region in layout.regions if region.buffer}
    requests = _requests(lifetimes, apart)
    if (main := layout.regions[0]).size <= capacity:
        fast = {buffer: layout.offsets[buffer] - main.start for buffer in requests}
    else:
        buffers = list(requests)
        numbers = {buffer: number for number, buffer in enumerate(buffers)}
        order = [numbers[b] for b in hottest_first(layout.program.body, choices, lifetimes) if b in numbers]
        placed = arena.fill(list(requests.values()), alignment, order, capacity, _SEARCH_EFFORT)
        fast = {buffers[number]: offset for number, offset in placed.items()}
    return _placed(layout.program, lifetimes, alignment, _SEARCH_EFFORT, apart, fast)


def _requests(lifetimes: Lifetimes, apart: Mapping[str, Buffer]) -> dict[Buffer, arena.Request]:
    """For the buffers that share the scratch."""
    others = set(apart.values())
    scratch = [
        buffer for buffer in lifetimes.spans if buffer.storage is Storage.ARENA and buffer not in others
    ]
    numbers, safe_offsets = (
        {buffer: number for number, buffer in enumerate(scratch)},
        lifetimes.safe_offsets(),
    )
    return {
        buffer: arena.Request(
            buffer.nbytes,
            *lifetimes.spans[buffer],
            {
                numbers[source]: gap
                for source, gap in safe_offsets.get(buffer, {}).items()
                if source in numbers
            },
        )
        for buffer in scratch
    }


def _placed(
    program: Program,
    lifetimes: Lifetimes,
    alignment: int,
    effort: int,
    apart: Mapping[str, Buffer],
    fast: Mapping[Buffer, int] | None = None,
) -> Layout:
    """`fast` has the offsets within that region."""
    requests, regions = _requests(lifetimes, apart), list[Region]()
    offsets: dict[Buffer, int] = {}

    def add(name: str, places: Mapping[Buffer, int], only: Buffer | None = None) -> None:
        start = regions[-1].start + regions[-1].size if regions else 0
        size = max((at + arena.align(buffer.nbytes, alignment) for buffer, at in places.items()), default=0)
        offsets.update({buffer: start + at for buffer, at in places.items()})
        regions.append(Region(name, start, size, frozenset(places), only))

    slow = {buffer: number for number, buffer in enumerate(requests) if buffer not in (fast or ())}
    plan = arena.plan(arena.subset(list(requests.values()), list(slow.values())), alignment, effort)
    add("scratch", dict(zip(slow, plan.offsets, strict=True)))
    if fast is not None:
        add("fast_scratch", fast)
    for name, buffer in apart.items():
        add(name, {buffer: 0}, buffer)
    state = [buffer for buffer in lifetimes.spans if buffer.storage is Storage.STATE]
    starts = itertools.accumulate((arena.align(buffer.nbytes, alignment) for buffer in state), initial=0)
    add("state", dict(zip(state, starts, strict=False)))
    for guest, host in lifetimes.aliases.hosts.items():
        home, offset = lifetimes.aliases.home(host)
        if home in offsets:
            offsets[guest] = offsets[home] + offset
    return Layout(program, offsets, regions, lifetimes.aliases.saved_copies, lifetimes)
