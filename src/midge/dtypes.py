"""Element types, shared by tensors and by the IR."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    numpy: np.dtype[Any]
    bits: int

    @property
    def size(self) -> int:
        """Bytes that one element takes at run time."""
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.numpy.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.numpy.kind == "i"

    @cached_property
    def min(self) -> Any:
        """The lowest finite value."""
        if self.is_float:
            return float(np.finfo(self.numpy).min)
        return -(1 << (self.bits - 1)) if self.is_signed else 0

    @cached_property
    def max(self) -> Any:
        """The highest finite value."""
        if self.is_float:
            return float(np.finfo(self.numpy).max)
        return (1 << (self.bits - self.is_signed)) - 1

    @property
    def storage(self) -> DType:
        """The type that kernels see: a packed type gets a whole byte, and float16 and complex64 are bits."""
        return {INT2: INT8, INT4: INT8, UINT4: UINT8, FLOAT16: UINT16, COMPLEX64: UINT64}.get(self, self)

    @property
    def is_packed(self) -> bool:
        """A file holds several elements in each byte."""
        return self in (INT2, INT4, UINT4)

    def holds(self, values: Array) -> bool:
        """Whether each value is an integer in this type's range."""
        return bool(np.all((values >= self.min) & (values <= self.max) & (values == np.trunc(values))))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Types are compared by identity, so a pickle names this module's constant."""
        return self.name.upper() if self.name.upper() in globals() else (opaque, (self.name,))


def _like_numpy(name: str) -> DType:
    return DType(name, np.dtype(name), 8 * np.dtype(name).itemsize)


BOOL = DType("bool", np.dtype(bool), 1)
INT2 = DType("int2", np.dtype(np.int8), 2)
INT4 = DType("int4", np.dtype(np.int8), 4)
UINT4 = DType("uint4", np.dtype(np.uint8), 4)
INT8, INT16, INT32, INT64 = map(_like_numpy, ("int8", "int16", "int32", "int64"))
UINT8, UINT16, UINT32, UINT64 = map(_like_numpy, ("uint8", "uint16", "uint32", "uint64"))
FLOAT16, FLOAT32, FLOAT64 = map(_like_numpy, ("float16", "float32", "float64"))
COMPLEX64 = _like_numpy("complex64")
RESOURCE = DType("resource", np.dtype(np.int32), 32)

# Counts and offsets in generated code. They never overflow, so each target picks their width.
INDEX = DType("index", np.dtype(np.int64), 64)

# Those that a model's inputs and outputs may have.
NUMERIC_TYPES = (
    *(INT4, INT8, INT16, INT32, INT64),
    *(UINT8, UINT16, UINT32, UINT64),
    *(FLOAT16, FLOAT32, FLOAT64, BOOL),
)
DATA_TYPES = (*NUMERIC_TYPES, INT2, UINT4, COMPLEX64)
TENSOR_TYPES = {dtype.name: dtype for dtype in (*DATA_TYPES, RESOURCE)}


def dtype_of(array: Array) -> DType:
    return _of_numpy(array.dtype)


@cache
def _of_numpy(dtype: np.dtype[Any]) -> DType:
    return TENSOR_TYPES[dtype.name]  # NumPy spells the name out anew each time


def opaque(name: str) -> DType:
    """A type that a file may name but no op takes, such as string."""
    return DType(name, np.dtype(np.uint8), 8)
