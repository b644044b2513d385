"""The arena that TFLM's interpreter needs for a model, with its reference kernels.

The head holds tensors and kernels' scratch, and is planned here as TFLM plans it. The tail holds state and
the interpreter's own records, whose sizes depend on the compiler, so it is a bound.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from flatbuffers import flexbuffers

from midge import limits
from midge.arena import Request, align, first_fit
from midge.dtypes import FLOAT32, INT4, INT16
from midge.graph import Graph, Op, Tensor

OFFLINE_PLAN = "OfflineMemoryAllocation"  # the metadata in which a tool may give each tensor's offset
_ALIGNMENT = 16
_CALLS = {"IF": ("then", "else"), "WHILE": ("cond", "body"), "CALL_ONCE": ("init",)}
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL")
_CONVOLUTIONS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0}  # the weights' axis of channels
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

# Bytes of the interpreter's records with 64-bit pointers. A 32-bit core needs fewer.
_INTERPRETER, _EACH_TENSOR, _EACH_PORT, _EACH_OP, _EACH_SUBGRAPH = 640, 24, 112, 96, 32
_TO_PLAN_A_BUFFER, _TO_PREPARE_AN_OP = 80, 512  # borrowed from the head while the model loads
_EACH_VARIABLE = 64
_OP_RECORDS = {
    **dict.fromkeys(("ADD", "SUB", "SQUARED_DIFFERENCE", "FULLY_CONNECTED", "SOFTMAX", "SVDF"), 80),
    **dict.fromkeys((*_CONVOLUTIONS, *_REDUCTIONS, "PAD", "PADV2", "STRIDED_SLICE", "CONCATENATION"), 112),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "RESHAPE", "SQUEEZE", "MUL"), 48),
    **dict.fromkeys(("BATCH_MATMUL", "ELU", "TRANSPOSE_CONV"), 256),
    _LSTM: 768,
}
_OTHER_RECORDS = 32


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
    preparing = max((sum(map(_port_bytes, filter(None, op.inputs))) for op in ops), default=0)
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
    """Of the tensors that the file's own plan places. None if that plan is for another number of tensors."""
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
    """Without the gaps, for a model with too many buffers alive at once to place them."""
    changes = [(each.first, each.size) for each in requests] + [
        (each.last + 1, -each.size) for each in requests
    ]
    return max(accumulate(change for _, change in sorted(changes)))


def _operand(op: Op, index: int) -> Tensor:
    """An absent one is empty."""
    return next(filter(None, op.inputs[index : index + 1]), Tensor(-1, "", FLOAT32, (0,)))


def _extent(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis] if -tensor.rank <= axis < tensor.rank else 0


def _custom_option(op: Op, name: str) -> int:
    try:
        return max(int(flexbuffers.Loads(op.custom_options)[name]), 0)
    except Exception:  # damaged options are for the op itself to refuse
        return 0


def _scratch(op: Op) -> list[int]:
    """The buffers that an op's kernel asks for, in the order in which it asks."""
    if not op.outputs:
        return []
    x, second, output = _operand(op, 0), _operand(op, 1), op.outputs[0]
    match op.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if second.dtype is INT4:
            return [second.size]
        case "TRANSPOSE_CONV" if not output.dtype.is_float:
            bias = _operand(op, 3)
            return [4 * output.nbytes, *[8 * bias.size] * (bias.dtype is INT16)]
        case kind if kind in _REDUCTIONS:
            sums = [4 * output.size] * (kind in ("MEAN", "SUM") and not x.dtype.is_float)
            return [*sums, 4 * x.rank, 4 * second.size]
        case "ADD_N":
            return [8 * len(op.inputs)]
        case "MIRROR_PAD":
            return [4 * x.rank] * 2
        case "SVDF":
            return [4 * _extent(x, 0) * _extent(second, 0), *[4 * output.size] * (not x.dtype.is_float)]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [_operand(op, 19).nbytes] * 4  # each as large as the cell state
        case "CUSTOM:SignalRfft":
            return [_custom_option(op, "fft_length") * x.dtype.size]
        case "CUSTOM:TFLite_Detection_PostProcess":
            boxes, most, classes = (
                _extent(x, 1),
                *(_custom_option(op, n) for n in ("max_detections", "num_classes")),
            )
            words = (4, _extent(second, 2), 1, 1, most, most, 1, most, max(classes, most), min(boxes, most))
            return [boxes, *(4 * boxes * count for count in words)]
    return []


def _port_bytes(tensor: Tensor) -> int:
    return _EACH_PORT + (4 * len(tensor.quantization.scales) if tensor.quantization else 0)


def _tail(graph: Graph, main: int) -> Iterator[int]:
    yield _INTERPRETER + sum(map(_port_bytes, graph.subgraphs[main].inputs + graph.subgraphs[main].outputs))
    variables: dict[object, int] = {}
    for subgraph in graph.subgraphs:
        yield _EACH_SUBGRAPH + _EACH_TENSOR * len(subgraph.tensors)
        yield sum(align(tensor.nbytes, _ALIGNMENT) for tensor in subgraph.tensors if tensor.is_variable)
        names = {op.outputs[0]: op.options.get("shared_name") for op in subgraph.ops if op.outputs}
        for op in subgraph.ops:
            yield _EACH_OP + _OP_RECORDS.get(op.kind, _OTHER_RECORDS) + align(_kept_bytes(op), _ALIGNMENT)
            if op.kind == "ASSIGN_VARIABLE":
                handle = _operand(op, 0)
                variables[names.get(handle) or handle] = _EACH_VARIABLE + _operand(op, 1).nbytes
    yield sum(variables.values())


def _kept_bytes(op: Op) -> int:
    """What a kernel keeps for good that grows with its operands: multipliers, tables, copies and state."""
    x, second = _operand(op, 0), _operand(op, 1)
    match op.kind:
        case kind if kind in _CONVOLUTIONS:
            return 2 * align(4 * _extent(second, _CONVOLUTIONS[kind]), _ALIGNMENT)
        case "FULLY_CONNECTED" if second.quantization and second.quantization.per_channel:
            return 2 * align(4 * _extent(second, 0), _ALIGNMENT)
        case "BATCH_MATMUL":
            return x.nbytes * bool(op.options.get("adj_x")) + second.nbytes * (not op.options.get("adj_y"))
        case "SOFTMAX" if x.dtype is INT16:
            return 2 * align(2 * 513, _ALIGNMENT)
        case "CUSTOM:TFLM_DECODE":
            return sum(_port_bytes(tensor) + 64 for tensor in op.outputs)
        case "CUSTOM:SignalRfft" | "CUSTOM:SignalIrfft":
            return 384 + 5 * _custom_option(op, "fft_length") * x.dtype.size // 2
        case "CUSTOM:SignalDelay":
            rows = x.size // max(_extent(x, -1), 1)
            return 64 + rows * (96 + 4 * (_extent(x, -1) + _custom_option(op, "delay_length")))
        case "CUSTOM:SignalFramer":
            rows = x.size // max(_extent(x, -1), 1)
            return 64 + rows * (96 + 4 * (_extent(x, -1) + _custom_option(op, "frame_size")))
        case kind if kind.startswith("CUSTOM:Signal"):  # these keep no more than two frames
            return 128 + 2 * (x.nbytes + sum(tensor.nbytes for tensor in op.outputs))
    return 0
