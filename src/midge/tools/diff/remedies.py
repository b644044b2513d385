"""What a user can change when converting again. A remedy is offered only if trying it helps.

Each has a premise, which says whether there is anything to change, and a trial. The trial simulates the
changed conversion: every op is computed in float, and rounded as the changed model would round it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from midge.dtypes import INT8, INT16, Array
from midge.graph import Op, Tensor
from midge.grid import Grid
from midge.ops import definition
from midge.tools.diff.outputs import JOINS
from midge.tools.diff.rewrite import Change
from midge.tools.diff.trials import Trials

# The format fixes these ops' output scales, so calibration has no say in them.
FIXED_RANGES = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION")

_MOST_LEFT = 0.8  # of the error, by a remedy that is worth the work
_LEAST_EFFECT = 0.1  # of the layers that a remedy is aimed at


@dataclass(frozen=True)
class Remedy:
    name: str  # one of those in docs/diff.md
    error: float  # of the worst output, in the trial
    text: str


class _Idea(NamedTuple):
    """A remedy whose premise holds, before its trial."""

    name: str
    advice: str
    change: Change


def tried_remedies(trials: Trials) -> tuple[Remedy, ...]:
    """The best first."""
    ideas = [idea for propose in _PROPOSERS for idea in propose(trials)]
    if not ideas:
        return ()
    everything = trials.rewriter.ops
    # The simulation leaves out the kernels' integer arithmetic, whose error no remedy can claim to cure.
    left_out = max(trials.error**2 - trials.error_after(Change(everything)) ** 2, 0)

    def helpful(ideas: Iterable[_Idea]) -> Iterator[Remedy]:
        for name, advice, change in ideas:
            error = math.sqrt(trials.error_after(replace(change, ops=everything)) ** 2 + left_out)
            if error < _MOST_LEFT * trials.error:
                yield Remedy(name, error, f"{advice} Simulated, that leaves an error of {percent(error)}.")

    return tuple(sorted(list(helpful(ideas)) or helpful(_together(ideas)), key=lambda remedy: remedy.error))


def percent(fraction: float) -> str:
    """A percentage to a tenth or, below that, to one digit."""
    return f"{fraction:.1%}" if fraction >= 0.001 else f"{100 * round(fraction, 6):.1g}%"


def _calibrate(trials: Trials) -> Iterator[_Idea]:
    """Ranges that were taken from these samples' extremes all fit them, so then this is not offered."""
    grids: dict[Tensor, Grid | None] = {}
    narrow = wide = 0.0
    for group in trials.scale_groups():
        is_fixed = any((op := trials.writer(tensor.index)) and op.kind in FIXED_RANGES for tensor in group)
        if is_fixed or not (grid := Grid.of(group[0])):
            continue
        span = trials.span(*group)
        grids |= {tensor: Grid.calibrated(tensor.dtype, span) for tensor in group}
        if grid.clips(span):
            narrow += sum(trials.effect(tensor.index, "clipping") for tensor in group)
        elif grid.is_coarse_for(span):
            wide += sum(trials.effect(tensor.index, "rounding") for tensor in group)
    if narrow + wide >= _LEAST_EFFECT:
        finding = (
            "The ranges are too narrow for these samples, so calibration saw others or cut the extremes."
            if narrow > wide
            else "Some ranges are far wider than these samples need."
        )
        advice = "If the samples are typical, calibrate each range from their least value to their greatest."
        yield _Idea("calibrate", f"{finding} {advice}", Change(grids=grids))


