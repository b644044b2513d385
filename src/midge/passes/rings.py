"""Lets the state of a streaming layer slide along a longer buffer, a *ring*, in place of being moved back.

Such a layer reads a variable, joins its newest input on, and assigns the end of that to the variable. In a
ring all three lie where they are needed already, and each inference starts a stride further on.

    turn 0    | state          | new |
    turn 1          | state          | new |

At the end of the ring the state is copied to its start, so that every window stays in one piece.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from midge.dtypes import INT32
from midge.ir import Builder, Pointer
from midge.steps import (
    Block,
    Buffer,
    Computation,
    Map,
    Program,
    Routine,
    Step,
    Storage,
    Switch,
    View,
    copy,
    fill,
    identity,
)
from midge.steps.base import Rings, readers_of, writers_of

_TURNS = 32
_LONGEST_STRIDE = 2048  # bytes. A longer ring would take more of the cache than its copies do
_MOST_RINGS = 64  # since calls on them cannot go in a table


class _Ring(NamedTuple):
    buffer: Buffer
    stride: int  # in elements
    state: View
    guests: dict[Buffer, int]  # where each starts at turn 0
    saved_copies: list[Step]


def keep_state_in_rings(program: Program) -> Program:
    """Not if an inference may end early, since the rings turn together, at its end."""
    if not program.variables or not all(isinstance(step, Computation) for step in program.body):
        return program
    found = sorted(_Search(program).rings(), key=lambda ring: -ring.state.buffer.nbytes)[:_MOST_RINGS]
    if not found:
        return program
    turn = View.new("turn", INT32, (), Storage.STATE)
    rings = Rings(
        turn,
        {ring.buffer: ring.stride * ring.buffer.dtype.size for ring in found},
        {
            guest: View(ring.buffer, (guest.size,), (1,), start)
            for ring in found
            for guest, start in ring.guests.items()
        },
        {step for ring in found for step in ring.saved_copies},
    )
    body = [*program.body, *_turning(turn, [ring.state for ring in found])]
    return replace(program, reset=[fill(turn, 0), *program.reset], body=body, rings=rings)


def _turning(turn: View, states: list[View]) -> Block:
    def advance(b: Builder, turn: Pointer) -> None:
        b.store(turn, turn[0] + 1)

    held = [View.new("held", state.dtype, state.shape) for state in states]
    rewind: Block = [*map(copy, held, states), fill(turn, 0), *map(copy, states, held)]
    return [Routine("advance", advance, {}, {}, {"turn": turn}), Switch(turn, {_TURNS: rewind}, [])]


class _Search:
    def __init__(self, program: Program) -> None:
        self._program, self._readers, self._writers = program, readers_of(program), writers_of(program)

    def rings(self) -> Iterator[_Ring]:
        for name, view in self._program.state.items():
            if name in self._program.variables and (ring := self._ring(View.whole(view.buffer))):
                yield ring

    def _ring(self, state: View) -> _Ring | None:
        writers, readers = self._writers[state.buffer], self._readers[state.buffer]
        if (len(writers), len(readers)) != (1, 1) or not _is_plain_copy(assignment := writers[0]):
            return None
        later, assigned = self._traced(assignment.inputs[0])
        joined, parts = later.buffer, self._writers[later.buffer]
        if joined.storage is not Storage.ARENA or not all(map(_is_plain_copy, parts)):
            return None
        heads = [part for part in parts if part.writes[0].offset == 0]
        if len(heads) != 1 or sum(part.writes[0].size for part in parts) != joined.size:
            return None
        earlier, read = self._traced(heads[0].reads[0])
        stride = earlier.offset + later.offset
        if earlier.buffer is not state.buffer or not (_is_end(earlier) and _is_end(later)):
            return None
        if later.size != state.size or not 0 < stride <= min(state.size, _LONGEST_STRIDE // state.dtype.size):
            return None
        guests = {state.buffer: 0, joined: earlier.offset}
        for step in [*reversed(read), *reversed(assigned)]:
            guests[step.output.buffer] = guests[step.inputs[0].buffer] + step.inputs[0].offset
        if any(
            None in self._readers[guest] for guest in guests
        ):  # the caller looks for an output in one place
            return None
        buffer = Buffer(state.buffer.name, state.dtype, state.size + _TURNS * stride, Storage.STATE)
        return _Ring(buffer, stride, state, guests, [*read, heads[0], *assigned, assignment])

    def _traced(self, view: View) -> tuple[View, list[Map]]:
        """Where its values lay before any copies of one piece, and those copies, from the last."""
        copies = []
        while view.buffer.storage is Storage.ARENA and len(writers := self._writers[view.buffer]) == 1:
            if not _is_plain_copy(step := writers[0]) or not step.output.is_whole_tensor:
                break
            copies.append(step)
            view = replace(view, buffer=step.inputs[0].buffer, offset=step.inputs[0].offset + view.offset)
        return view, copies


def _is_plain_copy(step: Step) -> TypeGuard[Map]:
    """Of one piece to one piece."""
    if not isinstance(step, Map) or step.formula is not identity:
        return False
    return step.output.is_dense and step.inputs[0].is_dense and step.output.size > 0


def _is_end(view: View) -> bool:
    return view.offset + view.size == view.buffer.size
