"""Builds .tflite files op by op."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from flatbuffers import flexbuffers

from midge.dtypes import TENSOR_TYPES, DType
from midge.errors import InputError
from midge.formats.tflite import write_bytes
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Graph, Op, Quantization, Signature, Subgraph, Tensor
from midge.lower import infer_shape
from midge.ops import definition

Outputs: TypeAlias = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


class GraphBuilder:
    """Ops and options have the names of the TFLite schema. So have types that NumPy lacks, such as "int4"."""

    def __init__(self) -> None:
        self._subgraph = Subgraph("main")
        self._graph = Graph([self._subgraph])

    @classmethod
    def _continuing(cls, graph: Graph) -> GraphBuilder:
        """A builder that adds to the first subgraph of a model."""
        builder = cls()
        builder._graph, builder._subgraph = graph, graph.subgraphs[0]
        return builder

    def input(
        self,
        shape: Iterable[int],
        dtype: npt.DTypeLike = "float32",
        quantization: Quantization | None = None,
        *,
        name: str = "",
    ) -> Tensor:
        tensor = self.tensor(shape, dtype, quantization, name=name or f"input{len(self._subgraph.inputs)}")
        self._subgraph.inputs.append(tensor)
        return tensor

    def constant(
        self,
        data: npt.ArrayLike,
        dtype: npt.DTypeLike | None = None,
        quantization: Quantization | None = None,
        *,
        name: str = "",
    ) -> Tensor:
        """Without `dtype`, an array keeps its own and Python numbers become int32 or float32."""
        array = np.asarray(data)
        if dtype is None:
            narrow = {"int64": "int32", "float64": "float32"} if array is not data else {}
            dtype = narrow.get(array.dtype.name, array.dtype)
        tensor = self.tensor(array.shape, dtype, quantization, name=name)
        if array.size and tensor.dtype.numpy.kind not in "fc" and not tensor.dtype.holds(array):
            raise InputError(f"{tensor} has values that are not {tensor.dtype}")
        tensor.data = array.astype(tensor.dtype.numpy)
        return tensor

    def tensor(
        self,
        shape: Iterable[int],
        dtype: npt.DTypeLike = "float32",
        quantization: Quantization | None = None,
        *,
        name: str = "",
    ) -> Tensor:
        """A tensor for `add_op` to write."""
        tensors = self._subgraph.tensors
        tensors.append(Tensor(len(tensors), name, element_type(dtype), tuple(map(int, shape)), quantization))
        return tensors[-1]

    def op(
        self,
        kind: str,
        inputs: Sequence[Tensor | npt.ArrayLike | None],
        *,
        shape: Iterable[int] | None = None,
        dtype: npt.DTypeLike | None = None,
        quantization: Quantization | None = None,
        name: str = "",
        **options: Any,
    ) -> Tensor:
        """Add an op with one output, and return that.

        The output has the first input's type and quantization unless others are given. Without `shape`
        the op is checked and its shape worked out; with it, the op is written as it stands.
        """
        operands = self._operands(inputs)
        first = operands[0] if operands else None
        if first is not None and dtype is None:
            dtype, quantization = first.dtype.name, quantization or first.quantization
        output = self.tensor(() if shape is None else shape, dtype or "float32", quantization, name=name)
        op = self._make_op(kind, operands, [output], options)
        if shape is None:
            infer_shape(op)
        self._subgraph.ops.append(op)
        return output

    def add_op(
        self,
        kind: str,
        inputs: Sequence[Tensor | npt.ArrayLike | None],
        outputs: Sequence[Tensor],
        **options: Any,
    ) -> None:
        """Add an op, unchecked, that writes any number of tensors from `tensor`."""
        self._subgraph.ops.append(self._make_op(kind, self._operands(inputs), outputs, options))

    def subgraph(self) -> GraphBuilder:
        """A builder for another subgraph of the same file, such as the body of a WHILE."""
        builder = GraphBuilder()
        builder._graph = self._graph
        builder._subgraph.name = f"subgraph{len(self._graph.subgraphs)}"
        self._graph.subgraphs.append(builder._subgraph)
        return builder

    def finish(self, outputs: Outputs, signature: str = "serving_default") -> int:
        """Set this subgraph's outputs, and return its index for an op's options.

        Outputs given by name make it a signature.
        """
        index = self._graph.subgraphs.index(self._subgraph)
        signatures = [other for other in self._graph.signatures if other.subgraph != index]
        if isinstance(outputs, Mapping):
            inputs = {tensor.name: tensor for tensor in self._subgraph.inputs}
            signatures.append(Signature(signature, index, inputs, dict(outputs)))
            outputs = list(outputs.values())
        self._subgraph.outputs = self._own([outputs] if isinstance(outputs, Tensor) else outputs)
        self._graph.signatures = sorted(signatures, key=lambda each: each.subgraph)
        return index

    def build(self, outputs: Outputs, signature: str = "serving_default") -> bytes:
        """`finish`, and then the .tflite file."""
        self.finish(outputs, signature)
        return write_bytes(self._graph)

    def _operands(self, inputs: Sequence[Tensor | npt.ArrayLike | None]) -> list[Tensor | None]:
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        self._own(tensor for tensor in operands if tensor)
        return operands

    def _make_op(
        self, kind: str, inputs: list[Tensor | None], outputs: Sequence[Tensor], options: dict[str, Any]
    ) -> Op:
        options = {**definition(kind).defaults, **options}
        if kind == "DEPTHWISE_CONV_2D" and len(inputs) > 1 and inputs[0] and inputs[1] and inputs[0].size:
            options.setdefault("depth_multiplier", inputs[1].shape[-1] // inputs[0].shape[-1])
        if kind.startswith(CUSTOM_PREFIX):
            return Op(
                kind,
                inputs,
                self._own(outputs),
                custom_options=bytes(flexbuffers.Dumps(options)) if options else b"",
            )
        return Op(kind, inputs, self._own(outputs), options)

    def _own(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        listed, own = list(tensors), self._subgraph.tensors
        for tensor in listed:
            if own[tensor.index : tensor.index + 1] != [tensor]:
                raise InputError(f"{tensor} belongs to another builder")
        return listed


def element_type(dtype: npt.DTypeLike) -> DType:
    try:
        return TENSOR_TYPES[
            dtype if isinstance(dtype, str) and dtype in TENSOR_TYPES else np.dtype(dtype).name
        ]
    except (KeyError, TypeError):
        raise InputError(f"{dtype} is not one of the tensor types: {', '.join(TENSOR_TYPES)}") from None
