"""Lets a user's C function serve an op in place of midge's kernel."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from midge.dtypes import INT4, UINT8
from midge.errors import InputError
from midge.ops.common.operand import Operand
from midge.steps import Block, Program, Storage, View
from midge.steps.foreign import Vendor


@dataclass(frozen=True)
class VendorOp:
    """An op that a vendor kernel is asked about. An optional input that is absent is None."""

    inputs: tuple[Operand | None, ...]
    outputs: tuple[Operand, ...]
    options: Mapping[str, Any]  # by the names of the TFLite schema
    _steps: Block = field(default_factory=list, repr=False)  # midge's own, with the constants that it derived


@dataclass(frozen=True)
class VendorKernel:
    """C that serves each `op` for which `when` is true. Each function is given the VendorOp.

    `call` gives the statements for an invoke, and `setup` those for an init. They may `return -2;` to
    report a failure. In them `input0`, `input1`, ... and `output0`, ... point to the tensors, `work` to
    `scratch` bytes that last for the call, and `context` to `state` bytes that last from the set-up on.
    The set-up has only `context` and the constant inputs.
    """

    op: str
    call: Callable[[VendorOp], str]
    _: KW_ONLY
    when: Callable[[VendorOp], bool] = lambda op: True
    headers: Sequence[str] = ()
    guard: str | None = None  # a preprocessor condition. Where it is false, midge's kernel is used.
    scratch: Callable[[VendorOp], int] = lambda op: 0
    state: Callable[[VendorOp], int] = lambda op: 0
    setup: Callable[[VendorOp], str] | None = None
    language: Literal["c", "c++"] = "c"  # of the statements and the headers
    alignment: int = 8  # of the arena, of the tensors that have memory of their own, and of constants

    def __post_init__(self) -> None:
        if self.language not in ("c", "c++"):
            raise InputError(f"a vendor kernel's language is 'c' or 'c++', not {self.language!r}.")
        if self.alignment not in (8, 16, 32, 64):
            raise InputError(f"a vendor kernel's alignment is 8, 16, 32 or 64, not {self.alignment!r}.")


def with_vendor_kernels(program: Program, kernels: Sequence[VendorKernel]) -> Program:
    """The program, with each op of the main subgraph served by the first kernel that takes it."""
    reset: Block = list(program.reset)
    body: Block = []
    for origin, group in itertools.groupby(program.body, lambda step: step.origin):
        steps = list(group)
        for kernel in (kernel for kernel in kernels if origin and kernel.op == origin.kind):
            try:
                served = _serve(kernel, program, steps)
            except Exception as error:
                raise InputError(
                    f"{program.graph.source}: the vendor kernel for {origin} failed: {error!r}"
                ) from error
            if served:
                *setup, call = served
                reset += setup
                steps = [call]
                break
        body += steps
    return replace(program, reset=reset, body=body)


def _serve(kernel: VendorKernel, program: Program, steps: Block) -> list[Vendor]:
    """The set-up if there is one, and then the call. Nothing if the kernel declines."""
    origin = steps[0].origin
    assert origin is not None
    layer = program.layers[origin]
    inputs, outputs = (
        tuple(
            Operand._of(tensor, view) if tensor and view else None
            for tensor, view in zip(tensors, views, strict=True)
        )
        for tensors, views in ((layer.op.inputs, layer.inputs), (layer.op.outputs, layer.outputs))
    )
    if any(tensor and tensor.dtype is INT4 for tensor in (*layer.op.inputs, *layer.op.outputs)):
        return []  # a library would expect two to a byte, where midge has one
    op = VendorOp(inputs, tuple(filter(None, outputs)), dict(layer.op.options), steps)
    if not kernel.when(op):
        return []
    given = {f"input{index}": operand._view for index, operand in enumerate(op.inputs) if operand}
    results = {f"output{index}": operand._view for index, operand in enumerate(op.outputs)}
    work = {"work": _raw_memory("work", kernel.scratch(op), Storage.ARENA)}
    context = {"context": _raw_memory("context", kernel.state(op), Storage.STATE)}
    updated = {name: view for name, view in given.items() if view.buffer.storage is Storage.STATE}
    is_cpp = kernel.language == "c++"

    def vendor(code: str, replaces: Block, reads: dict[str, View], writes: dict[str, View]) -> Vendor:
        return Vendor(code, kernel.headers, kernel.guard, replaces, reads, writes, is_cpp, origin=origin)

    code = kernel.call(op)
    call = vendor(
        code, steps, _mentioned(code, given | context), results | _mentioned(code, work | context | updated)
    )
    if kernel.setup is None:
        return [call]
    code = kernel.setup(op)
    constants = {name: view for name, view in given.items() if view.constant is not None}
    return [vendor(code, [], _mentioned(code, constants), _mentioned(code, context)), call]


def _raw_memory(name: str, size: int, storage: Storage) -> View:
    if size < 0:
        raise ValueError(f"{name} cannot have {size} bytes")
    return View.new(name, UINT8, (size,), storage)


def _mentioned(code: str, views: dict[str, View]) -> dict[str, View]:
    """What the code does not name takes neither flash nor RAM."""
    return {name: view for name, view in views.items() if re.search(rf"\b{name}\b", code)}
