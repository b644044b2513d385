"""Structured statements and functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from midge.ir.assembly import Assembly
from midge.ir.expr import Expr, Memory, Pointer, Var


@dataclass(eq=False)
class Let:
    var: Var
    value: Expr
    mutable: bool = False


@dataclass(eq=False)
class Point:
    """Name the memory that starts at a pointer."""

    memory: Memory
    start: Pointer


@dataclass(eq=False)
class Local:
    """A small array on the stack, with arbitrary contents. Only for C."""

    memory: Memory
    count: int


@dataclass(eq=False)
class Invoke:
    """Calls a subroutine. Only the C printer takes it."""

    subroutine: Subroutine
    arguments: Sequence[Pointer | Expr]


@dataclass(eq=False)
class Assign:
    var: Var
    value: Expr


@dataclass(eq=False)
class Store:
    pointer: Pointer
    value: Expr


@dataclass(eq=False)
class For:
    counter: Var
    start: Expr
    stop: Expr
    step: int
    body: Body
    is_parallel: bool = False  # threads may take its turns. It must be all that its function does


@dataclass(eq=False)
class Repeat:
    """Run `test`, leave unless `condition` holds, run `body`, and start again."""

    test: Body
    condition: Expr
    body: Body


@dataclass(eq=False)
class If:
    condition: Expr
    body: Body
    otherwise: Body = field(default_factory=list)


@dataclass(eq=False)
class Call:
    function: Function
    arguments: list[Pointer]

    @property
    def parameters(self) -> list[Memory]:
        return self.function.parameters


@dataclass(eq=False)
class CallOut:
    """Call a function that the user provides, and return `status` unless it gives 0."""

    name: str
    parameters: list[Memory]
    arguments: list[Pointer]
    status: int


@dataclass(eq=False)
class Verbatim:
    """The user's C, which knows each argument by its parameter's name. Only for C."""

    code: str
    headers: Sequence[str]
    parameters: list[Memory]
    arguments: list[Pointer]
    guard: str | None  # a preprocessor condition
    otherwise: Body
    is_cpp: bool = False  # it needs a C++ compiler, so it goes in a file of its own


@dataclass(eq=False)
class OpBlock:
    """The statements of one op, kept together for comments, hooks and checks."""

    label: str  # an identifier
    comment: str
    body: Body
    number: int | None = None  # for the hooks, which only the main subgraph's ops get
    polls: bool = False  # before it, native code sees whether the run must stop


@dataclass(eq=False)
class Return:
    status: int


Statement: TypeAlias = (
    Let
    | Point
    | Local
    | Invoke
    | Assign
    | Store
    | For
    | Repeat
    | If
    | Call
    | CallOut
    | Verbatim
    | OpBlock
    | Return
)
Body: TypeAlias = list[Statement]


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Memory]
    body: Body
    is_tuned: bool = False  # scheduled by hand, so that LLVM need only run its quick passes on it
    may_round: bool = False  # no integer depends on its floats, so LLVM may take quicker functions for them


@dataclass(eq=False)
class Subroutine:
    """A function that kernels call. Two with the same name must be the same.

    Its assembly, if it has any, stands in for its body wherever the build has the extension for it.
    """

    name: str
    note: str
    parameters: Sequence[Memory | Var]
    body: Body
    assembly: Assembly | None = None


def statements(body: Body) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order of the text."""
    for statement in body:
        yield statement
        match statement:
            case For() | OpBlock():
                yield from statements(statement.body)
            case Repeat():
                yield from statements(statement.test + statement.body)
            case If():
                yield from statements(statement.body + statement.otherwise)
            case Verbatim():
                yield from statements(statement.otherwise)


def pointers(statement: Statement) -> list[Pointer]:
    """The pointers that a statement takes, apart from those in its loads."""
    match statement:
        case Point(_, pointer) | Store(pointer):
            return [pointer]
        case Call() | CallOut() | Verbatim() | Invoke():
            return [argument for argument in statement.arguments if isinstance(argument, Pointer)]
    return []


def operands(statement: Statement) -> list[Expr]:
    """A statement's own expressions, without those of statements nested in it."""
    offsets = [pointer.offset for pointer in pointers(statement)]
    match statement:
        case Let() | Assign() | Store():
            return [*offsets, statement.value]
        case For():
            return [statement.start, statement.stop]
        case Repeat() | If():
            return [statement.condition]
        case Invoke():
            return [*offsets, *(argument for argument in statement.arguments if isinstance(argument, Expr))]
    return offsets


def expressions(body: Body) -> Iterator[Expr]:
    """The root of every expression in a body."""
    for statement in statements(body):
        yield from operands(statement)
