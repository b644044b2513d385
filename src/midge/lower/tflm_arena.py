"""The arena that TFLM's interpreter needs for a model, with its reference kernels.

The head holds tensors and kernels' scratch, and is planned here as TFLM plans it. The tail holds state and
the interpreter's own records, whose sizes depend on the compiler, so it is a bound.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from midge import limits
from midge.arena import Request, align, first_fit
from midge.formats.tflite.attachments import OFFLINE_PLAN
from midge.graph import Graph, Op, Tensor
from midge.ops import definition
from midge.ops.common.definition import tensor_record_bytes

_ALIGNMENT = 16
_CALLS = {"IF": ("then", "else"), "WHILE": ("cond", "body"), "CALL_ONCE": ("init",)}

# Bytes of the interpreter's records with 64-bit pointers. A 32-bit core needs fewer.
_INTERPRETER, _EACH_TENSOR, _EACH_OP, _EACH_SUBGRAPH = 640, 24, 96, 32
_TO_PLAN_A_BUFFER, _TO_PREPARE_AN_OP = 80, 512  # borrowed from the head while the model loads
_EACH_VARIABLE = 64


@dataclass(frozen=True)
class TflmArena:
    head_bytes: int
    total_bytes: int


def tflm_arena(graph: Graph, main: int = 0) -> TflmArena:
    head = head_bytes(graph, main)
    ops = [op for subgraph in graph.subgraphs for op in subgraph.ops]
    buffers = sum(len(subgraph.tensors) for subgraph in graph.subgraphs) + sum(
        len(_scratch(op)) for op in ops
    )
    preparing = max((sum(map(tensor_record_bytes, filter(None, op.inputs))) for op in ops), default=0)
    loading = max(_TO_PLAN_A_BUFFER * buffers, preparing) + _TO_PREPARE_AN_OP
    return TflmArena(head, align(max(head, loading) + sum(_tail(graph, main)), _ALIGNMENT))


def head_bytes(graph: Graph, main: int = 0, preserves_tensors: bool = False) -> int:
    """TFLM places the largest buffer first, and of equals the last, each at the lowest free offset."""
    lives = Lives(graph, main)
    requests = [*lives.tensors.values(), *lives.scratch]
    if preserves_tensors:
        return sum(request.size for request in requests)
    given = offline_offsets(graph) or {}
    fixed = {index: given[tensor] for index, tensor in enumerate(lives.tensors) if tensor in given}
    order = sorted(range(len(requests)), key=lambda index: (-requests[index].size, -index))
    plan = first_fit(requests, _ALIGNMENT, order, fixed)
    return plan.size if plan else _peak(requests)


def offline_offsets(graph: Graph) -> dict[Tensor, int] | None:
    """The offsets that the file's own memory plan gives. None if it is for another number of tensors."""
    if OFFLINE_PLAN not in graph.metadata:
        return {}
    stored = graph.metadata[OFFLINE_PLAN]
    count, offsets = np.split(np.frombuffer(stored, "<i4", len(stored) // 4)[2:], [1])
    tensors = [tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors]
    if count.tolist() != [len(tensors)] or len(offsets) < len(tensors):
        return None
    return {tensor: offset for tensor, offset in zip(tensors, offsets.tolist(), strict=False) if offset >= 0}


class Lives:
    """When each buffer of the head is in use. Time moves on at each op, and at each call of a subgraph."""

    def __init__(self, graph: Graph, main: int) -> None:
        self._graph, self._now, self._callers = graph, 0, list[int]()
        given = offline_offsets(graph) or {}
        ops = (op for subgraph in graph.subgraphs for op in subgraph.ops)
        handles = {tensor for op in ops if op.kind == "VAR_HANDLE" for tensor in op.outputs}  # in the tail
        self.scratch: list[Request] = []
        self.tensors = {  # TFLM gives room even to one that nothing uses, before time begins
            tensor: Request(align(tensor.nbytes, _ALIGNMENT), -1, -1)
            for subgraph in graph.subgraphs
            for tensor in subgraph.tensors
            if tensor.size and tensor.data is None and (not tensor.is_variable or tensor in given)
            if tensor not in handles
        }
        self._run(main)

    def _run(self, number: int) -> None:
        subgraph = self._graph.subgraphs[number]
        self._callers.append(number)
        self._use(subgraph.inputs)
        for op in subgraph.ops:
            self._now = start = self._now + 1
            self._use(op.outputs)
            for role in _CALLS.get(op.kind, ()):
                self._call(op.options.get(f"{role}_subgraph_index", 0))
            self._use([*op.inputs, *op.outputs])
            self.scratch += [Request(align(size, _ALIGNMENT), start, self._now) for size in _scratch(op)]
        self._use(subgraph.outputs)
        self._callers.pop()

    def _call(self, number: int) -> None:
        self._now += 1
        is_sound = 0 <= number < len(self._graph.subgraphs) and number not in self._callers
        if is_sound and len(self._callers) <= limits.NESTING.value and self._now <= 3 * limits.OPS.value:
            self._run(number)

    def _use(self, tensors: Sequence[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor and (life := self.tensors.get(tensor)):
                first = self._now if life.first < 0 else life.first
                self.tensors[tensor] = replace(life, first=first, last=self._now)


def _peak(requests: Sequence[Request]) -> int:
    """The most bytes alive at once, with no gaps: for a model with too many buffers to place."""
    changes = [(each.first, each.size) for each in requests] + [
        (each.last + 1, -each.size) for each in requests
    ]
    return max(accumulate(change for _, change in sorted(changes)))


def _tail(graph: Graph, main: int) -> Iterator[int]:
    yield _INTERPRETER + sum(
        map(tensor_record_bytes, graph.subgraphs[main].inputs + graph.subgraphs[main].outputs)
    )
    variables: dict[object, int] = {}
    for subgraph in graph.subgraphs:
        yield _EACH_SUBGRAPH + _EACH_TENSOR * len(subgraph.tensors)
        yield sum(align(tensor.nbytes, _ALIGNMENT) for tensor in subgraph.tensors if tensor.is_variable)
        names = {op.outputs[0]: op.options.get("shared_name") for op in subgraph.ops if op.outputs}
        for op in subgraph.ops:
            yield (
                _EACH_OP
                + (facts := definition(op.kind)).record_bytes
                + align(facts.persistent(op), _ALIGNMENT)
            )
            if op.kind == "ASSIGN_VARIABLE":
                handle = op.input(0)
                variables[names.get(handle) or handle] = _EACH_VARIABLE + op.input(1).nbytes
    yield sum(variables.values())


def _scratch(op: Op) -> Sequence[int]:
    return definition(op.kind).scratch(op) if op.outputs else ()
