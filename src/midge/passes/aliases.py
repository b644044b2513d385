"""Finds copies that need not happen, because one side can live inside the other.

The result of a slice can live in its source, and an input of a concatenation in its result.
"""

import enum
from collections import Counter
from dataclasses import dataclass, field

from midge.steps import Buffer, Map, Program, Step, Storage, View, identity, walk


class Nesting(enum.Flag):
    """Either kind saves a copy, but keeps the larger buffer alive for longer."""

    NONE = 0
    SLICES = enum.auto()
    CONCATENATIONS = enum.auto()
    ALL = SLICES | CONCATENATIONS


@dataclass
class Aliases:
    hosts: dict[Buffer, View] = field(default_factory=dict)  # where each guest lives
    saved_copies: set[Step] = field(default_factory=set)

    def home(self, view: View) -> tuple[Buffer, int]:
        """The buffer that has memory of its own, and the view's offset in it, in bytes."""
        offset = view.offset * view.dtype.size
        while view.buffer in self.hosts:
            view = self.hosts[view.buffer]
            offset += view.offset * view.dtype.size
        return view.buffer, offset


def find_aliases(program: Program, nesting: Nesting, alignment: int = 1) -> Aliases:
    """The buffers that can live inside others, each at a multiple of `alignment` bytes."""
    steps = list(walk(program.body))
    inputs = {view.buffer for view in program.inputs}
    written = Counter({buffer: buffer.size for buffer in inputs})
    for step in steps:
        for view in step.writes:
            written[view.buffer] += view.size

    def is_settled(view: View) -> bool:
        """Each element of its buffer gets a value once, so sharing it can change nothing."""
        return (
            view.is_dense
            and view.buffer.storage is Storage.ARENA
            and written[view.buffer] == view.buffer.size
        )

    aliases, apart = Aliases(), inputs | {view.buffer for view in program.moved_outputs or ()}
    if rings := program.rings:
        aliases = Aliases(dict(rings.hosts), set(rings.saved_copies))
        apart |= {view.buffer for view in program.outputs}  # which must not move
    for step in steps:
        if step in aliases.saved_copies or not (
            isinstance(step, Map)
            and step.formula is identity
            and all(map(is_settled, (step.output, *step.inputs)))
        ):
            continue
        source, result = step.inputs[0], step.output
        for kind, guest, host in ((Nesting.SLICES, result, source), (Nesting.CONCATENATIONS, source, result)):
            is_free = guest.buffer not in aliases.hosts and guest.buffer not in apart
            if (
                kind in nesting
                and is_free
                and guest.size == guest.buffer.size
                and host.offset * host.dtype.size % alignment == 0
                and aliases.home(host)[0] is not guest.buffer
            ):
                aliases.hosts[guest.buffer] = host
                aliases.saved_copies.add(step)
                break
    return aliases
