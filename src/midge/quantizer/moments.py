"""The statistics of the inputs that a layer's weights are multiplied by."""

from collections.abc import Sequence

import numpy as np

from midge.dtypes import Array
from midge.graph import Tensor
from midge.quantizer.layers import Layer
from midge.quantizer.runner import Batch

MAX_DEPTH = 2304  # inputs of a filter. Past it their covariance takes too much memory, and is left out
_ROWS, _GROUPED_ROWS = 2**15, 2**11  # of im2col, over all the runs. Grouped layers have short rows
_ROWS_A_SUM = 512


class Moments:
    """Their mean and covariance, over all the layers that share the weights."""

    def __init__(self, layers: Sequence[Layer], runs: int, random: np.random.Generator) -> None:
        self.layers, self._random = layers, random
        groups, _, taps, channels = layers[0].filters.shape
        depth: int = taps * channels
        self.depth = depth
        self.rows_a_run = -(-(_ROWS if groups == 1 else _GROUPED_ROWS) // runs)
        self.count, self._sums, self._squares = 0, np.zeros((groups, depth)), np.zeros((groups, depth))
        self._products = np.zeros((groups, depth, depth), np.float32) if depth <= MAX_DEPTH else None
        self._waiting: list[Array] = []

    def observe(self, batch: Batch) -> None:
        for layer in self.layers:
            inputs = batch[layer.input]
            self.add(layer.rows(inputs, self.rows_a_run * len(inputs), self._random))

    def add(self, rows: Array) -> None:
        self._waiting.append(rows)
        self.count += rows.shape[1]
        if sum(rows.shape[1] for rows in self._waiting) >= _ROWS_A_SUM:
            self._add_up()

    @property
    def mean(self) -> Array:
        """[group, input]."""
        self._add_up()
        return self._sums / self.count

    @property
    def variances(self) -> Array:
        return np.asarray((-(self.mean**2) + self._squares / self.count).clip(0))

    @property
    def covariance(self) -> Array | None:
        """[group, input, input], drawn towards its diagonal where the rows were few."""
        mean, depth = self.mean, self._sums.shape[1]
        if self._products is None:
            return None
        covariance = self._products / np.float64(self.count) - mean[:, :, None] * mean[:, None, :]
        trust = self.count / (self.count + depth)
        return np.asarray(covariance * (trust + (1 - trust) * np.eye(depth)))

    def _add_up(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting, axis=1), []
            self._sums += rows.sum(1, np.float64)
            self._squares += np.einsum("gri,gri->gi", rows, rows, dtype=np.float64)
            if self._products is not None:
                self._products += np.stack([group.T @ group for group in rows])


def moments_by_weights(
    layers: Sequence[Layer], runs: int, random: np.random.Generator
) -> dict[Tensor, Moments]:
    sharing: dict[Tensor, list[Layer]] = {}
    for layer in layers:
        sharing.setdefault(layer.weights, []).append(layer)
    return {weights: Moments(each, runs, random) for weights, each in sharing.items()}
