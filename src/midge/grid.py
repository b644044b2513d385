"""The real values that a quantized activation can hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from midge.dtypes import INT8, INT16, UINT8, DType
from midge.graph import Quantization, Tensor

_LEAST_SCALE = float(np.finfo(np.float32).tiny)
_LITTLE_USED = 1 / 4  # of a range
_OVERSHOOT = 0.01  # of a range, which its rounding to whole steps can account for


class Span(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}"


@dataclass(frozen=True)
class Grid:
    dtype: DType
    scale: float
    zero_point: int

    @classmethod
    def of(cls, tensor: Tensor) -> Grid | None:
        """None unless the tensor has one scale, and a type that QUANTIZE can make from floats."""
        quantization = tensor.quantization
        if not quantization or quantization.per_channel or tensor.dtype not in (INT8, UINT8, INT16):
            return None
        (scale,), (zero_point,) = quantization.scales, quantization.zero_points
        return cls(tensor.dtype, scale, zero_point) if scale > 0 else None

    @classmethod
    def calibrated(cls, dtype: DType, span: Span) -> Grid:
        """A grid as converters make one: it holds 0 exactly, and 16 bits are symmetric about 0."""
        low, high = min(span.low, 0), max(span.high, 0)
        if dtype is INT16:
            return cls(dtype, max(-low / dtype.max, high / dtype.max, _LEAST_SCALE), 0)
        scale = max((high - low) / (dtype.max - dtype.min), _LEAST_SCALE)
        return cls(dtype, scale, dtype.min - round(low / scale))

    @property
    def span(self) -> Span:
        return Span(*((end - self.zero_point) * self.scale for end in (self.dtype.min, self.dtype.max)))

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, self.zero_point)

    def clips(self, values: Span) -> bool:
        slack = _OVERSHOOT * self.span.width
        return values.low < self.span.low - slack or values.high > self.span.high + slack

    def is_coarse_for(self, values: Span) -> bool:
        return self.calibrated(self.dtype, values).scale < _LITTLE_USED * self.scale


def is_quantized(tensor: Tensor) -> bool:
    return bool(tensor.quantization) and not tensor.dtype.is_float
