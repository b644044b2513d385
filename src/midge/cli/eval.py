"""`midge eval`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from midge.cli.data_options import data_options
from midge.cli.decision_options import detector_options, labels_option, score_options, take_detector
from midge.cli.output import json_option, print_json, print_notes, print_table
from midge.cli.parameters import PATH, Command, model_options, with_options
from midge.tools.evaluation import Classification, Detection, Reconstruction, evaluate
from midge.tools.evaluation.classes import LABEL_KINDS
from midge.tools.evaluation.evaluate import TASKS

_WIDEST_MATRIX = 20  # classes


def evaluation_options(command: Command) -> Command:
    """Adds the keyword arguments of `evaluate` that say how to read and score the data."""

    @wraps(command)
    def with_detector(**options: Any) -> Any:
        detect = take_detector(options)
        return command(detect=detect, **options)

    options: list[Command] = [
        labels_option,
        click.option(
            "--label-kind", type=click.Choice(LABEL_KINDS), help="What labels that look like numbers are."
        ),
        click.option("--task", type=click.Choice(TASKS), help="[default: where the model and data tell]"),
        *score_options,
        data_options,
        click.option("--normal", metavar="LABEL", help="For an autoencoder.  [default: normal, or 0]"),
        *detector_options(),
        click.option(
            "--skip-unreadable", is_flag=True, help="List the samples that cannot be read, and go on."
        ),
        click.option("--threads", metavar="N", type=int, help="[default: one a core]"),
    ]
    return with_options(options, with_detector)


@click.command("eval")
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH)
@evaluation_options
@click.option("--worst", metavar="N", default=10, show_default=True, help="How many samples to list.")
@click.option("--predictions", metavar="FILE", type=PATH, help="Write each sample's result as CSV.")
@model_options
@json_option
def eval_command(model_path: Path, data: Path, as_json: bool, **options: Any) -> None:
    """Score MODEL on DATA, with the integers that the device will compute.

    DATA is a folder with a folder for each class, a CSV of files and labels, a .npy or .npz file, or one
    recording.
    """
    with progress_bar() as progress:
        result = evaluate(model_path, data, progress=progress, **options)
    if as_json:
        print_json({"model": str(model_path), "data": str(data), **asdict(result)})
        return
    if isinstance(result, Classification):
        _print_classification(result)
    elif isinstance(result, Reconstruction):
        _print_reconstruction(result)
    else:
        _print_detection(result, options["worst"])
    click.echo()
    print_notes(result.preprocessing, [*result.warnings, *(f"Skipped {each}" for each in result.unreadable)])


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, int], None]]:
    """On standard error, if that is a terminal."""
    from rich import progress as bars

    console = Console(stderr=True)
    columns = bars.BarColumn(), bars.MofNCompleteColumn(), "samples, {task.fields[runs]:,} runs"
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None, runs=0)
        yield lambda done, total, runs: bar.update(task, completed=done, total=total, runs=runs)


def _print_classification(result: Classification) -> None:
    if result.confusion is None:
        click.echo(f"No accuracy, for want of labels on {_samples(result)}.")
        _section(
            "", ["class"], ["predicted"], [(each.name, f"{each.predicted:,}") for each in result.classes]
        )
        return
    right = sum(row[index] for index, row in enumerate(result.confusion))
    click.echo(f"Accuracy {result.accuracy:.2%}: {right:,} of {_samples(result)}.")
    used = [(index, each) for index, each in enumerate(result.classes) if each.samples or each.predicted]
    figures = [
        (each.name, f"{each.samples:,}", *map(_percent, (each.precision, each.recall, each.f1)))
        for _, each in used
    ]
    _section("", ["class"], ["samples", "precision", "recall", "F1"], figures)
    if len(used) <= _WIDEST_MATRIX:
        counts = [(each.name, *(result.confusion[row][at] or "." for at, _ in used)) for row, each in used]
        _section("Labels down, predictions across:", [""], [each.name for _, each in used], counts)
    else:
        pairs = [(a.name, b.name, result.confusion[i][j]) for i, a in used for j, b in used if i != j]
        pairs = sorted((pair for pair in pairs if pair[2]), key=lambda pair: -pair[2])[:_WIDEST_MATRIX]
        _section("Most confused:", ["label", "predicted"], ["samples"], pairs)
    mistakes = [
        (each.sample, each.label, each.predicted, f"{each.score:.3f}", f"{each.label_score:.3f}")
        for each in result.worst
    ]
    _section("Worst samples:", ["sample", "label", "predicted"], ["score", "label's score"], mistakes)


def _print_reconstruction(result: Reconstruction) -> None:
    auc = "No AUC without both normal samples and others." if result.auc is None else f"AUC {result.auc:.4f}."
    click.echo(f"Mean squared error {result.mean_error:.5g} on {_samples(result)}. {auc}")
    figures = [
        (each.label or "-", f"{each.samples:,}", *(f"{x:.5g}" for x in (each.mean, each.median, each.max)))
        for each in result.labels
    ]
    _section("", ["label"], ["samples", "mean", "median", "max"], figures)
    errors = [(each.sample, each.label or "-", f"{each.error:.5g}") for each in result.worst]
    _section("Highest errors:", ["sample", "label"], ["error"], errors)


def _print_detection(result: Detection, most: int) -> None:
    if result.events:
        click.echo(f"Detected {result.hits:,} of {result.events:,} events: {_percent(result.recall)}.")
    click.echo(
        f"False accepts: {result.false_accepts:,}, or {result.false_accepts_per_hour:,.2f} an hour, "
        f"in {result.hours * 3600:,.1f} s of {_samples(result)}."
    )
    found = [
        (each.sample, each.label, each.verdict, f"{each.seconds:.2f}", f"{each.score:.3f}")
        for each in result.detections[:most]
    ]
    title = f"Detections ({len(found)} of {len(result.detections):,}):"
    _section(title, ["sample", "class", "verdict"], ["seconds", "score"], found)
    missed = [
        (each.sample, each.label, f"{each.start:.2f}", f"{each.end:.2f}") for each in result.misses[:most]
    ]
    _section(
        f"Misses ({len(missed)} of {len(result.misses):,}):", ["sample", "class"], ["start", "end"], missed
    )


def _section(title: str, words: list[str], numbers: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        click.echo(f"\n{title}" if title else "")
        print_table([*words, *numbers], rows, numbers)


def _samples(result: Classification | Reconstruction | Detection) -> str:
    skipped = f", with {len(result.unreadable):,} more skipped as unreadable" if result.unreadable else ""
    return f"{result.samples:,} sample{'s' * (result.samples != 1)}{skipped}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
