"""Writes statements with Python's own nesting: `with` is a run-time loop, `for` an unrolled one."""

from collections.abc import Iterator
from contextlib import contextmanager

from midge.dtypes import INDEX
from midge.ir.expr import Const, Expr, Memory, Pointer, Var, as_expr, splat, variable
from midge.ir.statements import Assign, Body, For, If, Let, Point, Repeat, Statement, Store


class Builder:
    def __init__(self) -> None:
        self.body: Body = []

    def add(self, statement: Statement) -> None:
        self.body.append(statement)

    def let(self, name: str, value: Expr) -> Expr:
        """Evaluate here and once. A bare expression is evaluated at each statement that uses it."""
        if isinstance(value, Const):
            return value
        var = variable(name, value.dtype, value.lanes)
        self.add(Let(var, value))
        return var

    def mutable(self, name: str, value: Expr) -> Var:
        var = variable(name, value.dtype, value.lanes)
        self.add(Let(var, value, mutable=True))
        return var

    def point(self, name: str, start: Pointer) -> Pointer:
        memory = Memory(name, start.memory.dtype, start.memory.writable)
        self.add(Point(memory, start))
        return Pointer.at(memory)

    def assign(self, var: Var, value: Expr) -> None:
        if value.dtype is not var.dtype:
            raise TypeError(f"{var.name} is {var.dtype}, not {value.dtype}")
        self.add(Assign(var, splat(value, var.lanes)))

    def store(self, pointer: Pointer, value: Expr) -> None:
        if value.dtype is not pointer.memory.dtype or not pointer.memory.writable:
            raise TypeError(f"{pointer.memory.name} takes no {value.dtype}")
        self.add(Store(pointer, value))

    @contextmanager
    def loop(self, name: str, stop: Expr | int, start: Expr | int = 0, step: int = 1) -> Iterator[Expr]:
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield as_expr(start, INDEX)
            return
        counter = variable(name, INDEX)
        with self.nested() as body:
            yield counter
        self.add(For(counter, as_expr(start, INDEX), as_expr(stop, INDEX), step, body))

    @contextmanager
    def in_parallel(self, name: str, count: int) -> Iterator[Expr]:
        """A loop whose turns may run at the same time, in any order."""
        with self.loop(name, count) as counter:
            yield counter
        if count > 1 and isinstance(loop := self.body[-1], For):
            loop.is_parallel = True

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        """The condition is evaluated again before each turn."""
        with self.nested() as body:
            yield
        self.add(Repeat([], condition, body))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.add(If(condition, body))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The `else` branch of the `when` just before."""
        branch = self.body[-1]
        assert isinstance(branch, If)
        with self.nested() as branch.otherwise:
            yield

    @contextmanager
    def nested(self) -> Iterator[Body]:
        """Collect statements apart, for the caller to place."""
        outer, self.body = self.body, []
        try:
            yield self.body
        finally:
            self.body = outer
