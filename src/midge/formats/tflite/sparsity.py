"""Where the stored values of a sparse tensor belong.

The tensor, perhaps cut into blocks, is a tree with one level for each axis and then for each axis of a block.
A dense level has every child. A compressed level lists, for each parent, the children that it has.
"""

import math
from dataclasses import dataclass

import numpy as np

from midge.dtypes import Array, Shape
from midge.errors import ModelError


@dataclass(frozen=True)
class Level:
    dense_size: int = 0
    segments: Array | None = None  # where each parent's children start in `indices`
    indices: Array | None = None


@dataclass(frozen=True)
class Sparsity:
    order: list[int]  # the axis of each level. Those of a block come after the tensor's own.
    blocked_axes: list[int]
    levels: list[Level]

    def places(self, shape: Shape, most: int, label: str) -> Array:
        """The flat index of each stored value. No level of an honest file has more than `most` nodes."""
        damaged = ModelError(f"{label} is sparse, and its indices do not fit its shape. The file is damaged.")
        axes = self._axes(shape)
        if axes is None:
            raise damaged
        places = np.zeros(1, np.int64)
        for level, (extent, stride) in zip(self.levels, axes, strict=True):
            if level.segments is None or level.indices is None:
                if level.dense_size != extent or places.size * extent > most:
                    raise damaged
                places = (places[:, None] + np.arange(extent) * stride).ravel()
                continue
            counts, indices = np.diff(level.segments), level.indices
            is_whole = counts.size == places.size and level.segments[:1].tolist() == [0]
            if not is_whole or (counts < 0).any() or counts.sum() != indices.size:
                raise damaged
            if ((indices < 0) | (indices >= extent)).any():
                raise damaged
            places = np.repeat(places, counts) + indices * stride
        return places

    def _axes(self, shape: Shape) -> list[tuple[int, int]] | None:
        """The extent and the stride of each level, if the description holds together."""
        rank, blocked = len(shape), self.blocked_axes
        count = rank + len(blocked)
        if sorted(self.order) != list(range(count)) or len(self.levels) != count:
            return None
        if len(set(blocked) & set(range(rank))) != len(blocked):
            return None
        axes = [(extent, math.prod(shape[axis + 1 :])) for axis, extent in enumerate(shape)]
        for number, axis in enumerate(blocked):
            size, (extent, stride) = self.levels[self.order.index(rank + number)].dense_size, axes[axis]
            if size < 1 or extent % size:
                return None
            axes[axis] = (extent // size, stride * size)
            axes.append((size, stride))
        return [axes[axis] for axis in self.order]
