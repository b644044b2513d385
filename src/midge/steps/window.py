"""The geometry that convolutions and pools share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from midge.dtypes import Array

Selection: TypeAlias = tuple[slice, slice, slice]


@dataclass(frozen=True)
class WindowAxis:
    """Along one axis, tap k of output i lies on input i * stride + k * dilation - padding."""

    input: int
    output: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    @classmethod
    def fit(cls, extent: int, size: int, stride: int, dilation: int, same: bool) -> WindowAxis:
        """The axis for SAME padding, or else VALID. The odd cell of an uneven padding goes at the end."""
        reach = (size - 1) * dilation + 1
        output = -(-extent // stride) if same else max(extent - reach + stride, 0) // stride
        padding = max((output - 1) * stride + reach - extent, 0) // 2
        return cls(extent, output, size, stride, dilation, padding)

    @property
    def span(self) -> int:
        """Cells from the first tap of the first output to the last tap of the last."""
        return (self.output - 1) * self.stride + (self.size - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.padding > 0 or self.span > self.input

    def taps_inside(self) -> tuple[Array, Array]:
        """For each output: the first tap that lies inside the input, and how many do."""
        origins = np.arange(self.output) * self.stride - self.padding
        first = np.maximum(-(origins // self.dilation), 0)
        stop = np.minimum(-((origins - self.input) // self.dilation), self.size)
        return first, np.maximum(stop - first, 0)

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap, the outputs for which it lies inside the input, and the inputs that it lies on."""
        first_tap = max(-(((self.output - 1) * self.stride - self.padding) // self.dilation), 0)
        last_tap = min((self.input - 1 + self.padding) // self.dilation, self.size - 1)
        for tap in range(first_tap, last_tap + 1):
            shift = tap * self.dilation - self.padding
            first = max(-(shift // self.stride), 0)
            last = min((self.input - 1 - shift) // self.stride, self.output - 1)
            if first <= last:
                inputs = slice(first * self.stride + shift, last * self.stride + shift + 1, self.stride)
                yield tap, slice(first, last + 1), inputs


class Window(NamedTuple):
    rows: WindowAxis
    columns: WindowAxis

    @classmethod
    def pointwise(cls, pixels: int) -> Window:
        return cls(WindowAxis(1, 1), WindowAxis(pixels, pixels))

    @property
    def is_pointwise(self) -> bool:
        return all(axis == WindowAxis(axis.input, axis.input) for axis in self)

    @property
    def always_meets_input(self) -> bool:
        """False if some output's taps all lie on the padding."""
        return all(axis.taps_inside()[1].all() for axis in self)

    def taps(self) -> Iterator[tuple[int, int, Selection, Selection]]:
        """Each tap in TFLM's order, with its outputs and its inputs as indices into NHWC arrays."""
        every = slice(None)
        for (y, rows, in_rows), (x, columns, in_columns) in itertools.product(*(s.taps() for s in self)):
            yield y, x, (every, rows, columns), (every, in_rows, in_columns)
