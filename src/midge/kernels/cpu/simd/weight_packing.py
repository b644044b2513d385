"""A layer's filters as its kernel multiplies them: a word of 32 bits of input at a time, in TFLM's order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from midge.dtypes import INT16, UINT8, Array
from midge.kernels.cpu.simd.dot import Geometry, SimdConvolution

_MOST_IN_A_PAIR = INT16.max // UINT8.max
_MOST_WEIGHTS_WIDENED, _FEWEST_PIXELS_WIDENED = 1 << 16, 8


@dataclass(frozen=True)
class Words:
    """A window reads runs of adjacent input. Zero weights fill the last word of each run."""

    layer: Geometry
    heavy: tuple[int, ...]  # those with a pair of products that may saturate, which come twice
    are_widened: bool  # int8 weights that meet int16 are stored as such
    skips_padding: bool  # the rows of a window that lie on it, since they are zeros to the instruction

    @property
    def reads_past(self) -> bool:
        return _runs(self.layer)[1] % self.layer.dot.depth > 0

    @cached_property
    def count(self) -> int:
        runs, length = _runs(self.layer)
        return self.layer.window.rows.size * runs * -(-length // self.layer.dot.depth) + len(self.heavy)

    def offsets(self, row_stride: int) -> Array:
        """Where each word lies in the packed image, from the window's corner."""
        (rows, columns), (runs, length) = self.layer.window, _runs(self.layer)
        y, x, i = np.ix_(np.arange(rows.size), np.arange(runs), np.arange(0, length, self.layer.dot.depth))
        offsets = (y * rows.dilation * row_stride + x * columns.dilation * self.layer.inputs + i).ravel()
        return np.append(offsets, offsets[list(self.heavy)]).astype(np.int32)


def _runs(layer: Geometry) -> tuple[int, int]:
    """How many in each row of the window, and the length of each."""
    columns, depth = layer.window.columns, layer.group_inputs
    return (1, columns.size * depth) if layer.groups == 1 and columns.dilation == 1 else (columns.size, depth)


@dataclass(frozen=True)
class PackedFilters:
    layer: SimdConvolution

    @cached_property
    def words(self) -> Words:
        layer = self.layer
        # Widening takes an instruction at each use, but weights that are used once are better kept small.
        is_worth_it = layer.pixels >= _FEWEST_PIXELS_WIDENED and layer.weights.size <= _MOST_WEIGHTS_WIDENED
        must_be = layer.weights.dtype == np.int16
        are_widened, heavy = layer.dot.operand is INT16 and (is_worth_it or must_be), self._heavy()
        skips_padding = layer.window.rows.is_padded and layer.zero_point + layer.dot.offset == 0 and not heavy
        return Words(layer.geometry, heavy, are_widened, skips_padding)

    def in_blocks(self, channels: Array) -> Array:
        """[group][block][word][lane][element], for `channels` as [group][block][lane]."""
        whole, heavy = self._by_word(), list(self.words.heavy)
        if heavy:  # each time with half of its weights
            halves = whole[:, heavy] // 2
            whole = np.concatenate([whole, halves], axis=1)
            whole[:, heavy] -= halves
        whole = np.ascontiguousarray(whole, np.int16 if self.words.are_widened else None)
        words = whole.view(f"u{whole.itemsize * whole.shape[2]}")[..., 0]  # which move much quicker whole
        return np.ascontiguousarray(words[channels].swapaxes(2, 3)).view(whole.dtype)

    def _by_word(self) -> Array:
        """[output][word][element]."""
        layer, depth, (_, length) = self.layer, self.layer.dot.depth, _runs(self.layer.geometry)
        runs = layer.weights.reshape(layer.outputs, -1, length)
        padded = np.pad(runs, [(0, 0), (0, 0), (0, -length % depth)]) if length % depth else runs
        return padded.reshape(layer.outputs, -1, depth)

    def _heavy(self) -> tuple[int, ...]:
        if not self.layer.dot.saturates:
            return ()
        weights = self._by_word().reshape(self.layer.outputs, -1)
        # With opposite signs, neither the products' sum nor the weights' can be too large.
        pairs = np.add(weights[:, ::2], weights[:, 1::2], dtype=np.int16)
        largest = np.maximum(pairs.max(axis=0), -pairs.min(axis=0)).reshape(-1, 2).max(axis=1)
        return tuple(np.flatnonzero(largest > _MOST_IN_A_PAIR).tolist())
