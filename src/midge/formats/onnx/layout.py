"""Where the elements of an ONNX tensor lie in the TFLite tensor that stores them.

Transposing or reshaping changes only this description. Data moves when an op needs an order that the storage
does not have. So NCHW tensors stay stored as NHWC from one convolution to the next, and transposes cancel.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from midge.dtypes import Array, Shape


class Run(NamedTuple):
    """One of the nested loops that visit the storage in ONNX's order."""

    size: int
    stride: int


@dataclass(frozen=True)
class Layout:
    shape: Shape
    runs: tuple[Run, ...]  # outermost first, and as few as can be

    @classmethod
    def dense(cls, shape: Shape) -> Layout:
        return cls.of(shape, [Run(math.prod(shape), 1)])

    @classmethod
    def of(cls, shape: Shape, runs: Iterable[Run]) -> Layout:
        merged: list[Run] = []
        for size, stride in runs:
            if merged and merged[-1].stride == size * stride:
                merged[-1] = Run(merged[-1].size * size, stride)
            elif size > 1:
                merged.append(Run(size, stride))
        return cls(shape, tuple(merged))

    @property
    def is_dense(self) -> bool:
        return len(self.runs) <= 1

    @property
    def stored_sizes(self) -> Shape:
        return tuple(run.size for run in outermost_first(self.runs))

    @property
    def permutation(self) -> list[int]:
        """The transposition that takes `stored_sizes` to ONNX's order."""
        return [outermost_first(self.runs).index(run) for run in self.runs]

    def by_axis(self) -> list[list[Run]] | None:
        """The runs of each axis. None if a reshape has cut across them."""
        left, axes = list(self.runs), list[list[Run]]()
        for extent in self.shape:
            axes.append([])
            while extent > 1 and left:
                size, stride = left.pop(0)
                if extent % size and size % extent:
                    return None
                if size > extent:
                    left.insert(0, Run(size // extent, stride))
                    size, stride = extent, stride * size // extent
                axes[-1].append(Run(size, stride))
                extent //= size
        return axes

    def transposed(self, order: Sequence[int]) -> Layout | None:
        if (axes := self.by_axis()) is None:
            return None
        return Layout.of(permuted(self.shape, order), (run for axis in order for run in axes[axis]))

    def order_in(self, stored: Shape) -> list[int]:
        """The axes from outermost to innermost, in a tensor of shape `stored`, or as near as can be."""
        axes = self.by_axis()
        if axes is None or 0 in self.shape:
            return list(range(len(self.shape)))
        long = sorted((axis for axis, runs in enumerate(axes) if runs), key=lambda a: -axes[a][-1].stride)
        ones = [axis for axis, runs in enumerate(axes) if not runs]
        # Axes of one element may go anywhere. Where the tensor has its own, no RESHAPE is needed.
        pattern = stored if len(stored) == len(axes) and stored.count(1) == len(ones) else self.shape
        return [(ones if extent == 1 else long).pop(0) for extent in pattern]

    def read(self, stored: Array) -> Array:
        if not self.is_dense:
            stored = stored.reshape(self.stored_sizes).transpose(self.permutation)
        return stored.reshape(self.shape)

    def write(self, array: Array) -> Array:
        """The inverse of `read`, but for the shape."""
        return array.reshape([run.size for run in self.runs]).transpose(inverse(self.permutation))


def outermost_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: -run.stride)


def permuted(items: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]
