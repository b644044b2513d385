"""Compares a float model with its quantized twin, and says which layers lost the most."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Unpack

import numpy as np

from midge.api import TensorInfo
from midge.api.ports import described_inputs
from midge.api.recipe import LoadKeywords, LoadOptions, ModelSource, Recipe
from midge.data import Dataset, DataSource, Preprocessing, open_data
from midge.data.dataset import Run
from midge.dtypes import FLOAT32
from midge.errors import InputError
from midge.graph import Tensor
from midge.grid import is_quantized
from midge.tools.diff.blame import LayerError, blame, layer_errors
from midge.tools.diff.comparison import Comparison
from midge.tools.diff.constants import is_rounded
from midge.tools.diff.probe import Probe
from midge.tools.diff.remedies import Remedy, percent, tried_remedies
from midge.tools.diff.trials import Trials
from midge.tools.trial_inputs import trial_inputs

_QUANTIZE = "`midge quantize` makes such choices by measurement, from the float model and these samples."
_RANDOM_RUNS = 16
_STRANGE_ERROR = 0.01  # left with all the quantization undone, which is more than float32 explains
_SATURATED_INPUT = 0.05


@dataclass(frozen=True)
class QuantizationDiff:
    runs: int
    output_errors: tuple[float | None, ...]  # for each output; None if it has no twin
    agreement: float | None  # how often both pick the same class; None unless it is a classifier
    layers: tuple[LayerError, ...]
    worst: tuple[LayerError, ...]  # by what undoing their quantization gives back
    unpaired: tuple[int, ...]  # ops of the quantized model whose results the float model lacks
    summary: tuple[str, ...]
    preprocessing: tuple[str, ...]
    warnings: tuple[str, ...]
    remedies: tuple[Remedy, ...]  # those that helped when tried, the best first


def diff(
    float_model: ModelSource,
    quantized_model: ModelSource,
    data: DataSource | None = None,
    *,
    preprocessing: Preprocessing | None = None,
    keys: Sequence[str] = (),
    limit: int = 500,
    **loading: Unpack[LoadKeywords],
) -> QuantizationDiff:
    """Each layer's error after quantization, on up to `limit` samples spread over `data`.

    The models may be given in either order, and need no signatures or matching names. `data` is as for
    `evaluate`, and needs no labels. Without it the inputs are random, which says little.
    """
    if not isinstance(limit, int) or limit < 1:
        raise InputError(f"the limit must be a whole number of samples above 0, not {limit!r}.")
    recipes = (Recipe.of(model, LoadOptions(**loading)) for model in (float_model, quantized_model))
    floats, quantized = _in_roles(*map(Probe, recipes))
    float_inputs = _float_inputs(floats, quantized)
    infos = list(described_inputs(quantized.program))
    float_infos = [  # what is packed in the quantized model holds for both
        replace(TensorInfo._of(tensor, floats.program.graph), _metadata=info._metadata)
        for tensor, info in zip(float_inputs, infos, strict=True)
    ]
    if data is None:
        dataset, runs = None, _random_runs(quantized, infos, min(limit, _RANDOM_RUNS))
    else:
        dataset, runs = _real_runs(data, float_infos, infos, preprocessing, keys)
        runs = _spread(runs, dataset.count, limit)
    with np.errstate(invalid="ignore", over="ignore"):
        return _result(Trials(Comparison(floats, quantized, float_inputs, runs)), dataset)


def _in_roles(*probes: Probe) -> tuple[Probe, Probe]:
    def tensors(probe: Probe) -> Iterator[Tensor]:
        return (tensor for subgraph in probe.program.graph.subgraphs for tensor in subgraph.tensors)

    def rounding(probe: Probe) -> tuple[int, int]:
        """How rounded a model is: its quantized activations, then the bits that its constants have lost."""
        rounded = list(filter(is_rounded, tensors(probe)))
        activations = sum(t.data is None and is_quantized(t) for t in rounded)
        return activations, sum(
            t.size * max(FLOAT32.bits - t.dtype.bits, 0) for t in rounded if t.data is not None
        )

    floats, quantized = sorted(probes, key=rounding)
    names = " and ".join(probe.recipe.source for probe in probes)
    if not any(map(is_rounded, tensors(quantized))):
        raise InputError(
            f"{names}: neither model is quantized, as no tensor in either has a scale or is float16. "
            "Give a float model and its quantized twin."
        )
    if any(map(is_quantized, floats.activations.values())):
        raise InputError(f"{names}: both models are quantized. Give a float model and its quantized twin.")
    return floats, quantized


def _float_inputs(floats: Probe, quantized: Probe) -> list[Tensor]:
    """The float model's inputs, in the order of the quantized one's, which a converter may change."""
    left, paired = list(floats.main.inputs), []
    for tensor in quantized.main.inputs:
        name = quantized.program.graph.public_name(tensor)
        if fitting := [each for each in left if each.size == tensor.size]:
            paired.append(max(fitting, key=lambda each: floats.program.graph.public_name(each) == name))
            left.remove(paired[-1])
    if left or len(paired) < len(quantized.main.inputs):
        takes = (
            f"{probe.recipe.source} takes {' and '.join(str(list(t.shape)) for t in probe.main.inputs)}"
            for probe in (floats, quantized)
        )
        raise InputError(f"{', but '.join(takes)}. Give two conversions of the same model.")
    return paired


def _random_runs(quantized: Probe, infos: Sequence[TensorInfo], count: int) -> Iterator[Run]:
    sets = trial_inputs(quantized.program, (), count)
    return _dequantized((Run("", tuple(inputs), True) for inputs in sets), infos)


def _real_runs(
    data: DataSource,
    float_infos: Sequence[TensorInfo],
    infos: Sequence[TensorInfo],
    preprocessing: Preprocessing | None,
    keys: Sequence[str],
) -> tuple[Dataset, Iterator[Run]]:
    """Real values where the data has them, so that quantizing the input counts. Else the integers'."""
    try:
        dataset = open_data(data, float_infos, preprocessing, keys=keys)
        runs = dataset.runs()
        return dataset, chain([next(runs)], runs)
    except InputError:
        dataset = open_data(data, infos, preprocessing, keys=keys)
        return dataset, _dequantized(dataset.runs(), infos)


