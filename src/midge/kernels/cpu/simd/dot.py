"""A convolution of any type, and the dot-product instruction that multiplies it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midge.dtypes import INT8, INT16, INT32, UINT8, Array, DType
from midge.ir import Expr, const, splat
from midge.isa import Simd
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined
from midge.steps import Conv, Pool, Window, WindowAxis

_FEWEST_LANES = 4


@dataclass(frozen=True)
class DotProduct:
    """Each lane of a sum takes a word of 32 bits from the input: four bytes, two int16 or one float32."""

    simd: Simd
    operand: DType
    offset: int  # added to each input on its way to `operand`
    lanes: int
    may_reorder: bool

    @classmethod
    def of(cls, step: Conv, weights: Array, simd: Simd) -> DotProduct:
        dtype = step.input.dtype
        if dtype.is_float:
            width = simd.lanes if step.is_depthwise else 1 << (step.group_outputs - 1).bit_length()
            return cls(simd, dtype, 0, min(max(width, _FEWEST_LANES), simd.lanes), step.may_reorder)
        if dtype.bits == 8 and weights.dtype == np.int8 and simd.byte_operand:
            return cls(simd, simd.byte_operand, simd.byte_operand.min - dtype.min, simd.lanes, True)
        return cls(simd, INT16, 0, simd.lanes, True)

    @property
    def depth(self) -> int:
        """Operands in a word."""
        return 4 // self.operand.size

    @property
    def size(self) -> int:
        """Operands in a vector."""
        return self.lanes * self.depth

    @property
    def saturates(self) -> bool:
        """Whether the instruction saturates, so that each pair of products must fit int16."""
        return self.operand is UINT8 and not self.simd.byte_operand

    def zero(self) -> Expr:
        return splat(const(0, self.operand if self.operand.is_float else INT32), self.lanes)

    def as_operand(self, x: Expr) -> Expr:
        return x.to(self.operand) + self.offset

    def add(self, total: Expr, x: Expr, weights: Expr) -> Expr:
        if self.operand.is_float:
            return (
                self.simd.fused_multiply_add(x, weights, total) if self.may_reorder else total + x * weights
            )
        if self.operand is INT16:
            return total + self.simd.multiply_pairs(x, weights.to(INT16))
        if self.saturates:
            pairs = self.simd.multiply_byte_pairs(x, weights)
            return total + self.simd.multiply_pairs(pairs, splat(const(1, INT16), pairs.lanes))
        return self.simd.dot_bytes(total, x, weights)


@dataclass(frozen=True)
class Geometry:
    """A layer without its constants."""

    batch: int
    window: Window
    inputs: int
    outputs: int
    groups: int
    dtype: DType  # of the input
    dot: DotProduct
    pool: tuple[int, int]  # the rows and columns of sums whose largest is one output

    @property
    def group_inputs(self) -> int:
        return self.inputs // self.groups

    @property
    def group_outputs(self) -> int:
        return self.outputs // self.groups

    @property
    def output_shape(self) -> tuple[int, int]:
        """The rows and columns, after the pool."""
        return self.window.rows.output // self.pool[0], self.window.columns.output // self.pool[1]

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.output_shape)

    @property
    def macs(self) -> int:
        rows, columns = self.window
        pixels, taps = self.batch * rows.output * columns.output, rows.size * columns.size
        return pixels * taps * self.group_inputs * self.outputs


@dataclass(frozen=True)
class SimdConvolution(Convolution):
    """The weights' zero point is taken off them."""

    dot: DotProduct
    pool: tuple[int, int] = (1, 1)

    @classmethod
    def on(cls, simd: Simd, step: Conv) -> SimdConvolution:
        layer = Convolution.of(step)
        dtype, weights = layer.dtype, layer.weights
        if step.accumulator.is_float:
            if not (dtype is step.weights.dtype is step.accumulator and np.isfinite(weights).all()):
                raise Declined("it takes finite float32 weights, which may meet zeros for padding")
        elif dtype not in (INT8, UINT8, INT16) or step.weights.dtype.bits != 8:
            raise Declined(f"it takes no {dtype} with {step.weights.dtype} weights")
        else:
            weights = _centred(weights, step.weights_zero_point)
        layer = cls(step, layer.batch, layer.window, weights, layer.bias, DotProduct.of(step, weights, simd))
        if step.accumulator.size > 4 and layer.largest_sum() > INT32.max:
            raise Declined("its sums may not fit 32 bits")
        return layer

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(
            self.batch, self.window, self.inputs, self.outputs, self.groups, self.dtype, self.dot, self.pool
        )

    def ways_to_multiply(self) -> list[SimdConvolution]:
        """Without a dot instruction, bytes also have a multiply that saturates, but is quicker."""
        dtype = self.dtype
        if self.dot.operand is INT16 and dtype.bits == 8 and self.weights.dtype == np.int8:
            return [self, replace(self, dot=replace(self.dot, operand=UINT8, offset=-dtype.min))]
        return [self]

    def with_pool(self, pool: Pool) -> SimdConvolution:
        """Leaves out the pixels that no window of the pool takes."""
        image = (self.batch, *(slide.output for slide in self.window), self.outputs)
        rows, columns = pool.window
        if columns.input == 1 == image[1]:  # a lone column is taken as a row
            rows, columns = columns, rows
        if image != (pool.input.shape[0], rows.input, columns.input, pool.input.shape[3]):
            raise Declined("the pool sees its output in another shape")
        window = Window(
            *(replace(own, output=its.span) for own, its in zip(self.window, (rows, columns), strict=True))
        )
        return replace(self, window=window, pool=(rows.size, columns.size))

    def with_wide_pixels(self, factor: int) -> SimdConvolution:
        """Treat `factor` neighbouring output pixels as one, so that few channels still fill the lanes."""
        rows, old = self.window
        size = replace(old, output=factor).span
        weights = np.zeros((factor, self.outputs, rows.size, size, self.inputs), self.weights.dtype)
        for pixel in range(factor):
            weights[pixel, :, :, pixel * old.stride :: old.dilation][:, :, : old.size] = self.weights
        columns = WindowAxis(old.input, old.output // factor, size, old.stride * factor, 1, old.padding)
        return replace(
            self,
            window=Window(rows, columns),
            weights=weights.reshape(-1, *weights.shape[2:]),
            bias=np.tile(self.bias, factor),
        )


def _centred(weights: Array, zero_point: int) -> Array:
    """The weights less their zero point: as int8 if they fit, and otherwise as int16."""
    if weights.dtype == np.int8 and not zero_point:
        return weights
    least, most = int(weights.min()) - zero_point, int(weights.max()) - zero_point
    for dtype in (INT8, INT16):
        if dtype.min <= least and most <= dtype.max:
            return np.asarray(weights.astype(dtype.numpy) - np.array(zero_point).astype(dtype.numpy))
    raise Declined("the weights' zero point is too far out")
