"""`midge quantize`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from midge.cli.check import budget_options, check_json
from midge.cli.data_options import data_options
from midge.cli.output import json_option, print_json, print_notes, print_table, printable
from midge.cli.parameters import PATH, model_options
from midge.quantizer.samples import Progress
from midge.tools import check_wording as wording
from midge.tools import quantizing as tool
from midge.tools.evaluation.classes import LABEL_KINDS
from midge.tools.quantizing.request import ACTIVATION_TYPES, IO_TYPES, TASKS, WEIGHT_TYPES

_MOST_LISTED = 10
_QUIET_SECONDS = 20


def _feedback(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if broken := [text for text in texts if "=" not in text]:
        raise click.BadParameter(
            f"{broken[0]!r} is not an input and the output that feeds it, such as h_in=h_out."
        )
    return dict(text.split("=", 1) for text in texts)


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH)
@click.option("-o", "--output", metavar="OUT.tflite", type=PATH, required=True, help="Where to write.")
@click.option(
    "--max-loss", metavar="POINTS", type=float, help="The accuracy that may go.  [default: 1; 3 with int4]"
)
@click.option(
    "--activations", type=click.Choice(ACTIVATION_TYPES), help="[default: int8, or int16 where needed]"
)
@click.option("--weights", type=click.Choice(WEIGHT_TYPES), help="[default: int8, or int4 to meet --flash]")
@click.option("--io-type", type=click.Choice(IO_TYPES), help="Of inputs and outputs.  [default: int8]")
@budget_options
@click.option("--task", type=click.Choice(TASKS), help="How outputs are judged.  [default: by the model]")
@click.option("--labels", metavar="FILE", type=PATH, help="The classes' names, one a line.")
@click.option("--label-kind", type=click.Choice(LABEL_KINDS), help="What labels that look like numbers are.")
@click.option(
    "--stream/--no-stream", default=None, help="Whether state runs on from each sample to the next."
)
@click.option(
    "--feedback",
    metavar="INPUT=OUTPUT",
    multiple=True,
    callback=_feedback,
    help="An input that holds state, and the output that feeds it.",
)
@data_options
@click.option("--skip-unreadable", is_flag=True, help="List the samples that cannot be read, and go on.")
@click.option("--seed", default=0, show_default=True, help="Decides which samples are held out.")
@click.option("--keep-layout", is_flag=True, help="Keep the NCHW of an ONNX model's inputs and outputs.")
@model_options
@json_option
def quantize(model_path: Path, data: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write MODEL, a float .tflite or ONNX file, as an integer .tflite file, calibrated on DATA.

    DATA is whatever `midge eval` reads, and needs no labels. If no model holds the accuracy within the
    budgets, the nearest is written, and the exit status is 1.
    """
    try:
        with _progress_bar() as progress:
            result = tool.quantize(model_path, data, output, progress=progress, **options)
    except tool.GoalError as error:
        result = error.nearest
    if as_json:
        document = asdict(result) | {"check": check_json(result.check), "bytes": len(result.content)}
        del document["content"]
        print_json({"model": str(model_path), "data": str(data), "output": str(output), **document})
    else:
        _print_account(result, output)
    if result.misses:
        raise SystemExit(1)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """On standard error. If that is no terminal, long work prints a line for each stage."""
    from rich import progress as bars

    console = Console(stderr=True)
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading the model", total=None)

        def update(stage: str, done: int, total: int) -> None:
            (shown,) = bar.tasks
            if bar.disable and stage != shown.description and (shown.elapsed or 0) > _QUIET_SECONDS:
                click.echo(f"{stage}...", err=True)
            bar.update(task, description=stage, completed=min(done, total - 1), total=total)

        yield update


def _print_account(result: tool.Quantized, output: Path) -> None:
    for line in (f"Wrote {click.format_filename(output)}, {len(result.content):,} bytes.", *result.notes, ""):
        click.echo(printable(line))
    _print_scores(result)
    click.echo()
    if result.widened:
        _print_widened(result)
        click.echo()
    for line in _formats_and_cost(result):
        click.echo(printable(line))
    print_notes(result.preprocessing, [*result.warnings, *(f"Skipped {each}" for each in result.unreadable)])
    if result.misses:
        click.echo(" ".join(["The goal was not met, and this model came nearest.", *result.misses]))
    else:
        click.echo(
            f"It holds the accuracy to within {result.max_loss:g} point{'s' * (result.max_loss != 1)}."
        )


def _print_scores(result: tool.Quantized) -> None:
    scores = {"held out": result.held_out, "searched": result.searched}
    shares = {
        "same class": "agreement",
        "accuracy": "accuracy",
        "in float": "float_accuracy",
        "error": "error",
    }
    shares = {title: name for title, name in shares.items() if getattr(result.held_out, name) is not None}
    rows = [
        (
            title,
            f"{score.runs:,}",
            f"{score.loss:.2f} +- {score.uncertainty:.2f}",
            *(f"{getattr(score, name):.1%}" for name in shares.values()),
        )
        for title, score in scores.items()
    ]
    numbers = ["runs", "points lost", *shares]
    print_table(["samples", *numbers], rows, numbers)


def _print_widened(result: tool.Quantized) -> None:
    count, share = len(result.widened), sum(each.error_share for each in result.widened)
    click.echo(
        f"All in int8, it lost {result.int8_loss:.2f} points. The activations that caused {share:.0%} of "
        f"that error have 16 bits ({min(count, _MOST_LISTED)} of {count:,}):"
    )
    rows = [(each.tensor, each.op, f"{each.error_share:.1%}") for each in result.widened[:_MOST_LISTED]]
    print_table(["tensor", "op", "of the error"], rows, ["of the error"])


def _formats_and_cost(result: tool.Quantized) -> Iterator[str]:
    check, count = result.check, len(result.int4_weights)
    packed = f" The weights of {count:,} layer{'s' * (count != 1)} have 4 bits." * bool(count)
    yield f"Of its {check.macs:,} MACs, {result.int8_share:.1%} have int8 activations.{packed}"
    if result.float_ops:
        yield f"These stay in float32, as TFLM has no sound integer kernel: {', '.join(result.float_ops)}."
    about = "about " * bool(check.flash_error_bytes)
    sizes = f"{check.ram_bytes:,} bytes of RAM and {about}{check.flash_bytes:,} of flash"
    yield f"On {check.target} it takes {sizes}."
    yield from map(wording.finding, check.findings[:_MOST_LISTED])
    if result.needs_export:
        yield "Stock TFLM lacks a kernel for it, so it needs `midge export`."
    elif not check.findings:
        yield wording.NO_FINDINGS
