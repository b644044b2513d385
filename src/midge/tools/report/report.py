"""Gathers what the other tools say about a model, and writes it as one page."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from midge.api.model import ModelSource
from midge.api.recipe import LoadKeywords, LoadOptions, Recipe
from midge.data import DataSource, Preprocessing
from midge.data.preprocessing import given_options
from midge.errors import InputError
from midge.steps import Program
from midge.tools.byte_counts import byte_count
from midge.tools.check import check_export, require_core
from midge.tools.diff import QuantizationDiff, diff, diff_dump
from midge.tools.diff.dump import DumpSource
from midge.tools.evaluation import evaluate
from midge.tools.report.result import Report
from midge.tools.text_output import staged_file

MAX_OPS = 5_000

_START = re.compile(r"<!doctype html>.* · midge</title>".encode(), re.DOTALL)


def report(
    model: ModelSource,
    path: str | os.PathLike[str],
    data: DataSource | None = None,
    *,
    float_model: ModelSource | None = None,
    dump: DumpSource | None = None,
    sample: DataSource | None = None,
    target: str = "cortex-m4",
    optimize: str = "balanced",
    ram: int | str | None = None,
    flash: int | str | None = None,
    measure: bool = True,
    preprocessing: Preprocessing | None = None,
    keys: Sequence[str] = (),
    **options: Any,
) -> Report:
    """Write a page with the graph, the arena over time, each layer's cost, and what `check` finds.

    With `data` it has what `evaluate` finds too, with `float_model` what `diff` does, and with `dump` and
    its `sample` what `diff_dump` does. Other options are those of `evaluate`. A failure writes nothing.
    """
    # These bring in Jinja and pyelftools, which `import midge` does without.
    from midge.export.generate import generate
    from midge.tools.fit import instruction_counts
    from midge.tools.report.page import render_page

    require_core(target)
    loading = {name: value for name, value in options.items() if name in LoadKeywords.__annotations__}
    evaluation_options = {name: value for name, value in options.items() if name not in loading}
    if sample is not None and dump is None:
        raise InputError("a sample is what the device of a dump was given. Add --dump, or give it as DATA.")
    if data is None:
        idle = [name for name, value in evaluation_options.items() if value and name != "progress"]
        if sample is None:
            idle += ["keys"] * bool(keys) + (given_options(preprocessing) if preprocessing else [])
        if idle:
            option = {"output": "score"}.get(idle[0], idle[0]).replace("_", "-")
            raise InputError(f"--{option} is for DATA, and none was given. Add it, or leave the option out.")
    budgets = [None if size is None else byte_count(size) for size in (ram, flash)]
    reading: dict[str, Any] = {"preprocessing": preprocessing, "keys": keys, **loading}
    front_end = preprocessing.front_end if isinstance(preprocessing, Preprocessing) else None
    sources = [model, data, float_model, dump, sample, front_end, *evaluation_options.values()]
    with staged_file(path, "report", _START, sources) as file:
        recipe = Recipe.of(model, LoadOptions(**loading))
        program = recipe.program()
        if len(program.main.ops) > MAX_OPS:
            raise InputError(
                f"{program.graph.source}: it has {len(program.main.ops):,} ops, and a report shows "
                f"{MAX_OPS:,} at most. Use midge check and midge profile."
            )
        quantization = None if float_model is None else _own_diff(float_model, model, data, program, reading)
        dumped = None if dump is None else diff_dump(model, dump, sample, **reading)
        evaluation, warnings = None, []
        try:
            evaluation = None if data is None else evaluate(model, data, **reading, **evaluation_options)
        except InputError as error:
            if quantization is None:  # else the data could be read, and the page has that to show
                raise
            warnings.append(f"The model was not scored: {error}")
        export = generate(program, target=target, optimize=optimize, ram=budgets[0])
        checked = check_export(recipe, export, *budgets, measure=measure)
        result = Report(Path(path), checked, evaluation, quantization, dumped, tuple(warnings))
        counts = instruction_counts(export) if checked.stack_method == "run" else None
        file.write(render_page(result, export.compiled, counts))
    return result


def _own_diff(
    float_model: ModelSource,
    model: ModelSource,
    data: DataSource | None,
    program: Program,
    options: dict[str, Any],
) -> QuantizationDiff:
    """`diff` takes its models in either order, but the page's layers are those of `model`."""
    if not any(tensor.quantization and not tensor.dtype.is_float for tensor in program.main.tensors):
        raise InputError(f"{program.graph.source}: it is not quantized. Report on the quantized twin.")
    return diff(float_model, model, data, **options)
