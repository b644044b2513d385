"""Puts an export's files in a folder: all of them or none, and never over a file that is not its own.

The first line of each file names the model and holds a checksum of the file's path and of the rest of its
text. A file that has been edited, renamed or moved no longer matches, and is the user's.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

from midge.errors import InputError

_MARK = re.compile(r"(?:/\*|#) Written by midge for (\w+), checksum ([0-9a-f]{16})\.")
_MARK_BYTES = 512


class Destination:
    """Paths are relative to the folder, with forward slashes."""

    def __init__(self, folder: Path, name: str, subfolders: Iterable[str] = ()) -> None:
        """`subfolders` are where an earlier export of this name may have left files."""
        self._folder, self._name, self._subfolders = folder, name, (".", *subfolders)

    def check(self, paths: Iterable[str]) -> None:
        """Raises InputError if any of these files is in the way."""
        try:
            for path in paths:
                self._check(path)
        except OSError as error:
            raise self._failure(error) from None

    def write(self, files: Mapping[str, str]) -> None:
        self.check(files)
        marked = {path: self._marked(path, text) for path, text in files.items()}
        try:
            # A file that stays the same keeps its time, so that build tools have nothing to do.
            changed = {path: text for path, text in marked.items() if not self._holds(path, text)}
            stale = [path for path in self._own_files() if path not in files]
            self._replace(changed, stale)
        except OSError as error:
            raise self._failure(error) from None
        for path in stale:
            for parent in PurePosixPath(path).parents[:-1]:
                _remove_if_empty(self._folder / parent)

    def _check(self, path: str) -> None:
        file = self._folder / path
        if not (file.exists() or file.is_symlink()) or (owner := self._owner(path)) == self._name:
            return
        if owner:
            raise InputError(f"{file} belongs to the export {owner!r}. Choose another name or folder.")
        raise InputError(
            f"{file} was not written by midge, or has been edited since, so it will not be overwritten. "
            "Move it away, or choose another name or folder."
        )

    def _replace(self, files: Mapping[str, str], stale: Iterable[str]) -> None:
        with ExitStack() as undo_folders:
            for folder in {(self._folder / path).parent for path in files}:
                for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
                    if not missing.exists():  # it may by now, if it ends in ".."
                        undo_folders.callback(_remove_if_empty, missing)
                        missing.mkdir()
            with staging_folder(self._folder) as name, ExitStack() as undo:

                def move(source: Path, destination: Path) -> None:
                    # The undoing is noted first, as Ctrl-C may come between any two lines.
                    undo.callback(lambda: source.exists() or destination.replace(source))
                    source.replace(destination)

                staged = {path: Path(name, f"new{index}") for index, path in enumerate(files)}
                for path, text in files.items():
                    staged[path].write_bytes(text.encode())
                    keep_permissions(self._folder / path, staged[path])
                for index, path in enumerate([*files, *stale]):
                    if (self._folder / path).exists():
                        move(self._folder / path, Path(name, f"old{index}"))
                for path in files:
                    move(staged[path], self._folder / path)
                undo.pop_all()
            undo_folders.pop_all()

    def _marked(self, path: str, text: str) -> str:
        mark = f"Written by midge for {self._name}, checksum {_checksum(path, text)}."
        mark += " If you edit it, midge will not replace it."
        return (f"/* {mark} */" if path.endswith((".c", ".cpp", ".h", ".ino")) else f"# {mark}") + "\n" + text

    def _holds(self, path: str, text: str) -> bool:
        file = self._folder / path
        return file.exists() and file.read_text("utf-8") == text

    def _own_files(self) -> list[str]:
        files = (file for subfolder in self._subfolders for file in (self._folder / subfolder).glob("*"))
        paths = sorted(file.relative_to(self._folder).as_posix() for file in files)
        return [path for path in paths if self._owner(path) == self._name]

    def _owner(self, path: str) -> str | None:
        file = self._folder / path
        if file.is_symlink() or not file.is_file():
            return None
        try:
            # As text, so that a checkout which changes the line endings is no edit.
            with file.open(encoding="utf-8") as stream:
                mark = _MARK.match(stream.readline(_MARK_BYTES))
                return mark[1] if mark and mark[2] == _checksum(path, stream.read()) else None
        except (PermissionError, UnicodeError):
            return None

    def _failure(self, error: OSError) -> InputError:
        return InputError(f"{self._folder}: cannot write the export: {error.strerror}. Check the folder.")


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """On Windows, files moved out of one of `tempfile`'s folders would stay closed to other users."""
    folder = parent / f".midge-{secrets.token_hex(8)}"
    try:
        folder.mkdir(0o777 if os.name == "nt" else 0o700)
        yield folder
    finally:
        try:
            shutil.rmtree(folder, ignore_errors=True)
        except BaseException:  # Ctrl-C came just now
            shutil.rmtree(folder, ignore_errors=True)
            raise


def keep_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode of the file that it will replace, if any, and its owners where that is allowed."""
    if old.exists():
        status = old.stat()
        for owners in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
            with suppress(OSError):
                os.chown(new, *owners)
        shutil.copymode(old, new)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _checksum(path: str, text: str) -> str:
    return hashlib.sha256(f"{path}\n{text}".encode()).hexdigest()[:16]
