"""`midge diff`."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from midge.cli.data_options import keys_option, preprocessing_options
from midge.cli.output import json_option, print_json, print_notes, print_table, printable
from midge.cli.parameters import PATH, model_options
from midge.data import Preprocessing
from midge.tools import diff as tool
from midge.tools.diff import tables

_USAGE = "Give FLOAT_MODEL QUANTIZED_MODEL [DATA], or MODEL --dump FILE [SAMPLE]."


@click.command()
@click.argument("paths", metavar="MODEL [QUANTIZED_MODEL] [DATA]", type=PATH, nargs=-1)
@click.option(
    "--dump", metavar="FILE", type=PATH, help="Tensors from a device or a runtime: a log or an .npz."
)
@click.option(
    "--limit", type=int, default=500, show_default=True, help="The most samples to compare twins on."
)
@preprocessing_options
@keys_option
@model_options
@json_option
def diff(paths: tuple[Path, ...], dump: Path | None, limit: int, as_json: bool, **options: Any) -> None:
    """Find the layer that lost the accuracy, or the reason that a device disagrees.

    \b
    midge diff FLOAT_MODEL QUANTIZED_MODEL [DATA]
    midge diff MODEL --dump FILE [SAMPLE]

    SAMPLE is what the device was meant to be given. The exit status is 1 if the dump differs.
    """
    if len(paths) not in ((1, 2) if dump else (2, 3)):
        raise click.UsageError(_USAGE)
    if dump:
        _refuse({"limit"}, "is for two models. Every run of a dump is compared.")
    if len(paths) == (1 if dump else 2):
        reading = {"keys", *(field.name for field in fields(Preprocessing))}
        _refuse(reading, f"says how to read {'SAMPLE' if dump else 'DATA'}, but none was given.")
    result: tool.DumpDiff | tool.QuantizationDiff
    if dump:
        result = tool.diff_dump(paths[0], dump, *paths[1:], **options)
        table, sentences = tables.dump_table(result), [result.summary, *(e.text for e in result.explanations)]
    else:
        result = tool.diff(*paths, limit=limit, **options)
        table, sentences = tables.quantization_table(result), list(result.summary)
    if as_json:
        print_json(asdict(result))
    else:
        print_table(*table)
        click.echo()
        print_notes(result.preprocessing, result.warnings)
        click.echo("\n".join(map(printable, sentences)))
    if isinstance(result, tool.DumpDiff) and not result.equal:
        raise SystemExit(1)


def _refuse(names: set[str], reason: str) -> None:
    """If one of these options was given, even with its default value."""
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} {reason}")
