"""Writes a CSV of predictions: all of it, or none."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from midge.tools.text_output import staged_file

WriteRows: TypeAlias = Callable[[Iterable[Sequence[object]]], None]

# The header of each task, also as a spreadsheet saves it again.
_START = re.compile(
    rb"\W*sample\W+(label\W+predicted\W+score\W+score |label\W+error\W*\n|seconds\W+label\W+score\W+verdict)"
)


@contextmanager
def predictions_file(path: str | os.PathLike[str] | None, sources: Iterable[object]) -> Iterator[WriteRows]:
    """Gives a writer of CSV rows, which does nothing without a path. `sources` must not be replaced."""
    if path is None:
        yield lambda rows: None
        return
    with staged_file(path, "predictions", _START, sources) as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        yield lambda rows: writer.writerows(map(_kept_as_text, row) for row in rows)


def _kept_as_text(cell: object) -> object:
    """A spreadsheet would run these as formulas, quoted or not."""
    is_formula = isinstance(cell, str) and (
        cell.lstrip().startswith(tuple("=+-@")) or cell[:1] in ("\t", "\r")
    )
    return f"'{cell}" if is_formula else cell
