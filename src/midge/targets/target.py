"""What kernels and printers need to know about a machine."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from midge.ir import Expr, Primitive
from midge.ir.assembly import Extension
from midge.targets.wide import WideInstructions


class Goal(enum.Enum):
    """What an export trades for."""

    BALANCED = "balanced"
    SPEED = "speed"
    RAM = "ram"
    FLASH = "flash"


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int = 0
    alignment: int = 4  # of each buffer in the arena
    features: tuple[str, ...] = ()  # as LLVM names them
    core: Literal["scalar", "dsp", "helium"] | None = None  # a device's class, for tuned kernels
    tile: tuple[int, int] = (1, 4)  # the pixels and filters whose sums fit a device's registers
    channel_granule: int = 16  # kernels are at their best on a multiple of this
    goal: Goal = Goal.BALANCED
    is_lean: bool = False  # kernels take one pixel at a time, for the least scratch
    has_fpu: bool = True
    extensions: tuple[Extension, ...] = ()  # exported C has assembly for these alone
    cycle_counter: Literal["standard", "espressif"] = "standard"  # some ESP32s have no mcycle
    loads_signed_bytes: bool = True  # as quickly as unsigned ones
    wide: WideInstructions | None = None
    # A replacement gives the primitive's results by other means, or None to leave it be.
    replacements: Mapping[Primitive, Callable[..., Expr | None]] = field(default_factory=dict)

    def has(self, extension: Extension | None) -> bool:
        return extension is None or extension in self.extensions

    @property
    def is_device(self) -> bool:
        """Memory is scarce there, and code goes through C."""
        return not self.vector_bytes
