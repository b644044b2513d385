"""Compares a model with tensors that were dumped from a device or another runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from midge.api import TensorInfo
from midge.api.recipe import LoadKeywords, LoadOptions, ModelSource, Recipe
from midge.data import DataSource, Preprocessing, open_data
from midge.data.arrays import blocks, open_npy
from midge.data.notes import Notes
from midge.data.reader import fits, naming
from midge.dtypes import FLOAT32, Array
from midge.errors import InputError
from midge.tools.diff.diagnosis import Diagnosis
from midge.tools.diff.dump import Dump, DumpSource, read_dump
from midge.tools.diff.explanation import Explanation, Mismatch, mismatch
from midge.tools.diff.input_faults import ExpectedInput
from midge.tools.diff.probe import Probe

_FEW_RUNS = 4  # which are quicker to evaluate than to compile for


@dataclass(frozen=True)
class LayerDifference:
    index: int | None  # of the op; None for an input
    op: str  # or "input"
    tensor: int
    size: int
    differing: int
    largest: float | None  # in steps, for integers; None if it is not finite
    own_differing: int | None  # when the op is given the dump's own inputs; None for an input
    own_largest: float | None


@dataclass(frozen=True)
class DumpDiff:
    equal: bool
    runs: int
    run: int | None  # the first that differs
    first: LayerDifference | None  # the first tensor that differs in it
    layers: tuple[LayerDifference, ...]  # of that run, or of the first
    explanations: tuple[Explanation, ...]
    summary: str
    preprocessing: tuple[str, ...]
    warnings: tuple[str, ...]


def diff_dump(
    model: ModelSource,
    dump: DumpSource,
    inputs: DataSource | None = None,
    *,
    preprocessing: Preprocessing | None = None,
    keys: Sequence[str] = (),
    **loading: Unpack[LoadKeywords],
) -> DumpDiff:
    """Find the first op at which a dump differs from the desktop, and the reason.

    `dump` is a log, an .npz, or a dictionary from tensors' indices to arrays. `inputs` is what the device
    was meant to be given, as data for `evaluate`. Without it, the dump's inputs are taken on trust.
    """
    probe = Probe(Recipe.of(model, LoadOptions(**loading)))
    dumped = read_dump(dump, probe)
    if len(dumped.runs) <= _FEW_RUNS:
        probe = Probe(replace(probe.recipe, engine="reference"), probe.program)
    infos = [TensorInfo._of(tensor, probe.program.graph) for tensor in probe.main.inputs]
    notes = Notes()
    if inputs is None:
        expected = _dumped_inputs(probe, infos, dumped)
    else:
        expected, notes = _given_inputs(inputs, infos, len(dumped.runs), preprocessing, keys)
    diagnosis = Diagnosis(probe, dumped, expected)
    run, desktop = diagnosis.first_differing_run()
    explanations = diagnosis.explanations(run, desktop)
    own = diagnosis.own_mismatches(run or 0) if run is not None else {}
    layers = tuple(
        _layer(probe, index, mismatch(values, desktop[index]), own.get(index, Mismatch(0, 0)))
        for index in probe.activations
        if (values := dumped.runs[run or 0].get(index)) is not None
    )
    first = next((layer for layer in layers if layer.differing), None)
    warnings = [*dumped.notes, *notes.warnings]
    if inputs is None and not explanations:
        warnings.append("The inputs were taken from the dump. Give the sample too, to check those.")
    summary = _summary(first, run, len(dumped.runs), len(layers), probe)
    return DumpDiff(
        not explanations,
        len(dumped.runs),
        run,
        first,
        layers,
        explanations,
        summary,
        notes.steps,
        tuple(warnings),
    )


def _dumped_inputs(probe: Probe, infos: Sequence[TensorInfo], dump: Dump) -> list[list[ExpectedInput]]:
    tensors = probe.main.inputs
    if missing := [info for info, t in zip(infos, tensors, strict=True) if t.index not in dump.runs[0]]:
        raise InputError(
            f"{probe.recipe.source}: the dump lacks the input {missing[0]}. Dump it too, or give the sample."
        )
    if not dump.runs[0].keys() & probe.writers.keys():
        raise InputError(
            f"{probe.recipe.source}: the dump has only inputs. Dump an output, or give the sample."
        )
    return [
        [ExpectedInput(info, run[t.index], None) for info, t in zip(infos, tensors, strict=True)]
        for run in dump.runs
    ]


def _given_inputs(
    data: DataSource,
    infos: Sequence[TensorInfo],
    count: int,
    preprocessing: Preprocessing | None,
    keys: Sequence[str],
) -> tuple[list[list[ExpectedInput]], Notes]:
    """The inputs that the user says the device had. A lone sample serves for every run."""

    samples = _with_sample_axis(data, infos)

    def read(wanted: Sequence[TensorInfo]) -> tuple[list[tuple[Array, ...]], Notes]:
        dataset = open_data(samples, wanted, preprocessing, keys=keys)
        runs = [run.inputs for run in islice(dataset.runs(), count + 1)]
        if len(runs) > count:
            runs.pop()
            dataset.notes.warn(
                f"{dataset.source} gives more runs than the dump's {count:,}. Its first were taken."
            )
        if 1 < len(runs) < count:
            raise InputError(
                f"{dataset.source}: it gives {len(runs):,} runs, but the dump has {count:,}. "
                "Give one sample, or one for each run."
            )
        return runs * (count // len(runs)), dataset.notes

    runs, notes = read(infos)
    reals: Sequence[Sequence[Array | None]] = [[None] * len(infos)] * count
    with suppress(InputError):  # the data may be integers already
        reals, _ = read(
            [replace(i, quantization=None, _type=FLOAT32) if i.quantization else i for i in infos]
        )
    return [list(map(ExpectedInput, infos, *pair)) for pair in zip(runs, reals, strict=True)], notes


def _with_sample_axis(data: DataSource, infos: Sequence[TensorInfo]) -> DataSource:
    """An array that is just one input has no axis that counts samples."""
    array: Any = data
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".npy":
        with naming(data):
            array = open_npy(Path(data))
    if len(infos) == 1 and hasattr(array, "shape") and fits(array.shape, infos[0]):
        return np.concatenate(list(blocks(array, math.prod(array.shape)))).reshape(1, *array.shape)
    return data


def _layer(probe: Probe, index: int, total: Mismatch, own: Mismatch) -> LayerDifference:
    writer, size = probe.writers.get(index), probe.activations[index].size
    if writer is None:
        return LayerDifference(None, "input", index, size, *total, None, None)
    return LayerDifference(writer, probe.main.ops[writer].kind, index, size, *total, *own)


def _summary(first: LayerDifference | None, run: int | None, runs: int, tensors: int, probe: Probe) -> str:
    if first is None:
        subject = "The one tensor equals" if tensors == 1 else f"All {tensors:,} tensors equal"
        return f"{subject} the desktop's{f' in all {runs:,} runs' * (runs > 1)}."
    place = "the input" if first.index is None else f"op {first.index} ({first.op})"
    amount = Mismatch(first.differing, first.largest).described(probe.activations[first.tensor])
    return f"The first difference is at {place}{f' in run {run}' * (runs > 1)}: {amount}."
