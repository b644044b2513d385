"""The analysis of a convolution or a dense layer with constant weights, which every tuned family shares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from midge.dtypes import INT8, INT16, Array, DType
from midge.fixedpoint.formulas import Requantize
from midge.kernels.common.requantize import Requantization
from midge.kernels.kernel import Declined
from midge.steps import Conv, Window, WindowAxis


@dataclass(frozen=True)
class Convolution:
    """A layer as kernels see it. Its geometry and constants may be regrouped, unlike the step's."""

    step: Conv
    batch: int
    window: Window
    weights: Array  # [outputs, rows, columns, inputs of one group]
    bias: Array

    @staticmethod
    def of(step: Conv) -> Convolution:
        dtype, weights = step.input.dtype, step.weights.constant
        bias = step.bias.constant if step.bias else np.zeros(step.output.shape[3])
        if weights is None or bias is None or step.widening:
            raise Declined("the weights or the bias are not constant")
        if not dtype.min <= step.input_zero_point <= dtype.max:
            raise Declined(f"the input's zero point is no {dtype}, so it cannot stand for the padding")
        bias = bias if step.accumulator.is_float else bias.astype(np.int64)
        return Convolution(step, step.input.shape[0], step.window, weights, bias)._with_long_rows()

    @property
    def dtype(self) -> DType:
        return self.step.input.dtype

    @property
    def zero_point(self) -> int:
        return self.step.input_zero_point

    @property
    def inputs(self) -> int:
        return self.step.input.shape[3]

    @property
    def outputs(self) -> int:
        return len(self.weights)

    @property
    def groups(self) -> int:
        return self.step.groups

    @cached_property
    def pixels(self) -> int:
        return self.batch * self.window.rows.output * self.window.columns.output

    @property
    def filters(self) -> Array:
        """The weights as a GEMM takes them: a row of `depth` for each output channel."""
        return self.weights.reshape(self.outputs, -1)

    @property
    def bounding_filters(self) -> Array:
        """For bounds on sums. Those of int16 come near to 32 bits, so they must allow for any update."""
        is_open = self.step.is_updatable and self.dtype is INT16
        return np.full_like(self.filters, INT8.min) if is_open else self.filters

    @property
    def depth(self) -> int:
        return int(self.weights[0].size)

    @cached_property
    def requantization(self) -> Requantization:
        assert isinstance(self.step.epilogue, Requantize)
        positive, negative = (
            half(self.bounding_filters, 0).sum(1, np.int64) for half in (np.maximum, np.minimum)
        )
        low, high = self.dtype.min - self.zero_point, self.dtype.max - self.zero_point
        least, most = positive * low + negative * high, positive * high + negative * low
        return Requantization(self.step.epilogue, self.bias + least, self.bias + most, self.step.is_updatable)

    def largest_sum(self) -> int:
        """A bound on a sum of products of stored inputs, without the bias."""
        return (
            int(np.abs(self.bounding_filters.astype(np.int32)).sum(1, np.int64).max()) << self.dtype.bits - 1
        )

    def folded_bias(self, offset: int = 0) -> Array:
        """The bias for a kernel that multiplies x + offset, and pads x with its zero point."""
        return np.asarray(self.bias - (self.zero_point + offset) * self.filters.sum(1, np.int64))

    def _with_long_rows(self) -> Self:
        """Kernels tile along rows best. A pointwise layer is one long row, and so is a lone column."""
        rows, columns = self.window
        if self.window.is_pointwise:
            return replace(self, batch=1, window=Window.pointwise(self.pixels))
        if (columns.input, columns.output, columns.size, columns.padding) == (1, 1, 1, 0):
            return replace(self, window=Window(WindowAxis(1, 1), rows), weights=self.weights.swapaxes(1, 2))
        return self
