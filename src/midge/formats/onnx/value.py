"""An ONNX tensor: a TFLite tensor, seen through a layout. Arithmetic on values emits ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from midge.dtypes import Array, DType, Shape
from midge.errors import UnsupportedError
from midge.formats.onnx.layout import Layout, inverse, permuted
from midge.formats.onnx.network import Network
from midge.graph import Tensor

_MAX_SPREAD = 2**20  # elements over which a constant is spread, to follow another value's layout


@dataclass(frozen=True, eq=False)
class Value:
    net: Network
    tensor: Tensor
    layout: Layout
    element: int = 0  # ONNX's number for its type, which may be wider than the tensor's
    codes: Tensor | None = None  # if ONNX has 8 or 16-bit integers here. `tensor` holds what they stand for.
    parts: tuple[Value, ...] = ()  # if it stands for the sequence that it was split into

    @classmethod
    def of(cls, net: Network, tensor: Tensor, order: Sequence[int] | None = None) -> Value:
        """`order` lists the ONNX axes as the tensor has them."""
        value = cls(net, tensor, Layout.dense(tensor.shape))
        return value if order is None else value.transpose(inverse(order))

    @classmethod
    def constant(cls, net: Network, data: npt.ArrayLike, steps: Array | None = None) -> Value:
        return cls.of(net, net.constant(data, steps))

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def is_constant(self) -> bool:
        return self.tensor.data is not None

    @property
    def data(self) -> Array:
        if self.tensor.data is None:
            raise UnsupportedError("weights or settings that are computed at run time")
        return self.layout.read(self.tensor.data)

    @property
    def order(self) -> list[int]:
        """The order of axes that costs least to lay it out in."""
        return self.layout.order_in(self.tensor.shape)

    def axis(self, axis: int) -> int:
        return range(self.rank)[axis]

    def reshape(self, *shape: int) -> Value:
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"cannot reshape {list(self.shape)} to {list(shape)}")
        return replace(self, layout=Layout(shape, self.layout.runs))

    def with_rank(self, rank: int) -> Value:
        return self.reshape(*[1] * (rank - self.rank), *self.shape)

    def transpose(self, order: Sequence[int]) -> Value:
        if sorted(order) != list(range(self.rank)):
            raise ValueError(f"{list(order)} is not an order of {self.rank} axes")
        if layout := self.layout.transposed(order):
            return replace(self, layout=layout)
        return replace(self, tensor=self.laid(), layout=Layout.dense(self.shape)).transpose(order)

    def swap(self, a: int, b: int) -> Value:
        order = list(range(self.rank))
        order[a], order[b] = order[b], order[a]
        return self.transpose(order)

    def laid(self, order: Sequence[int] | None = None) -> Tensor:
        """A tensor that has the axes in this order, or in ONNX's."""
        value = self if order is None else self.transpose(order)
        return self.net.arranged(value.tensor, value.layout)

    def holding(self, tensor: Tensor) -> Value:
        """Other elements in the same layout."""
        return Value(self.net, tensor, self.layout)

    def rearranged(self, move: Callable[[Array], Array]) -> Value:
        """A constant with its elements moved. If it was quantized, each keeps its scale."""
        steps = self.net.steps.get(self.tensor)
        moved = None if steps is None else move(self.layout.read(steps))
        return Value.constant(self.net, move(self.data), moved)

    def cast(self, dtype: DType) -> Value:
        return self.holding(self.net.cast(self.tensor, dtype))

    def apply(
        self, kind: str, *others: Value | npt.ArrayLike, dtype: DType | None = None, **options: Any
    ) -> Value:
        """An elementwise op, with broadcasting, in the layout of its largest operand."""
        values = [self, *map(self.like, others)]
        shape = np.broadcast_shapes(*(value.shape for value in values))
        values = [value.with_rank(len(shape)) for value in values]
        lead = max(values, key=lambda value: (not value.is_constant, value.size, not value.layout.is_dense))
        if lead.shape == shape and None not in (tensors := [value._beside(lead) for value in values]):
            operands = [tensor for tensor in tensors if tensor]
            return lead.holding(self.net.emit(kind, operands, lead.tensor.shape, dtype, **options))
        order = lead.order
        operands = [value.laid(order) for value in values]
        return Value.of(
            self.net, self.net.emit(kind, operands, permuted(shape, order), dtype, **options), order
        )

    def like(self, other: Value | npt.ArrayLike) -> Value:
        """Numbers become a constant of this value's type."""
        return (
            other
            if isinstance(other, Value)
            else Value.constant(self.net, np.asarray(other, self.dtype.numpy))
        )

    def _beside(self, lead: Value) -> Tensor | None:
        """This value as an operand for the tensor of `lead`, if that takes no transposing."""
        stored = lead.tensor.shape
        if self.layout == lead.layout:
            return self.net.reshaped(self.tensor, stored)
        if not self.is_constant:
            return None
        if self.size == 1:
            return self.net.reshaped(self.tensor, ())
        if lead.size > _MAX_SPREAD:
            return None

        def spread(array: Array) -> Array:
            return lead.layout.write(np.broadcast_to(array, lead.shape)).reshape(stored)

        whole = spread(self.data)
        kept = tuple(
            slice(1 if (whole == whole.take([0], axis)).all() else None) for axis in range(whole.ndim)
        )
        if whole[kept].size > self.size:
            return None
        return self.rearranged(lambda array: spread(array)[kept].copy()).tensor

    def __add__(self, other: Value | npt.ArrayLike) -> Value:
        return self.apply("ADD", other)

    def __sub__(self, other: Value | npt.ArrayLike) -> Value:
        return self.apply("SUB", other)

    def __mul__(self, other: Value | npt.ArrayLike) -> Value:
        return self if isinstance(other, float) and other == 1 else self.apply("MUL", other)

    def __truediv__(self, other: Value | npt.ArrayLike) -> Value:
        return self.apply("DIV", other)
