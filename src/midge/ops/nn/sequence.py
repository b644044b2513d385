"""A loop over the time steps of sequences, so that code does not grow with their length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from midge.dtypes import BOOL, INDEX, INT32
from midge.ir import Builder, Expr, Pointer, setting
from midge.steps import Block, Map, Routine, View, While, fill


@dataclass(frozen=True)
class Clock:
    """Counts the time steps of dense sequences, which are [batch, time, values] or [time, batch, values]."""

    now: View
    length: int
    axis: int

    def loop(self, body: Block) -> Block:
        running, length = View.new("running", BOOL, (1,)), setting("length", self.length, INT32, is_size=True)
        return [fill(self.now, 0), While([Map(running, [self.now], lambda now: now < length)], running, body)]

    def take(self, sequence: View) -> tuple[View, Block]:
        current = View.new("current", sequence.dtype, sequence.at(self.axis, 0).shape)

        def body(b: Builder, values: Pointer, whole: Pointer, now: Pointer) -> None:
            with self._each_value(b, sequence, now) as (inside, at):
                b.store(values + at, whole[inside])

        return current, [
            Routine("take_step", body, {"whole": sequence, "now": self.now}, {"values": current})
        ]

    def put_and_tick(self, sequence: View, current: View) -> Routine:
        def body(b: Builder, whole: Pointer, now: Pointer, values: Pointer) -> None:
            with self._each_value(b, sequence, now) as (inside, at):
                b.store(whole + inside, values[at])
            b.store(now, now[0] + 1)

        return Routine("put_step", body, {"values": current}, {"whole": sequence}, {"now": self.now})

    @contextmanager
    def _each_value(self, b: Builder, sequence: View, now: Pointer) -> Iterator[tuple[Expr, Expr]]:
        """Loops over one time step, and gives each value's index in the sequence and in that step."""
        runs, run = math.prod(sequence.shape[: self.axis]), setting("run", sequence.strides[self.axis])
        time = b.let("time", now[0].to(INDEX))
        with b.loop("row", setting("rows", runs)) as row, b.loop("i", run) as i:
            yield (row * setting("length", self.length) + time) * run + i, row * run + i
