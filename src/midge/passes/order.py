"""Searches for an order of the ops in which fewer bytes are alive at once."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from midge.dtypes import BOOL
from midge.steps import Block, Buffer, Fail, Program, Step, Storage, View, walk

_EFFORT = 20_000  # the beam's width times the number of ops


class Footprint(NamedTuple):
    """What a step's kernel adds to the bytes that are alive, and what it can save."""

    scratch_bytes: int
    safe_offsets: Mapping[View, int]  # for each input that its output may overlap


@dataclass
class _Unit:
    """The steps of one op, or of a cascade whose ops take turns, which stay together."""

    steps: Block
    buffers: set[Buffer]
    after: int = 0  # a bit for each unit that must come first
    scratch_bytes: int = 0
    savings: dict[Buffer, int] = field(default_factory=dict)  # if it is the last to read that buffer


class _Partial(NamedTuple):
    peak: int
    alive: int
    pressure: int  # the sum of the needs' squares, which prefers lower second peaks
    order: tuple[int, ...]


def reorder(program: Program, footprints: Mapping[Step, Footprint]) -> Program:
    units = _units(program.body)
    for unit in units:
        _note_footprints(unit, footprints)
    users: defaultdict[Buffer, int] = defaultdict(int)
    for index, unit in enumerate(units):
        for buffer in unit.buffers:
            users[buffer] |= 1 << index
    inputs, outputs = ({view.buffer for view in views} for views in (program.inputs, program.outputs))

    def extensions(done: int, partial: _Partial) -> Iterator[tuple[int, _Partial]]:
        for index, unit in enumerate(units):
            if not done >> index & 1 and not unit.after & ~done:
                now_done = done | 1 << index
                born = sum(b.nbytes for b in unit.buffers if not users[b] & done and b not in inputs)
                dead = [b for b in unit.buffers if not users[b] & ~now_done and b not in outputs]
                alive = partial.alive + born
                need = alive + unit.scratch_bytes - max((unit.savings.get(b, 0) for b in dead), default=0)
                left, pressure = alive - sum(b.nbytes for b in dead), partial.pressure + need**2
                yield now_done, _Partial(max(partial.peak, need), left, pressure, (*partial.order, index))

    width = min(_EFFORT // max(len(units), 1), 32)
    if not width or len(units) ** 2 > 100 * _EFFORT:
        return program
    beam = {0: _Partial(0, 0, 0, ())}
    for _ in units:
        following: dict[int, _Partial] = {}
        for done, partial in itertools.chain.from_iterable(itertools.starmap(extensions, beam.items())):
            following[done] = min(partial, following.get(done, partial))
        beam = dict(sorted(following.items(), key=lambda item: item[1])[:width])
    (best,) = beam.values()
    return replace(program, body=[step for index in best.order for step in units[index].steps])


def _note_footprints(unit: _Unit, footprints: Mapping[Step, Footprint]) -> None:
    known = [footprints[step] for step in walk(unit.steps) if step in footprints]
    unit.scratch_bytes = max((footprint.scratch_bytes for footprint in known), default=0)
    if len(unit.steps) == 1 and (step := unit.steps[0]) in footprints:
        for source, offset in footprints[step].safe_offsets.items():
            shared = min(step.writes[0].buffer.nbytes - offset, source.buffer.nbytes)
            unit.savings[source.buffer] = max(shared, 0)


def _groups(body: Block) -> Iterator[Block]:
    last = {step.origin: index for index, step in enumerate(body)}
    start = stop = 0
    for index, step in enumerate(body):
        stop = max(stop, last[step.origin])
        if index == stop:
            yield body[start : stop + 1]
            start = stop + 1


def _units(body: Block) -> list[_Unit]:
    units: list[_Unit] = []
    readers: defaultdict[Buffer, int] = defaultdict(int)
    writers: defaultdict[Buffer, int] = defaultdict(int)
    progress = Buffer("progress", BOOL, 0)
    for steps in _groups(body):
        reads = {view.buffer for step in walk(steps) for view in step.reads}
        writes = {view.buffer for step in walk(steps) for view in step.writes}
        unit = _Unit(steps, {buffer for buffer in reads | writes if buffer.storage is Storage.ARENA})
        # A failure leaves state as it is, so the two keep their order.
        if any(isinstance(step, Fail) for step in walk(steps)):
            writes.add(progress)
        elif any(buffer.storage is Storage.STATE for buffer in writes):
            reads.add(progress)
        for buffer in reads | writes:
            unit.after |= writers[buffer] | (readers[buffer] if buffer in writes else 0)
            (writers if buffer in writes else readers)[buffer] |= 1 << len(units)
        units.append(unit)
    return units
