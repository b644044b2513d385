"""Names the layers that lose the accuracy: those whose quantization, once undone, gives the most back."""

from __future__ import annotations

import math
from dataclasses import dataclass

from midge.grid import Grid, is_quantized
from midge.tools.diff.remedies import FIXED_RANGES, percent
from midge.tools.diff.trials import Trials

_MOST_TRIED, _MOST_NAMED = 6, 3
_TRIED_EFFECT = 0.02  # the least share of the output's error that makes a layer worth a trial
_MOST_LEFT = 0.9  # of the error, once a layer that is to blame is undone


@dataclass(frozen=True)
class LayerError:
    """Errors are root mean squares, as a fraction of the float tensor's."""

    index: int | None  # of the op in the quantized model; None for an input
    op: str  # or "input"
    tensor: int
    float_tensor: int | None  # None if the float model has no such tensor
    error: float  # with all that the earlier layers passed on
    own_error: float  # against the float layer on the quantized model's inputs to it
    share: float  # of all the layers' own errors, squared
    cause: str  # the part of its own error that moves the output most: one of comparison.CAUSES
    saturated: float  # the fraction of its values that lie outside what its type and scale can hold
    range_used: float | None  # the span of the float values, as a fraction of that; None if not quantized
    effect: float  # its estimated share of what the layers' own errors do to the worst output
    error_without: float | None  # of the worst output, with this layer unquantized; None if not tried

    @property
    def name(self) -> str:
        return f"the input, tensor {self.tensor}" if self.index is None else f"op {self.index} ({self.op})"


def layer_errors(trials: Trials) -> tuple[LayerError, ...]:
    tallies = trials.tallies
    likely = sorted(tallies, key=lambda index: -trials.effect(index))[:_MOST_TRIED]
    tried = {i: trials.error_after(trials.undoing(i)) for i in likely if trials.effect(i) >= _TRIED_EFFECT}
    total = sum(tally.own_error**2 for tally in tallies.values()) or 1
    return tuple(
        LayerError(
            trials.quantized.writers.get(index),
            op.kind if (op := trials.writer(index)) else "input",
            index,
            trials.comparison.pairing.twins.get(index),
            tally.error,
            tally.own_error,
            tally.own_error**2 / total,
            trials.cause(index),
            tally.saturated,
            tally.range_used,
            trials.effect(index),
            tried[index] if math.isfinite(tried.get(index, math.inf)) else None,
        )
        for index, tally in tallies.items()
    )


def blame(trials: Trials, layers: tuple[LayerError, ...]) -> tuple[list[LayerError], list[str]]:
    """The worst layers, and what there is to say of them."""
    by_effect = sorted(layers, key=lambda layer: -layer.effect)[:_MOST_NAMED]
    errors = {layer: layer.error_without for layer in layers if layer.error_without is not None}
    if not trials.error or not any(layer.effect for layer in by_effect):
        return by_effect[:1], []
    ranked = sorted(errors, key=errors.__getitem__)
    if worst := [layer for layer in ranked[:_MOST_NAMED] if errors[layer] < _MOST_LEFT * trials.error]:
        return worst, [
            f"With {layer.name} unquantized, the error falls to {percent(errors[layer])}. "
            + _why(trials, layer)
            for layer in worst
        ]
    worst = [layer for layer in by_effect if layer.effect]
    together = trials.error_after(trials.undoing(*(layer.tensor for layer in worst)))
    sentence = "No one layer that was tried is to blame."
    if together < _MOST_LEFT * trials.error:
        names = ", ".join(layer.name for layer in worst)
        sentence += f" With {names} unquantized together, the error falls to {percent(together)}."
    return worst, [sentence]


def _why(trials: Trials, layer: LayerError) -> str:
    tensor = trials.quantized.activations[layer.tensor]
    if layer.cause == "weights":
        return "It loses most by the rounding of its constants."
    op = trials.writer(layer.tensor)
    if op and tensor.dtype.is_float and any(t and t.data is not None and is_quantized(t) for t in op.inputs):
        return "It loses most by rounding its input to 8 bits at run time."
    if layer.cause == "arithmetic" or not (grid := Grid.of(tensor)):
        return "It loses most in its own arithmetic, not by its stored weights or its output's scale."
    span = trials.span(tensor)
    if layer.cause == "clipping":
        whose = "its fixed range" if layer.op in FIXED_RANGES else "its range"
        return f"It loses most by clipping to {whose}, {grid.span}. In float its values span {span}."
    if not grid.is_coarse_for(span):
        return f"It loses most by rounding to steps of {grid.scale:.3g}."
    coarse = f"Its steps of {grid.scale:.3g} are coarse for values of {span}"
    shared = trials.span(*next(group for group in trials.scale_groups() if tensor in group))
    if grid.is_coarse_for(shared):
        return f"{coarse}."
    return f"{coarse}, since it shares its scale with values of {shared}."
