"""Reads QEMU's log, which lists each block when it is first met, and has a line each time that it runs."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

BEGINS, ENDS = "midge_layer_begins", "midge_layer_ends"  # the harness's hooks

_LISTING = re.compile(
    r"0x(?P<address>\w+):\s+(?P<code>(?:[0-9a-f]{4} ){1,2})\s*(?P<name>\S+)\s*(?P<operands>.*)"
)


@dataclass(eq=False)
class Block:
    """Instructions that run in a row. Only the last can be a branch."""

    start: int
    end: int = 0
    listing: list[tuple[str, str]] = field(default_factory=list)  # names and operands; garbled for Helium


Jumps: TypeAlias = Counter[tuple[Block, int]]  # how often each block went on to each address


def jumps_of_visits(log: Iterable[str]) -> list[Jumps]:
    """For each run of a layer: what ran between the hooks."""
    blocks: dict[str, Block] = {}  # by the line that tells of a run
    visits: list[Jumps] = []
    pairs: Counter[tuple[str, str]] = Counter()
    begins, ends = f" {BEGINS}\n", f" {ENDS}\n"
    new, previous, counting = None, "", False
    for line in log:
        if line.startswith("Trace"):
            if new:
                blocks[line], new = new, None
            if counting:
                pairs[previous, line] += 1
            previous = line
            if line.endswith(begins):
                counting = True
                pairs.clear()
            elif counting and line.endswith(ends):
                counting = False
                visits.append(Counter())
                for (first, second), count in pairs.items():
                    if not first.endswith(begins):
                        visits[-1][blocks[first], blocks[second].start] += count
        elif listed := _LISTING.match(line):
            address = int(listed["address"], 16)
            new = new or Block(address)
            new.listing.append((listed["name"], listed["operands"]))
            new.end = address + 2 * len(listed["code"].split())
    return visits
