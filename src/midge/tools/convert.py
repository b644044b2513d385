"""Writes a model that stock TFLM runs right, and runs it beside its source."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Unpack

import numpy as np

from midge.api import Finding
from midge.api.recipe import LoadKeywords, LoadOptions, ModelSource, Recipe
from midge.dtypes import Array
from midge.engines import ReferenceEngine
from midge.errors import RunError, UnsupportedError
from midge.formats.tflite import c_array, write_bytes
from midge.graph import Tensor
from midge.rewrite import Repair
from midge.steps import Program, walk
from midge.tools.text_output import staged_file
from midge.tools.trial_inputs import PathLike, trial_inputs

_A_MODEL = re.compile(rb".{4}TFL3", re.DOTALL)
_MOST_RUNS, _TERMS = 8, 2 * 10**8  # a large model gets fewer random inputs, down to one
_MOST_SECONDS = 60  # for one run, since a random input can keep a loop going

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


def convert(
    model: ModelSource,
    output: PathLike | None = None,
    *,
    inputs: Sequence[PathLike] = (),
    **loading: Unpack[LoadKeywords],
) -> Conversion:
    """Repair each finding that can be repaired, and write the result to `output`, if that is given.

    The result is compared with the source on `inputs`, .npy or raw files, or else on seeded random values.
    """
    if output is None:
        return _convert(model, inputs, LoadOptions(**loading))
    source = model if isinstance(model, bytes | bytearray | memoryview) else c_array.split_path(model)[0]
    with staged_file(output, "model", _A_MODEL, [source, *inputs]) as file:
        conversion = _convert(model, inputs, LoadOptions(**loading))
        file.buffer.write(conversion.content)
    return conversion


def _convert(model: ModelSource, files: Sequence[PathLike], options: LoadOptions) -> Conversion:
    recipe = Recipe.of(model, options)
    repaired = recipe.repaired()
    content = write_bytes(repaired.graph)
    result = Recipe(content, recipe.source, arithmetic=options.arithmetic, ops=options.ops).program()
    source = recipe.program()
    notes = list(_new_types(source, result))
    terms = sum(step.work for step in walk(result.body))
    runs = trial_inputs(source, files, max(min(_TERMS // (terms + 1), _MOST_RUNS), 1))
    try:
        expected = list(map(_runner(source), runs))
    except (RunError, UnsupportedError) as error:
        if files:
            raise
        expected, runs = [], []
        notes.append(f"It was not compared with its source, which failed on random inputs: {error}")
    actual = list(map(_runner(result), runs))
    differences = (
        _difference(result, tensor, *([run[place] for run in each] for each in (actual, expected)))
        for place, tensor in enumerate(result.main.outputs if runs else [])
    )
    findings = tuple(map(Finding._of, result.findings))
    return Conversion(content, repaired.repairs, findings, len(runs), tuple(differences), tuple(notes))


def _new_types(source: Program, result: Program) -> Iterable[str]:
    for role in ("input", "output"):
        for old, new in zip(getattr(source.main, f"{role}s"), getattr(result.main, f"{role}s"), strict=True):
            if old.dtype is not new.dtype:
                name = result.graph.public_name(new)
                yield f"The type of {role} {name!r} is {new.dtype}, in place of {old.dtype}."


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
