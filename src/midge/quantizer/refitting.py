"""Rounds the weights again, layer after layer, so that each makes up for the errors of those before it.

A layer's inputs in the integer network have drifted from the float ones. Ridge regression finds the filters
that best give the float outputs from those inputs, and they are rounded in place of the trained ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge.compiler import Keep
from midge.dtypes import Array, DType
from midge.graph import Tensor
from midge.quantizer.assembly import Assembly, Formats
from midge.quantizer.calibration import Calibration
from midge.quantizer.layers import Layer
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples
from midge.quantizer.weights import MAX_DEPTH, Moments, RoundedWeights, round_weights

_MOST_STAGES = 12  # each compiles the network and runs the samples, so deep ones take several layers a stage
_RIDGE = 0.01  # of the mean variance. There is more where the rows are few


def refit(calibration: Calibration, formats: Formats, samples: Samples, seed: int) -> Calibration:
    random, floats = np.random.default_rng(seed), calibration.runner
    order = [weights for weights, moments in calibration.moments.items() if moments.depth <= MAX_DEPTH]
    size = max(-(-len(order) // _MOST_STAGES), 1)
    for start in range(0, len(order), size):
        assembly = Assembly(calibration, formats)
        integers = Runner(assembly.network, floats.arithmetic, Keep.TENSORS)
        fits = {
            w: _Fit(calibration.moments[w].layers, len(samples), random) for w in order[start : start + size]
        }
        for run, inputs in samples.during(f"Refitting layer {start + 1} of {len(order)}"):
            floats.run(inputs, run.is_first)
            integers.run(inputs, run.is_first)
            for fit in fits.values():
                for layer in fit.moments.layers:
                    operand = assembly.operands[layer.op][layer.input_position]
                    fit.observe(layer, floats.reals(layer.input), integers.reals(operand))
        rounded: dict[tuple[Tensor, DType], RoundedWeights] = {}
        for weights, fit in fits.items():
            dtype = formats.weight_type(weights)
            rounded[weights, dtype] = fit.rounded(dtype, calibration.least_scales(weights))
        calibration = calibration.with_weights(rounded)
    return calibration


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
