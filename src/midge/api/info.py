"""What a loaded model tells about its tensors, its kernels, and TFLM."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from midge import steps
from midge.dtypes import Array, DType, Shape
from midge.errors import InputError, ModelError
from midge.fixedpoint.formulas import quantize
from midge.formats.tflite.metadata import Normalization
from midge.graph import Graph, Quantization, Tensor
from midge.ir import evaluate


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output."""

    name: str  # in the model's signature, if it has one
    tensor_name: str
    shape: Shape
    quantization: Quantization | None
    _type: DType = field(repr=False)
    # What api/ports.py finds: a float input as its QUANTIZE leaves it, and the op that computes an output.
    _quantized: TensorInfo | None = field(default=None, repr=False, compare=False)
    _normalization: Normalization | None = field(default=None, repr=False, compare=False)
    _metadata: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)  # midge's own
    _last_op: str = field(default="", repr=False, compare=False)

    @classmethod
    def _of(cls, tensor: Tensor, graph: Graph) -> TensorInfo:
        quantization = None if tensor.dtype.is_float else tensor.quantization
        if quantization and not quantization.fits(tensor.shape):
            raise ModelError(
                f"{graph.source}: {tensor} has scales that do not fit its shape. Convert it again."
            )
        return cls(graph.public_name(tensor), tensor.name, tensor.shape, quantization, tensor.dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.numpy

    def quantize(self, values: npt.ArrayLike) -> Array:
        """Real values as this tensor's type, rounded as a QUANTIZE op rounds them."""
        with np.errstate(over="ignore"):
            if self._type.is_float:
                return np.asarray(values, self.dtype)
            reals = np.asarray(values, np.float32)
        if self.quantization is None or self._type.bits > 16:
            raise InputError(f"{self} is not quantized to 16 bits or fewer, so it takes only its own type.")
        return evaluate(partial(quantize, dtype=self._type), reals, *self._parameters(self.quantization))

    def dequantize(self, values: npt.ArrayLike) -> Array:
        """The real values that this tensor's integers stand for. Without a scale, the values as they are."""
        if self.quantization is None:
            return np.asarray(values)
        scales, zero_points = self._parameters(self.quantization)
        return np.asarray((np.asarray(values, np.float64) - zero_points) * scales, np.float32)

    def _parameters(self, quantization: Quantization) -> tuple[Array, Array]:
        shape = (-1,) + (1,) * (len(self.shape) - quantization.axis - 1) if quantization.per_channel else ()
        scales, zero_points = np.array(quantization.scales, np.float32), np.array(quantization.zero_points)
        return scales.reshape(shape), zero_points.astype(np.int32).reshape(shape)

    def __str__(self) -> str:
        return f"{self.name!r} ({self._type}{list(self.shape)})"


@dataclass(frozen=True)
class KernelInfo:
    """How one op is run."""

    subgraph: int
    index: int
    op: str
    kernels: tuple[str, ...]  # none for an op that takes no code, such as RESHAPE
    declined: dict[str, str]  # the reason of each tuned kernel that would not take it


@dataclass(frozen=True)
class Finding:
    """A place where TFLM would not do what midge does. The first three are None for the whole model."""

    subgraph: int | None
    index: int | None
    op: str | None
    verdict: steps.Verdict  # TFLM "refuses" the model, "aborts", or is "wrong"
    cause: str  # a phrase that follows the op's name
    remedy: str
    build: steps.Build | None = None  # "CMSIS-NN" or "esp-nn" if it holds only with those kernels
    repair: str | None = None  # the name of the rewrite with which `midge convert` cures it, if one does

    @classmethod
    def _of(cls, finding: steps.Finding) -> Finding:
        op, what = finding.origin, (finding.verdict, finding.cause, finding.remedy, finding.build)
        return cls(op.subgraph, op.index, op.kind, *what) if op else cls(None, None, None, *what)

    def __str__(self) -> str:
        where = steps.Origin(self.subgraph or 0, self.index or 0, self.op) if self.op else "the model"
        return f"{where} {self.cause.rstrip('.')}. {self.remedy}"
