"""Rounds a layer's weights so that its outputs move least, and corrects its bias for what is left.

The rounding is GPTQ (Frantar et al., 2022). Weights are rounded one input at a time, and those not yet
rounded make up for each error, as far as the inputs are correlated.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT4, INT8, Array, DType
from midge.quantizer.moments import Moments

_DAMPING = 0.01  # of the mean variance, added to each input's
_BLOCK = 64  # inputs whose errors are passed on in one product
_REFINEMENTS = 32
_CLIPPINGS = {INT8: np.ones(1), INT4: np.linspace(1, 0.5, 11)}  # of a filter's largest weight


@dataclass(frozen=True)
class RoundedWeights:
    dtype: DType
    integers: Array  # as the op stores them
    scales: Array  # one, or one for each output channel
    correction: Array  # to add to the bias
    error: float  # the mean square that the rounding adds to the layer's outputs


def round_weights(filters: Array, moments: Moments, dtype: DType, least_scales: Array) -> RoundedWeights:
    """`filters` are as `Layer.matrices`. `least_scales` keeps biases and multipliers within range."""
    layer, covariance = moments.layers[0], moments.covariance
    lowest = dtype.min + (dtype is INT8)  # TFLite's specification leaves out -128
    widest = np.maximum(filters / dtype.max, filters / lowest).max(2, keepdims=True).clip(1e-30)
    hessian = None if covariance is None else _Hessian(covariance)

    def rounded(clipping: float) -> tuple[Array, ...]:
        """For each filter: its scale, its integers, and the mean square that they add to its output."""
        scales = np.maximum(widest * clipping, least_scales.reshape(widest.shape)).astype(np.float32)
        steps = filters / scales
        if hessian is None:
            integers = np.rint(steps).clip(lowest, dtype.max)
            spread = (steps - integers) * moments.variances[:, None]
        else:
            integers = hessian.compensated(steps, lowest, dtype.max)
            integers = hessian.refined(steps, integers, lowest, dtype.max) if dtype is INT4 else integers
            spread = (steps - integers) @ covariance
        return (
            scales,
            integers,
            (spread * (steps - integers)).sum(2, keepdims=True) * scales.astype(float) ** 2,
        )

    first, *others = _CLIPPINGS[dtype]
    best = rounded(first)
    for tried in map(rounded, others):
        best = tuple(np.where(tried[2] < best[2], new, old) for new, old in zip(tried, best, strict=True))
    scales, integers, errors = best
    correction = ((filters - integers * scales) * moments.mean[:, None]).sum(2).ravel()
    return RoundedWeights(dtype, layer.as_stored(integers), scales.ravel(), correction, float(errors.mean()))


class _Hessian:
    """Of a layer's squared error, for all its groups at once."""

    def __init__(self, covariance: Array) -> None:
        identity, variances = np.eye(covariance.shape[1]), np.diagonal(covariance, axis1=1, axis2=2).clip(0)
        damping = (_DAMPING * variances.mean(1) + 1e-6 * variances.max(1) + 1e-30)[:, None, None]
        # The inputs that vary most are rounded first, while many can still make up for them.
        self._order = order = np.argsort(-variances.mean(0), kind="stable")
        while (upper := _upper_factor((covariance + damping * identity)[:, order][:, :, order])) is None:
            damping = 10 * damping
        self._matrix, self._upper = covariance + damping * identity, upper

    def compensated(self, steps: Array, lowest: int, highest: int) -> Array:
        """GPTQ. With the Hessian as U D U', where U is upper triangular with ones on its diagonal, the best
        value for a weight is its own plus the earlier errors times its column of U."""
        exact, upper, depth = steps[:, :, self._order], self._upper, steps.shape[2]
        wanted, errors = exact.copy(), np.zeros_like(exact)
        for start in range(0, depth, _BLOCK):
            block = slice(start, start + _BLOCK)
            wanted[:, :, block] += errors[:, :, :start] @ upper[:, :start, block]
            for at in range(start, min(start + _BLOCK, depth)):
                passed_on = errors[:, :, start:at] @ upper[:, start:at, at, None]
                nearest = np.rint(wanted[:, :, at] + passed_on[:, :, 0]).clip(lowest, highest)
                errors[:, :, at] = exact[:, :, at] - nearest
        return np.asarray(np.rint(exact - errors)[:, :, np.argsort(self._order)])

    def refined(self, steps: Array, integers: Array, lowest: int, highest: int) -> Array:
        """Coordinate descent: in each turn, each filter moves the one weight that lowers its error most."""
        integers, curvatures = integers.copy(), np.diagonal(self._matrix, axis1=1, axis2=2)[:, None]
        slopes = (steps - integers) @ self._matrix
        groups, filters = np.indices(steps.shape[:2])
        for _ in range(_REFINEMENTS):
            moves = np.rint(integers + slopes / curvatures).clip(lowest, highest) - integers
            best = (moves * (2 * slopes - moves * curvatures)).argmax(2)
            if not (move := moves[groups, filters, best]).any():
                break
            integers[groups, filters, best] += move
            slopes -= move[:, :, None] * self._matrix[groups, best]
        return integers


def _upper_factor(hessian: Array) -> Array | None:
    """None if float32's sums have left the matrix short of positive definite."""
    try:
        upper = np.linalg.cholesky(hessian[:, ::-1, ::-1])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        return None
    return np.asarray(upper / np.diagonal(upper, axis1=1, axis2=2)[:, None, :])