def _separate(trials: Trials) -> Iterator[_Idea]:
    """A join gives all its inputs one scale, however unlike their values are."""
    for number, op, joined, grid in _quantized_ops(trials, JOINS):
        parts = {tensor for tensor in op.inputs if tensor and tensor.index in trials.tallies}
        needed = Grid.calibrated(grid.dtype, trials.span(joined))
        small = {tensor for tensor in parts if needed.is_coarse_for(trials.span(tensor))}
        # Each small part, back to where it was first rounded to the join's scale.
        rounded = (trials.quantized.activations[index] for index in trials.tallies if trials.effect(index))
        firsts = [t for t in rounded if Grid.of(t) == grid and small.intersection(trials.copies(t))]
        if small and sum(trials.effect(tensor.index) for tensor in (joined, *firsts)) >= _LEAST_EFFECT:
            grids: dict[Tensor, Grid | None] = {
                copy: Grid.calibrated(grid.dtype, trials.span(first))
                for first in firsts
                for copy in trials.copies(first)
            }
            advice = (
                f"Op {number} ({op.kind}) puts values of {trials.span(*small)} under one scale with values "
                f"of {trials.span(*parts - small or [joined])}. Keep them in separate tensors."
            )
            yield _Idea("separate", advice, Change(grids=grids | dict.fromkeys(trials.copies(joined))))


def _mean(trials: Trials) -> Iterator[_Idea]:
    for number, op, pooled, grid in _quantized_ops(trials, ["AVERAGE_POOL_2D"]):
        window = (op.options["filter_height"], op.options["filter_width"])
        is_global = op.inputs[0] and op.inputs[0].shape[1:3] == window and pooled.shape[1:3] == (1, 1)
        if is_global and trials.effect(pooled.index) >= _LEAST_EFFECT:
            advice = (
                f"Op {number} ({op.kind}) has to keep its input's scale. Use a MEAN, which gets its own, "
                "as Keras's GlobalAveragePooling2D does."
            )
            own = Grid.calibrated(grid.dtype, trials.span(pooled))
            yield _Idea("mean", advice, Change(grids=dict.fromkeys(trials.copies(pooled), own)))


def _finer_weights(trials: Trials) -> Iterator[_Idea]:
    ops, originals = trials.rewriter.ops, trials.comparison.originals
    stored = {op.outputs[0]: op.inputs[0] for op in ops if op.kind == "DEQUANTIZE"}
    one_scale, few_bits = {}, {}
    for op in ops:
        if (axis := definition(op.kind).channel_axis) is None or not (weights := op.inputs[1]):
            continue
        weights = stored.get(weights) or weights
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


def _sixteen_bits(trials: Trials) -> Iterator[_Idea]:
    grids = {
        tensor: Grid.calibrated(INT16, grid.span)
        for subgraph in trials.rewriter.graph.subgraphs
        for tensor in subgraph.tensors
        if tensor.data is None and (grid := Grid.of(tensor)) and grid.dtype.bits == INT8.bits
    }
    # A symmetric range also clips less, but that is calibration's to cure.
    if grids and sum(trials.effect(index, "rounding") for index in trials.tallies) >= _LEAST_EFFECT:
        yield _Idea("16-bit activations", "Convert with 16-bit activations.", Change(grids=grids))


_PROPOSERS = (_calibrate, _separate, _mean, _finer_weights, _sixteen_bits)


def _together(ideas: list[_Idea]) -> Iterator[_Idea]:
    """Wider ranges have coarser steps, so they may help only with more bits."""
    named = {idea.name: idea for idea in ideas}
    if (ranges := named.get("calibrate")) and (bits := named.get("16-bit activations")):
        grids = {t: grid and Grid.calibrated(INT16, grid.span) for t, grid in ranges.change.grids.items()}
        advice = f"{ranges.advice} Convert with 16-bit activations as well."
        yield _Idea("calibrate with 16 bits", advice, Change(grids={**bits.change.grids, **grids}))


def _quantized_ops(trials: Trials, kinds: Sequence[str]) -> Iterator[tuple[int, Op, Tensor, Grid]]:
    """The quantized ops of these kinds, each with its index, its output and that output's grid."""
    for number, op in enumerate(trials.quantized.main.ops):
        if op.kind in kinds and op.outputs[0].index in trials.tallies and (grid := Grid.of(op.outputs[0])):
            yield number, op, op.outputs[0], grid


def _rounded_by_channel(weights: Array, axis: int) -> Array:
    """The weights rounded to 8 bits, with a symmetric scale for each channel."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scales = np.abs(weights).max(axis=others, keepdims=True) / INT8.max
    return np.asarray(np.round(weights / np.where(scales > 0, scales, 1)) * scales, np.float32)
