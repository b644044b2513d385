"""Finds a model that is kept as an array in C source, as `xxd -i` writes it."""

import codecs
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import BinaryIO

from midge import limits
from midge.errors import ModelError
from midge.formats.tflite.schema import FILE_IDENTIFIER

SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino"}

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MOST_LISTED, _LONGEST_DECLARATION = 8, 400
_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z) | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.[0-9a-fA-F]{0,2})'""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = re.compile(
    r"""'(?:[^\\\x80-\U0010ffff]|\\(?:[abfnrtv\\'"]|x[0-9a-fA-F]{2}|[0-3]?[0-7]{1,2}))'"""
)
_LIST = re.compile(r"(?:\{|\A)([^{}]*+)(\}|\Z)")  # a file for #include has no braces
_ELEMENT = re.compile(r"[^,\s][^,]*")
_INTEGER = re.compile(r"([-+]?)(0x[0-9a-f]{1,8}|0b[01]{1,8}|0[0-7]{0,8}|[1-9][0-9]{0,8})[ul]{0,3}")


def split_path(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file, and the array that a path such as `models.cc:g_keywords` picks in it."""
    file, _, array = os.fspath(path).rpartition(":")
    picks = Path(file).suffix.lower() in SUFFIXES and re.fullmatch(r"\w+", array)
    return (Path(file), array) if picks else (Path(path), None)


def read_c_array(file: BinaryIO, size: int, source: str, wanted: str | None = None) -> bytes:
    """The bytes of an array that starts as a model does. `wanted` is its name, or the line of its brace."""
    limits.C_SOURCE_BYTES.check(size, f"{source}: the C source has {size:,} bytes")
    content = file.read()
    # Only comments and strings can hold more than ASCII, and they are dropped. PowerShell writes UTF-16.
    text = content.decode("utf-16" if content.startswith(_UTF16_MARKS) else "utf-8-sig", "replace")
    code = _COMMENT_OR_LITERAL.sub(_as_code, text.replace("\r\n", "\n").replace("\r", "\n"))
    arrays = [array for array in _LIST.finditer(code) if _is_model(array)]
    if not arrays:
        raise ModelError(
            f"{source}: no array of bytes in it has the TFL3 identifier of a model. "
            "Give the file that defines the array, not one that only declares it."
        )
    try:
        array = _picked(arrays, wanted, source)
        if array[0].startswith("{") and not array[2]:
            raise ValueError("the model's array never ends, so the file is cut short. Copy it again.")
        return bytes(_bytes_of(array))
    except ValueError as error:
        raise ModelError(f"{source}: {error}") from None


def _picked(arrays: list[re.Match[str]], wanted: str | None, source: str) -> re.Match[str]:
    code, starts = arrays[0].string, [array.start() for array in arrays]
    lines = accumulate((code.count("\n", *span) for span in pairwise([0, *starts])), initial=1)
    keys = list(zip(map(_name, arrays), map(str, islice(lines, 1, None)), strict=True))
    chosen = [array for array, key in zip(arrays, keys, strict=True) if wanted is None or wanted in key]
    if len(chosen) == 1:
        return chosen[0]
    listed = ", ".join(f"{name or 'an array'} at line {line}" for name, line in keys[:_MOST_LISTED])
    name, line = keys[0]
    example = name if name and sum(name in key for key in keys) == 1 else line
    lacks = "" if chosen else f" has no model {wanted}. It"
    raise ValueError(
        f"it{lacks} holds {len(arrays)} model{'s' * (len(arrays) > 1)}: {listed}. "
        f"Pick one by its name or its line, as in {source}:{example}"
    )


def _name(array: re.Match[str]) -> str | None:
    """The last word of its declaration that has a size after it, or else the last of all."""
    before = array.string[max(array.start() - _LONGEST_DECLARATION, 0) : array.start()]
    declaration = re.split("[;}]", before)[-1]
    names = re.findall(r"\b([A-Za-z_]\w*)\s*\[(?!\[)", declaration) or re.findall(
        r"\b[A-Za-z_]\w*", declaration
    )
    return names[-1] if names else None


def _as_code(match: re.Match[str]) -> str:
    """A character as its number. Comments and strings leave only their line ends."""
    if not (text := match[0]).startswith("'"):
        return " " + "\n" * text.count("\n")
    return str(ord(text[1:-1].encode().decode("unicode_escape"))) if _CHARACTER.fullmatch(text) else "?"


def _is_model(array: re.Match[str]) -> bool:
    identifier = islice(_ELEMENT.finditer(array.string, *array.span(1)), 4, 8)
    return [_byte(element[0]) for element in identifier] == list(FILE_IDENTIFIER)


def _bytes_of(array: re.Match[str]) -> Iterator[int]:
    for element in _ELEMENT.finditer(array.string, *array.span(1)):
        if (value := _byte(element[0])) is None:
            raise ValueError(
                f"line {_line(array.string, element.start())}: {element[0].strip()[:40]!r} is not a byte. "
                "The model's array must hold only numbers, with commas between them."
            )
        yield value


@lru_cache(maxsize=1024)
def _byte(text: str) -> int | None:
    if not (match := _INTEGER.fullmatch(text.strip().lower())):
        return None
    sign, digits = match.groups()
    value = int(sign + digits, 8 if digits.isdigit() and digits.startswith("0") else 0)
    return value % 256 if -128 <= value <= 255 else None


def _line(code: str, position: int) -> int:
    return code.count("\n", 0, position) + 1
