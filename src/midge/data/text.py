"""Reads text files, and the lists of names in them."""

import re
from pathlib import Path

from midge.data.reader import naming
from midge.errors import InputError

MAX_TEXT_BYTES = 2**28

_REMEDY = "Give its encoding with --encoding, such as cp1252 or utf-16, or save it as UTF-8."


def read_text(path: Path, encoding: str | None) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"it is past the limit of {MAX_TEXT_BYTES:,} bytes for text.")
    encoding = encoding or "UTF-8"
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise InputError(f"it is not text in {encoding} ({error}). {_REMEDY}") from None
    if "\0" in text:
        raise InputError(f"it is not text in {encoding}: it holds zero bytes. {_REMEDY}")
    return text.replace("\ufeff", "")  # a byte order mark, of which joined files have several


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    with naming(path, "labels"):
        lines = (line.strip().rstrip(",;\t ") for line in read_text(path, encoding).splitlines())
    # A spreadsheet leaves separators after a lone column, and quotes around it.
    return [re.sub(r'^"(.*)"$', r"\1", line) for line in lines if line]


def read_class_names(path: Path, encoding: str | None = None) -> list[str]:
    """One a line, in the order of the model's outputs. Lines may all be numbered, as in `0 cat`."""
    lines = read_lines(path, encoding)
    matches = [re.fullmatch(r"([0-9]{1,9})[\s,;:]+(\S.*)", line) for line in lines]
    numbered = {int(match[1]): match[2] for match in matches if match}
    return [numbered[i] for i in range(len(lines))] if set(numbered) == set(range(len(lines))) else lines
