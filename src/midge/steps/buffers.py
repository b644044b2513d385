"""Where values live, and strided ways of looking at them."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from midge.dtypes import Array, DType, Shape, dtype_of


class Storage(enum.Enum):
    CONSTANT = enum.auto()
    STATE = enum.auto()  # lasts from one inference to the next
    ARENA = enum.auto()  # its bytes serve others before its first use and after its last


@dataclass(eq=False)
class Buffer:
    name: str
    dtype: DType
    size: int
    storage: Storage = Storage.ARENA
    data: Array | None = field(default=None, repr=False)  # flat, for a constant

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape  # in elements, as is the offset
    offset: int = 0

    @classmethod
    def new(cls, name: str, dtype: DType, shape: Shape, storage: Storage = Storage.ARENA) -> View:
        return cls(Buffer(name, dtype.storage, math.prod(shape), storage), shape, dense_strides(shape))

    @classmethod
    def of(cls, name: str, data: Array) -> View:
        dtype = dtype_of(data).storage
        buffer = Buffer(name, dtype, data.size, Storage.CONSTANT, data.ravel().view(dtype.numpy))
        return cls(buffer, data.shape, dense_strides(data.shape))

    @classmethod
    def whole(cls, buffer: Buffer) -> View:
        return cls(buffer, (buffer.size,), (1,))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        expected = dense_strides(self.shape)
        return all(n <= 1 or a == b for n, a, b in zip(self.shape, self.strides, expected, strict=True))

    @property
    def is_whole_tensor(self) -> bool:
        """Whether it is all of a buffer in the arena, in order, and not empty."""
        return self.buffer.storage is Storage.ARENA and self.is_dense and 0 < self.size == self.buffer.size

    @property
    def ends(self) -> tuple[int, int]:
        """How far its lowest and its highest element lie from its first, if it has any."""
        spans = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)

    @property
    def constant(self) -> Array | None:
        return None if self.buffer.data is None else self.within(self.buffer.data)

    def within(self, flat: Array) -> Array:
        """This view as a NumPy array, over the flat array that stands for its buffer."""
        strides = [stride * flat.itemsize for stride in self.strides]
        if self.size == 0:
            return np.empty(self.shape, flat.dtype)
        return np.ndarray(self.shape, flat.dtype, flat.data, self.offset * flat.itemsize, strides)

    def reshape(self, *shape: int) -> View:
        assert self.is_dense and math.prod(shape) == self.size
        return replace(self, shape=shape, strides=dense_strides(shape))

    def transpose(self, *order: int) -> View:
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> View:
        strides = tuple(0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(strides)) + strides)

    def region(self, start: Sequence[int], shape: Shape) -> View:
        skipped = sum(index * stride for index, stride in zip(start, self.strides, strict=True))
        return replace(self, shape=shape, offset=self.offset + skipped)

    def along(self, axis: int, indices: range) -> View:
        """The view of only these indices of one axis. They may skip, or run backwards."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(indices)
        strides[axis] *= indices.step if len(indices) > 1 else 1
        skipped = indices.start * self.strides[axis] if indices else 0
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + skipped)

    def at(self, axis: int, index: int) -> View:
        """The view of one index of an axis, without that axis."""
        shape, strides = (values[:axis] + values[axis + 1 :] for values in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset + index * self.strides[axis])

    def expanded(self, axis: int, extent: int = 1) -> View:
        """The view with a new axis, along which it repeats."""
        shape, strides = self.shape, self.strides
        return replace(
            self, shape=(*shape[:axis], extent, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:])
        )


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
