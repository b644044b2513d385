"""An op as its `prepare` sees it: checked access to its tensors and options.

A `prepare` refuses by raising ModelError with a phrase that can follow "op 7 (CONV_2D)".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from midge import limits
from midge.dtypes import Array, DType, Shape
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint.scales import Arithmetic, Multiplier
from midge.graph import Op, Quantization, Tensor
from midge.ops.common.scope import Scope
from midge.steps import Block, Build, Finding, Origin, Storage, Verdict, View

Prepare: TypeAlias = Callable[["Node"], Block]


@dataclass(frozen=True)
class Value:
    """A tensor and the place where it lives."""

    tensor: Tensor
    view: View
    role: str
    shape: Shape  # the tensor's in this call of its subgraph

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @cached_property
    def quantization(self) -> Quantization:
        quantization = self.tensor.quantization
        if self.tensor.blocks:
            raise UnsupportedError(
                f"has blockwise scales for its {self}. Quantize it per tensor or per channel."
            )
        if quantization is None:
            raise ModelError(f"has no scale for its {self}. Quantize the model fully.")
        if not np.isfinite(quantization.scales).all():
            raise ModelError(f"has a scale that is not finite for its {self}. Quantize the model again.")
        if max(map(abs, quantization.zero_points)) > limits.MAX_ZERO_POINT:
            raise ModelError(f"has a zero point past {limits.MAX_ZERO_POINT:,} for its {self}.")
        return quantization

    @property
    def scale(self) -> float:
        return self._per_tensor().scales[0]

    @property
    def zero_point(self) -> int:
        return self._per_tensor().zero_points[0]

    def _per_tensor(self) -> Quantization:
        if self.quantization.per_channel:
            raise UnsupportedError(f"has a scale per channel for its {self}. Quantize it per tensor.")
        return self.quantization

    def constant(self) -> Array:
        values = self.view.constant
        if values is None:
            raise UnsupportedError(f"needs a constant for its {self}. Convert again with fixed shapes.")
        return values

    def __str__(self) -> str:
        return f"{self.role}, {self.dtype}{list(self.shape)} {self.tensor}"


class Node:
    def __init__(self, op: Op, scope: Scope, origin: Origin | None = None) -> None:
        self.op = op
        self.scope = scope
        self.origin = origin

    @property
    def arithmetic(self) -> Arithmetic:
        return self.scope.context.arithmetic

    @property
    def rounds_once(self) -> bool:
        self.scope.context.other_arithmetics.add(Arithmetic.SINGLE_ROUNDING)
        return self.arithmetic is Arithmetic.SINGLE_ROUNDING

    def intermediate(self, real: float) -> float:
        """A product or quotient of scales that the legacy version holds in float32."""
        with np.errstate(over="ignore"):
            narrowed = float(np.float32(real))
        if narrowed != real:
            self.scope.context.other_arithmetics.add(Arithmetic.LEGACY)
        return narrowed if self.arithmetic is Arithmetic.LEGACY else real

    def multiplier(self, real: npt.ArrayLike, max_shift: int = 30) -> Multiplier:
        return Multiplier.of(real, max_shift, self.rounds_once)

    def state(self, name: str, dtype: DType, shape: Shape, first: int | float = 0) -> View:
        """Memory of this op's own that lasts between inferences. A reset fills it with `first`."""
        return self.scope.context.state((self.op, name), name, dtype, shape, first)

    def tflm(self, verdict: Verdict, cause: str, remedy: str, build: Build | None = None) -> None:
        """Record that TFLM would not do here what midge does. `cause` is a phrase, as for an error."""
        self.scope.context.findings.append(Finding(self.origin, verdict, cause, remedy, build))

    def option(self, name: str, default: Any) -> Any:
        return self.op.options.get(name, default)

    def has_input(self, index: int) -> bool:
        return index < len(self.op.inputs) and self.op.inputs[index] is not None

    def input_tensor(self, index: int, role: str) -> Tensor:
        tensor = self.op.inputs[index] if index < len(self.op.inputs) else None
        if tensor is None:
            raise ModelError(f"lacks its {role} (input {index}). The file is damaged.")
        return tensor

    def input(
        self, index: int, types: Collection[DType], role: str = "input", rank: int | None = None
    ) -> Value:
        tensor = self.input_tensor(index, role)
        _check_type(tensor, types, role)
        value = Value(tensor, self.scope.read(tensor), role, tensor.shape)
        if rank is not None and tensor.rank != rank:
            raise ModelError(f"needs rank {rank} for its {value}.")
        return value

    def variable(self, index: int, types: Collection[DType], role: str, shape: Shape) -> Value:
        """An input that the op also writes. Its view has the shape given."""
        value = self.input(index, types, role)
        if not value.tensor.is_variable or value.view.buffer.storage is not Storage.STATE:
            raise ModelError(f"needs a variable tensor for its {value}. Convert the model again.")
        if value.view.size != math.prod(shape):
            raise ModelError(f"needs {math.prod(shape)} elements for its {value}.")
        return Value(value.tensor, value.view.reshape(*shape), role, value.shape)

    @property
    def output_tensor(self) -> Tensor:
        if len(self.op.outputs) != 1:
            raise ModelError(f"has {len(self.op.outputs)} outputs, not 1. The file is damaged.")
        return self.op.outputs[0]

    @property
    def declared_shape(self) -> Shape:
        """The output's shape in the file, for an op whose inputs do not settle it."""
        return self.output_tensor.shape

    def output(
        self, shape: Shape, types: Collection[DType], alias: View | None = None, index: int | None = None
    ) -> Value:
        """Claim an output, in new memory or in that of `alias`. Its view has the shape given.

        An op with several outputs gives `index`.
        """
        if index is not None and index >= len(self.op.outputs):
            raise ModelError(f"lacks its output {index}. The file is damaged.")
        tensor = self.output_tensor if index is None else self.op.outputs[index]
        _check_type(tensor, types, "output")
        self.scope.context.settle(tensor, shape, self.origin)
        # Files differ in how they group the same elements, as with dims of 1 or a folded batch.
        if math.prod(shape) != tensor.size:
            raise ModelError(
                f"gives shape {list(shape)}, but its output, {tensor}, has shape {list(tensor.shape)}. "
                "Convert again with fixed shapes."
            )
        if tensor.size == 0 and tensor.shape != (0,):  # that shape passes for an old way to write a scalar
            self.tflm("refuses", "has an empty output, which TFLM takes for a dynamic one.", "Remove the op.")
        value = Value(tensor, self.scope.write(tensor, alias).reshape(*shape), "output", tensor.shape)
        if tensor.quantization and 0 in tensor.quantization.scales and not (alias or tensor.dtype.is_float):
            raise ModelError(f"has a scale of 0 for its {value}. Quantize the model again.")
        return value


def _check_type(tensor: Tensor, types: Collection[DType], role: str) -> None:
    if tensor.dtype not in types:
        raise UnsupportedError(
            f"has {tensor.dtype} for its {role}, {tensor}, where midge takes {_either(types)}. "
            "Convert again to float32, or to int8 with a representative dataset."
        )


def _either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
