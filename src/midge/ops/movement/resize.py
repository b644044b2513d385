"""Ops that resample an NHWC image. Where each row and column comes from is worked out at load."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, DType
from midge.errors import ModelError
from midge.ir import Expr, clamp, select
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.indices import aligned, fixed_integers, moved_input, places_along
from midge.ops.common.node import Node, Value
from midge.steps import Block, Formula, Indexed, IndexedMap, View

_FRACTION_BITS = 10
_ONE = 1 << _FRACTION_BITS
_MOST_DRIFT = 1 / 8  # of a pixel
_IN_FLOATS = "Keep this op in float32."


@dataclass(frozen=True)
class _Sampling:
    """Where the outputs lie among the inputs, along one axis."""

    inputs: int
    outputs: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def ratio(self) -> tuple[int, int]:
        ends = int(self.align_corners and self.outputs > 1)
        return self.inputs - ends, self.outputs - ends

    def real_places(self) -> Array:
        """Where each output, or its centre, lies in the input's coordinates."""
        numerator, denominator = map(np.float32, self.ratio)
        places = places_along(self.outputs).astype(np.float32) + np.float32(self.half_pixel_centers / 2)
        return np.asarray(places * (numerator / denominator))

    def nearest(self) -> Array:
        return np.floor(self.real_places().astype(np.float64) + self.align_corners / 2)

    def real_neighbours(self) -> tuple[Array, Array, Array]:
        """The input before each output, the one after, and the weight of the latter."""
        places = self.real_places() - np.float32(self.half_pixel_centers / 2)
        low = np.floor(places).clip(min=0)
        return low, np.ceil(places), places - low

    @property
    def fixed_stride(self) -> int:
        numerator, denominator = self.ratio
        return (numerator * _ONE + denominator // 2) // denominator

    def drift(self) -> float:
        """The pixels by which rounding that stride moves the last output's place."""
        numerator, denominator = self.ratio
        return abs(self.fixed_stride / _ONE - numerator / denominator) * (self.outputs - 1)

    def fixed_neighbours(self) -> tuple[Array, Array, Array]:
        step = self.fixed_stride
        places = places_along(self.outputs).astype(np.int64) * step + self.half_pixel_centers * (
            step // 2 - _ONE // 2
        )
        places = places.clip(min=0)
        return places // _ONE, -(-places // _ONE), (places % _ONE).astype(np.int16)


def nearest_neighbor(node: Node) -> Block:
    x, output, samplings = _operands(node, (FLOAT32, INT8, INT16))
    return [IndexedMap(Indexed(output), [_pixels(x, *(each.nearest() for each in samplings))])]


def bilinear(node: Node) -> Block:
    """TFLM and LiteRT blend signed integers in fixed point. LiteRT blends uint8 as floats."""
    node.input(0, (FLOAT32, INT8, INT16, UINT8))
    x, output, samplings = _operands(node, (FLOAT32, INT8))
    if samplings[0].align_corners and samplings[0].half_pixel_centers:
        raise ModelError("has both align_corners and half_pixel_centers, which exclude each other.")
    is_fixed = x.dtype.is_signed
    (top, bottom, down), (left, right, across) = (
        each.fixed_neighbours() if is_fixed else each.real_neighbours() for each in samplings
    )
    if top.max() >= x.shape[1] or left.max() >= x.shape[2]:
        node.tflm("wrong", "enlarges so much that TFLM reads past the image's edge.", _IN_FLOATS)
    elif x.dtype is INT8 and (drift := max(each.drift() for each in samplings)) > _MOST_DRIFT:
        cause = f"has a stride that TFLM and midge round, so its last samples lie {drift:.2f} pixels off."
        node.tflm("wrong", cause, _IN_FLOATS)
    corners = [_pixels(x, rows, columns) for columns in (left, right) for rows in (top, bottom)]
    weights = [Indexed(aligned(View.of("weights", w), axis, 4)) for axis, w in ((1, down), (2, across))]
    blend = _fixed_blend(x.dtype, node.rounds_once) if is_fixed else _real_blend
    return [IndexedMap(Indexed(output), corners + weights, blend)]


def _real_blend(a: Expr, b: Expr, c: Expr, d: Expr, down: Expr, across: Expr) -> Expr:
    up, back, dtype = 1 - down, 1 - across, a.dtype
    a, b, c, d = (corner.to(FLOAT32) for corner in (a, b, c, d))
    total = a * up * back + b * down * back + c * up * across + d * down * across
    return total + 0.0 if dtype.is_float else clamp(total + 0.5, dtype.min, dtype.max).to(INT32).to(dtype)


def _fixed_blend(dtype: DType, rounds_once: bool) -> Formula:
    wide, bits = INT32 if dtype is INT8 else INT64, 2 * _FRACTION_BITS

    def between(a: Expr, b: Expr, weight: Expr) -> Expr:
        return a * _ONE + (b - a) * weight

    def blend(*values: Expr) -> Expr:
        a, b, c, d, down, across = (value.to(wide) for value in values)
        total = between(between(a, b, down), between(c, d, down), across)
        if not rounds_once:  # ties go away from zero, not up
            total = select(total < 0, total - 1, total)
        return ((total + (1 << bits - 1)) >> bits).to(dtype)

    return blend


def _operands(node: Node, tflm_types: Collection[DType]) -> tuple[Value, View, list[_Sampling]]:
    x, size = moved_input(node, tflm_types), fixed_integers(node, 1, "size", 2)
    if len(x.shape) != 4 or min(*x.shape, *size) < 1:
        raise ModelError(f"cannot resize its {x} to {size}.")
    output = node.output((x.shape[0], *size, x.shape[3]), [x.dtype])
    options = node.option("align_corners", False), node.option("half_pixel_centers", False)
    return x, output.view, [_Sampling(*extents, *options) for extents in zip(x.shape[1:3], size, strict=True)]


def _pixels(x: Value, rows: Array, columns: Array) -> Indexed:
    indices = [
        aligned(
            View.of("places", places.astype(np.int64).clip(0, x.shape[axis] - 1).astype(np.int32)), axis, 4
        )
        for axis, places in ((1, rows), (2, columns))
    ]
    return Indexed(replace(x.view, shape=(x.shape[0], 1, 1, x.shape[3])), indices, x.view.strides[1:3])


OPS = {
    "RESIZE_NEAREST_NEIGHBOR": OpDef(nearest_neighbor, max_inputs=2, copies=FIRST),
    "RESIZE_BILINEAR": OpDef(bilinear, max_inputs=2, copies=FIRST),
}
