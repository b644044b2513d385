"""Stands in for `tflite_micro.runtime`, on midge's native engine."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from midge.api.recipe import ModelSource, Recipe
from midge.compat.session import Refusal, Session, copied, quantization_parameters, scalar_type, tensor_at
from midge.compiler import CompileOptions, Keep, compile_program
from midge.errors import InputError, RunError
from midge.graph import Tensor
from midge.lower.tflm_arena import head_bytes
from midge.targets import device_target

__all__ = ["Interpreter", "InterpreterConfig"]

_OK = 0


class InterpreterConfig(enum.Enum):
    kAllocationRecording = 0
    kPreserveAllTensors = 1


class _BadIndex(InputError, IndexError):
    """TFLM raises ValueError below the range, and IndexError above it."""


class Interpreter:
    """The arguments are spelt as TFLM spells them. Further keywords, such as `isa`, are `midge.load`'s."""

    def __init__(
        self,
        model_data: ModelSource,
        custom_op_registerers: Sequence[str] | None = None,
        arena_size: int | None = None,
        intrepreter_config: InterpreterConfig = InterpreterConfig.kAllocationRecording,
        alt_decompression_memory_size: int = 0,
        **options: Any,
    ) -> None:
        if custom_op_registerers:
            raise Refusal(
                "midge cannot load TFLM's C++ custom ops. Leave out custom_op_registerers, and give `ops`."
            )
        preserves = intrepreter_config.name == InterpreterConfig.kPreserveAllTensors.name
        self._recipe = Recipe.of(model_data, preserve_tensors=preserves, **options)
        self._graph = self._recipe.graph()
        self._session = Session(self._recipe, self._graph)
        self._engine, self._description = self._session.engine, self._session.description
        self._main = self._graph.subgraphs[self._description.subgraph]
        self._has_run = False
        if arena_size is not None and arena_size < (least := self._head_bytes()):
            raise RunError(
                f"{self._graph.source}: TFLM would fail to allocate tensors. They alone take {least:,} "
                f"bytes at once, and arena_size is {arena_size:,}. Raise it, or leave it out."
            )

    @classmethod
    def from_file(cls, model_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Interpreter:
        return cls(model_path, *args, **kwargs)

    @classmethod
    def from_bytes(cls, model_data: bytes, *args: Any, **kwargs: Any) -> Interpreter:
        return cls(model_data, *args, **kwargs)

    def set_input(self, input_data: npt.ArrayLike, index: int) -> None:
        self._session.set_input(self._checked(index, self._main.inputs, "input"), input_data)

    def invoke(self) -> int:
        self._has_run = True
        self._engine.invoke()
        return _OK

    def get_output(self, index: int) -> Any:
        return copied(self._engine.outputs[self._checked(index, self._main.outputs, "output")])

    def reset(self) -> int:
        """As in TFLM, resource variables become blank, and lose the first values that CALL_ONCE gave them."""
        state, blank_bytes = self._engine.state, self._description.variables if self._has_run else {}
        self._session.reset(
            {
                name: np.full(state[name].itemsize, byte, np.uint8).view(state[name].dtype)[0]
                for name, byte in blank_bytes.items()
            }
        )
        return _OK

    def get_input_details(self, index: int) -> dict[str, Any]:
        return self._details(self._main.inputs[self._checked(index, self._main.inputs, "input")])

    def get_output_details(self, index: int) -> dict[str, Any]:
        return self._details(self._main.outputs[self._checked(index, self._main.outputs, "output")])

    def GetTensor(self, tensor_index: int, subgraph_index: int) -> dict[str, Any]:
        source = self._graph.source
        if not self._recipe.preserve_tensors:
            raise RunError(
                f"{source}: tensors share memory, so GetTensor needs "
                "intrepreter_config=InterpreterConfig.kPreserveAllTensors."
            )
        tensor = tensor_at(self._graph, subgraph_index, tensor_index)
        if subgraph_index != self._description.subgraph and tensor.data is None:
            raise RunError(f"{source}: of subgraph {subgraph_index}, midge keeps only the constants.")
        array = self._session.array(tensor, "")
        return {
            "dtype": array.dtype.type,
            "shape": np.array(array.shape, np.int32),
            "tensor_data": copied(array),
        }

    def print_allocations(self) -> None:
        """On standard error, as TFLM does. The figures are those of `midge export`, and a floor for TFLM."""
        layout = compile_program(
            self._recipe.program(), device_target("c99"), CompileOptions(Keep.OUTPUTS)
        ).layout
        least = self._head_bytes()
        print(
            f"[midge] Arena allocation total {layout.arena_bytes} bytes",
            f"[midge] Arena allocation head {layout.scratch_bytes} bytes",
            f"[midge] Arena allocation tail {layout.state_bytes} bytes",
            f"[midge] That is for `midge export --target c99`. TFLM needs more than {least} bytes",
            sep="\n",
            file=sys.stderr,
        )

    def _head_bytes(self) -> int:
        return head_bytes(self._graph, self._description.subgraph, self._recipe.preserve_tensors)

    def _checked(self, index: int, tensors: Sequence[Tensor], role: str) -> int:
        if not isinstance(index, int | np.integer) or not 0 <= index < len(tensors):
            raise _BadIndex(
                f"{self._graph.source}: there is no {role} {index!r}, only {len(tensors)} from 0 up."
            )
        return index

    def _details(self, tensor: Tensor) -> dict[str, Any]:
        return {
            "dtype": scalar_type(tensor),
            "shape": np.array(self._description.shapes[tensor.index], np.int32),
            "quantization_parameters": quantization_parameters(tensor),
        }
