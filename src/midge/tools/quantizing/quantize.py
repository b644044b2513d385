"""Checks the options, reads the model and the samples, and writes the result."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import chain

from midge.api.recipe import LoadOptions, ModelSource, Shapes
from midge.data import DataSource, Preprocessing, open_data
from midge.errors import InputError
from midge.fixedpoint.scales import Arithmetic
from midge.formats.tflite import c_array
from midge.quantizer.samples import Progress
from midge.quantizer.spooling import spool
from midge.tools.evaluation.classes import ClassNames
from midge.tools.quantizing.account import GoalError, Quantized
from midge.tools.quantizing.accuracy import Accuracy
from midge.tools.quantizing.job import Job
from midge.tools.quantizing.request import TASKS, Request, require_choice, require_seed
from midge.tools.quantizing.source import Port, Source
from midge.tools.text_output import A_MODEL, staged_file
from midge.tools.trial_inputs import PathLike


def quantize(
    model: ModelSource,
    data: DataSource,
    output: PathLike | None = None,
    *,
    preprocessing: Preprocessing | None = None,
    max_loss: float | None = None,
    activations: str | None = None,
    weights: str | None = None,
    io_type: str | None = None,
    target: str = "cortex-m4",
    optimize: str = "balanced",
    ram: int | str | None = None,
    flash: int | str | None = None,
    task: str | None = None,
    truth: DataSource | None = None,
    labels: ClassNames | None = None,
    label_kind: str | None = None,
    keys: Sequence[str] = (),
    stream: bool | None = None,
    feedback: Mapping[Port, Port] | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    keep_layout: bool = False,
    progress: Progress | None = None,
    arithmetic: str = "tflm",
    signature: str | None = None,
    input_shapes: Shapes | None = None,
) -> Quantized:
    """Make an integer .tflite file of a float model, and write it to `output`, if that is given.

    If no model holds `max_loss` within the budgets, the nearest is written, and GoalError is raised.
    `progress` is called with what is being done, the steps done and the steps in all. docs/quantize.md has
    the rest.
    """
    request = Request.of(max_loss, activations, weights, io_type, target, optimize, ram, flash)
    require_choice(task, TASKS, "task")
    require_seed(seed)
    loading = LoadOptions(arithmetic=arithmetic, signature=signature, input_shapes=input_shapes)
    source = Source.of(model, loading, keep_layout, feedback or {})
    dataset = open_data(data, source.fed_inputs, preprocessing, truth=truth, keys=keys)
    options = preprocessing or Preprocessing()
    if task == "regression" and (labels is not None or label_kind):
        raise InputError("the task regression has no classes. Leave out --labels and --label-kind.")
    if stream and not source.has_state:
        raise InputError(f"{source.graph.source}: it has no state, so --stream cannot apply. Leave it out.")
    accuracy = (
        None if task == "regression" else Accuracy(source, dataset, labels, label_kind, options.encoding)
    )
    with ExitStack() as stack:
        path = c_array.split_path(model)[0] if isinstance(model, str | os.PathLike) else None
        sources = chain([path, data, truth, labels, options.front_end], dataset.paths())
        file = None if output is None else stack.enter_context(staged_file(output, "model", A_MODEL, sources))
        searched, held_out = spool(
            dataset,
            source.fed_inputs,
            stack.enter_context(tempfile.TemporaryFile()),
            is_stream=bool(stream),
            seed=seed,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
        dataset.notes.require_fit(options)
        if stream is None and source.may_stream and all(run.is_first for run in searched.runs):
            raise InputError(
                f"{source.graph.source}: it has state, and each sample is one run. Give --stream if they "
                "follow on from one another, or --no-stream if the state is reset for each."
            )
        task = task or ("classifier" if accuracy and (accuracy.names or accuracy.is_known) else None)
        job = Job(source, request, Arithmetic.named(arithmetic), dataset, options, accuracy, seed)
        result = job.run(source.kinds(task), searched, held_out)
        if file:
            file.buffer.write(result.content)
    if result.misses:
        raise GoalError(result)
    return result
