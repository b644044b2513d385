"""Streams a folder, a table or arrays as batches of a model's inputs."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from midge.api import TensorInfo
from midge.data import arrays
from midge.data.arrays import BLOCK_BYTES, AnyArray
from midge.data.folders import list_folder
from midge.data.notes import Notes
from midge.data.parallel import in_order, thread_count
from midge.data.preprocessing import Preprocessing, has_front_end
from midge.data.reader import SampleReader, naming
from midge.data.tables import TABLE_SUFFIXES, Entry, Event, read_table
from midge.data.truth import Truth, as_array, pick_arrays, read_truth
from midge.data.windows import Windows
from midge.dtypes import Array
from midge.errors import InputError

DataSource: TypeAlias = str | os.PathLike[str] | npt.ArrayLike | Mapping[str, npt.ArrayLike]

_MOST_RUNS = 4096  # in a batch
_MOST_FILES = 256  # in a batch, so that progress shows


@dataclass(frozen=True)
class Batch:
    """Runs of the model, in order. A long sample has several, which may go on in the next batch."""

    inputs: tuple[Array, ...]  # each [runs, *the input's shape]
    samples: Array  # for each run, its sample's number
    ends: Array  # for each run, how many steps of its sample have passed


class Run(NamedTuple):
    name: str
    inputs: tuple[Array, ...]
    is_first: bool  # of its sample: a model's state is reset before it


class Dataset(ABC):
    """Made by `open_data`. `notes` and `unreadable` are complete once the batches have been read."""

    def __init__(self, source: str, count: int, truth: Truth | None, notes: Notes) -> None:
        self.source, self.count, self.truth, self.notes = source, count, truth, notes
        self.unreadable: list[str] = []

    @abstractmethod
    def name(self, sample: int) -> str: ...

    @abstractmethod
    def batches(self, threads: int | None = None, skip_unreadable: bool = False) -> Iterator[Batch]: ...

    def events(self, sample: int) -> Sequence[Event]:
        return ()

    def paths(self) -> Iterator[Path]:
        """The samples' own files, if they have any."""
        return iter(())

    def runs(self) -> Iterator[Run]:
        """The data's inputs, a run at a time, ready for `model.run(*run.inputs)`."""
        last = None
        for batch in self.batches(threads=1):
            for at, sample in enumerate(batch.samples.tolist()):
                yield Run(self.name(sample), tuple(x[at, ...] for x in batch.inputs), sample != last)
                last = sample

    def _one_by_one(
        self, reader: SampleReader, samples: Iterable[Path | Array], threads: int, skip: bool
    ) -> Iterator[Batch]:
        def windows(number: int, sample: Path | Array) -> Iterator[Windows]:
            with naming(sample if isinstance(sample, Path) else f"{self.source}, sample {number}"):
                yield from reader.read(sample)

        def begin(item: tuple[int, Path | Array]) -> Iterator[Windows] | InputError:
            """On a worker. It finishes a short sample, and leaves the rest of a long one to stream."""
            rest = windows(*item)
            try:
                return chain(list(islice(rest, 2)), rest)
            except InputError as error:
                return error

        def parts() -> Iterator[Batch]:
            self.unreadable = []
            for number, begun in enumerate(in_order(begin, enumerate(samples), threads)):
                if not isinstance(begun, InputError):
                    for values, ends in begun:
                        yield Batch(
                            (values.reshape(-1, *reader.info.shape),), np.full(len(ends), number), ends
                        )
                elif skip:
                    self.unreadable.append(str(begun))
                else:
                    raise begun
            if len(self.unreadable) == self.count:
                raise InputError(f"no sample could be read. {self.unreadable[0]}")

        return _joined(parts())


class _Files(Dataset):
    def __init__(
        self, source: Path, root: Path, entries: list[Entry], reader: SampleReader, notes: Notes
    ) -> None:
        labels = [entry.label or "" for entry in entries]
        are_folders = all(entry.label in entry.name.split("/")[:-1] for entry in entries)
        truth = (
            Truth.of(labels, are_folders) if any(entry.label or entry.events for entry in entries) else None
        )
        super().__init__(str(source), len(entries), truth, notes)
        self._root, self._entries, self._reader = root, entries, reader

    def name(self, sample: int) -> str:
        return self._entries[sample].name

    def events(self, sample: int) -> Sequence[Event]:
        return self._entries[sample].events

    def paths(self) -> Iterator[Path]:
        return (self._root / entry.name for entry in self._entries)

    def batches(self, threads: int | None = None, skip_unreadable: bool = False) -> Iterator[Batch]:
        return self._one_by_one(self._reader, self.paths(), thread_count(threads), skip_unreadable)


