"""A layer's filters as its kernel multiplies them: a word of 32 bits of input at a time, in TFLM's order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.dtypes import INT16, UINT8, Array
from midge.kernels.cpu.simd.dot import SimdConvolution

_MOST_IN_A_PAIR = INT16.max // UINT8.max


@dataclass(frozen=True)
class PackedFilters:
    """A window reads runs of adjacent input. Zero weights fill the last word of each run."""

    layer: SimdConvolution

    @property
    def reads_past(self) -> bool:
        return self._runs[1] % self.layer.dot.depth > 0

    @cached_property
    def count(self) -> int:
        runs, length = self._runs
        return self.layer.window.rows.size * runs * -(-length // self.layer.dot.depth) + len(self._heavy)

    def weights(self) -> Array:
        """[output][word][element]."""
        whole = self._whole_weights()
        halves = whole[:, self._heavy] // 2
        whole[:, self._heavy] -= halves
        return np.concatenate([whole, halves], axis=1) if halves.size else whole

    def offsets(self, row_stride: int) -> Array:
        """Where each word lies in the packed image, from the window's corner."""
        (rows, columns), (runs, length) = self.layer.window, self._runs
        y, x, i = np.ix_(np.arange(rows.size), np.arange(runs), np.arange(0, length, self.layer.dot.depth))
        offsets = (y * rows.dilation * row_stride + x * columns.dilation * self.layer.inputs + i).ravel()
        return np.append(offsets, offsets[self._heavy]).astype(np.int32)

    @property
    def _runs(self) -> tuple[int, int]:
        """How many in each row of the window, and the length of each."""
        _, _, width, depth = self.layer.weights.shape
        adjacent = self.layer.groups == 1 and self.layer.window.columns.dilation == 1
        return (1, width * depth) if adjacent else (width, depth)

    def _whole_weights(self) -> Array:
        layer, depth, (_, length) = self.layer, self.layer.dot.depth, self._runs
        runs = layer.weights.reshape(layer.outputs, -1, length)
        return np.pad(runs, [(0, 0), (0, 0), (0, -length % depth)]).reshape(layer.outputs, -1, depth)

    @cached_property
    def _heavy(self) -> Array:
        """The words with a pair of products that may saturate. Each comes twice, with half its weights."""
        if not self.layer.dot.saturates:
            return np.zeros(0, int)
        weights = self._whole_weights()
        # With opposite signs, neither the products' sum nor the weights' can be too large.
        pairs = np.add(weights[..., ::2], weights[..., 1::2], dtype=np.int16)
        return np.flatnonzero((np.abs(pairs) > _MOST_IN_A_PAIR).any(axis=0).any(axis=1))
