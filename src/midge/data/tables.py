"""Reads tables of files, their labels, and the times of events."""

import csv
import io
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from midge.data.columns import MOST_TITLE_ROWS, ROLES, Row, cell, file_column, find_columns, named_columns
from midge.data.notes import Notes, some_of
from midge.data.reader import naming
from midge.data.text import read_text
from midge.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

_SEPARATORS = ",;\t| "


@dataclass(frozen=True)
class Event:
    """A stretch of a recording in which something is said."""

    label: str
    start: float
    end: float


@dataclass(slots=True)
class Entry:
    name: str  # the path, from the folder of the data
    label: str | None
    events: list[Event] = field(default_factory=list)


def read_table(
    path: Path, encoding: str | None, keys: Sequence[str], wants_times: bool, notes: Notes
) -> list[Entry]:
    """An entry for each file, in order. Paths are from the table's folder."""
    with naming(path, "table"):
        text = read_text(path, encoding)
        separator = _separator(text)
        columns, rows = find_columns(_read_rows(text, separator), keys, wants_times, path, notes)
        units = {role: columns.units_a_second(role) for role in columns.places if role in ("start", "end")}
        entries: dict[str, Entry] = {}
        repeats = []
        for line, cells in rows:
            named = {role: cell(cells, at) for role, at in columns.places.items()}
            if any("\n" in each for each in named.values()):
                raise InputError(f"a cell runs over several lines, to line {line}. Check its quotes.")
            if not named["file"]:
                raise InputError(f"line {line} names no file. Complete or remove it.")
            name, label = named["file"].replace("\\", "/"), named.get("label")
            if label == "":
                raise InputError(f"line {line} gives {name!r} no label. Complete or remove it.")
            if named.get("start") or named.get("end"):
                entry = entries.setdefault(name, Entry(name, None))
                if entry.label:
                    raise InputError(f"line {line} has times, but {name!r} has a label without. Keep one.")
                entry.events.append(_event(named, units, line, separator))
            elif name not in entries:
                entries[name] = Entry(name, label)
            elif entries[name].label == label:
                repeats.append(name)
            else:
                raise InputError(f"line {line} labels {name!r} a second time, as {label!r}. Keep one label.")
    if repeats:
        notes.warn(f"Files that {path} lists again count once: {some_of(repeats)}.")
    return list(entries.values())


def _separator(text: str) -> str:
    """The separator that sets off the most file names. Titles and decimal commas mislead `csv.Sniffer`."""
    lines = list(islice(filter(str.strip, io.StringIO(text)), 2 * MOST_TITLE_ROWS))

    def merit(separator: str) -> tuple[int, int]:
        rows = [[each.strip(' \t\n"') for each in line.split(separator)] for line in lines]
        # A name may have spaces in it, so spaces separate only what follows one.
        named = (cells[:1] if separator == " " else cells for cells in rows if len(cells) > 1)
        titles = max((len(named_columns(cells)) for cells in rows), default=0)
        return sum(file_column(cells) is not None for cells in named), titles

    return max(_SEPARATORS, key=merit)


def _read_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [each.strip() for each in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV: {error}. Check its quotes.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _event(cells: dict[str, str], units_a_second: dict[str, int], line: int, separator: str) -> Event:
    if missing := [role for role in ROLES if role not in cells]:
        raise InputError(f"line {line} has a time, but no column is headed {missing[0]!r}. Add one.")
    start, end = (_time(cells[role], line, separator) / units_a_second[role] for role in ("start", "end"))
    if end < start:
        raise InputError(f"line {line}: an event needs an end that is not before its start.")
    return Event(cells["label"], start, end)


def _time(text: str, line: int, separator: str) -> float:
    # Spreadsheets separate with semicolons just where a comma marks decimals.
    if separator != ";" and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        raise InputError(f"line {line}: the comma in {text!r} may mark decimals or thousands. Write 1234.5.")
    plain = text
    if grouped := re.fullmatch(r"[0-9]{1,3}([\s,.'])[0-9]{3}(?!\1)[.,][0-9]+", text):
        plain = text.replace(grouped[1], "")
    with suppress(ValueError):
        if 0 <= (time := float(plain.replace(",", "."))) < math.inf:
            return time
    raise InputError(f"line {line}: {text!r} is not a time as a plain number, such as 12.5.")
