"""Finds which columns of a table hold the files, the labels and the times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from midge.data.notes import Notes
from midge.data.reader import SAMPLE_SUFFIXES
from midge.errors import InputError

Row: TypeAlias = tuple[int, list[str]]  # with its line's number

ROLES = ("file", "label", "start", "end")
MOST_TITLE_ROWS = 100

_FILE_NAMES = ("file", "filename", "fname", "path", "filepath", "image", "audio", "wav", "wavfile", "sample")
_LABEL_NAMES = ("label", "class", "classname", "category", "target", "y", "labelidx", "labelid", "classid")
_TIME_NAMES = {"start": "start|onset|begin", "end": "end|offset|stop"}
_UNITS_A_SECOND = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1000),
}
_OTHER_UNITS = "samples?|frames?|index|idx|[unµμ]s|min|minutes?|h|hours?"
_KEYS = "--keys FILE,LABEL"


@dataclass(frozen=True)
class Columns:
    places: dict[str, int]  # by role
    header: list[str]  # empty if the table has none

    def title(self, at: int) -> str:
        return repr(self.header[at]) if self.header else str(at + 1)

    def units_a_second(self, role: str) -> int:
        title = self.header[self.places[role]]
        pattern = "|".join(filter(None, [*_UNITS_A_SECOND, _OTHER_UNITS]))
        units = [word for word in re.split(r"[\W_]", title.casefold()) if re.fullmatch(pattern, word)]
        unit = _time_unit(title, role) or "".join(units[-1:])
        if unit not in _UNITS_A_SECOND:
            raise InputError(f"the column {title!r} is not in seconds or milliseconds. Convert it to those.")
        return _UNITS_A_SECOND[unit]


def find_columns(
    rows: list[Row], keys: Sequence[str], wants_times: bool, path: Path, notes: Notes
) -> tuple[Columns, list[Row]]:
    """The columns, and the rows below the title and the header. `keys` are the columns' titles, by role."""
    header, rows = _split_header(rows, keys, path, notes)
    if keys:
        return Columns(dict(zip(ROLES, map(_words(header).index, _words(keys)), strict=False)), header), rows
    candidates = named_columns(header)
    columns = Columns({role: places[0] for role, places in candidates.items()}, header)
    for role, (first, *others) in candidates.items():
        for other in others if role != "file" else ():
            if any(cell(cells, first) != cell(cells, other) for _, cells in rows):
                raise InputError(
                    f"the columns {columns.title(first)} and {columns.title(other)} could each hold the "
                    f"{role}s. Name the columns to read with {_KEYS}{',START,END' * (role != 'label')}."
                )
    if "file" not in columns.places:
        if (at := file_column(rows[0][1])) is None:
            raise InputError(f"it has no column of files. Head that column 'file', or give {_KEYS}.")
        columns.places["file"] = at
    filled = {at for _, cells in rows for at, text in enumerate(cells) if text}
    unread = sorted(filled - set(columns.places.values()))
    if "label" not in columns.places and unread:
        columns.places["label"] = _label_column(columns, unread, rows)
        unread.remove(columns.places["label"])
    if wants_times and not {"start", "end"} & columns.places.keys():
        _refuse_unread_times(columns, unread, rows)
    return columns, rows


def named_columns(cells: list[str]) -> dict[str, list[int]]:
    """For each role, the places of the cells that could be its title, the likeliest first."""
    words = _words(cells)
    found = {
        role: [at for name in names for at, word in enumerate(words) if word == name]
        for role, names in (("file", _FILE_NAMES), ("label", _LABEL_NAMES))
    }
    for role in _TIME_NAMES:
        found[role] = [at for at, text in enumerate(cells) if _time_unit(text, role) is not None]
    return {role: places for role, places in found.items() if places}


def file_column(cells: list[str]) -> int | None:
    return next((at for at, text in enumerate(cells) if Path(text).suffix.lower() in SAMPLE_SUFFIXES), None)


def cell(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _split_header(
    rows: list[Row], keys: Sequence[str], path: Path, notes: Notes
) -> tuple[list[str], list[Row]]:
    top = [cells for _, cells in rows[:MOST_TITLE_ROWS]]
    with_files = [i for i, cells in enumerate(top) if file_column(cells) is not None]
    # A title may name a file too, but it fills one cell.
    first = next((i for i in with_files if sum(map(bool, top[i])) > 1), min(with_files, default=len(top)))
    if keys:
        headers = [(0, i) for i, cells in enumerate(top) if set(_words(keys)) <= set(_words(cells))][:1]
        if isinstance(keys, str) or len(keys) not in (1, 2, 4) or not headers:
            raise InputError(f"the keys {keys!r} are not its columns' titles, as in {_KEYS},START,END.")
    else:
        headers = [(len(named), i) for i, cells in enumerate(top[:first]) if (named := named_columns(cells))]
    header: list[str] = []
    if headers:
        header = top[above := max(headers)[1]]
        rows = [row for row in rows[above:] if row[1] != header]  # it recurs where lists were joined
        if long := [line for line, cells in rows if any(cells[len(header) :])]:
            raise InputError(
                f"line {long[0]} has more cells than the header. Quote those that hold a separator."
            )
    else:
        rows = rows[first:] if with_files else []
        if rows and first:
            notes.warn(f"{path} was read from line {rows[0][0]}: the lines above it name no sample.")
    if not rows:
        raise InputError("it lists no sample. Give each a row, under the header file,label.")
    return header, rows


def _label_column(columns: Columns, unread: list[int], rows: list[Row]) -> int:
    if len(unread) == 1:
        return unread[0]
    # MLPerf Tiny's lists have no header: the file, the number of classes, and the label.
    count, *other_counts = {cell(cells, 1) for _, cells in rows}
    if not columns.header and unread in ([1, 2], [1, 2, 3, 4]) and count.isdigit() and not other_counts:
        return 2
    raise InputError(f"several columns could hold the labels. Head the right one 'label', or give {_KEYS}.")


def _refuse_unread_times(columns: Columns, unread: list[int], rows: list[Row]) -> None:
    for at in unread:
        is_index = columns.header and not columns.header[at]  # as pandas writes one
        if not is_index and any(re.match(r"[0-9]|[.,][0-9]", cell(cells, at)) for _, cells in rows):
            raise InputError(
                f"column {columns.title(at)} may hold times, but none is headed 'start' or 'end'. "
                f"Name the columns with {_KEYS},START,END, or with {_KEYS} if it has no times."
            )


def _time_unit(title: str, role: str) -> str | None:
    """Empty if the title gives none, and None if it is no title for this role."""
    units = "|".join([*_UNITS_A_SECOND, _OTHER_UNITS])
    (word,) = _words([title])
    match = re.fullmatch(rf"(?:event|time|t)?(?:{_TIME_NAMES[role]})(?:time)?(?:in)?({units})", word)
    return match[1] if match else None


def _words(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", text.casefold()) for text in cells]
