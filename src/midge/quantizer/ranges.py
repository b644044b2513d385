"""Chooses each activation's range: the one with the least squared error, from rounding and clipping both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT8, INT16, Array, DType
from midge.graph import Tensor
from midge.grid import Grid, Span
from midge.quantizer.extents import Extents
from midge.quantizer.network import Network, activations_of, copied_inputs, values_of
from midge.quantizer.partition import Group, partition
from midge.quantizer.runner import Batch

_BINS = 2048
_VALUES_A_RUN = 2**14  # that go into a tensor's histogram
_SHRINKINGS = np.geomspace(1, 1 / 16, 49)  # of each end of a range
_CLIPPING_COST = 2  # a clipped value is one that stood out, so its error counts for more
_INT16_HEADROOM = 1.5  # 16 bits can spare some for values that the samples lacked
_NARROW = 1 / 2  # of a join's range. An input with less keeps a scale of its own, if others read it too


class Histograms:
    def __init__(self, extents: Extents, random: np.random.Generator) -> None:
        self._extents, self._random = extents, random
        self.counts: dict[Tensor, Array] = defaultdict(lambda: np.zeros(_BINS))

    def observe(self, batch: Batch) -> None:
        for tensor, values in batch.items():
            span, bounds = self._extents.visible(tensor).span, self._extents.bounds(tensor)
            if span.width > 0:
                rows = values.reshape(-1, max(tensor.extent(-1), 1))
                wanted = max(len(values) * _VALUES_A_RUN // rows.shape[1], 1)
                some = rows if len(rows) <= wanted else rows[self._random.integers(len(rows), size=wanted)]
                bins = (some.clip(bounds.low, bounds.high) - span.low) * (_BINS / span.width)
                counts = np.bincount(bins.clip(0, _BINS - 1).astype(np.intp).ravel(), minlength=_BINS)
                self.counts[tensor] += counts * (len(rows) / len(some))


@dataclass(frozen=True)
class Ranges:
    groups: dict[Tensor, Group]  # the tensors that share a scale
    spans: dict[tuple[Group, DType], Span]

    @classmethod
    def chosen(cls, network: Network, extents: Extents, histograms: Histograms) -> Ranges:
        groups, spans = partition(network.activations, _ties(network, extents)), {}
        for group in dict.fromkeys(groups.values()):
            # An op that only moves values has no scale of its own to choose.
            sources = [t for t in group if t not in network.writers or not copied_inputs(network.writers[t])]
            joined = [span for tensor in group for span in _joined(network, extents, tensor, group)]
            narrow = [_least_error(network, extents, histograms, tensor, group) for tensor in sources]
            spans[group, INT8] = hull([*narrow, *joined])
            spans[group, INT16] = hull([*(_roomy(extents, tensor) for tensor in sources), *joined])
        return cls(groups, spans)

    def grid(self, tensor: Tensor, dtype: DType) -> Grid:
        return grid_for(dtype, self.spans[self.groups[tensor], dtype])


def grid_for(dtype: DType, span: Span) -> Grid:
    """A tensor that was always 0 still needs a scale that its ops can work with."""
    return Grid.calibrated(dtype, span if max(-span.low, span.high) > 1e-12 else Span(-1e-3, 1e-3))


def hull(spans: list[Span]) -> Span:
    return Span(min([0, *(span.low for span in spans)]), max([0, *(span.high for span in spans)]))


def _ties(network: Network, extents: Extents) -> Iterator[list[Tensor]]:
    variables = defaultdict[str, list[Tensor]](list)
    for op in network.ops:
        inputs, outputs = activations_of(copied_inputs(op)), activations_of(op.outputs)
        if len(inputs) > 1:
            least = _NARROW * extents.visible(outputs[0]).span.width
            inputs = [x for x in inputs if network.sole_reader(x) or extents.visible(x).span.width >= least]
        yield [*inputs, *outputs] if inputs else []
        if op.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            variables[network.variable_of(op)] += activations_of([*op.inputs, *op.outputs])
        if op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
            yield [next(tensor for tensor in activations_of(op.inputs) if tensor.is_variable), *outputs]
    yield from variables.values()
    yield from ([network.inputs[to], network.outputs[source]] for to, source in network.feedback.items())


def _joined(network: Network, extents: Extents, tensor: Tensor, group: Group) -> Iterator[Span]:
    """The ranges of the constants, and of the tensors from other groups, that are copied into this one."""
    writer = network.writers.get(tensor)
    for each in copied_inputs(writer) if writer else []:
        if each.size and (each.data is not None or each not in group):
            own = (
                Span(values_of(each).min(), values_of(each).max())
                if each.data is not None
                else extents.seen[each].span
            )
            yield Span(*np.clip(own, *extents.visible(tensor).span).tolist())


def _roomy(extents: Extents, tensor: Tensor) -> Span:
    seen = extents.seen[tensor]
    return type(seen)(*(end * _INT16_HEADROOM for end in seen)).within(extents.bounds(tensor, INT16)).span


def _least_error(
    network: Network, extents: Extents, histograms: Histograms, tensor: Tensor, group: Group
) -> Span:
    span, seen = extents.visible(tensor).span, extents.seen[tensor].span
    # The largest logit and the least variance are the values that count most.
    readers = {op.kind for each in group for op in network.readers[each]}
    is_port = any(each in network.inputs or each in network.outputs for each in group)
    if is_port or not span.width or readers & {"SOFTMAX", "LOG_SOFTMAX", "ARG_MAX", "REDUCE_MAX", "RSQRT"}:
        return span
    counts = histograms.counts[tensor]
    values = span.low + (np.arange(_BINS) + 0.5) * (span.width / _BINS)
    # An end that a reader's bound sets stands for all the values beyond it, so it stays.
    lows = span.low * (_SHRINKINGS if span.low == seen.low else np.ones(1))
    highs = span.high * (_SHRINKINGS if span.high == seen.high else np.ones(1))
    below, above = (
        (lows[:, None] - values).clip(0) ** 2 @ counts,
        (values - highs[:, None]).clip(0) ** 2 @ counts,
    )
    rounded = counts[abs(values) > span.width / _BINS].sum()  # a rectifier's zeros are exact
    steps = (highs - lows[:, None]) / (INT8.max - INT8.min)
    errors = rounded * steps**2 / 12 + _CLIPPING_COST * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Span(float(lows[low]), float(highs[high]))
