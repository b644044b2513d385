"""Formulas that several ops share, or that tuned kernels know by name and may compute another way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from midge.dtypes import FLOAT32, INT32, INT64, UINT8, Array, DType
from midge.fixedpoint.rounding import (
    multiply_by_quantized_multiplier,
    multiply_by_quantized_multiplier_int64,
    multiply_by_quantized_multiplier_once,
    round_to_int32,
)
from midge.fixedpoint.scales import Multiplier
from midge.ir import Expr, clamp, select, setting, table

# Given a name and an array with one value for each channel, reads the channel at hand.
ChannelReader: TypeAlias = Callable[[str, Array], Expr]


class Epilogue(Protocol):
    """Turns the sum for an output channel into the stored value."""

    def __call__(self, total: Expr, per_channel: ChannelReader, /) -> Expr: ...


def apply_multiplier(
    x: Expr, multiplier: Multiplier, prefix: str = "", per_channel: ChannelReader | None = None
) -> Expr:
    def read(name: str, values: Array) -> Expr:
        if per_channel is None or values.size == 1:
            return setting(prefix + name, values.item(), INT32)
        return per_channel(prefix + name, values).to(INT32)

    mantissa, shift = read("multiplier", multiplier.mantissa), read("shift", multiplier.shift)
    if x.dtype is INT64:
        return multiply_by_quantized_multiplier_int64(x, mantissa, shift)
    return (
        multiply_by_quantized_multiplier_once if multiplier.rounds_once else multiply_by_quantized_multiplier
    )(x, mantissa, shift)


@dataclass(frozen=True)
class Clamp:
    """A fused activation, and the conversion to the output's type."""

    low: float
    high: float
    dtype: DType

    @classmethod
    def full(cls, dtype: DType) -> Clamp:
        return cls(dtype.min, dtype.max, dtype)

    def __call__(self, x: Expr, per_channel: ChannelReader | None = None) -> Expr:
        return clamp(x, setting("low", self.low, x.dtype), setting("high", self.high, x.dtype)).to(self.dtype)


@dataclass(frozen=True)
class Requantize:
    """Brings an integer sum to an output's scale, zero point and range."""

    multiplier: Multiplier
    zero_point: int
    clamp: Clamp

    def __call__(self, total: Expr, per_channel: ChannelReader | None = None) -> Expr:
        scaled = apply_multiplier(total, self.multiplier, per_channel=per_channel)
        return self.clamp(scaled + setting("output_zero_point", self.zero_point, INT32))


@dataclass(frozen=True)
class Centre:
    """A quantized value less its zero point, in int32."""

    zero_point: int
    name: str = "input"

    def __call__(self, x: Expr) -> Expr:
        return x.to(INT32) - setting(f"{self.name}_zero_point", self.zero_point, INT32)


@dataclass(frozen=True)
class Product:
    """The product of an element of each of two matrices."""

    zero_points: tuple[int, int]
    accumulator: DType

    def __call__(self, a: Expr, b: Expr) -> Expr:
        if self.accumulator.is_float:
            return a * b
        left, right = Centre(self.zero_points[0], "left"), Centre(self.zero_points[1], "right")
        return left(a).to(self.accumulator) * right(b).to(self.accumulator)


@dataclass(frozen=True)
class Quantize:
    """Quantizes float32 to integers, with one scale."""

    scale: float
    zero_point: int
    dtype: DType

    def __call__(self, x: Expr) -> Expr:
        scale = setting("scale", self.scale, FLOAT32)
        return quantize(x, scale, setting("zero_point", self.zero_point, INT32), self.dtype)


def quantize(x: Expr, scale: Expr, zero_point: Expr, dtype: DType) -> Expr:
    """TFLM leaves NaN and quotients past int32 undefined. Here NaN is zero, and the others saturate."""
    quotient = x / scale  # multiplying by the reciprocal would round some ties otherwise
    low, high = ((end - zero_point).to(FLOAT32) for end in (dtype.min, dtype.max))
    steps = clamp(select(quotient.equals(quotient), quotient, 0), low, high)
    return (round_to_int32(steps) + zero_point).to(dtype.storage)


@dataclass(frozen=True)
class ScaledSum:
    """Adds or subtracts two quantized values: each is shifted up and brought to a common scale first."""

    zero_points: tuple[int, int]
    multipliers: tuple[Multiplier, Multiplier]
    output: Requantize
    subtracts: bool = False

    @staticmethod
    def headroom(dtype: DType) -> int:
        return 20 if dtype.bits == 8 else 15

    def __call__(self, a: Expr, b: Expr) -> Expr:
        return self.output(self.total(a, b))

    def total(self, a: Expr, b: Expr) -> Expr:
        first, second = (
            apply_multiplier(Centre(zero_point, name)(x) << self.headroom(x.dtype), multiplier, f"{name}_")
            for name, x, zero_point, multiplier in zip(
                "ab", (a, b), self.zero_points, self.multipliers, strict=True
            )
        )
        return first - second if self.subtracts else first + second


@dataclass(frozen=True)
class ScaledProduct:
    """Multiplies two quantized values."""

    zero_points: tuple[int, int]
    output: Requantize

    def __call__(self, a: Expr, b: Expr) -> Expr:
        return self.output(self.total(a, b))

    def total(self, a: Expr, b: Expr) -> Expr:
        return Centre(self.zero_points[0], "a")(a) * Centre(self.zero_points[1], "b")(b)


@dataclass(frozen=True, eq=False)
class Lookup:
    """Any function of one byte, as its results for each of `inputs`."""

    results: Array

    @staticmethod
    def inputs(dtype: DType) -> Array:
        return np.arange(256, dtype=np.uint8).view(dtype.numpy)

    def __call__(self, x: Expr) -> Expr:
        return table("results", self.results)[x.to(UINT8).to(INT32)]
