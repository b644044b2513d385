"""How commands print their results."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import numpy as np
from rich.console import Console
from rich.table import Column, Table

from midge.dtypes import Array
from midge.tools.text_output import escaped

json_option = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")


def printable(text: object) -> str:
    """With escapes in place of what would steer a terminal or could not be encoded."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # a closed stdout is None
    return escaped(text).encode(encoding, "backslashreplace").decode(encoding)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, allow_nan=False))


def print_notes(steps: Sequence[str], warnings: Sequence[str]) -> None:
    """What was done to the samples, and what looked wrong."""
    if steps:
        click.echo(f"Preprocessing: {printable('; '.join(steps))}.")
    for warning in warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)


def json_values(array: Array) -> Any:
    """Nested lists. JSON has no NaN or infinity, so those become null."""
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()
) -> None:
    columns = [
        Column(printable(name), justify="right" if name in numeric else "left", overflow="fold")
        for name in headers
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # Without markup, so that names from a model stay text.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())
