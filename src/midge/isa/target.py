"""A machine, as kernels, passes and printers see it. What the user wants of it is no part of this."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from midge.ir import Expr, Primitive
from midge.ir.assembly import Extension
from midge.isa.simd import Simd

# Given a step and the target, returns a Kernel. It returns None for a step that is not its business, such as
# a depthwise layer for a dense kernel, and raises Declined, with the reason, for one that is.
Candidate: TypeAlias = Callable[[Any, "Target"], Any]


class Backend(enum.Enum):
    C = enum.auto()  # scalar statements and assembly, for the user's compiler
    LLVM = enum.auto()  # vectors of any width, compiled in this process


@dataclass(frozen=True)
class KernelFamily:
    """Kernels that share a kind of instruction. For each form of step it lists candidates, the best first."""

    name: str | None  # as `Model.kernels` shows it. None stands for the target's
    backend: Backend
    candidates: Mapping[type, Sequence[Candidate]]
    lean: Mapping[type, Sequence[Candidate]] = field(default_factory=dict)  # slower, for scarce scratch
    writes_in_order: bool = False  # so an output may overlap an input: see kernels/common/overlap.py


@dataclass(frozen=True)
class Target:
    name: str
    backend: Backend
    kernel_families: tuple[KernelFamily, ...]  # the best first. The generic kernels take what they leave
    has_scarce_memory: bool = False  # so the compiler saves RAM and flash before time
    alignment: int = 4  # of each buffer in the arena
    channel_granule: int = 16  # kernels are at their best on a multiple of this
    tile: tuple[int, int] = (1, 4)  # the pixels and filters whose sums fit the scalar registers
    has_fpu: bool = True
    loads_signed_bytes: bool = True  # as quickly as unsigned ones
    issues_pairs: bool = False  # it starts a load or an addition together with a multiply
    simd: Simd = field(default=Simd(bytes=0, registers=0))
    threads: int = 1  # that may share one layer
    features: tuple[str, ...] = ()  # as LLVM names them
    extensions: tuple[Extension, ...] = ()  # exported C has assembly for these alone
    cycle_counter: Literal["standard", "espressif"] = "standard"  # some ESP32s have no mcycle
    variant_of: str | None = None  # the target whose code this one shares, on another core
    # A replacement gives the primitive's results by other means, or None to leave it be.
    replacements: Mapping[Primitive, Callable[..., Expr | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for family in self.kernel_families:
            if family.backend is not self.backend:
                raise ValueError(f"{self.name} goes through {self.backend}, unlike one of its families")

    def variant(self, name: str) -> Target:
        return replace(self, name=name, variant_of=self.name)

    @property
    def base_name(self) -> str:
        """The name under which the sizes of its code and its frames were measured."""
        return self.variant_of or self.name

    def has(self, extension: Extension | None) -> bool:
        return extension is None or extension in self.extensions
