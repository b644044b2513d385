"""Packs blocks of memory into one arena, so that those alive at the same time do not clash."""

import bisect
import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

_MOST_RIVALRIES = 2**21  # each takes time and memory, and n blocks can have n * n / 2
_LIKELY_ORDERS = 5  # that `plan` begins with


@dataclass(frozen=True)
class Request:
    size: int
    first: int  # the first and last moments at which it is alive
    last: int
    # It may overlap each of these other blocks, if it starts at least so many bytes before that one.
    safe_offsets: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    offsets: list[int]
    size: int


def plan(requests: Sequence[Request], alignment: int, effort: int = 0) -> Plan:
    """Place the blocks one by one, each at the lowest offset that is free.

    Some order of placing gives the smallest arena. A few likely ones are tried, and then changes to the
    best, until about `effort` blocks have been placed. The search is seeded, so the plan is repeatable.
    """
    if _count_rivalries(requests) > _MOST_RIVALRIES:
        *offsets, size = itertools.accumulate((align(each.size, alignment) for each in requests), initial=0)
        return Plan(offsets, size)
    packer = _Packer(requests, alignment)
    keys: tuple[Callable[[Request], int], ...] = (
        lambda request: -request.size,
        lambda request: -request.size * (request.last - request.first + 1),
        lambda request: request.first,
        lambda request: -request.first,
        # A chain of overlaps is tightest if it is laid from its end, with kernels' scratch added afterwards.
        lambda request: -request.first if request.last > request.first else request.first,
    )
    orders = [
        sorted(range(len(requests)), key=[key(request) for request in requests].__getitem__) for key in keys
    ]
    best = min(map(packer.place, orders), key=lambda candidate: candidate.size)
    rng = random.Random(0)
    for _ in range(min(effort // max(len(requests), 1), 4 * len(requests) ** 2)):
        # Placing in order of offset gives the same plan or a better one, so changes start from there.
        order = sorted(range(len(requests)), key=best.offsets.__getitem__)
        for block in packer.suspects(best, rng):
            order.remove(block)
            order.insert(rng.choice([0, rng.randrange(len(requests))]), block)
        best = min(packer.place(order), best, key=lambda candidate: candidate.size)
    return best


def first_fit(
    requests: Sequence[Request], alignment: int, order: Sequence[int], fixed: Mapping[int, int]
) -> Plan | None:
    """Around the blocks whose offsets are `fixed`. None if too many are alive at once."""
    if _count_rivalries(requests) > _MOST_RIVALRIES:
        return None
    return _Packer(requests, alignment).place([block for block in order if block not in fixed], fixed)


def fill(
    requests: Sequence[Request], alignment: int, order: Sequence[int], capacity: int, effort: int
) -> dict[int, int]:
    """The offsets of the blocks that fit in `capacity` bytes, if those earlier in `order` come first.

    Where a block finds no gap, all are placed anew, until about `effort` blocks have been placed.
    """
    if _count_rivalries(requests) > _MOST_RIVALRIES:
        ends = zip(
            order, itertools.accumulate(align(requests[n].size, alignment) for n in order), strict=True
        )
        return {n: end - align(requests[n].size, alignment) for n, end in ends if end <= capacity}
    packer, offsets, chosen = _Packer(requests, alignment), [-1] * len(requests), list[int]()
    for block in (block for block in order if align(requests[block].size, alignment) <= capacity):
        offset = packer.lowest_gap(block, offsets)
        if offset + align(requests[block].size, alignment) <= capacity:
            offsets[block] = offset
            chosen.append(block)
        elif effort > 0:
            effort -= _LIKELY_ORDERS * (len(chosen) + 1)
            if (anew := plan(subset(requests, [*chosen, block]), alignment)).size <= capacity:
                chosen.append(block)
                for each, moved in zip(chosen, anew.offsets, strict=True):
                    offsets[each] = moved
    return {block: offsets[block] for block in chosen}


def subset(requests: Sequence[Request], blocks: Sequence[int]) -> list[Request]:
    """Only these blocks, numbered in this order."""
    numbers = {block: number for number, block in enumerate(blocks)}
    return [
        replace(each, safe_offsets={numbers[n]: gap for n, gap in each.safe_offsets.items() if n in numbers})
        for each in map(requests.__getitem__, blocks)
    ]


def _count_rivalries(requests: Sequence[Request]) -> int:
    """The pairs of blocks that are alive together."""
    lasts = sorted(request.last for request in requests)
    return math.comb(len(lasts), 2) - sum(bisect.bisect_left(lasts, request.first) for request in requests)


class _Packer:
    def __init__(self, requests: Sequence[Request], alignment: int) -> None:
        self._sizes = [align(request.size, alignment) for request in requests]
        # For each block: its rivals, how far it must start below one, and how far above.
        self._rivals: list[list[tuple[int, int, int]]] = [[] for _ in requests]

        def distance(lower: int, upper: int) -> int:
            return min(
                align(requests[lower].safe_offsets.get(upper, self._sizes[lower]), alignment),
                self._sizes[lower],
            )

        alive: list[int] = []
        for block in sorted(range(len(requests)), key=lambda index: requests[index].first):
            alive = [other for other in alive if requests[other].last >= requests[block].first]
            for other in alive:
                self._rivals[block].append((other, distance(block, other), distance(other, block)))
                self._rivals[other].append((block, distance(other, block), distance(block, other)))
            alive.append(block)

    def place(self, order: Sequence[int], fixed: Mapping[int, int] | None = None) -> Plan:
        offsets = [-1] * len(self._sizes)
        for block, offset in (fixed or {}).items():
            offsets[block] = offset
        for block in order:
            offsets[block] = self.lowest_gap(block, offsets)
        return Plan(offsets, max(map(sum, zip(offsets, self._sizes, strict=True)), default=0))

    def lowest_gap(self, block: int, offsets: Sequence[int]) -> int:
        """A block that has no place yet has the offset -1."""
        barred = [
            (offsets[rival] - below, offsets[rival] + above)
            for rival, below, above in self._rivals[block]
            if offsets[rival] >= 0
        ]
        offset = 0
        for start, stop in sorted(barred):
            if start < offset < stop:
                offset = stop
        return offset

    def suspects(self, plan: Plan, rng: random.Random) -> list[int]:
        """One or two blocks worth moving: a walk down from one at the top, through what each rests on."""
        offsets = plan.offsets
        stack = [
            rng.choice(
                [block for block, size in enumerate(self._sizes) if offsets[block] + size == plan.size]
            )
        ]
        while supports := [
            rival
            for rival, _, above in self._rivals[stack[-1]]
            if offsets[rival] + above == offsets[stack[-1]] and rival not in stack
        ]:
            stack.append(rng.choice(supports))
        return rng.choices(stack, k=rng.randint(1, 2))


def align(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
