"""Rounds a layer's weights so that its outputs move least, and corrects its bias for what is left.

The rounding is GPTQ (Frantar et al., 2022). Weights are rounded one input at a time, and those not yet
rounded make up for each error, as far as the inputs are correlated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT4, INT8, Array, DType
from midge.graph import Tensor
from midge.quantizer.layers import Layer
from midge.quantizer.runner import Batch

MAX_DEPTH = 2304  # inputs of a filter. Past it their covariance takes too much memory, and is left out
_ROWS, _GROUPED_ROWS = 2**13, 2**11  # of im2col, over all the runs. Grouped layers have short rows
_ROWS_A_SUM = 512
_DAMPING = 0.05  # of the mean variance, added to each input's
_BLOCK = 64  # inputs whose errors are passed on in one product
_CLIPPINGS = {INT8: np.ones(1), INT4: np.linspace(1, 0.45, 12)}  # of a filter's largest weight


class Moments:
    """The mean and the covariance of the inputs that some layers' shared weights are multiplied by."""

    def __init__(self, layers: Sequence[Layer], runs: int, random: np.random.Generator) -> None:
        self.layers, self._random = layers, random
        groups, _, taps, channels = layers[0].filters.shape
        depth = taps * channels
        self._rows_a_run = -(-(_ROWS if groups == 1 else _GROUPED_ROWS) // runs)
        self._count, self._sums, self._squares = 0, np.zeros((groups, depth)), np.zeros((groups, depth))
        self._products = np.zeros((groups, depth, depth), np.float32) if depth <= MAX_DEPTH else None
        self._waiting: list[Array] = []

    def observe(self, batch: Batch) -> None:
        for layer in self.layers:
            inputs = batch[layer.input]
            self._waiting.append(layer.rows(inputs, self._rows_a_run * len(inputs), self._random))
        if sum(rows.shape[1] for rows in self._waiting) >= _ROWS_A_SUM:
            self._add_up()

    @property
    def mean(self) -> Array:
        """[group, input]."""
        self._add_up()
        return self._sums / self._count

    @property
    def variances(self) -> Array:
        return np.asarray((-(self.mean**2) + self._squares / self._count).clip(0))

    @property
    def covariance(self) -> Array | None:
        """[group, input, input], drawn towards its diagonal where the rows were few."""
        mean, depth = self.mean, self._sums.shape[1]
        if self._products is None:
            return None
        covariance = self._products / np.float64(self._count) - mean[:, :, None] * mean[:, None, :]
        trust = self._count / (self._count + depth)
        return np.asarray(covariance * (trust + (1 - trust) * np.eye(depth)))

    def _add_up(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting, axis=1), []
            self._count += rows.shape[1]
            self._sums += rows.sum(1, np.float64)
            self._squares += np.einsum("gri,gri->gi", rows, rows, dtype=np.float64)
            if self._products is not None:
                self._products += np.stack([group.T @ group for group in rows])


@dataclass(frozen=True)
class RoundedWeights:
    dtype: DType
    integers: Array  # as the op stores them
    scales: Array  # one, or one for each output channel
    correction: Array  # to add to the bias
    error: float  # the mean square that the rounding adds to the layer's outputs


def moments_by_weights(
    layers: Sequence[Layer], runs: int, random: np.random.Generator
) -> dict[Tensor, Moments]:
    sharing: dict[Tensor, list[Layer]] = {}
    for layer in layers:
        sharing.setdefault(layer.weights, []).append(layer)
    return {weights: Moments(each, runs, random) for weights, each in sharing.items()}


def round_weights(moments: Moments, dtype: DType, least_scales: Array) -> RoundedWeights:
    """`least_scales` keeps each channel's bias and multiplier within what the kernels take."""
    layer = moments.layers[0]
    filters = layer.filters.reshape(*layer.filters.shape[:2], -1).astype(np.float64)
    # TFLM's dense layers take 4-bit weights with one scale only.
    is_shared = dtype is INT4 and layer.op.kind == "FULLY_CONNECTED"
    scales = _scales(filters, moments.variances[:, None], dtype, is_shared)
    least = least_scales.max() if is_shared else least_scales.reshape(scales.shape)
    scales = np.maximum(scales, least).astype(np.float32).astype(np.float64)
    covariance = moments.covariance
    if covariance is None:
        integers = _nearest(filters / scales, dtype)
    else:
        integers = _compensated(filters / scales, covariance, dtype)
    errors = filters - integers * scales
    spread = errors * moments.variances[:, None] if covariance is None else errors @ covariance
    correction = (errors * moments.mean[:, None]).sum(2).ravel()
    error = float((spread * errors).sum(2).mean())
    return RoundedWeights(dtype, layer.as_stored(integers), scales.ravel(), correction, error)


def _nearest(steps: Array, dtype: DType) -> Array:
    """int8 weights leave out -128, as TFLite's specification has it."""
    return np.asarray(np.rint(steps).clip(dtype.min + (dtype is INT8), dtype.max))


def _scales(filters: Array, importance: Array, dtype: DType, is_shared: bool) -> Array:
    """The scale of each filter, or of all: that of the clipping with the least weighted error."""
    axes = (0, 1, 2) if is_shared else (2,)
    widest = np.maximum(abs(filters).max(axes, keepdims=True), 1e-30) / dtype.max
    if len(clippings := _CLIPPINGS[dtype]) == 1:
        return np.asarray(widest)
    errors = [
        ((filters - _nearest(filters / scales, dtype) * scales) ** 2 * importance).sum(axes, keepdims=True)
        for scales in (widest * clipping for clipping in clippings)
    ]
    return np.asarray(widest * clippings[np.argmin(errors, axis=0)])


def _compensated(steps: Array, covariance: Array, dtype: DType) -> Array:
    """GPTQ, for all groups at once. The inputs that vary most go first, while many can still make up."""
    depth, variances = steps.shape[2], np.diagonal(covariance, axis1=1, axis2=2).clip(0)
    order = np.argsort(-variances.mean(0), kind="stable")
    damping = _DAMPING * variances.mean(1) + 1e-6 * variances.max(1) + 1e-30
    hessian = covariance[:, order][:, :, order] + damping[:, None, None] * np.eye(depth)
    # With the Hessian as U D U', where U is upper triangular with ones on its diagonal, the best value for
    # a weight is its own plus the earlier errors times its column of U.
    more_damping = 0.0
    while (upper := _upper_factor(hessian + more_damping * np.eye(depth))) is None:
        more_damping = max(10 * more_damping, float(damping.max()))
    exact = steps[:, :, order]
    wanted, errors = exact.copy(), np.zeros_like(exact)
    for start in range(0, depth, _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted[:, :, block] += errors[:, :, :start] @ upper[:, :start, block]
        for at in range(start, min(start + _BLOCK, depth)):
            passed_on = errors[:, :, start:at] @ upper[:, start:at, at, None]
            errors[:, :, at] = exact[:, :, at] - _nearest(wanted[:, :, at] + passed_on[:, :, 0], dtype)
    return np.asarray(np.rint(exact - errors)[:, :, np.argsort(order)])


def _upper_factor(hessian: Array) -> Array | None:
    """None if float32's sums have left the matrix short of positive definite."""
    try:
        upper = np.linalg.cholesky(hessian[:, ::-1, ::-1])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        return None
    return np.asarray(upper / np.diagonal(upper, axis1=1, axis2=2)[:, None, :])
