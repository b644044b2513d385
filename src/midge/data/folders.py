"""Lists the samples of a folder that has a folder for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

from midge.data.notes import Notes, some_of
from midge.data.reader import SAMPLE_SUFFIXES, naming
from midge.data.tables import Entry
from midge.errors import InputError

MAX_DEPTH = 32

_LEFT_BY_SYSTEMS = {"__macosx", "desktop.ini", "thumbs.db", "icon\r"}


def list_folder(root: Path, notes: Notes) -> list[Entry]:
    """The samples under a folder, labelled by their subfolders if it has any."""
    names = list(_walk(root, "", ()))
    samples = [name for name in names if Path(name).suffix.lower() in SAMPLE_SUFFIXES]
    labelled = [Entry(name, name.split("/")[0]) for name in samples if "/" in name]
    entries = labelled or [Entry(name, None) for name in samples]
    if not entries:
        raise InputError(
            f"{root}: it holds no sample. Their names end in {' '.join(sorted(SAMPLE_SUFFIXES))}."
        )
    if others := sorted(set(names) - set(samples)):
        notes.warn(f"Files that are no image, audio, .npy or raw sample were left out: {some_of(others)}.")
    if labelled and (loose := [name for name in samples if "/" not in name]):
        notes.warn(f"Samples in no class's folder were left out: {some_of(loose)}.")
    return entries


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    with naming(folder, "folder"):
        if (real := folder.resolve()) in above or len(above) > MAX_DEPTH:
            raise InputError(f"it links back to a folder above it, or lies more than {MAX_DEPTH} deep.")
        with os.scandir(folder) as found:
            children = sorted((child.name, child.is_dir()) for child in found)
    for name, is_folder in children:
        if not name.startswith(".") and name.casefold() not in _LEFT_BY_SYSTEMS:
            yield from (
                _walk(folder / name, f"{prefix}{name}/", (*above, real)) if is_folder else [prefix + name]
            )
