"""Runs a model on input files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from midge.api import Model, TensorInfo
from midge.data import Preprocessing, read_class_names
from midge.data.dataset import sample_readers
from midge.data.notes import Notes
from midge.data.packed import with_packed
from midge.data.preprocessing import has_front_end
from midge.data.reader import SampleReader, naming
from midge.dtypes import Array
from midge.errors import InputError, ModelError
from midge.tools.boxes import Box, Boxes


@dataclass(frozen=True)
class Sample:
    path: Path
    values: Array  # of the input's type and shape
    was_quantized: bool
    seconds: float | None  # into the file, at this input's end
    is_first: bool  # of its file


@dataclass(frozen=True)
class Output:
    info: TensorInfo
    raw: Array
    labels: Sequence[str]

    @property
    def dequantized(self) -> Array:
        return self.info.dequantize(self.raw)

    @property
    def top(self) -> int | None:
        """The index of the highest score, if the output is one row of scores."""
        return int(np.argmax(self.dequantized)) if _score_count(self.info) else None

    @property
    def label(self) -> str | None:
        return self.labels[self.top] if self.top is not None and len(self.labels) == self.raw.size else None


@dataclass(frozen=True)
class Run:
    samples: list[Sample]
    outputs: list[Output]
    boxes: list[Box] | None = None


def sample_sets(
    inputs: Sequence[TensorInfo],
    paths: Sequence[Path],
    preprocessing: Preprocessing | None = None,
    notes: Notes | None = None,
) -> Iterator[list[Sample]]:
    """Files go to the model's inputs in order, as many times over as there are files.

    With a stride, a file may give several sets. Without `preprocessing`, raw bytes are of the input's type.
    """
    count, notes = len(inputs), notes or Notes()
    if (len(paths) % count or not paths) if count else paths:
        raise InputError(
            f"{len(paths)} input files were given, but the model takes {count} for each run: "
            f"{', '.join(map(str, inputs)) or 'none'}."
        )
    if not count:
        yield []
    readers = sample_readers(inputs, preprocessing, notes, bytes_are_own_type=preprocessing is None)
    for start in range(0, len(paths), count or 1):
        files = paths[start : start + count]
        streams = (_samples(path, reader, notes) for path, reader in zip(files, readers, strict=True))
        for samples in zip_longest(*streams):
            if not all(samples):
                raise InputError(f"{', '.join(map(str, files))}: they differ in length. Cut them alike.")
            yield list(samples)


def run_files(
    model: Model,
    paths: Sequence[Path],
    labels_path: Path | None,
    preprocessing: Preprocessing,
    notes: Notes,
    stream: bool = False,
    boxes: Boxes | None = None,
) -> Iterator[Run]:
    """A model's state lasts through a file's windows, and on to the next file only if they are one stream."""
    if stream and not model.state:
        raise InputError(f"{model._source}: it has no state, so --stream cannot apply. Leave it out.")
    if stream and any(has_front_end(with_packed(preprocessing, info)) for info in model.inputs):
        raise InputError("a front end starts anew with each file, so --stream cannot apply. Join the files.")
    if preprocessing.encoding and labels_path is None:
        raise InputError("--encoding is for the file of --labels. Leave it out.")
    labels, finder = _labels(model, None if boxes else labels_path, preprocessing.encoding, notes), None
    if boxes:
        from midge.tools.boxes.finding import BoxFinder  # brings in Pillow

        names = read_class_names(labels_path, preprocessing.encoding) if labels_path else max(labels, key=len)
        finder, labels = BoxFinder(model, boxes, preprocessing, names), [()] * len(labels)
    for samples in sample_sets(model.inputs, paths, preprocessing, notes):
        if samples and samples[0].is_first and not stream:
            model.reset()
        results = model.run(*(sample.values for sample in samples))
        arrays = results if isinstance(results, tuple) else (results,)
        found = finder.find(samples[0].path, arrays) if finder else None
        yield Run(samples, list(map(Output, model.outputs, arrays, labels)), found)
    notes.require_fit(preprocessing)


def _labels(model: Model, path: Path | None, encoding: str | None, notes: Notes) -> list[Sequence[str]]:
    """Each output's labels: the user's, or else those packed in the model."""
    if path is None:
        try:
            packed = model._packed_labels()
        except ModelError as error:
            notes.warn(f"{error} So the classes have no names.")
            packed = {}
        return [packed.get(position, ()) for position in range(len(model.outputs))]
    labels = read_class_names(path, encoding)
    if not any(len(labels) == _score_count(info) > 0 for info in model.outputs):
        raise InputError(
            f"{path}: it has {len(labels)} labels, which fits none of the outputs: "
            f"{', '.join(map(str, model.outputs))}. Give one label a line, and no title."
        )
    return [labels] * len(model.outputs)


def _samples(path: Path, reader: SampleReader, notes: Notes) -> Iterator[Sample]:
    info, options = reader.info, reader.converter.options
    rate = options.sample_rate if options.stride else None
    before, is_first = notes.quantized_count(info), True
    with naming(path):
        for windows in reader.read(path):
            was_quantized = info.quantization is not None and notes.quantized_count(info) > before
            for values, end in zip(windows.values, windows.ends.tolist(), strict=True):
                seconds = rate and end / rate
                yield Sample(path, np.array(values).reshape(info.shape), was_quantized, seconds, is_first)
                is_first = False


def _score_count(info: TensorInfo) -> int:
    extents = [extent for extent in info.shape if extent != 1]
    return extents[0] if len(extents) == 1 else 0
