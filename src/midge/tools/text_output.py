"""Keeps what is written for people safe: names stay text, and a file is whole or absent."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from midge.errors import InputError
from midge.export.folder import keep_permissions, staging_folder

A_MODEL = re.compile(rb".{4}TFL3", re.DOTALL)  # how a .tflite file starts

_HEAD_BYTES = 4096


def escaped(text: object) -> str:
    """The text, with escapes in place of control characters and the like."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


@contextmanager
def staged_file(
    path: str | os.PathLike[str], what: str, start: re.Pattern[bytes], sources: Iterable[object]
) -> Iterator[TextIO]:
    """It takes its place when the block ends well.

    It replaces only an empty file, or an earlier one of its kind, which matches `start`. `sources` are
    what the command reads.
    """
    try:
        target = Path(os.path.realpath(path))
        _check_replaceable(path, what, start, sources)
        with staging_folder(target.parent) as folder:
            staged = Path(folder, what)
            with staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                yield file
            _check_replaceable(path, what, start, ())  # the work may have taken hours
            keep_permissions(target, staged)
            staged.replace(target)
    except BrokenPipeError:  # of the terminal, not of this file
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot write the {what}: {error.strerror}. Check the path.") from None


def _check_replaceable(
    path: str | os.PathLike[str], what: str, start: re.Pattern[bytes], sources: Iterable[object]
) -> None:
    if not (target := Path(path)).exists():
        return
    files = (Path(source) for source in sources if isinstance(source, str | os.PathLike))
    if not target.is_file() or any(map(target.samefile, filter(Path.exists, files))):
        raise InputError(f"{path}: it is an input, or no plain file. Write the {what} elsewhere.")
    with target.open("r+b") as file:  # which a write-protected file refuses
        head = file.read(_HEAD_BYTES)
    if head and not start.match(head):
        raise InputError(
            f"{path}: it holds something other than midge's {what}, so it will not be replaced. "
            "Remove it, or choose another name."
        )
