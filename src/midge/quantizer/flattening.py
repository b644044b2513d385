"""Turns a model into a flat network of float ops: loops unrolled, calls inlined and constants folded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge import limits
from midge.dtypes import FLOAT32, RESOURCE
from midge.engines import ReferenceEngine
from midge.errors import InputError, UnsupportedError
from midge.fixedpoint.scales import Arithmetic
from midge.graph import Graph, Op, Subgraph, Tensor
from midge.grid import is_quantized
from midge.lower import prepare
from midge.quantizer.network import Network, constant, variable_name
from midge.rewrite import repair
from midge.steps import Program

# TFLM lacks float GELU and the empty slices of a loop's joins, but their repairs would quantize worse.
_KEPT_WHOLE = {"GELU", "CONCATENATION"}


def float_program(graph: Graph, arithmetic: Arithmetic, signature: str | None) -> Program:
    """The model without composites, packed weights and most of what else TFLM lacks."""
    results = (tensor for op in graph.subgraphs[graph.subgraph_of(signature)].ops for tensor in op.outputs)
    if rounded := next(filter(is_quantized, results), None):
        raise InputError(
            f"{graph.source}: it is quantized already, as {rounded} shows. Give the float model."
        )
    repaired = repair(graph, arithmetic, signature=signature, spares=lambda op: op.kind in _KEPT_WHOLE)
    return prepare(repaired.graph, arithmetic)


def flatten(program: Program) -> Network:
    graph, main = program.graph, program.main
    inliner = _Inliner(graph)
    inputs = [_fresh(tensor) for tensor in main.inputs]
    outputs = inliner.inline(main, inputs)
    state = ReferenceEngine(program).state if program.variables else {}
    handles = {op.outputs[0]: variable_name(op) for op in inliner.ops if op.kind == "VAR_HANDLE"}
    first_values = {
        name: replace(constant(name, state[name], like.dtype), shape=like.shape)
        for op in inliner.ops
        if op.kind == "READ_VARIABLE"
        for name, like in [(handles[op.input(0)], op.outputs[0])]
    }
    return Network(graph.source, inliner.ops, inputs, outputs, first_values).replacing({})


class _Inliner:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants: dict[Tensor, Tensor] = {}  # shared by all turns of a loop
        self._count = 0
        self.ops: list[Op] = []

    def inline(self, subgraph: Subgraph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Appends a subgraph's ops, and returns its results."""
        bound = dict(zip(subgraph.inputs, arguments, strict=True))

        def find(tensor: Tensor) -> Tensor:
            if tensor not in bound and tensor not in self._constants:
                self._constants[tensor] = _fresh(tensor)
            return bound.get(tensor) or self._constants[tensor]

        for op in subgraph.ops:
            self._count += 1
            limits.OPS.check(self._count, f"{self._graph.source}: unrolled, it has over {self._count:,} ops")
            results = self._add(replace(op, inputs=[tensor and find(tensor) for tensor in op.inputs]))
            bound.update(zip(op.outputs, results, strict=True))
        return list(map(find, subgraph.outputs))

    def _add(self, op: Op) -> list[Tensor]:
        inputs = [tensor for tensor in op.inputs if tensor]
        match op.kind:
            case "CALL_ONCE":  # the network keeps the values that it gives
                return []
            case "IF":
                return self._call(op, "then" if self._holds(op, inputs[0]) else "else", inputs[1:])
            case "WHILE":
                while self._holds(op, *self._call(op, "cond", inputs)):
                    inputs = self._call(op, "body", inputs)
                return inputs
            case "SHAPE":
                return [constant(op.outputs[0].name, inputs[0].shape, op.outputs[0].dtype)]
            case "CONCATENATION":  # a loop's first and last turns join empty slices, which TFLM refuses
                op = replace(op, inputs=[tensor for tensor in inputs if tensor.size] or inputs)
        return self._append_or_fold(replace(op, outputs=list(map(_fresh, op.outputs))))

    def _append_or_fold(self, op: Op) -> list[Tensor]:
        operands = [tensor for tensor in op.inputs if tensor]
        if op.outputs and not any(tensor.dtype is RESOURCE for tensor in (*operands, *op.outputs)):
            given = list(dict.fromkeys(t for t in operands if t.data is None and not t.is_variable))
            alone = Network(self._graph.source, [op], given, op.outputs).graph()
            alone.is_resized = True  # a file leaves open the shapes that depend on a loop's counter
            is_known = all(tensor.data is not None for tensor in operands)
            if not op.kind.startswith("CUSTOM") and (is_known or any(t.is_open for t in op.outputs)):
                self._settle(op, prepare(alone), is_known)
        if not op.outputs or op.outputs[0].data is None:
            self.ops.append(op)
        for tensor in op.outputs:
            tensor.shape_signature = None
        return list(op.outputs)

    def _settle(self, op: Op, program: Program, is_known: bool) -> None:
        """Gives an op's outputs their shapes, and their values if those are known."""
        for tensor, settled in zip(op.outputs, program.main.outputs, strict=True):
            tensor.shape = settled.shape
        if is_known:
            engine = ReferenceEngine(program)
            engine.invoke()
            for tensor, values in zip(op.outputs, engine.outputs, strict=True):
                tensor.data = np.array(values)

    def _call(self, op: Op, role: str, arguments: Sequence[Tensor]) -> list[Tensor]:
        return self.inline(self._graph.subgraphs[op.options.get(f"{role}_subgraph_index", 0)], arguments)

    def _holds(self, op: Op, condition: Tensor) -> bool:
        if condition.data is None:
            raise UnsupportedError(
                f"{self._graph.source}: its {op.kind} has a condition that depends on the data, so it cannot "
                "be unrolled. Export the model with a fixed number of steps, and no branch."
            )
        return bool(condition.data.item())


def _fresh(tensor: Tensor) -> Tensor:
    """A copy, without what only the file's storage of it had."""
    quantization = None if tensor.dtype is FLOAT32 else tensor.quantization
    return replace(tensor, quantization=quantization, is_sparse=False, is_appended=False)
