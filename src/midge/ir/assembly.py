"""Assembly, which always has a portable twin in the IR. C gets both, and the build picks one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from midge.ir.expr import Expr, Primitive


@dataclass(frozen=True)
class Extension:
    """A part of an instruction set. A build that lacks it stops, unless the user asks for portable code."""

    name: str  # as it stands in macros, such as "DSP"
    condition: str  # for the preprocessor
    remedy: str  # what to change in a build that lacks it


@dataclass(frozen=True)
class Repeated:
    times: int
    lines: Sequence[Line]


@dataclass(frozen=True)
class IfDefined:
    """Lines that depend on one of the compiler's macros."""

    macro: str
    lines: Sequence[Line]
    otherwise: Sequence[Line] = ()


Line: TypeAlias = str | Repeated | IfDefined


@dataclass(frozen=True)
class Assembly:
    """A whole function under its core's calling convention. It starts at a multiple of four bytes."""

    extension: Extension
    lines: Sequence[Line]
    stack_bytes: int

    @property
    def instruction_count(self) -> int:
        return _count(self.lines)


def _count(lines: Sequence[Line]) -> int:
    total = 0
    for line in lines:
        match line:
            case Repeated():
                total += line.times * _count(line.lines)
            case IfDefined():
                total += min(_count(line.lines), _count(line.otherwise))
            case _:
                total += not line.endswith(":")  # a label alone takes no room
    return total


class Instruction(Primitive):
    """An instruction or two on registers, in GCC's notation: %0 is the result, and %1 onwards the arguments.

    `constraints` are in the same order. Where they run out, an operand is in any core register.
    An empty template is a fence, across which the compiler moves nothing. It needs no extension.
    """

    def __init__(
        self,
        expand: Callable[..., Expr],
        extension: Extension | None,
        template: str,
        constraints: Sequence[str],
    ) -> None:
        super().__init__(expand)
        self.extension, self.template, self.constraints = extension, template, constraints


def instruction(
    extension: Extension | None, template: str, constraints: Sequence[str] = ("=r",)
) -> Callable[[Callable[..., Expr]], Instruction]:
    return lambda expand: Instruction(expand, extension, template, constraints)


@instruction(None, "", ("=r", "0"))
def settled(total: Expr) -> Expr:
    """Keeps the compiler from reordering an unrolled sum, for which it would run out of registers."""
    return total
