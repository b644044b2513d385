"""Keeps each load and store of a function inside its array: by proof, or else by a clamp at run time.

A clamp changes no access that was inside, so a proof that fails costs time but never a result.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INDEX, Array
from midge.ir import expr as e
from midge.ir import statements as s
from midge.ir.ranges import Ranges


@dataclass(frozen=True)
class Extent:
    """The array that a parameter points into."""

    size: int
    offset: int = 0  # where it points
    values: Array | None = None  # if they are constant


def confine(function: s.Function, extents: Mapping[e.Memory, Extent]) -> int:
    """Changes the function in place, and returns the number of accesses that were not proved.

    `extents` has each parameter that is not a table.
    """
    confinement = _Confinement(function, extents)
    confinement.block(function.body)
    return confinement.unproved


def kept_within(index: e.Expr, first: int, last: int) -> e.Expr:
    return e.clamp(index, first and e.setting("first", first), e.setting("last", last))


class _Confinement:
    def __init__(self, function: s.Function, extents: Mapping[e.Memory, Extent]) -> None:
        self.unproved = 0
        self._function, self._extents = function, extents
        self._ranges = Ranges(lambda memory: self._extent(self._start(memory).memory).values)
        self._starts: dict[e.Memory, e.Pointer] = {}  # of each Point, in a parameter or a table
        self._conditions: list[e.Expr] = []

    def block(self, body: s.Body) -> None:
        for statement in list(body):
            match statement:
                case s.Let(var, value, mutable):
                    self._loads(value)
                    if not mutable:
                        self._ranges.define(var, value)
                case s.Assign(_, value):
                    self._loads(value)
                case s.Store(pointer, value):
                    self._loads(pointer.offset, value)
                    if inside := self._inside(pointer, value.lanes * value.dtype.size):
                        statement.pointer = inside
                    else:
                        body.remove(statement)
                case s.Point(_, start):
                    self._loads(start.offset)
                    self._point(statement, body)
                case s.For(counter, start, stop, step, inner):
                    self._loads(start, stop)
                    if self._ranges.count(counter, start, stop, step):
                        self.block(inner)
                case s.Repeat(test, condition, inner):
                    self.block(test)
                    self._loads(condition)
                    self.block(inner)
                case s.If(condition, inner, otherwise):
                    self._loads(condition)
                    self._conditions.append(condition)
                    self.block(inner)
                    self._conditions.pop()
                    self.block(otherwise)
                case _:
                    raise TypeError(f"{type(statement).__name__} cannot be confined")

    def _point(self, point: s.Point, body: s.Body) -> None:
        if not self._ranges.is_fixed(point.start.offset):  # a clamp will need it as it is now
            start = s.Let(e.variable("start", INDEX), point.start.offset)
            body.insert(body.index(point), start)
            self._ranges.define(start.var, start.value)
            point.start = e.Pointer(point.start.memory, start.var)
        self._starts[point.memory] = self._start(point.start.memory) + point.start.offset

    def _loads(self, *roots: e.Expr) -> None:
        pending, seen = list(roots), set()
        while pending:
            node = pending.pop()
            if node.args and node not in seen:
                seen.add(node)
                pending += node.args
                if isinstance(node, e.Load):
                    (offset,) = node.args
                    size = node.lanes // offset.lanes * node.dtype.size
                    pointer = self._inside(e.Pointer(node.memory, offset), size) or self._zeros(node)
                    node.memory, node.args = pointer.memory, (e.splat(pointer.offset, offset.lanes),)

    def _inside(self, pointer: e.Pointer, size: int) -> e.Pointer | None:
        """The pointer, kept where `size` bytes fit in its array. None if they fit nowhere."""
        start = self._start(pointer.memory)
        extent = self._extent(start.memory)
        first, last = -extent.offset, extent.size - extent.offset + size // -start.memory.dtype.size
        low, high = self._ranges.of_sum(start.offset, pointer.offset, self._conditions)
        if first <= low and high <= last:
            return pointer
        self.unproved += 1
        if last < first:
            return None
        return e.Pointer(start.memory, kept_within(start.offset + pointer.offset, first, last))

    def _zeros(self, load: e.Load) -> e.Pointer:
        zeros = e.table("zeros", np.zeros(load.lanes, load.dtype.numpy))
        self._function.parameters.append(zeros.memory)
        return zeros

    def _start(self, memory: e.Memory) -> e.Pointer:
        if memory not in self._starts:
            self._starts[memory] = e.Pointer.at(memory)
        return self._starts[memory]

    def _extent(self, memory: e.Memory) -> Extent:
        return self._extents[memory] if memory.data is None else Extent(memory.data.size, 0, memory.data)
