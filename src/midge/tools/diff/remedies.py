"""What a user can change when converting again. A remedy is offered only if trying it helps.

Each has a premise, which says whether there is anything to change, and a trial. The trial simulates the
changed conversion: every op is computed in float, and rounded as the changed model would round it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midge.dtypes import INT8, INT16, Array
from midge.graph import Tensor
from midge.tools.diff.grid import Grid, Span
from midge.tools.diff.outputs import JOINS
from midge.tools.diff.rewrite import Change
from midge.tools.diff.trials import Trials

# The format fixes these ops' output scales, so calibration has no say in them.
FIXED_RANGES = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION")
LITTLE_USED = 1 / 4  # of a range

_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
_MOST_LEFT = 0.8  # of the error, by a remedy that is worth the work
_LEAST_EFFECT = 0.1  # of the layers that a remedy is aimed at
_OVERSHOOT = 0.01  # of a range, which its rounding to whole steps can account for


@dataclass(frozen=True)
class Remedy:
    name: str  # one of those in docs/diff.md
    error: float  # of the worst output, in the trial
    text: str


@dataclass(frozen=True)
class _Idea:
    name: str
    advice: str
    change: Change


def tried_remedies(trials: Trials) -> tuple[Remedy, ...]:
    """The best first."""
    ideas, everything = list(_Ideas(trials)), trials.rewriter.ops
    if not ideas:
        return ()
    # The simulation leaves out the kernels' integer arithmetic, whose error no remedy can claim to cure.
    left_out = max(trials.error**2 - trials.error_after(Change(everything)) ** 2, 0)

    def tried(idea: _Idea) -> Remedy:
        error = math.sqrt(trials.error_after(replace(idea.change, ops=everything)) ** 2 + left_out)
        return Remedy(idea.name, error, f"{idea.advice} Simulated, that leaves an error of {percent(error)}.")

    def helpful(ideas: Iterable[_Idea]) -> list[Remedy]:
        return [remedy for remedy in map(tried, ideas) if remedy.error < _MOST_LEFT * trials.error]

    return tuple(sorted(helpful(ideas) or helpful(_together(ideas)), key=lambda remedy: remedy.error))


def _together(ideas: list[_Idea]) -> Iterator[_Idea]:
    """Wider ranges have coarser steps, so they may help only with more bits."""
    named = {idea.name: idea for idea in ideas}
    if (ranges := named.get("calibrate")) and (bits := named.get("16-bit activations")):
        grids = {t: grid and Grid.calibrated(INT16, grid.span) for t, grid in ranges.change.grids.items()}
        advice = f"{ranges.advice} Convert with 16-bit activations as well."
        yield _Idea("calibrate with 16 bits", advice, Change(grids={**bits.change.grids, **grids}))


def percent(fraction: float) -> str:
    """To a tenth of a percent or, below that, to one digit."""
    return f"{fraction:.1%}" if fraction >= 0.001 else f"{100 * round(fraction, 6):.1g}%"


def overshoots(span: Span, grid: Grid) -> bool:
    slack = _OVERSHOOT * grid.span.width
    return span.low < grid.span.low - slack or span.high > grid.span.high + slack


def reach(span: Span, grid: Grid) -> float:
    """The scale that these values need, as a fraction of the grid's."""
    return Grid.calibrated(grid.dtype, span).scale / grid.scale


