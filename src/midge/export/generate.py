"""From a model and the user's options to the text of the files."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from midge.compiler import Compiled, CompileOptions, Goal, Keep, compile_program
from midge.emit.c.spelling import KEYWORDS
from midge.errors import InputError
from midge.export.blob import BlobFile
from midge.export.source import source_files
from midge.export.stack import StackBound, stack_bound
from midge.export.vendor import VendorKernel, with_vendor_kernels
from midge.isa import Target
from midge.steps import Program, walk
from midge.steps.foreign import Host, Vendor
from midge.targets import device_target

# NAME.h would hide the standard header of that name.
_STANDARD_HEADERS = {
    "assert",
    "float",
    "limits",
    "math",
    "stdarg",
    "stddef",
    "stdint",
    "stdio",
    "stdlib",
    "string",
}


@dataclass(frozen=True)
class Export:
    name: str
    identity: str  # a checksum of the files
    compiled: Compiled
    stack: StackBound
    files: dict[str, str]  # the text of each, by its name
    blob: BlobFile | None = None

    @property
    def ram_bytes(self) -> int:
        """What every command holds against a budget."""
        return self.compiled.layout.arena_bytes + self.stack.optimized

    @property
    def calls_users_code(self) -> bool:
        program = self.compiled.program
        return any(isinstance(step, Host | Vendor) for step in walk(program.reset + program.body))


def generate(
    program: Program,
    *,
    target: str = "c99",
    name: str = "model",
    optimize: str = "balanced",
    ram: int | None = None,
    keep_input: bool = False,
    self_test: bool = False,
    weights_section: str | None = None,
    code_section: str | None = None,
    vendor: Sequence[VendorKernel] = (),
    updatable: bool = False,
    fast_ram: int | None = None,
    caller_buffers: bool = False,
    slice_work: int | None = None,
    tflm_header: str | None = None,
    fixed_scales: bool = False,
    general_ops: Collection[str] | None = None,
) -> Export:
    for each in (name, *([] if tflm_header is None else [tflm_header])):
        if not isinstance(each, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", each) or each in KEYWORDS:
            raise InputError(f"the name {each!r} is not a C identifier. Use letters, digits and underscores.")
    if name.lower() in _STANDARD_HEADERS:
        raise InputError(
            f"the name {name!r} would hide the standard header {name.lower()}.h. Choose another."
        )
    for section in (weights_section, code_section):
        if section is not None and not re.fullmatch(r"[A-Za-z0-9_.$,]+", section):
            raise InputError(f"{section!r} is not the name of a linker section. One looks like '.itcm_text'.")
    if weights_section is not None and weights_section == code_section:
        raise InputError(f"the weights and the code cannot share the section {code_section!r}. Name two.")
    if updatable and vendor:
        raise InputError(
            "vendor kernels have their scales in their code, so no blob could update them. Choose one."
        )
    if 0 in (fast_ram, slice_work):
        raise InputError(
            "the fast RAM and the work of a slice must be above 0. For none, leave the option out."
        )
    keep = Keep.APART if caller_buffers else Keep.INPUTS if keep_input else Keep.OUTPUTS
    options = CompileOptions(
        keep, Goal.named(optimize), None, fast_ram, slice_work, updatable, fixed_scales, general_ops
    )
    device = device_target(target)
    device = replace(device, alignment=max([device.alignment, *(kernel.alignment for kernel in vendor)]))
    compiled, stack = _compile(with_vendor_kernels(program, vendor), device, options, ram)
    identity, files, blob = source_files(
        compiled, stack, name, self_test, weights_section, code_section, tflm_header
    )
    return Export(name, identity, compiled, stack, files, blob)


def _compile(
    program: Program, target: Target, options: CompileOptions, ram: int | None
) -> tuple[Compiled, StackBound]:
    """Over the budget, layers run in bands. Their kernels may take more stack, which leaves less arena.

    Pieces and a fast region come after the bands, and what they add is set aside too.
    """
    compiled, set_aside = compile_program(program, target, options), 0
    stack = stack_bound(compiled)
    while (
        ram is not None
        and compiled.layout.arena_bytes + stack.optimized > ram
        and set_aside < stack.optimized + compiled.added_bytes
    ):
        set_aside = stack.optimized + compiled.added_bytes
        compiled = compile_program(program, target, replace(options, arena_budget=max(ram - set_aside, 0)))
        stack = stack_bound(compiled)
    return compiled, stack
