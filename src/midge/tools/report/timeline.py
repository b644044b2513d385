"""Where each buffer lies in the arena, and for how long."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass

from midge.compiler import Compiled
from midge.steps import Buffer, Storage, walk


@dataclass(frozen=True)
class Allocation:
    """Time is counted in columns, one for each op that takes code."""

    name: str
    start: float
    end: float
    offset: int
    size: int
    writer: int | None  # the index of the op; None for an input
    is_working_space: bool  # one op's own. What passes on to another may be a tensor that a pass has narrowed


@dataclass(frozen=True)
class Timeline:
    columns: list[int]  # the ops' indices, in the order that they run
    allocations: list[Allocation]


def timeline(compiled: Compiled) -> Timeline:
    program, layout = compiled.program, compiled.layout
    moments: defaultdict[int, list[int]] = defaultdict(list)  # of each op
    for outer in program.body:
        if outer.origin in program.layers:
            for step in walk([outer]):
                if step in layout.lifetimes.moments:
                    moments[outer.origin.index].append(layout.lifetimes.moments[step])
    # An op's steps share its column.
    slots = sorted(
        (moment, column + at / len(own), column + (at + 1) / len(own), index)
        for column, (index, own) in enumerate(moments.items())
        for at, moment in enumerate(own)
    )
    times = [moment for moment, *_ in slots]
    tensors = {view.buffer for view in program.tensors.values()}
    inputs = {view.buffer for view in program.inputs}

    def allocation(buffer: Buffer, first: int, last: int) -> Allocation | None:
        covered = slots[bisect_left(times, first) : bisect_right(times, last)]
        if not covered or buffer.storage is not Storage.ARENA or not buffer.nbytes:
            return None
        _, starts, ends, ops = zip(*covered, strict=True)  # out of order where layers take turns, in bands
        writer, reader = ops[0], ops[-1]
        place = (min(starts), max(ends), layout.offsets[buffer], buffer.nbytes)
        is_working_space = buffer not in tensors and writer == reader
        return Allocation(buffer.name, *place, None if buffer in inputs else writer, is_working_space)

    allocations = (allocation(buffer, *span) for buffer, span in layout.lifetimes.spans.items())
    return Timeline(list(moments), [each for each in allocations if each])
