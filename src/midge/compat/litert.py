"""Stands in for `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`, with TFLM's integers."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from midge.api.recipe import Recipe
from midge.api.signatures import Signatures
from midge.compat.session import Session, copied, quantization_parameters, read_only, scalar_type, tensor_at
from midge.dtypes import Array, Shape
from midge.engines.jit import core_count
from midge.errors import InputError, RunError
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Signature, Tensor

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: object = None) -> NoReturn:
    """Raises the ValueError that scripts catch to fall back on the CPU."""
    raise InputError(f"midge runs on the CPU alone, so it cannot load the delegate {library}. Leave it out.")


class Interpreter:
    """LiteRT's choices of kernels change nothing here. Other keywords are `midge.load`'s."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **options: Any,
    ) -> None:
        if not (model := model_path or model_content) or (model_path and model_content):
            raise InputError("give either model_path or model_content.")
        if experimental_delegates:
            raise InputError("midge runs on the CPU alone. Leave out experimental_delegates.")
        if options.keys() & {"signature", "input_shapes"}:
            raise InputError("use get_signature_runner for a signature, and resize_tensor_input for a shape.")
        options = {name: value for name, value in options.items() if not name.startswith("experimental_")}
        options.setdefault("threads", min(max(num_threads or 1, 1), core_count()))
        self._recipe = Recipe.of(model, preserve_tensors=experimental_preserve_all_tensors, **options)
        self._graph = self._recipe.graph()
        self._resized: dict[Tensor, Shape] = {}
        self._sessions: dict[int, Session] = {}  # by subgraph, while the shapes that they have hold
        self._signatures: Signatures | None = None

    def allocate_tensors(self) -> None:
        """Compiles the model, unless that is done for these shapes."""
        self._allocate(0, None)

    def resize_tensor_input(self, input_index: int, tensor_size: npt.ArrayLike, strict: bool = False) -> None:
        tensor, shape = (
            tensor_at(self._graph, 0, input_index),
            tuple(np.array(tensor_size, int, ndmin=1).tolist()),
        )
        if tensor not in self._graph.subgraphs[0].inputs:
            raise InputError(f"{self._graph.source}: {tensor} is no input, so it cannot be resized.")
        pattern = tensor.shape_signature or tensor.shape
        fits = len(shape) == len(pattern) and all(p in (-1, n) for p, n in zip(pattern, shape, strict=True))
        if strict and not fits:
            raise RunError(
                f"{self._graph.source}: {tensor} is {list(pattern)}, so it cannot become {list(shape)}. "
                "With `strict`, only a dimension of -1 may change."
            )
        self._resize(0, tensor, shape)

    def set_tensor(self, tensor_index: int, value: npt.ArrayLike) -> None:
        self._session(0).write(tensor_at(self._graph, 0, tensor_index), value)

    def invoke(self) -> None:
        if 0 not in self._sessions:
            raise RunError(f"{self._graph.source}: the model is not ready. Call allocate_tensors() first.")
        self._activate(self._sessions[0]).engine.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        return copied(self._array(subgraph_index, tensor_index))

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own memory, which is always safe to hold."""
        return lambda: self._array(0, tensor_index).view()

    def reset_all_variables(self) -> None:
        """As in LiteRT, this resets variable tensors, such as an LSTM's, but not resource variables."""
        if 0 in self._sessions:
            session = self._activate(self._sessions[0])
            state = session.engine.state
            session.reset({name: state[name].copy() for name in session.description.variables})

    def get_input_details(self) -> list[Details]:
        return [self._details(0, tensor) for tensor in self._graph.subgraphs[0].inputs]

    def get_output_details(self) -> list[Details]:
        return [self._details(0, tensor) for tensor in self._graph.subgraphs[0].outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise InputError(f"{self._graph.source}: there is no subgraph {subgraph_index}.")
        return [self._details(subgraph_index, t) for t in self._graph.subgraphs[subgraph_index].tensors]

    def num_subgraphs(self) -> int:
        return len(self._graph.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            signature.key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for signature in self._graph.signatures
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        matches = [each for each in self._graph.signatures if signature_key in (None, each.key)]
        if len(matches) != 1:
            keys = ", ".join(map(repr, self.get_signature_list())) or "none"
            raise InputError(
                f"{self._graph.source}: {signature_key!r} does not name one signature. The model has {keys}."
            )
        return SignatureRunner(self, matches[0])

    def _get_ops_details(self) -> list[Details]:
        """Private in LiteRT too, but scripts use it as there is no other way."""
        return [
            {
                "index": index,
                "op_name": op.kind.removeprefix(CUSTOM_PREFIX),
                "inputs": np.array([tensor.index if tensor else -1 for tensor in op.inputs], np.int32),
                "outputs": np.array([tensor.index for tensor in op.outputs], np.int32),
                "operand_types": [scalar_type(tensor) for tensor in op.inputs if tensor],
                "result_types": list(map(scalar_type, op.outputs)),
            }
            for index, op in enumerate(self._graph.subgraphs[0].ops)
        ]

    def _resize(self, subgraph: int, tensor: Tensor, shape: Shape) -> None:
        if shape != self._resized.get(tensor, tensor.shape):
            self._resized[tensor] = shape
            self._sessions.pop(subgraph, None)

    def _allocate(self, subgraph: int, key: str | None) -> Session:
        if subgraph not in self._sessions:
            shapes = {
                f"#{position}": self._resized[tensor]
                for position, tensor in enumerate(self._graph.subgraphs[subgraph].inputs)
                if self._resized.get(tensor, tensor.shape) != tensor.shape
            }
            recipe = replace(self._recipe, signature=key if subgraph else None, input_shapes=shapes or None)
            session = Session(recipe, self._graph)
            if self._signatures:
                self._signatures.supersede(session.loaded)
            else:
                self._signatures = Signatures(session.loaded)
            self._sessions[subgraph] = session
        return self._sessions[subgraph]

    def _activate(self, session: Session) -> Session:
        if self._signatures and self._signatures.active is not session.loaded:
            self._signatures.activate(session.loaded)
        return session

    def _session(self, subgraph: int) -> Session:
        if subgraph not in self._sessions:
            remedy = (
                "Only a signature that has run has any." if subgraph else "Call allocate_tensors() first."
            )
            raise InputError(f"{self._graph.source}: subgraph {subgraph} has no memory. {remedy}")
        return self._sessions[subgraph]

    def _array(self, subgraph: int, index: int) -> Array:
        tensor = tensor_at(self._graph, subgraph, index)
        if tensor.data is not None and subgraph not in self._sessions:
            return read_only(tensor.data)
        return self._session(subgraph).array(
            tensor, "Give experimental_preserve_all_tensors=True to read it."
        )

    def _details(self, subgraph: int, tensor: Tensor) -> Details:
        session, quantization = self._sessions.get(subgraph), tensor.quantization
        shape = (
            session.description.shapes[tensor.index] if session else self._resized.get(tensor, tensor.shape)
        )
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
            "dtype": scalar_type(tensor),
            "quantization": (
                (quantization.scales[0], quantization.zero_points[0])
                if quantization and not quantization.per_channel
                else (0.0, 0)
            ),
            "quantization_parameters": quantization_parameters(tensor) | {"block_size": 0},
            "sparsity_parameters": {},
        }


class SignatureRunner:
    """Made by `Interpreter.get_signature_runner`. It compiles again whenever the shapes change."""

    def __init__(self, interpreter: Interpreter, signature: Signature) -> None:
        self._interpreter, self._signature = interpreter, signature

    def __call__(self, /, **inputs: npt.ArrayLike) -> dict[str, Any]:
        interpreter, signature = self._interpreter, self._signature
        if inputs.keys() != signature.inputs.keys():
            raise InputError(
                f"{interpreter._graph.source}: signature {signature.key!r} takes "
                f"{sorted(signature.inputs)}, but was given {sorted(inputs)}."
            )
        for name, values in inputs.items():
            interpreter._resize(signature.subgraph, signature.inputs[name], np.shape(values))
        session = interpreter._activate(interpreter._allocate(signature.subgraph, signature.key))
        for name, values in inputs.items():
            session.write(signature.inputs[name], values)
        session.engine.invoke()
        return {name: copied(session.array(tensor, "")) for name, tensor in sorted(signature.outputs.items())}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._signature.inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._signature.outputs)

    def _details(self, tensors: dict[str, Tensor]) -> dict[str, Details]:
        subgraph = self._signature.subgraph
        return {name: self._interpreter._details(subgraph, tensors[name]) for name in sorted(tensors)}