class _Ideas:
    """The remedies whose premise holds."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def __iter__(self) -> Iterator[_Idea]:
        yield from self._calibrate()
        yield from self._separate()
        yield from self._mean()
        yield from self._weights()
        yield from self._sixteen_bits()

    def _calibrate(self) -> Iterator[_Idea]:
        """Ranges that were taken from these samples' extremes all fit them, so then this is not offered."""
        trials, grids = self._trials, {}
        narrow = wide = 0.0
        for group in trials.scale_groups():
            grid, span = self._grid(group[0]), trials.span(*group)
            if any((op := trials.writer(tensor.index)) and op.kind in FIXED_RANGES for tensor in group):
                continue
            grids |= {tensor: Grid.calibrated(self._grid(tensor).dtype, span) for tensor in group}
            if overshoots(span, grid):
                narrow += sum(trials.effect(tensor.index, "clipping") for tensor in group)
            elif reach(span, grid) < LITTLE_USED:
                wide += sum(trials.effect(tensor.index, "rounding") for tensor in group)
        if narrow + wide >= _LEAST_EFFECT:
            finding = (
                "The ranges are too narrow for these samples, so calibration saw others or cut the extremes."
                if narrow > wide
                else "Some ranges are far wider than these samples need."
            )
            advice = (
                f"{finding} If the samples are typical, take each range from the least value that they give "
                "to the greatest."
            )
            yield _Idea("calibrate", advice, Change(grids=grids))

    def _separate(self) -> Iterator[_Idea]:
        """A join gives all its inputs one scale, however unlike their values are."""
        trials, outputs = self._trials, self._trials.quantized.main.outputs
        for number, op in enumerate(trials.quantized.main.ops):
            joined = op.outputs[0] if op.kind in JOINS else None
            if not joined or joined.index not in trials.tallies or not (grid := Grid.of(joined)):
                continue
            least = LITTLE_USED * reach(trials.span(joined), grid)
            parts = [tensor for tensor in op.inputs if tensor and tensor.index in trials.tallies]
            small = [tensor for tensor in parts if reach(trials.span(tensor), grid) < least]
            # Each small part, back to where it was first rounded to the join's scale.
            chains = [
                chain for chain in self._chains if Grid.of(chain[0]) == grid and set(small) & set(chain)
            ]
            effect = trials.effect(joined.index) + sum(trials.effect(chain[0].index) for chain in chains)
            if not small or effect < _LEAST_EFFECT:
                continue
            grids: dict[Tensor, Grid | None] = {}
            for chain in chains:
                grids |= dict.fromkeys(chain, Grid.calibrated(grid.dtype, trials.span(chain[0])))
            grids |= dict.fromkeys(after := trials.copies(joined))
            is_last = any(tensor in outputs or self._is_dequantized_output(tensor) for tensor in after)
            advice = (
                f"Op {number} ({op.kind}) puts values of {trials.span(*small)} under one scale with "
                f"values of {trials.span(*set(parts) - set(small) or [joined])}. "
                + ("Make them separate outputs." if is_last else "Bring them to like sizes before it.")
            )
            yield _Idea("separate", advice, Change(grids=grids))

    def _mean(self) -> Iterator[_Idea]:
        trials = self._trials
        for number, op in enumerate(trials.quantized.main.ops):
            if op.kind != "AVERAGE_POOL_2D" or op.outputs[0].index not in trials.tallies:
                continue
            source, pooled = op.inputs[0], op.outputs[0]
            window = (op.options["filter_height"], op.options["filter_width"])
            is_global = source and source.shape[1:3] == window and pooled.shape[1:3] == (1, 1)
            if is_global and (grid := Grid.of(pooled)) and trials.effect(pooled.index) >= _LEAST_EFFECT:
                advice = (
                    f"Op {number} ({op.kind}) has to keep its input's scale. Use a MEAN, which gets its own, "
                    "as Keras's GlobalAveragePooling2D does."
                )
                own = Grid.calibrated(grid.dtype, trials.span(pooled))
                yield _Idea("mean", advice, Change(grids=dict.fromkeys(trials.copies(pooled), own)))

    def _weights(self) -> Iterator[_Idea]:
        originals = self._trials.comparison.originals
        one_scale, few_bits = {}, {}
        for weights, axis in self._weights_and_axes():
            if weights in originals and weights.quantization and not weights.dtype.is_float:
                if weights.dtype.bits < INT8.bits:
                    few_bits[weights] = _rounded_by_channel(originals[weights], axis)
                elif not weights.quantization.per_channel and weights.shape[axis] > 1:
                    one_scale[weights] = _rounded_by_channel(originals[weights], axis)
        if one_scale:
            advice = "Give the weights a scale for each channel, where they have one for all."
            yield _Idea("per-channel", advice, Change(constants=one_scale))
        if few_bits:
            advice = "Give the weights 8 bits and a scale for each channel, where they have fewer bits."
            yield _Idea("8-bit weights", advice, Change(constants=few_bits))

    def _sixteen_bits(self) -> Iterator[_Idea]:
        tensors = (
            tensor for subgraph in self._trials.rewriter.graph.subgraphs for tensor in subgraph.tensors
        )
        grids = {
            tensor: Grid.calibrated(INT16, grid.span)
            for tensor in tensors
            if tensor.data is None and (grid := Grid.of(tensor)) and grid.dtype.bits == INT8.bits
        }
        # A symmetric range also clips less, but that is calibration's to cure.
        rounding = sum(self._trials.effect(index, "rounding") for index in self._trials.tallies)
        if grids and rounding >= _LEAST_EFFECT:
            yield _Idea("16-bit activations", "Convert with 16-bit activations.", Change(grids=grids))

    def _weights_and_axes(self) -> Iterator[tuple[Tensor, int]]:
        ops = self._trials.rewriter.ops
        stored = {op.outputs[0]: op.inputs[0] for op in ops if op.kind == "DEQUANTIZE"}
        for op in ops:
            if op.kind in _CHANNEL_AXES and (weights := op.inputs[1]):
                yield stored.get(weights) or weights, _CHANNEL_AXES[op.kind]

    @cached_property
    def _chains(self) -> list[list[Tensor]]:
        """Each tensor where values are rounded, with the copies of it."""
        trials = self._trials
        rounded = (
            i for i, tally in trials.tallies.items() if tally.range_used is not None and trials.effect(i)
        )
        return [trials.copies(trials.quantized.activations[index]) for index in rounded]

    def _is_dequantized_output(self, tensor: Tensor) -> bool:
        writers = (self._trials.writer(output.index) for output in self._trials.quantized.main.outputs)
        return any(op and op.kind == "DEQUANTIZE" and op.inputs[0] is tensor for op in writers)

    def _grid(self, tensor: Tensor) -> Grid:
        grid = Grid.of(tensor)
        assert grid
        return grid


def _rounded_by_channel(weights: Array, axis: int) -> Array:
    """To 8 bits, symmetric about 0."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scales = np.abs(weights).max(axis=others, keepdims=True) / INT8.max
    return np.asarray(np.round(weights / np.where(scales > 0, scales, 1)) * scales, np.float32)
