"""All that the samples tell of a float network, gathered in two passes over them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from midge.dtypes import INT8, Array, DType
from midge.graph import Tensor
from midge.quantizer.extents import Extents
from midge.quantizer.layers import Layer
from midge.quantizer.moments import Moments, moments_by_weights
from midge.quantizer.network import Network
from midge.quantizer.ranges import Histograms, Ranges
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples
from midge.quantizer.weights import RoundedWeights, round_weights

_LARGEST_BIAS = 2**29  # steps, which leaves the sum of products room in an int32
_LEAST_MULTIPLIER = 2**-24


@dataclass(frozen=True)
class Calibration:
    runner: Runner  # of the float network. It keeps its tensors
    extents: Extents
    ranges: Ranges
    moments: dict[Tensor, Moments]  # by the weights
    _rounded: dict[tuple[Tensor, DType], RoundedWeights] = field(default_factory=dict)

    @classmethod
    def of(cls, runner: Runner, extents: Extents, samples: Samples, seed: int) -> Calibration:
        network, random = runner.network, np.random.default_rng(seed)
        histograms, moments = (
            Histograms(extents, random),
            moments_by_weights(Layer.all_in(network), len(samples), random),
        )
        for batch in runner.batches(samples.during("Calibrating"), network.activations):
            histograms.observe(batch)
            for each in moments.values():
                each.observe(batch)
        return cls(runner, extents, Ranges.chosen(network, extents, histograms), moments)

    @property
    def network(self) -> Network:
        return self.runner.network

    def rounded(self, weights: Tensor, dtype: DType) -> RoundedWeights:
        if (weights, dtype) not in self._rounded:
            moments, least = self.moments[weights], self.least_scales(weights)
            self._rounded[weights, dtype] = round_weights(moments.layers[0].matrices, moments, dtype, least)
        return self._rounded[weights, dtype]

    def with_weights(self, weights: Tensor, rounded: RoundedWeights) -> Calibration:
        return replace(self, _rounded={**self._rounded, (weights, rounded.dtype): rounded})

    def least_scales(self, weights: Tensor) -> Array:
        def of(layer: Layer) -> Array:
            source, result = (self.ranges.grid(tensor, INT8).scale for tensor in (layer.input, layer.output))
            return np.asarray(
                np.maximum(abs(layer.bias) / _LARGEST_BIAS, result * _LEAST_MULTIPLIER) / source
            )

        return np.asarray(np.max(list(map(of, self.moments[weights].layers)), axis=0))
