"""All that a loaded model knows of itself, as plain data."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from midge.api.info import Finding, KernelInfo, TensorInfo
from midge.api.ports import described_inputs, last_ops
from midge.compiler import Compiled
from midge.dtypes import Shape
from midge.steps import Computation, Origin, Program, walk
from midge.steps.foreign import Host


@dataclass(frozen=True)
class Description:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    findings: tuple[Finding, ...]
    kernels: tuple[KernelInfo, ...]
    isa: str | None
    calls_python: bool
    subgraph: int
    signatures: dict[str, int]  # the subgraph of each in the file
    variables: dict[str, int]  # as Program has them
    shapes: tuple[Shape, ...]  # of the main subgraph's tensors, which may differ from the file's

    @classmethod
    def of(cls, program: Program, compiled: Compiled | None = None) -> Description:
        program = compiled.program if compiled else program
        return cls(
            tuple(described_inputs(program)),
            _outputs(program),
            tuple(map(Finding._of, program.findings)),
            _kernels(program, compiled),
            compiled.target.name if compiled else None,
            any(isinstance(step, Host) for step in walk(program.body)),
            program.main_index,
            {signature.key: signature.subgraph for signature in program.graph.signatures},
            program.variables,
            tuple(tensor.shape for tensor in program.main.tensors),
        )


def _outputs(program: Program) -> tuple[TensorInfo, ...]:
    """One tensor can be an input too, or several outputs, with another name in each place."""
    names = defaultdict(list)
    for signature in program.graph.signatures:
        for name, tensor in signature.outputs.items():
            names[tensor].append(name)
    infos = (
        (replace(TensorInfo._of(tensor, program.graph), _last_op=kind), names[tensor])
        for tensor, kind in zip(program.main.outputs, last_ops(program), strict=True)
    )
    return tuple(replace(info, name=unused.pop(0)) if unused else info for info, unused in infos)


def _kernels(program: Program, compiled: Compiled | None) -> tuple[KernelInfo, ...]:
    names: defaultdict[Origin | None, list[str]] = defaultdict(list)
    declined: defaultdict[Origin | None, dict[str, str]] = defaultdict(dict)
    for step in walk(program.body):
        if isinstance(step, Computation):
            choice = compiled.choices[step] if compiled else None
            for part in step.parts:
                names[part.origin].append(
                    choice.name if choice else f"reference.{type(step).__name__.lower()}"
                )
            declined[step.origin].update(choice.declined if choice else {})
    return tuple(
        KernelInfo(op.subgraph, op.index, op.kind, tuple(dict.fromkeys(names[op])), declined[op])
        for op in program.origins
    )
