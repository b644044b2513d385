"""A model as one flat list of ops, which is the form that the quantizer edits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import numpy.typing as npt

from midge.dtypes import FLOAT32, INT32, Array, DType, Shape
from midge.graph import Graph, Op, Quantization, Subgraph, Tensor
from midge.ops import definition

ACTIVATION = "fused_activation_function"


@dataclass(frozen=True, eq=False)
class Network:
    """Edits make a new one, which shares the tensors and ops that did not change."""

    source: str  # what error messages call it
    ops: Sequence[Op]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    first_values: Mapping[str, Tensor] = field(default_factory=dict)  # of the resource variables, by name
    feedback: Mapping[int, int] = field(default_factory=dict)  # the output that each state input is fed from

    @cached_property
    def tensors(self) -> list[Tensor]:
        """In the order of their indices in `graph`."""
        return _tensors(self.inputs, self.ops, self.outputs)

    @cached_property
    def activations(self) -> list[Tensor]:
        """The tensors that have real values, and get them at run time."""
        return list(filter(is_activation, self.tensors))

    @cached_property
    def writers(self) -> dict[Tensor, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    @cached_property
    def readers(self) -> Mapping[Tensor, list[Op]]:
        readers = defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(filter(None, op.inputs)):
                readers[tensor].append(op)
        return readers

    def sole_reader(self, tensor: Tensor) -> Op | None:
        """None if other ops or the caller see the tensor too."""
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def variable_of(self, op: Op) -> str:
        """The name of the resource variable that an op reads or assigns."""
        return variable_name(self.writers[op.input(0)])

    def replacing(self, changes: Mapping[Op, Sequence[Op]]) -> Network:
        """The network with other ops, or none, in place of some. Ops that nothing needs are dropped."""
        needed, kept = set[Tensor | None](self.outputs), []
        for op in reversed([new for old in self.ops for new in changes.get(old, [old])]):
            if not op.outputs or needed.intersection(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        return replace(self, ops=kept[::-1])

    def graph(self) -> Graph:
        handles = {variable_name(op): op for op in self.ops if op.kind == "VAR_HANDLE"}
        start = [op for name, value in self.first_values.items() for op in _assignment(handles[name], value)]
        call = [Op("CALL_ONCE", [], [], {"init_subgraph_index": 1})] * bool(start)
        main = _subgraph("main", self.inputs, [*call, *self.ops], self.outputs)
        return Graph([main, *[_subgraph("initializer", [], start, [])] * bool(start)], source=self.source)


def is_activation(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype is FLOAT32 and tensor.data is None


def activations_of(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor and is_activation(tensor)]


def copied_inputs(op: Op) -> list[Tensor]:
    """The real inputs whose values the op only moves or picks, so that they need its output's scale."""
    return [tensor for tensor in op.inputs[definition(op.kind).copies] if tensor and tensor.dtype is FLOAT32]


def variable_name(handle: Op) -> str:
    return "/".join(filter(None, (handle.options.get("container"), handle.options.get("shared_name"))))


def new_tensor(name: str, shape: Shape, dtype: DType = FLOAT32, scales: Quantization | None = None) -> Tensor:
    return Tensor(0, name, dtype, tuple(shape), scales)


def constant(
    name: str, values: npt.ArrayLike, dtype: DType = FLOAT32, scales: Quantization | None = None
) -> Tensor:
    data = np.asarray(values).astype(dtype.numpy)
    return Tensor(0, name, dtype, data.shape, scales, data)


def shape_of(tensor: Tensor) -> Tensor:
    """The second input of a RESHAPE to this tensor."""
    return constant("shape", tensor.shape, INT32)


def values_of(tensor: Tensor) -> Array:
    assert tensor.data is not None
    return tensor.data.reshape(tensor.shape)


def with_inputs(op: Op, changes: Mapping[int, Tensor]) -> Op:
    """A copy of the op with other tensors at some positions, which may lie past its last input."""
    inputs = dict(enumerate(op.inputs)) | dict(changes)
    return replace(op, inputs=[inputs.get(position) for position in range(max(inputs) + 1)])


def _assignment(handle: Op, value: Tensor) -> list[Op]:
    return [handle, Op("ASSIGN_VARIABLE", [*handle.outputs, value], [])]


def _tensors(inputs: Sequence[Tensor], ops: Sequence[Op], outputs: Sequence[Tensor]) -> list[Tensor]:
    operands = (tensor for op in ops for tensor in (*op.inputs, *op.outputs, *op.intermediates) if tensor)
    return list(dict.fromkeys([*inputs, *operands, *outputs]))


def _subgraph(name: str, inputs: Sequence[Tensor], ops: Sequence[Op], outputs: Sequence[Tensor]) -> Subgraph:
    numbered = {t: replace(t, index=index) for index, t in enumerate(_tensors(inputs, ops, outputs))}

    def own(tensors: Iterable[Tensor]) -> list[Tensor]:
        return [numbered[tensor] for tensor in tensors]

    def copy(op: Op) -> Op:
        inputs = [tensor and numbered[tensor] for tensor in op.inputs]
        return replace(op, inputs=inputs, outputs=own(op.outputs), intermediates=own(op.intermediates))

    return Subgraph(name, list(numbered.values()), list(map(copy, ops)), own(inputs), own(outputs))
