"""What a caller wants of a compilation, whatever the target."""

from __future__ import annotations

import enum
from collections.abc import Collection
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
    APART = enum.auto()  # the same, and each in memory of its own, which the caller may provide
    TENSORS = enum.auto()  # all those of the main subgraph

    def views(self, program: Program) -> list[View]:
        if self is Keep.TENSORS:
            return list(program.tensors.values())
        return program.outputs + (program.inputs if self is not Keep.OUTPUTS else [])


@dataclass(frozen=True)
class CompileOptions:
    keep: Keep = Keep.INPUTS
    samples: int = field(default=1, kw_only=True)  # that an invoke takes: see passes/samples.py
    fuses: bool = field(default=True, kw_only=True)  # False keeps each op's time and memory its own
    goal: Goal = Goal.BALANCED
    arena_budget: int | None = None  # one that cannot be met gives the smallest arena that was found
    fast_bytes: int | None = None  # the size of a second, faster region for the hottest buffers
    slice_cost: int | None = None  # the most work between two pauses, as `passes.cost` counts it
    is_updatable: bool = False  # the values go in a blob
    has_fixed_scales: bool = False  # at the inputs and outputs, since code around the model has them
    general_ops: Collection[str] | None = None  # whose updates may have any scales. None goes by their values

    @property
    def has_context(self) -> bool:
        """Whether an inference needs more from its caller than a scratch and a state."""
        return self.is_updatable or self.keep is Keep.APART or bool(self.fast_bytes or self.slice_cost)
