"""A model as its file describes it, before any op is interpreted."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from midge import limits
from midge.dtypes import FLOAT32, Array, DType, Shape
from midge.errors import InputError, ModelError


@dataclass(frozen=True, init=False)
class Quantization:
    """real = scale * (integer - zero_point), for a whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int

    def __init__(self, scale: npt.ArrayLike, zero_point: npt.ArrayLike = 0, axis: int = 0) -> None:
        scales = np.ravel(scale).astype(np.float32)  # the precision of the file
        zero_points = np.ravel(zero_point)
        if zero_points.dtype.kind not in "iu":
            raise InputError(f"zero points must be integers, not {zero_points.dtype}")
        if scales.size == 0 or zero_points.size not in (1, scales.size):
            raise InputError(f"{scales.size} scales do not go with {zero_points.size} zero points")
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "zero_points", tuple(np.resize(zero_points, scales.size).tolist()))
        object.__setattr__(self, "axis", axis)

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    def fits(self, shape: Shape) -> bool:
        return not self.per_channel or (0 <= self.axis < len(shape) and shape[self.axis] == len(self.scales))


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blockwise quantization: a scale, and perhaps a zero point, for each block of a tensor."""

    shape: Shape  # of one block
    scales: Array
    zero_points: Array | None = None


@dataclass(eq=False)
class Tensor:
    index: int
    name: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    is_variable: bool = False
    shape_signature: Shape | None = None
    is_sparse: bool = False  # in the file. `data` is dense.
    is_appended: bool = False  # the file holds `data` behind the flatbuffer. The writer puts it inside.
    lacks_zero_point: bool = False  # the file has only the scale. The writer adds a 0.
    blocks: Blocks | None = field(default=None, repr=False)  # in place of `quantization`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def extent(self, axis: int) -> int:
        """0 if there is no such axis."""
        return self.shape[axis] if -self.rank <= axis < self.rank else 0

    @property
    def is_open(self) -> bool:
        """The file leaves its shape open. It has 1 in place of an open dimension, or no rank at all."""
        return -1 in (self.shape_signature or ()) or not self.shape

    @property
    def nbytes(self) -> int:
        """The bytes that it takes at run time. A file may pack it into fewer."""
        return self.size * self.dtype.size

    def __str__(self) -> str:
        return describe_tensor(self.index, self.name)


@dataclass(eq=False)
class Op:
    kind: str  # the schema's name, or "CUSTOM:" and the custom op's name
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # keyed by the schema's field names
    custom_options: bytes = b""
    version: int = 1
    has_appended_options: bool = False  # as `Tensor.is_appended`
    intermediates: Sequence[Tensor] = ()

    def input(self, index: int) -> Tensor:
        """An absent one is empty."""
        return next(filter(None, self.inputs[index : index + 1]), Tensor(-1, "", FLOAT32, (0,)))


@dataclass(eq=False)
class Subgraph:
    name: str = ""
    tensors: list[Tensor] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Signature:
    """The names that a subgraph's inputs and outputs had before conversion."""

    key: str
    subgraph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Graph:
    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    source: str = "model"  # what error messages call it
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""
    archive: bytes = field(default=b"", repr=False)  # the ZIP of labels and the like, behind the model
    structure_read: int | None = None  # a hash of the ops and tensors that `metadata` was written for
    is_resized: bool = False  # an input has another shape than in the file, so no other shape holds

    def public_name(self, tensor: Tensor) -> str:
        """What the signature calls an input or output of the main subgraph, or else its own name."""
        return self._signed_names.get(tensor, tensor.name)

    @cached_property
    def _signed_names(self) -> dict[Tensor, str]:
        pairs = [pair for each in self.signatures for pair in (*each.inputs.items(), *each.outputs.items())]
        return {tensor: name for name, tensor in reversed(pairs)}

    def subgraph_of(self, signature: str | None) -> int:
        subgraphs = {each.key: each.subgraph for each in self.signatures}
        if signature is not None and signature not in subgraphs:
            keys = ", ".join(map(repr, subgraphs)) or "none"
            raise InputError(f"{self.source}: the model has no signature {signature!r}. It has {keys}.")
        return 0 if signature is None else subgraphs[signature]

    def resize_inputs(self, subgraph: int, shapes: Mapping[str, Sequence[int]]) -> None:
        inputs = self.subgraphs[subgraph].inputs
        named = {tensor.name: tensor for tensor in inputs} | {self.public_name(t): t for t in inputs}
        named |= {f"#{position}": tensor for position, tensor in enumerate(inputs)}
        for name, shape in shapes.items():
            if name not in named:
                names = ", ".join(repr(self.public_name(tensor)) for tensor in inputs) or "none"
                raise InputError(f"{self.source}: the model has no input {name!r}. It has {names}.")
            self._resize(named[name], shape, f"{self.source}: input {name!r}")

    def _resize(self, tensor: Tensor, shape: Sequence[int], label: str) -> None:
        if not isinstance(shape, Iterable) or not all(isinstance(n, Integral) and n > 0 for n in shape):
            raise InputError(f"{label} needs a shape of whole numbers above 0, not {shape!r}.")
        shape = tuple(map(int, shape))
        if tensor.shape and len(shape) != tensor.rank:  # a file gives an unknown rank as a scalar
            pattern = list(tensor.shape_signature or tensor.shape)
            raise InputError(f"{label} needs {tensor.rank} numbers, as in {pattern}, not {list(shape)}.")
        try:
            check_shape(shape, tensor.dtype, label)
        except ModelError as error:
            raise InputError(str(error)) from None
        self.is_resized |= shape != tensor.shape
        tensor.shape = shape


def check_shape(shape: Shape, dtype: DType, label: str) -> None:
    limits.RANK.check(len(shape), f"{label} has rank {len(shape)}")
    if any(extent < 0 for extent in shape):
        raise ModelError(f"{label} has shape {list(shape)}. Convert again with fixed sizes.")
    size = math.prod(extent or 1 for extent in shape) * dtype.size
    limits.TENSOR_BYTES.check(size, f"{label} has shape {list(shape)} and so {size:,} bytes")


def describe_tensor(index: int, name: str) -> str:
    return f"tensor {index} ({name!r})" if name else f"tensor {index}"
