"""Picks the best kernel that will take a step."""

from collections.abc import Iterator
from dataclasses import dataclass

from midge.isa import Backend, KernelFamily, Target
from midge.isa.target import Candidate
from midge.kernels import generic
from midge.kernels.common.overlap import safe_offsets
from midge.kernels.kernel import Declined, Kernel
from midge.steps import Computation, Conv, View


@dataclass(frozen=True)
class Choice:
    name: str
    kernel: Kernel
    declined: dict[str, str]  # the reason of each better kernel, by its name
    safe_offsets: dict[View, int]  # for each input that the output may overlap
    clamps: int | None  # see `Kernel.confine`. None for tuned C, which may call assembly


def select_kernel(step: Computation, target: Target, most_scratch: int | None = None) -> Choice:
    def offsets(kernel: Kernel) -> dict[View, int]:
        return safe_offsets(step, kernel.reads_ahead) if target.has_scarce_memory else {}

    declined: dict[str, str] = {}
    for family, candidate in _candidates(type(step), target, is_lean=most_scratch is not None):
        name = f"{family.name or target.name}.{candidate.__name__}"
        try:
            if kernel := candidate(step, target):
                if most_scratch is not None and kernel.scratch_bytes > most_scratch:
                    raise Declined("its scratch would take the arena past TFLM's")
                kernel.function.may_round = step.may_reorder
                clamps = kernel.confine() if target.backend is Backend.LLVM else None
                return Choice(
                    name, kernel, declined, offsets(kernel) if family.writes_in_order else {}, clamps
                )
        except Declined as reason:
            declined[name] = str(reason)
    if isinstance(step, Conv):
        kernel = generic.convolution(step, packs=target.has_scarce_memory)
    else:
        kernel = generic.KERNELS[type(step)](step)
    return Choice(f"scalar.{kernel.function.name}", kernel, declined, offsets(kernel), kernel.confine())


def _candidates(form: type, target: Target, is_lean: bool) -> Iterator[tuple[KernelFamily, Candidate]]:
    for family in target.kernel_families:
        lean = family.lean.get(form, ()) if is_lean else ()
        yield from ((family, candidate) for candidate in (*lean, *family.candidates.get(form, ())))
