"""How far each channel of each activation reaches, and how much of that its readers can tell apart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from midge.dtypes import INT8, INT16, Array, DType
from midge.errors import InputError
from midge.graph import Op, Tensor
from midge.grid import Span
from midge.quantizer.layers import Layer
from midge.quantizer.network import ACTIVATION, Network, copied_inputs
from midge.quantizer.runner import Batch, Runner
from midge.quantizer.samples import Samples

EVERYTHING = Span(-math.inf, math.inf)

# Past these inputs an op's result is constant, or is so to within half a step of the type.
_FLAT_BEYOND = {
    "RELU": {INT8: Span(0, math.inf), INT16: Span(0, math.inf)},
    "RELU6": {INT8: Span(0, 6), INT16: Span(0, 6)},
    "RELU_N1_TO_1": {INT8: Span(-1, 1), INT16: Span(-1, 1)},
    "HARD_SWISH": {INT8: Span(-3, math.inf), INT16: Span(-3, math.inf)},
    "GELU": {INT8: Span(-3.5, math.inf), INT16: Span(-5, math.inf)},
    "ELU": {INT8: Span(-6, math.inf), INT16: Span(-12, math.inf)},
    "LOGISTIC": {INT8: Span(-6.3, 6.3), INT16: Span(-11.1, 11.1)},
    "TANH": {INT8: Span(-3.2, 3.2), INT16: Span(-5.6, 5.6)},
}
_SOFTMAX_DEPTH = {INT8: 8, INT16: 12}  # below a row's largest logit, past which a share rounds to 0
_LARGEST_VALUE = 1e15  # whose squares still add up in float32
_LARGEST = {"MAX_POOL_2D", "REDUCE_MAX", "MAXIMUM"}
_SMALLEST = {"REDUCE_MIN", "MINIMUM"}
_AVERAGING = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}


class Extent(NamedTuple):
    """The least and the most value at each index of a tensor's last axis."""

    low: Array
    high: Array

    @property
    def span(self) -> Span:
        return Span(float(self.low.min(initial=0)), float(self.high.max(initial=0)))

    def within(self, bounds: Extent | Span) -> Extent:
        return Extent(*(np.clip(end, bounds.low, bounds.high) for end in self))


class Extents:
    def __init__(self, network: Network, batches: Iterable[Batch]) -> None:
        self._network = network
        self.seen: dict[Tensor, Extent] = {}
        # The least value that was the largest of its row, for each input of a softmax.
        self._least_winner = {op.input(0): math.inf for op in network.ops if op.kind == "SOFTMAX"}
        for batch in batches:
            for tensor, values in batch.items():
                self._observe(tensor, values)
        self._visible = {dtype: self._visible_bounds(dtype) for dtype in (INT8, INT16)}
        for tensor in self.seen:
            if not all((abs(end) < _LARGEST_VALUE).all() for end in self.visible(tensor)):
                raise InputError(
                    f"{network.source}: {tensor} has values that are NaN, infinite or huge on these samples. "
                    "Check that they are scaled as in training, and that the float model is sound."
                )

    @classmethod
    def of(cls, runner: Runner, samples: Samples) -> Extents:
        return cls(
            runner.network, runner.batches(samples.during("Finding ranges"), runner.network.activations)
        )

    def bounds(self, tensor: Tensor, dtype: DType = INT8) -> Extent | Span:
        """The values past which a tensor could be clamped, with no change in any result."""
        return self._visible[dtype][tensor]

    def visible(self, tensor: Tensor, dtype: DType = INT8) -> Extent:
        return self.seen[tensor].within(self.bounds(tensor, dtype))

    def _observe(self, tensor: Tensor, values: Array) -> None:
        channels = max(tensor.extent(-1), 1)
        # Long rows, since NumPy is slow to reduce over many short ones.
        rows = values.reshape(-1, math.gcd(values.size // channels, 64), channels)
        low, high = (
            rows.min(0, initial=math.inf).min(0, initial=math.inf),
            rows.max(0, initial=-math.inf).max(0, initial=-math.inf),
        )
        if not values.size:
            low = high = np.zeros(channels)
        before = self.seen.get(tensor, Extent(low, high))
        self.seen[tensor] = Extent(np.minimum(before.low, low), np.maximum(before.high, high))
        if tensor in self._least_winner and values.size:
            self._least_winner[tensor] = min(self._least_winner[tensor], float(values.max(-1).min()))

    def _visible_bounds(self, dtype: DType) -> dict[Tensor, Extent | Span]:
        network, bounds = self._network, dict[Tensor, Extent | Span]()
        for tensor in reversed(network.activations):
            needs = [self._need(op, tensor, dtype, bounds) for op in network.readers[tensor]]
            if tensor in network.outputs or tensor.is_variable or not needs:
                needs.append(EVERYTHING)
            bounds[tensor] = self._gated_bounds(tensor, dtype) or _hull(needs)
        return bounds

    def _need(self, op: Op, tensor: Tensor, dtype: DType, bounds: Mapping[Tensor, Extent | Span]) -> Span:
        """The values of one of its inputs that an op tells apart."""
        if op.kind in _FLAT_BEYOND:
            return _FLAT_BEYOND[op.kind][dtype]
        if op.kind == "SOFTMAX" and (beta := op.options.get("beta", 0)) > 0:
            return Span(self._least_winner[tensor] - _SOFTMAX_DEPTH[dtype] / beta, math.inf)
        if tensor not in copied_inputs(op) or op.kind in _AVERAGING:
            return EVERYTHING
        need = _hull(bounds.get(output, EVERYTHING) for output in op.outputs)
        result = self.seen[op.outputs[0]].span
        low = max(need.low, result.low) if op.kind in _LARGEST else need.low
        return Span(low, max(low, min(need.high, result.high)) if op.kind in _SMALLEST else need.high)

    def _gated_bounds(self, x: Tensor, dtype: DType) -> Extent | None:
        """For a tensor that is only multiplied by a gate of itself, which shuts below some value."""
        network = self._network
        match network.readers[x]:
            case [first, Op(kind="MUL") as product] if x not in network.outputs:
                gate = next((t for t in product.inputs if t and t is not x), x)
            case _:
                return None
        layer, last = Layer.of(first), network.writers.get(gate)
        is_scaling = bool(layer and layer.is_depthwise and layer.weights.size == x.extent(-1))
        slopes, offsets = (layer.filters.ravel(), layer.bias) if layer and is_scaling else (np.ones(1), 0)
        if last is first and is_scaling and first.options.get(ACTIVATION) == "RELU6":
            shut = 0.0
        elif (
            last
            and last.kind == "LOGISTIC"
            and (last is first or (is_scaling and last.inputs == first.outputs))
        ):
            shut = _FLAT_BEYOND["LOGISTIC"][dtype].low - 2  # the gate's small share is multiplied by x
        else:
            return None
        return Extent((shut - offsets) / slopes, np.full(1, math.inf)) if (slopes > 0).all() else None


def _hull(bounds: Iterable[Extent | Span]) -> Span:
    lows, highs = zip(*bounds, strict=True)
    return Span(float(min(map(np.min, lows))), float(max(map(np.max, highs))))
