"""Ops of your own, for `midge.load(model, ops=[...])` and for export.

A function decorated with `op` is called once for each use of the op in a model. It looks at the
tensors, works out its constants, and says what to compute on each inference.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from flatbuffers import flexbuffers

from midge.builder import element_type
from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, NUMERIC_TYPES, UINT8, Array, Shape
from midge.errors import MidgeError, ModelError
from midge.fixedpoint.formulas import apply_multiplier
from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.ir import Expr, clamp, maximum, minimum, select, variable
from midge.ops.common.node import Node
from midge.ops.common.operand import Operand
from midge.steps import Block, Combine, Formula, Map, Reduce, View, identity
from midge.steps.foreign import Host

__all__ = [
    "FLOAT32",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "UINT8",
    "CustomOp",
    "Layer",
    "Operand",
    "clamp",
    "maximum",
    "minimum",
    "op",
    "select",
]


def op(name: str) -> Callable[[Callable[[Layer], None]], CustomOp]:
    """`name` is the custom op's name in the file."""
    return lambda describe: CustomOp(name, describe)


@dataclass(frozen=True)
class CustomOp:
    name: str
    describe: Callable[[Layer], None]

    @property
    def kind(self) -> str:
        return CUSTOM_PREFIX + self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle finds a function by its name, which the decorator gave to this object."""
        module, name = inspect.getmodule(self.describe), getattr(self.describe, "__qualname__", "")
        if getattr(module, name, None) is self:
            self.describe.__qualname__ = f"{name}.describe"
        return CustomOp, (self.name, self.describe)

    def prepare(self, node: Node) -> Block:
        layer = Layer(self.name, node)
        try:
            self.describe(layer)
        except MidgeError:
            raise
        except Exception as error:
            raise ModelError(f"was refused by its own code: {error!r}") from error
        for index, output in enumerate(layer.outputs):
            if output._view.buffer not in layer._filled:
                raise ModelError(f"never computes its output {index}.")
        return layer._steps


class Layer:
    """One use of a custom op. Its outputs have the shapes and types that the file gives them."""

    def __init__(self, name: str, node: Node) -> None:
        self._name, self._node = name, node
        self._steps: Block = []
        inputs = [node.input(index, NUMERIC_TYPES) for index in range(len(node.op.inputs))]
        outputs = [
            node.output(tensor.shape, NUMERIC_TYPES, index=i) for i, tensor in enumerate(node.op.outputs)
        ]
        self.inputs = tuple(Operand._of(value.tensor, value.view) for value in inputs)
        self.outputs = tuple(Operand._of(value.tensor, value.view) for value in outputs)
        self._filled = {operand._view.buffer for operand in self.inputs}

    @property
    def raw_options(self) -> bytes:
        return self._node.op.custom_options

    @property
    def options(self) -> dict[str, Any]:
        """The options as a flexbuffer map, which is how the converter writes an op's attributes."""
        return dict(flexbuffers.Loads(self.raw_options)) if self.raw_options else {}

    def temporary(self, shape: Shape, dtype: npt.DTypeLike) -> Operand:
        view = View.new("temporary", element_type(dtype), tuple(shape))
        return Operand(view.shape, view.dtype.numpy, None, view)

    def rescale(self, x: Expr, factor: float) -> Expr:
        """In a formula: an int32 times a real factor, with TFLM's fixed-point rounding."""
        return apply_multiplier(x, self._node.multiplier(factor))

    def map(self, output: Operand, inputs: Sequence[Operand], formula: Formula) -> None:
        """output = formula(*inputs) for each element, with NumPy's broadcasting."""
        if np.broadcast_shapes(output.shape, *(operand.shape for operand in inputs)) != output.shape:
            raise ValueError(f"the inputs do not broadcast to shape {output.shape}")
        _check_result(formula(*(variable("x", operand._view.dtype) for operand in inputs)), output)
        self._add(Map(output._view, [operand._view for operand in inputs], formula), inputs, [output])

    def reduce(
        self,
        output: Operand,
        source: Operand,
        axes: Shape,
        combine: str,
        term: Formula = identity,
        finish: Formula = identity,
    ) -> None:
        """output = finish(the "sum", "max" or "min" of term(source) over the axes)."""
        axes = tuple(sorted(np.lib.array_utils.normalize_axis_tuple(axes, len(source.shape))))
        if output.size != np.prod(np.delete(source.shape, axes)):
            raise ValueError(f"reducing shape {source.shape} over {axes} does not give {output.shape}")
        _check_result(finish(term(variable("x", source._view.dtype))), output)
        self._add(
            Reduce(output._view, [source._view], axes, Combine[combine.upper()], term, finish),
            [source],
            [output],
        )

    def call(self, function: Callable[..., Any]) -> None:
        """Compute all the outputs in Python: `function(*input arrays)` returns an array, or a tuple of them.

        Exported C calls `int NAME(const input pointers..., output pointers...)` instead, which returns 0.
        """

        def fill(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
            results = function(
                *(array.view(x.dtype).copy() for array, x in zip(inputs, self.inputs, strict=True))
            )
            results = results if isinstance(results, tuple) else (results,)
            for array, result, y in zip(outputs, results, self.outputs, strict=True):
                if np.shape(result) != y.shape:
                    raise ValueError(f"it returned shape {np.shape(result)}, not {y.shape}")
                np.copyto(array.view(y.dtype), result, casting="same_kind")

        symbol = "custom_" + re.sub(r"[^A-Za-z0-9]", "_", self._name)
        inputs, outputs = ([operand._view for operand in side] for side in (self.inputs, self.outputs))
        self._add(Host(symbol, fill, inputs, outputs), self.inputs, self.outputs)

    def _add(self, step: Map | Reduce | Host, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        if any(operand._view.buffer not in self._filled for operand in inputs):
            raise ValueError("a tensor is read before it is computed")
        if any(operand._view.buffer in self._filled for operand in outputs):
            raise ValueError("a tensor is computed twice, or an input is overwritten")
        self._filled.update(operand._view.buffer for operand in outputs)
        self._steps.append(step)


def _check_result(result: Expr, output: Operand) -> None:
    if result.dtype is not output._view.dtype:
        raise TypeError(f"the formula gives {result.dtype}, not {output.dtype}: convert it with .to(...)")
