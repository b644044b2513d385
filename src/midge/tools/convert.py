"""Writes a model that stock TFLM runs right, and runs it beside its source."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Unpack

import numpy as np

from midge.api import Finding
from midge.api.recipe import LoadKeywords, LoadOptions, ModelSource, Recipe
from midge.dtypes import Array
from midge.engines import ReferenceEngine
from midge.errors import RunError, UnsupportedError
from midge.formats.recognition import is_onnx
from midge.formats.tflite import c_array, write_bytes
from midge.graph import Tensor
from midge.rewrite import Repair, Repaired
from midge.steps import Program, walk
from midge.tools.text_output import A_MODEL, staged_file
from midge.tools.trial_inputs import PathLike, trial_inputs

_MOST_RUNS, _TERMS = 8, 2 * 10**8  # a large model gets fewer random inputs, down to one
_MOST_SECONDS = 60  # for one run, since a random input can keep a loop going
_LAYOUTS = {3: "NLC, not NCL", 4: "NHWC, not NCHW"}
_QUANTIZED = "It stays quantized, with its own scales. The differences are TFLM's arithmetic beside ONNX's."

_Runner = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class Difference:
    """Between an output of the result and that of the source, over all runs."""

    output: str
    largest: float  # in the output's own numbers: integers, if it is quantized
    span: float  # from the source's lowest value to its highest
    changed: float  # the share of elements that differ at all
    steps: float | None  # `largest`, in steps of the last quantized tensor. None for a float model


@dataclass(frozen=True)
class Conversion:
    content: bytes = field(repr=False)  # the .tflite file
    repairs: tuple[Repair, ...]
    findings: tuple[Finding, ...]  # those that are left
    runs: int  # on which it was compared with the source
    differences: tuple[Difference, ...]  # empty if it could not be, and then a note says why
    notes: tuple[str, ...]
    channels_last_inputs: tuple[str, ...] = ()  # those of an ONNX model that have become NHWC or NLC
    channels_last_outputs: tuple[str, ...] = ()


def convert(
    model: ModelSource,
    output: PathLike | None = None,
    *,
    inputs: Sequence[PathLike] = (),
    keep_layout: bool = False,
    **loading: Unpack[LoadKeywords],
) -> Conversion:
    """Make a .tflite file with each finding repaired that can be, and write it to `output`, if that is given.

    The result is compared with the source on `inputs`, .npy or raw files, or else on seeded random values.
    An ONNX model's images become NHWC, unless `keep_layout` is true.
    """
    options = LoadOptions(**loading)
    work = partial(_from_onnx, keep_layout=keep_layout) if is_onnx(model) else _from_tflite
    if output is None:
        return work(model, options, inputs)
    source = c_array.split_path(model)[0] if isinstance(model, str | os.PathLike) else None
    with staged_file(output, "model", A_MODEL, [source, *inputs]) as file:
        conversion = work(model, options, inputs)
        file.buffer.write(conversion.content)
    return conversion


def _from_tflite(model: ModelSource, options: LoadOptions, files: Sequence[PathLike]) -> Conversion:
    recipe = Recipe.of(model, options)
    source, repaired = recipe.program(), recipe.repaired()
    old, new = source.main, repaired.graph.subgraphs[0]
    notes = [
        f"The type of {repaired.graph.public_name(after)!r} is {after.dtype}, in place of {before.dtype}."
        for before, after in zip(old.inputs + old.outputs, new.inputs + new.outputs, strict=True)
        if before.dtype is not after.dtype
    ]
    return _compared(repaired, options, files, _runner(source), notes, source)


def _from_onnx(
    model: ModelSource, options: LoadOptions, files: Sequence[PathLike], keep_layout: bool
) -> Conversion:
    from midge.formats.onnx import run_source

    reading = options.read_onnx(model, keep_layout)
    (main,) = reading.graph.subgraphs

    def run(inputs: Sequence[Array]) -> list[Array]:
        results = run_source(reading, {x.name: values for x, values in zip(main.inputs, inputs, strict=True)})
        return [results[tensor.name] for tensor in main.outputs]

    notes = [
        f"{role} {tensor.name!r} is now {_LAYOUTS[tensor.rank]}: {list(tensor.shape)}."
        for role, tensors, names in (
            ("Input", main.inputs, reading.channels_last_inputs),
            ("Output", main.outputs, reading.channels_last_outputs),
        )
        for tensor in tensors
        if tensor.name in names
    ]
    notes += ["--keep-layout keeps ONNX's order of axes."] * bool(notes) + list(reading.notes)
    notes += [_QUANTIZED] * reading.is_quantized
    return replace(
        _compared(options.repair(reading.graph), options, files, run, notes),
        channels_last_inputs=reading.channels_last_inputs,
        channels_last_outputs=reading.channels_last_outputs,
    )


def _compared(
    repaired: Repaired,
    options: LoadOptions,
    files: Sequence[PathLike],
    run_source: _Runner,
    notes: list[str],
    source: Program | None = None,
) -> Conversion:
    """It is the written file that is judged. Inputs have the types of `source`, if there is one."""
    content = write_bytes(repaired.graph)
    result = Recipe(content, repaired.graph.source, arithmetic=options.arithmetic, ops=options.ops).program()
    terms = sum(step.work for step in walk(result.body))
    runs = trial_inputs(source or result, files, max(min(_TERMS // (terms + 1), _MOST_RUNS), 1))
    try:
        expected = list(map(run_source, runs))
    except (RunError, UnsupportedError) as error:
        expected, runs = [], []
        advice = " The inputs were random: give real ones with --input." * isinstance(error, RunError)
        notes = [*notes, f"It was not compared with its source. {error}{'' if files else advice}"]
    actual = list(map(_runner(result), runs))
    differences = (
        _difference(result, tensor, [run[place] for run in actual], [run[place] for run in expected])
        for place, tensor in enumerate(result.main.outputs)
        if runs and expected[0][place].dtype.kind not in "OSU"  # a classifier's label has become an index
    )
    findings = tuple(map(Finding._of, result.findings))
    return Conversion(content, repaired.repairs, findings, len(runs), tuple(differences), tuple(notes))


def _runner(program: Program) -> _Runner:
    engine = ReferenceEngine(program)
    engine.watch.timeout = _MOST_SECONDS

    def run(inputs: Sequence[Array]) -> list[Array]:
        for array, values in zip(engine.inputs, inputs, strict=True):
            array[...] = values
        engine.invoke()
        return [array.copy() for array in engine.outputs]

    return run


def _difference(program: Program, output: Tensor, actual: list[Array], expected: list[Array]) -> Difference:
    ours, theirs = (np.array(each, np.float64).ravel() for each in (actual, expected))
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    largest = float(
        np.nan_to_num(abs(ours[differs] - theirs[differs]), nan=np.inf, posinf=np.inf).max(initial=0)
    )
    finite = theirs[np.isfinite(theirs)]
    return Difference(
        program.graph.public_name(output),
        largest,
        float(np.ptp(finite)) if finite.size else 0,
        float(differs.mean()) if differs.size else 0,
        largest / step if (step := _step(program, output)) else None,
    )


def _step(program: Program, output: Tensor) -> float | None:
    if not output.dtype.is_float:
        return 1
    last = next((op for op in program.main.ops if output in op.outputs), None)
    scale = last.input(0).quantization if last and last.kind == "DEQUANTIZE" else None
    return scale.scales[0] if scale else None
