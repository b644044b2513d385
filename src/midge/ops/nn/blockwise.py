"""Weights with a scale for each block of a row, as ai-edge-quantizer makes them."""

import math
from dataclasses import dataclass

import numpy as np

from midge.dtypes import Array, Shape
from midge.errors import ModelError
from midge.ops.common.node import Node, Value


@dataclass(frozen=True)
class BlockScales:
    """A scale for each block. Its arrays have the tensor's axes, but count blocks along the last."""

    scales: Array  # float32
    zero_points: Array  # int32
    size: int  # of a block

    @classmethod
    def of(cls, node: Node, weights: Value) -> "BlockScales":
        blocks, shape = weights.tensor.blocks, weights.shape
        assert blocks
        if (
            len(blocks.shape) != len(shape)
            or not weights.view.size
            or any(size < 1 or extent % size for extent, size in zip(shape, blocks.shape, strict=True))
        ):
            raise ModelError(f"cannot cut its {weights} into blocks of {list(blocks.shape)}.")
        node.tflm("refuses", "has blockwise scales.", "Quantize it with one scale for each output channel.")
        zero_points = (
            np.zeros((1,) * len(shape), np.int32) if blocks.zero_points is None else blocks.zero_points
        )
        if blocks.scales.dtype.kind != "f" or zero_points.dtype.kind not in "iu":
            raise ModelError(f"needs float scales and integer zero points for its {weights}.")
        with np.errstate(all="ignore"):
            scales = _for_each_row(blocks.scales.astype(np.float32), blocks.shape, weights)
        node.scope.context.count_constant((weights.tensor, "scales"), 2 * scales.nbytes)
        return cls(
            scales, _for_each_row(zero_points.astype(np.int32), blocks.shape, weights), blocks.shape[-1]
        )

    @property
    def grouped(self) -> Shape:
        """The tensor's shape, with its last axis cut into blocks."""
        return (*self.scales.shape, self.size)


def _for_each_row(values: Array, block: Shape, weights: Value) -> Array:
    """A file may give one value for all the blocks along an axis, and a block may span rows."""
    counts = tuple(extent // size for extent, size in zip(weights.shape, block, strict=True))
    if values.size == math.prod(counts):
        values = values.reshape(counts)
    if values.ndim != len(counts) or any(n not in (1, c) for n, c in zip(values.shape, counts, strict=True)):
        raise ModelError(
            f"has {values.size} scales or zero points, which do not fit the blocks of its {weights}."
        )
    values = np.broadcast_to(values, counts)
    for axis, size in enumerate(block[:-1]):
        values = values.repeat(size, axis)
    return np.ascontiguousarray(values)
