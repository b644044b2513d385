"""A copy of a graph that rewrites may change, and what is still wrong with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from midge.errors import UnsupportedError
from midge.fixedpoint.scales import Arithmetic
from midge.formats.tflite.attachments import true_metadata
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Graph, Op, Subgraph, Tensor
from midge.lower import prepare
from midge.lower.survey import CALL_OPTIONS, reached_from
from midge.ops.common.node import Prepare
from midge.steps import Finding

# A finding in a form that outlasts the ops' numbers: the op that it began as, if any, and the cause.
Fault: TypeAlias = tuple[Op | None, str]

_STATEFUL = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


class Draft:
    def __init__(
        self,
        graph: Graph,
        arithmetic: Arithmetic,
        custom: Mapping[str, Prepare],
        signature: str | None,
        spares: Callable[[Op], bool] | None,
    ) -> None:
        twins = {tensor: replace(tensor) for subgraph in graph.subgraphs for tensor in subgraph.tensors}
        subgraphs = [
            Subgraph(
                each.name,
                [twins[tensor] for tensor in each.tensors],
                [rewired(op, twins) for op in each.ops],
                [twins[tensor] for tensor in each.inputs],
                [twins[tensor] for tensor in each.outputs],
            )
            for each in graph.subgraphs
        ]
        signatures = [
            replace(
                each,
                inputs={name: twins[tensor] for name, tensor in each.inputs.items()},
                outputs={name: twins[tensor] for name, tensor in each.outputs.items()},
            )
            for each in graph.signatures
        ]
        self.graph = replace(graph, subgraphs=subgraphs, signatures=signatures, metadata=dict(graph.metadata))
        self.arithmetic, self._custom, self.signature = arithmetic, custom, signature
        self._spares = spares
        self.ancestors: dict[Op, Op] = {}  # of ops that were copied from one subgraph into another
        self.findings: dict[Finding, Fault] = {}
        self.faulty: set[Op] = set()
        self.ever_found: set[Fault] = set()
        self._first_shapes = {tensor: tensor.shape for tensor in twins.values()}

    @property
    def entries(self) -> list[int]:
        """The subgraphs in which a run can start."""
        return sorted({0, *(each.subgraph for each in self.graph.signatures)})

    @property
    def has_new_shapes(self) -> bool:
        return any(tensor.shape != shape for tensor, shape in self._first_shapes.items())

    def ops(self) -> Iterator[Op]:
        return (op for subgraph in self.graph.subgraphs for op in subgraph.ops)

    def examine(self) -> None:
        """Find what is wrong now. Preparing also gives each tensor the shape that follows for it."""
        self.findings, self.faulty = {}, set()
        main = self.graph.subgraph_of(self.signature)
        for entry in self.entries if self.signature is None else [main]:
            try:
                findings = prepare(self.graph, self.arithmetic, self._custom, entry).findings
            except UnsupportedError:
                if entry == main:
                    raise
                continue  # the first subgraph's findings name what another signature lacks
            for finding in findings:
                at = finding.origin
                op = self.graph.subgraphs[at.subgraph].ops[at.index] if at else None
                if op and self._spares and self._spares(op):
                    continue
                self.findings[finding] = (op and self.ancestors.get(op, op), finding.cause)
                self.faulty |= {op} if op else set()
        self.ever_found.update(self.findings.values())

    def tidy(self) -> None:
        """Drop the subgraphs, ops, tensors and metadata that a change has left without a use."""
        graph = self.graph
        self.keep_subgraphs(sorted({n for entry in self.entries for n in reached_from(graph, entry)}))
        named = {t for each in graph.signatures for t in (*each.inputs.values(), *each.outputs.values())}
        for subgraph in graph.subgraphs:
            needed, kept = {*subgraph.inputs, *subgraph.outputs, *named}, []
            for op in reversed(subgraph.ops):
                if not is_pure(op) or needed.intersection(op.outputs):
                    needed.update(operands(op))
                    kept.append(op)
            subgraph.ops = kept[::-1]
            listed = dict.fromkeys([*subgraph.tensors, *(t for op in subgraph.ops for t in operands(op))])
            subgraph.tensors = [tensor for tensor in listed if tensor in needed]
        graph.metadata = true_metadata(graph)

    def keep_subgraphs(self, numbers: Sequence[int]) -> None:
        graph, renumbered = self.graph, {old: new for new, old in enumerate(numbers)}
        graph.subgraphs = [graph.subgraphs[number] for number in numbers]
        for signature in graph.signatures:
            signature.subgraph = renumbered[signature.subgraph]
        for op in self.ops():
            op.options |= {name: renumbered[op.options[name]] for name in CALL_OPTIONS if name in op.options}


def rewired(op: Op, new: Mapping[Tensor, Tensor]) -> Op:
    """A copy, with other tensors in place of some."""
    return replace(
        op,
        inputs=[tensor and new.get(tensor, tensor) for tensor in op.inputs],
        outputs=[new.get(tensor, tensor) for tensor in op.outputs],
        intermediates=[new.get(tensor, tensor) for tensor in op.intermediates],
        options=dict(op.options),
    )


def operands(op: Op) -> list[Tensor]:
    return [*filter(None, op.inputs), *op.outputs, *op.intermediates]


def writers(subgraph: Subgraph) -> dict[Tensor, Op]:
    return {tensor: op for op in subgraph.ops for tensor in op.outputs}


def is_pure(op: Op) -> bool:
    """Its outputs follow from its inputs, and it changes nothing else."""
    return not (
        op.kind in _STATEFUL
        or op.kind.startswith(CUSTOM_PREFIX)
        or op.options.keys() & CALL_OPTIONS
        or not op.outputs
        or any(tensor.is_variable for tensor in operands(op))
    )
