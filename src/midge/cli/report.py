"""`midge report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from midge.cli.check import check_json, check_options
from midge.cli.eval import evaluation_options, progress_bar
from midge.cli.output import json_option, print_json, print_notes
from midge.cli.parameters import PATH, model_options
from midge.tools import report as tool
from midge.tools.check_wording import verdict


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH, required=False)
@click.option("-o", "--output", "path", metavar="FILE", type=PATH, required=True, help="The page to write.")
@check_options
@click.option("--float", "float_model", metavar="MODEL", type=PATH, help="Compare with this float twin.")
@click.option("--dump", metavar="FILE", type=PATH, help="Compare with these tensors from a device.")
@click.option("--sample", metavar="FILE", type=PATH, help="What that device was meant to be given.")
@evaluation_options
@model_options
@json_option
def report(model_path: Path, path: Path, as_json: bool, **options: Any) -> None:
    """Write one HTML page about MODEL: its graph, memory, cost and findings, and its scores on DATA."""
    with progress_bar() as progress:
        result = tool.report(model_path, path, progress=progress, **options)
    if as_json:
        print_json(
            {"model": str(model_path), **asdict(result), "path": str(path), "check": check_json(result.check)}
        )
        return
    parts = (result, result.evaluation, result.quantization, result.dump)
    print_notes((), list(dict.fromkeys(warning for part in parts if part for warning in part.warnings)))
    click.echo(f"Wrote {click.format_filename(path)}. {verdict(result.check)}")
