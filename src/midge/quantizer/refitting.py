"""Rounds the weights again, layer after layer, so that each makes up for the errors of those before it.

A layer's inputs in the integer network have drifted from the float ones. Ridge regression finds the filters
that best give the float outputs from those inputs, and they are rounded in place of the trained ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge.compiler import Keep
from midge.dtypes import Array, DType
from midge.quantizer.assembly import Assembly, Formats
from midge.quantizer.calibration import Calibration
from midge.quantizer.layers import Layer
from midge.quantizer.moments import MAX_DEPTH, Moments
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples
from midge.quantizer.weights import RoundedWeights, round_weights

_MOST_LAYERS = (
    16  # each takes a compile and a pass over the samples, so a deep network has only some refitted
)
_LEAST_ROWS = 3  # for each weight of a filter. With fewer, the fit would learn the samples by heart
_RIDGE = 0.01  # of the mean variance. There is more where the rows are few


def refit(calibration: Calibration, formats: Formats, samples: Samples, seed: int) -> Calibration:
    random, floats = np.random.default_rng(seed), calibration.runner
    order = [weights for weights, moments in calibration.moments.items() if _can_fit(moments)]
    if len(order) > _MOST_LAYERS:  # errors near the input do most harm
        order = [
            order[at] for at in np.unique(np.geomspace(2, len(order), _MOST_LAYERS).round().astype(int) - 1)
        ]
    for number, weights in enumerate(order, start=1):
        assembly, layers = Assembly(calibration, formats), calibration.moments[weights].layers
        integers = Runner(assembly.network, floats.arithmetic, Keep.TENSORS)
        fit = _Fit(layers, len(samples), random)
        for run, inputs in samples.during(f"Refitting layer {number} of {len(order)}"):
            floats.run(inputs, run.is_first)
            integers.run(inputs, run.is_first)
            for layer in layers:
                exact = floats.reals(layer.input).clip(*calibration.extents.bounds(layer.input))
                fit.observe(layer, exact, integers.reals(assembly.operands[layer.op][layer.input_position]))
        dtype = formats.weight_type(weights)
        calibration = calibration.with_weights(weights, fit.rounded(dtype, calibration.least_scales(weights)))
    return calibration


def _can_fit(moments: Moments) -> bool:
    return moments.depth <= min(MAX_DEPTH, moments.count / _LEAST_ROWS)


class _Fit:
    def __init__(self, layers: Sequence[Layer], runs: int, random: np.random.Generator) -> None:
        self.moments, self._random = Moments(layers, runs, random), random
        groups, depth = layers[0].groups, self.moments.depth
        # Sums over the rows: of the drift, and of its products with the drifted inputs.
        self._drifts, self._products = np.zeros((groups, depth)), np.zeros((groups, depth, depth), np.float32)

    def observe(self, layer: Layer, exact: Array, drifted: Array) -> None:
        seed, count = self._random.integers(2**32), self.moments.rows_a_run
        exact, drifted = (layer.rows(x, count, np.random.default_rng(seed)) for x in (exact, drifted))
        self.moments.add(drifted)
        self._drifts += (exact - drifted).sum(1)
        self._products += (exact - drifted).transpose(0, 2, 1) @ drifted

    def rounded(self, dtype: DType, least_scales: Array) -> RoundedWeights:
        moments, filters = self.moments, self.moments.layers[0].matrices
        mean, covariance, drift = moments.mean, moments.covariance, self._drifts / moments.count
        assert covariance is not None
        shared = self._products / moments.count - drift[:, :, None] * mean[:, None]
        ridge = (_RIDGE + moments.depth / moments.count) * moments.variances.mean(1) + 1e-30
        matrix = covariance + ridge[:, None, None] * np.eye(moments.depth)
        change = np.linalg.solve(matrix, (filters @ shared).transpose(0, 2, 1)).transpose(0, 2, 1)
        rounded = round_weights(filters + change, moments, dtype, least_scales)
        offset = (filters * drift[:, None] - change * mean[:, None]).sum(2).ravel()
        return replace(rounded, correction=rounded.correction + offset)
