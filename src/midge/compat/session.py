"""What both interpreters do with a loaded model: tensors by their index, and an invoke apart from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from midge.api.feeding import Feeder
from midge.api.recipe import Recipe
from midge.api.signatures import Loaded
from midge.dtypes import RESOURCE, Array
from midge.errors import InputError, UnsupportedError
from midge.graph import Graph, Tensor
from midge.ops.control.variables import HAS_RUN


class Refusal(UnsupportedError, RuntimeError):
    """Scripts expect a RuntimeError for an op that the runtime lacks."""


class Session:
    """Like the interpreters that it stands in for, it is for one thread at a time."""

    def __init__(self, recipe: Recipe, graph: Graph) -> None:
        try:
            self.loaded = Loaded.of(recipe)
        except UnsupportedError as error:
            raise Refusal(str(error)) from None
        self.engine, self.description = self.loaded.engine, self.loaded.description
        self._source, self._feeder = recipe.source, Feeder(recipe.source, self.description.inputs)
        main = graph.subgraphs[self.description.subgraph]
        self._inputs = {tensor: position for position, tensor in enumerate(main.inputs)}
        arrays = (*self.engine.inputs, *self.engine.outputs)
        self._arrays = dict(zip((*main.inputs, *main.outputs), arrays, strict=True))

    def set_input(self, position: int, values: npt.ArrayLike) -> None:
        self.engine.inputs[position][...] = self._feeder.sample(position, values)

    def write(self, tensor: Tensor, values: npt.ArrayLike) -> None:
        if tensor in self._inputs:
            self.set_input(self._inputs[tensor], values)
        elif tensor.is_variable:
            array = self.array(tensor, "")
            array[...] = self._feeder.state({tensor.name: values}, {tensor.name: array})[tensor.name]
        else:
            raise InputError(f"{self._source}: {tensor} is no input or variable, so it cannot be set.")

    def array(self, tensor: Tensor, how_to_preserve: str) -> Array:
        """The memory itself. It never gives that of a tensor whose bytes others may have used."""
        if tensor in self._arrays:
            return self._arrays[tensor]
        if tensor.data is not None and not tensor.is_variable:
            return read_only(tensor.data)
        if not (tensor.is_variable or self.loaded.recipe.preserve_tensors):
            raise InputError(f"{self._source}: {tensor} shares its memory with others. {how_to_preserve}")
        array = self.engine.tensor(tensor.index)
        if array is None:
            raise InputError(f"{self._source}: {tensor} never holds numbers.")
        return array if tensor.is_variable else read_only(array)

    def reset(self, variables: Mapping[str, Array]) -> None:
        """As the other runtimes do it: CALL_ONCE does not run again, and `variables` get these values."""
        kept = {name: array.copy() for name, array in self.engine.state.items() if name.endswith(HAS_RUN)}
        self.engine.reset()
        state = self.engine.state
        for name, values in {**kept, **variables}.items():
            state[name][...] = values


def tensor_at(graph: Graph, subgraph: int, index: int) -> Tensor:
    if not 0 <= subgraph < len(graph.subgraphs):
        raise InputError(f"{graph.source}: there is no subgraph {subgraph}, only {len(graph.subgraphs)}.")
    tensors = graph.subgraphs[subgraph].tensors
    if not 0 <= index < len(tensors):
        raise InputError(f"{graph.source}: there is no tensor {index}, only {len(tensors)} from 0 up.")
    return tensors[index]


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def copied(array: Array) -> Any:
    """A copy of a tensor. For rank 0 it is a scalar, as both runtimes give."""
    return array.copy() if array.ndim else array[()]


def scalar_type(tensor: Tensor) -> type:
    return np.object_ if tensor.dtype is RESOURCE else tensor.dtype.numpy.type


def quantization_parameters(tensor: Tensor) -> dict[str, Any]:
    quantization = tensor.quantization
    return {
        "scales": np.array(quantization.scales if quantization else (), np.float32),
        "zero_points": np.array(quantization.zero_points if quantization else (), np.int32),
        "quantized_dimension": quantization.axis if quantization else 0,
    }
