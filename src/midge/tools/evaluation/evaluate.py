"""Chooses the task, and streams the data through the model to it."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from midge.api import Model, TensorInfo, load
from midge.api.model import ModelSource
from midge.data import Dataset, DataSource, Preprocessing, open_data
from midge.data.dataset import is_table
from midge.data.packed import with_packed
from midge.data.parallel import thread_count
from midge.errors import InputError, ModelError
from midge.tools.evaluation.autoencoder import reconstruct
from midge.tools.evaluation.classes import Classes, ClassNames, folded
from midge.tools.evaluation.classifier import classify
from midge.tools.evaluation.head import Head
from midge.tools.evaluation.predictions import predictions_file
from midge.tools.evaluation.results import Classification, Detection, Reconstruction
from midge.tools.evaluation.running import Ran, Runner
from midge.tools.evaluation.stream import Detector, listen

TASKS = ("classifier", "autoencoder", "stream")


def evaluate(
    model: ModelSource | Model,
    data: DataSource,
    truth: DataSource | None = None,
    *,
    preprocessing: Preprocessing | None = None,
    labels: ClassNames | None = None,
    label_kind: str | None = None,
    keys: Sequence[str] = (),
    task: str | None = None,
    head: str | None = None,
    output: str | int | None = None,
    normal: str | None = None,
    detect: Detector | None = None,
    worst: int = 10,
    skip_unreadable: bool = False,
    predictions: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: Callable[[int, int, int], None] | None = None,
    **load_options: Any,
) -> Classification | Reconstruction | Detection:
    """Score a model on a folder, a CSV, a .npy or .npz file, or arrays. docs/eval.md has the rest.

    `truth` has the label of each sample of an array, and `labels` the names of the classes. `progress` is
    called with the samples begun, the samples in all, and the runs so far. Other options go to `load`.
    """
    if isinstance(model, Model) and load_options:
        raise InputError(f"the model is loaded already, so {', '.join(load_options)} cannot apply to it.")
    if not isinstance(worst, int) or worst < 0:
        raise InputError(f"worst must be a count of samples, not {worst!r}.")
    loaded = model if isinstance(model, Model) else load(model, **load_options)
    threads = thread_count(threads, loaded)
    position = output_position(loaded.outputs, output, loaded._source)
    dataset = open_data(data, loaded.inputs, preprocessing, truth=truth, keys=keys, wants_times=bool(detect))
    options = preprocessing or Preprocessing()
    if options.encoding and not (is_table(data) or _is_text(truth) or _is_text(labels)):
        raise InputError("--encoding is for tables and lists of labels, and none is read. Leave it out.")
    if label_kind and not (dataset.truth or detect):
        raise InputError(f"{dataset.source}: it has no labels, so --label-kind cannot apply. Leave it out.")
    if labels is None and normal is None and task != "autoencoder":
        labels = _packed_labels(loaded, position)
    scoring = Head(loaded.outputs[position], head)
    task = task or _evident_task(loaded, position, dataset, scoring, labels, normal, detect)
    for_classes: dict[str, object] = {"--labels": labels, "--label-kind": label_kind, "--head": head}
    _check_task(
        task, loaded, position, detect, for_classes if task == "autoencoder" else {"--normal": normal}
    )
    if task != "stream" and dataset.truth and "" in dataset.truth.labels:
        raise InputError(
            f"{dataset.source}: some samples have no label, or only events, which need --detect."
        )

    score: Callable[..., Classification | Reconstruction | Detection]
    if task == "autoencoder":
        score = partial(reconstruct, info=loaded.inputs[0], normal=normal, worst=worst)
    else:
        classes = Classes(loaded.outputs[position], labels, label_kind, options.encoding)
        if detect is None:
            score = partial(classify, classes=classes, head=scoring, worst=worst)
        else:
            rate = _rate(with_packed(options, loaded.inputs[0]))
            score = partial(listen, classes=classes, head=scoring, detector=detect, rate=rate)

    count = 0

    def runs() -> Generator[Ran, None, None]:
        nonlocal count
        runner = Runner(loaded, position, dataset, threads)
        for ran in runner.runs(dataset.batches(threads, skip_unreadable)):
            yield ran
            count += len(ran.batch.samples)
            if progress:
                progress(int(ran.batch.samples[-1]) + 1, dataset.count, count)
        dataset.notes.require_fit(options)

    def summary() -> dict[str, Any]:
        return {
            "task": task,
            "samples": dataset.count - len(dataset.unreadable),
            "runs": count,
            "preprocessing": dataset.notes.steps,
            "warnings": dataset.notes.warnings,
            "unreadable": tuple(dataset.unreadable),
        }

    sources = chain([model, data, truth, labels, options.front_end], dataset.paths())
    with predictions_file(predictions, sources) as write, closing(runs()) as results:
        return score(results, dataset, write, summary)


def output_position(outputs: Sequence[TensorInfo], output: str | int | None, source: str) -> int:
    for position, info in enumerate(outputs):
        if output in (info.name, info.tensor_name, position, str(position)):
            return position
    if output is None and len(outputs) == 1:
        return 0
    listed = ", ".join(map(str, outputs)) or "none"
    raise InputError(f"{source}: its outputs are {listed}. Give one's name or number with --score.")


def _is_text(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() != ".npy"


def _packed_labels(model: Model, position: int) -> Sequence[str] | None:
    try:
        return model._packed_labels().get(position)
    except ModelError as error:
        raise InputError(f"{error} Name the classes with --labels.") from None


def _rate(options: Preprocessing) -> float:
    if options.sample_rate is None:
        raise InputError("detections need times. Give --sample-rate: for features, their rows a second.")
    if options.stride is None:
        raise InputError("a stream is heard a window at a time. Give the step between windows with --stride.")
    return options.sample_rate


def _evident_task(
    model: Model,
    position: int,
    data: Dataset,
    head: Head,
    labels: ClassNames | None,
    normal: str | None,
    detect: Detector | None,
) -> str:
    if detect is not None:
        return "stream"
    if labels is not None:
        return "classifier"
    if _can_reconstruct(model, position):
        if normal is not None or (data.truth and "normal" in map(folded, data.truth.labels)):
            return "autoencoder"
        raise InputError(
            f"{model._source}: its output is the size of its input, as an autoencoder's is, but so is a "
            "mask or a filtered signal, which midge does not score. Give --task autoencoder or classifier."
        )
    if head.is_lone and head.seems_logits and not data.truth:
        raise InputError(
            f"{model._source}: its one output may be a logit, or a quantity, which midge does not score. "
            "Give --task classifier if it is a logit."
        )
    return "classifier"


def _check_task(
    task: str, model: Model, position: int, detect: Detector | None, foreign: dict[str, object]
) -> None:
    """`foreign` has the options that are for other tasks."""
    if detect is not None and not isinstance(detect, Detector):
        raise InputError(f"`detect` must be a midge.Detector, such as Detector(['yes']), not {detect!r}.")
    if task not in TASKS:
        raise InputError(f"there is no task {task!r}. Use one of {', '.join(TASKS)}.")
    if task == "autoencoder" and not _can_reconstruct(model, position):
        raise InputError(
            f"{model._source}: it is no autoencoder: {model.outputs[position]} is not the size of "
            f"{model.inputs[0]}."
        )
    if (task == "stream") != (detect is not None):
        raise InputError("the task stream needs --detect, and no other task takes it.")
    if given := [name for name, value in foreign.items() if value is not None]:
        raise InputError(f"the task {task} takes no {given[0]}.")


def _can_reconstruct(model: Model, position: int) -> bool:
    return math.prod(model.inputs[0].shape) == math.prod(model.outputs[position].shape) > 0
