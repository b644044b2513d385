"""What a caller wants of a compilation, whatever the target."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from midge.errors import InputError
from midge.steps import Program, View


class Goal(enum.Enum):
    """What an export trades for."""

    BALANCED = "balanced"
    SPEED = "speed"
    RAM = "ram"
    FLASH = "flash"

    @classmethod
    def named(cls, name: str) -> Goal:
        if name not in (names := [goal.value for goal in cls]):
            raise InputError(f"midge cannot optimize for {name!r}. Use one of: {', '.join(names)}.")
        return cls(name)


class Keep(enum.Enum):
    """What can still be read after an inference."""

    OUTPUTS = enum.auto()
    INPUTS = enum.auto()  # and the outputs
    TENSORS = enum.auto()  # all those of the main subgraph

    def views(self, program: Program) -> list[View]:
        if self is Keep.TENSORS:
            return list(program.tensors.values())
        return program.outputs + (program.inputs if self is Keep.INPUTS else [])


@dataclass(frozen=True)
class CompileOptions:
    keep: Keep = Keep.INPUTS
    samples: int = field(default=1, kw_only=True)  # that an invoke takes: see passes/samples.py
    goal: Goal = Goal.BALANCED
    arena_budget: int | None = None  # one that cannot be met gives the smallest arena that was found
