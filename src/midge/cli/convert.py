"""`midge convert`."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from midge.cli.output import json_option, print_json, printable
from midge.cli.parameters import PATH, model_options
from midge.tools import check_wording as wording
from midge.tools import convert as tool


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.option("-o", "--output", metavar="OUT.tflite", type=PATH, required=True, help="Where to write.")
@click.option("--input", "inputs", type=PATH, multiple=True, help="Compare on this .npy or raw file.")
@click.option("--keep-layout", is_flag=True, help="Keep the NCHW of an ONNX model's inputs and outputs.")
@model_options
@json_option
def convert(model_path: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write MODEL, an ONNX or .tflite file, as a .tflite file that stock TFLM runs right.

    The exit status is 1 if findings are left. The file is written even then.
    """
    result = tool.convert(model_path, output, **options)
    if as_json:
        print_json({"model": str(model_path), "output": str(output), **_as_json(result)})
    else:
        for line in _lines(result, output, "the given" if options["inputs"] else "random"):
            click.echo(printable(line))
    if result.findings:
        raise SystemExit(1)


def _as_json(result: tool.Conversion) -> dict[str, Any]:
    document = asdict(result)
    document["bytes"] = len(document.pop("content"))
    for difference in document["differences"]:  # JSON has no infinity
        difference |= {key: None for key, value in difference.items() if value == math.inf}
    return document


def _lines(result: tool.Conversion, output: Path, kind_of_input: str) -> Iterator[str]:
    yield f"Wrote {click.format_filename(output)}, {len(result.content):,} bytes."
    yield from result.notes
    for repair in result.repairs:
        yield f"Repair: {repair.action} ({'exact' if repair.exact else 'results can move'})."
    if result.runs:
        yield f"Beside the source, in {result.runs} run{'s' * (result.runs > 1)} on {kind_of_input} inputs:"
    for difference in result.differences:
        yield f"  {difference.output!r} {_distance(difference)}."
    yield from map(wording.finding, result.findings)
    if not result.findings:
        yield wording.NO_FINDINGS


def _distance(difference: tool.Difference) -> str:
    if not difference.largest:
        return "is equal"
    share = f", {difference.largest / difference.span:.2g} of its range" if difference.span else ""
    if difference.steps is None:
        return f"differs by at most {difference.largest:.3g}{share}"
    steps = round(difference.steps, 1)
    where = f"in {difference.changed:.2%} of its elements"
    return f"differs {where}, by at most {steps:g} step{'s' * (steps != 1)}{share}"