class _Arrays(Dataset):
    """The first axis counts samples."""

    def __init__(
        self,
        source: str,
        data: list[AnyArray],
        truth: Truth | None,
        readers: list[SampleReader],
        notes: Notes,
    ) -> None:
        readers = [reader.for_rows(array.shape[1:]) for array, reader in zip(data, readers, strict=True)]
        self._data, self._readers = data, readers
        counts = {array.shape[0] if array.shape and 0 not in array.shape else 0 for array in data}
        if len(counts) > 1 or 0 in counts:
            shapes = " and ".join(str(list(array.shape)) for array in data)
            raise InputError(
                f"the first axis must count one or more samples, alike for each input, unlike {shapes}."
            )
        super().__init__(source, counts.pop(), truth, notes)
        if truth and len(truth.codes) != self.count:
            raise InputError(f"there are {self.count:,} samples, but {len(truth.codes):,} labels.")
        misfits = [(a, r) for a, r in zip(data, readers, strict=True) if not r.is_one_input(a.shape[1:])]
        self._are_long = bool(misfits)
        for array, reader in misfits:
            options = reader.converter.options
            if len(readers) > 1 or not (options.stride or options.front_end):
                raise InputError(
                    f"it has shape {list(array.shape)}, but the input is {reader.info}. "
                    "The first axis must count samples. If each is longer than the input, give --stride."
                )

    def name(self, sample: int) -> str:
        return str(sample)

    def batches(self, threads: int | None = None, skip_unreadable: bool = False) -> Iterator[Batch]:
        if not self._are_long:
            if skip_unreadable:
                raise InputError("--skip-unreadable is for files, not the rows of an array. Leave it out.")
            return in_order(self._convert, self._numbered_blocks(), thread_count(threads))
        shape = self._data[0].shape[1:]
        samples = (row.reshape(shape) for _, (block,) in self._numbered_blocks() for row in block)
        return self._one_by_one(self._readers[0], samples, thread_count(threads), skip_unreadable)

    def _numbered_blocks(self) -> Iterator[tuple[int, tuple[Array, ...]]]:
        widths = [math.prod(array.shape[1:]) for array in self._data]
        row_bytes = sum(width * array.dtype.itemsize for width, array in zip(widths, self._data, strict=True))
        rows = min(max(BLOCK_BYTES // row_bytes, 1), _MOST_RUNS)
        streams = [arrays.blocks(array, width, rows) for array, width in zip(self._data, widths, strict=True)]
        with naming(self.source):
            yield from zip(range(0, self.count, rows), zip(*streams, strict=True), strict=True)

    def _convert(self, item: tuple[int, tuple[Array, ...]]) -> Batch:
        start, blocks = item
        inputs = []
        for block, reader in zip(blocks, self._readers, strict=True):
            broken = np.isnan(block).any(axis=1) if block.dtype.kind == "f" else np.zeros(1, bool)
            with naming(f"{self.source}, sample {start + broken.argmax()}" if broken.any() else self.source):
                inputs.append(reader.converter.stored(block).reshape(-1, *reader.info.shape))
            self.notes.watch(reader.info, inputs[-1])
        count = len(blocks[0])
        return Batch(tuple(inputs), np.arange(start, start + count), np.ones(count, int))


def open_data(
    data: DataSource,
    inputs: Sequence[TensorInfo],
    preprocessing: Preprocessing | None = None,
    *,
    truth: DataSource | None = None,
    keys: Sequence[str] = (),
    wants_times: bool = False,
) -> Dataset:
    """List the samples, and read none yet.

    `truth` has the labels of an array. `keys` names the arrays of a .npz: the inputs', then the labels'.
    For a table it names the columns. With `wants_times`, none that may hold times is left unread.
    """
    notes = Notes()
    readers = sample_readers(inputs, preprocessing, notes)
    if not readers:
        raise InputError("the model has no input, so it cannot take data.")
    encoding = readers[0].converter.options.encoding
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if path is None or (path.suffix.lower() in (".npy", ".npz") and not path.is_dir()):
        source, given = str(path or "the data"), None if truth is None else read_truth(truth, encoding)
        with naming(source, "data"):
            found, labels = pick_arrays(_open_arrays(path or data), readers, keys, given is None)
            return _Arrays(source, found, given or labels, readers, notes)
    with naming(path, "data"):
        path.stat()
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError("it is a workbook. Save the sheet as CSV.")
        if len(readers) > 1:
            raise InputError(
                f"the model has {len(readers)} inputs. Give a .npz with an array named for each."
            )
        if truth is not None:
            raise InputError("--truth is for arrays. Files get labels from folders or a CSV.")
        if keys and not is_table(path):
            raise InputError("--keys are for arrays and tables. Leave them out.")
    if path.is_dir():
        return _Files(path, path, list_folder(path, notes), readers[0], notes)
    entries = (
        read_table(path, encoding, keys, wants_times, notes) if is_table(path) else [Entry(path.name, None)]
    )
    return _Files(path, path.parent, entries, readers[0], notes)


def is_table(data: object) -> bool:
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    return path is not None and path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def sample_readers(
    inputs: Sequence[TensorInfo],
    preprocessing: Preprocessing | None,
    notes: Notes,
    bytes_are_own_type: bool = False,
) -> list[SampleReader]:
    options = Preprocessing() if preprocessing is None else preprocessing
    if not isinstance(options, Preprocessing):
        raise InputError(f"`preprocessing` must be a midge.Preprocessing, not {type(options).__name__}.")
    if has_front_end(options) and len(inputs) != 1:
        raise InputError(f"a front end feeds one input, but the model has {len(inputs)}.")
    return [SampleReader(info, options, notes, len(inputs) == 1, bytes_are_own_type) for info in inputs]


def _open_arrays(data: Any) -> Mapping[str, AnyArray]:
    if isinstance(data, Path):
        return arrays.open_npz(data) if data.suffix.lower() == ".npz" else {"": arrays.open_npy(data)}
    if isinstance(data, Mapping):
        return {name: as_array(values) for name, values in data.items()}
    return {"": as_array(data)}


def _joined(parts: Iterator[Batch]) -> Iterator[Batch]:
    while True:
        group, size = [], 0
        for part in parts:
            group.append(part)
            size += part.inputs[0].nbytes
            if size >= BLOCK_BYTES or len(group) == _MOST_FILES:
                break
        if not group:
            return
        columns = zip(*((part.inputs[0], part.samples, part.ends) for part in group), strict=True)
        values, samples, ends = map(np.concatenate, columns)
        yield Batch((values,), samples, ends)