def _dequantized(runs: Iterator[Run], infos: Sequence[TensorInfo]) -> Iterator[Run]:
    for run in runs:
        yield run._replace(inputs=tuple(map(TensorInfo.dequantize, infos, run.inputs)))


def _spread(runs: Iterator[Run], count: int, limit: int) -> Iterator[Run]:
    """Not the first samples, since those may all be of one class."""
    sample = -1
    for run in runs:
        sample += run.is_first
        if sample * limit % count < limit:
            yield run


def _result(trials: Trials, dataset: Dataset | None) -> QuantizationDiff:
    comparison, layers = trials.comparison, layer_errors(trials)
    errors = {layer.tensor: layer.error for layer in layers if layer.float_tensor is not None}
    output_errors = tuple(errors.get(tensor.index) for tensor in comparison.quantized.main.outputs)
    unpaired = {layer.index for layer in layers if layer.float_tensor is None and layer.index is not None}
    worst, reasons = blame(trials, layers)
    misfits = list(_misfit_inputs(trials)) if dataset else []
    # What helps on random inputs, or on those that may be scaled wrongly, need not help on the real ones.
    remedies = tried_remedies(trials) if dataset and not misfits else ()
    warnings = [*dataset.notes.warnings, *misfits] if dataset else ["The inputs were random. Give real data."]
    if trials.error_unquantized > max(_STRANGE_ERROR, trials.error / 2):
        warnings.append(
            f"With all the quantization that midge can find undone, the output is still off by "
            f"{percent(trials.error_unquantized)}. Are the models from the same training run?"
        )
    return QuantizationDiff(
        comparison.runs,
        output_errors,
        None if comparison.scores is None else comparison.agreements / comparison.runs,
        layers,
        tuple(worst),
        tuple(sorted(unpaired)),
        (
            _overall(output_errors, trials),
            *reasons,
            *(remedy.text for remedy in remedies),
            *[_QUANTIZE] * bool(remedies),
        ),
        dataset.notes.steps if dataset else (),
        tuple(warnings),
        remedies,
    )


def _misfit_inputs(trials: Trials) -> Iterator[str]:
    """midge cannot tell whether these samples are scaled wrongly, or the calibration's were."""
    main = trials.quantized.main
    quantizes = (op.outputs[0] for op in main.ops if op.kind == "QUANTIZE" and op.inputs[0] in main.inputs)
    for tensor in (*main.inputs, *quantizes):
        tally = trials.tallies.get(tensor.index)
        if not tally or not tally.grid or tally.range_used is None:
            continue
        if tally.saturated > _SATURATED_INPUT or tally.grid.is_coarse_for(tally.span):
            yield (
                f"The samples span {tally.span}, but {tensor} was calibrated for {tally.grid.span}. "
                "No remedy was tried, as these or the calibration data may not be scaled as in training."
            )


def _overall(errors: Sequence[float | None], trials: Trials) -> str:
    """The summary's opening. It ends on the output, or part, that the next sentences speak of."""
    comparison, part = trials.comparison, trials.part
    if known := [error for error in errors if error is not None]:
        subject = "The output is off by" if len(errors) == 1 else "The outputs are off by up to"
        sentences = [f"{subject} {percent(max(known))}."]
    else:
        sentences = ["No output has a twin in the float model."]
    if comparison.scores is not None:
        sentences.append(
            f"Both models pick the same class in {comparison.agreements:,} of {comparison.runs:,} runs."
        )
    name = "the output" if len(errors) == 1 else f"output {part.output}"
    if part.writer is not None:
        kind = trials.quantized.main.ops[part.writer].kind
        name = f"the part of {name} that comes from op {part.writer} ({kind})"
    if errors[part.output] is None:
        sentences.append(f"Against its own unquantized form, {name} is off by {percent(trials.error)}.")
    elif len(comparison.records) < comparison.runs:
        sentences.append(
            f"In the first {len(comparison.records):,} runs, {name} is off by {percent(trials.error)}."
        )
    elif part.writer is not None or len(errors) > 1:
        sentences.append(f"The worst is {name}, which is off by {percent(trials.error)}.")
    return " ".join(sentences)
