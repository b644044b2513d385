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
    declined: dict[str, str] = {}
    if choice := select_tuned_kernel(step, target, declined, most_scratch):
        return choice
    if isinstance(step, Conv):
        kernel = generic.convolution(step, packs=target.has_scarce_memory)
    else:
        kernel = generic.KERNELS[type(step)](step)
    clamps = 0 if step.is_updatable else kernel.confine()  # compiler/blob.py confines it without its values
    return Choice(f"scalar.{kernel.function.name}", kernel, declined, _offsets(step, kernel, target), clamps)


def select_tuned_kernel(
    step: Computation, target: Target, declined: dict[str, str], most_scratch: int | None = None
) -> Choice | None:
    """Adds to `declined` the reason of each candidate that does."""
    for family, candidate in _candidates(type(step), target, is_lean=most_scratch is not None):
        name = f"{family.name or target.name}.{candidate.__name__}"
        try:
            if kernel := candidate(step, target):
                if most_scratch is not None and kernel.scratch_bytes > most_scratch:
                    raise Declined("its scratch would take the arena past TFLM's")
                kernel.function.may_round = step.may_reorder
                clamps = kernel.confine() if target.backend is Backend.LLVM else None
                offsets = _offsets(step, kernel, target) if family.writes_in_order else {}
                return Choice(name, kernel, declined, offsets, clamps)
        except Declined as reason:
            declined[name] = str(reason)
    return None


def _offsets(step: Computation, kernel: Kernel, target: Target) -> dict[View, int]:
    return safe_offsets(step, kernel.reads_ahead) if target.has_scarce_memory else {}


def _candidates(form: type, target: Target, is_lean: bool) -> Iterator[tuple[KernelFamily, Candidate]]:
    for family in target.kernel_families:
        lean = family.lean.get(form, ()) if is_lean else ()
        yield from ((family, candidate) for candidate in (*lean, *family.candidates.get(form, ())))
