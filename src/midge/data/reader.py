"""Takes one sample, in a file or in memory, to inputs of a model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from midge.api import Model, TensorInfo, load
from midge.data import arrays
from midge.data.arrays import AnyArray
from midge.data.notes import Notes, Stage
from midge.data.packed import for_whole_inputs, with_packed
from midge.data.parallel import Copies
from midge.data.preprocessing import Preprocessing, features_of, has_front_end
from midge.data.ranges import calibrated
from midge.data.values import Converter, squeezed
from midge.data.windows import Windows, slide
from midge.dtypes import Array, Shape
from midge.errors import InputError
from midge.features import front_end

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
AUDIO_SUFFIXES = {".aif", ".aiff", ".flac", ".mp3", ".ogg", ".opus", ".wav"}
SAMPLE_SUFFIXES = IMAGE_SUFFIXES | AUDIO_SUFFIXES | {".npy", ".bin", ".dat", ".pcm", ".raw"}
# Taking one of these for raw values, when its size happened to fit, would give a wrong answer silently.
_OTHER_SUFFIXES = {".aac", ".avif", ".csv", ".heic", ".json", ".m4a", ".mp4", ".npz", ".tsv", ".txt"}


class SampleReader:
    """Reads samples for one input. Threads may share it."""

    def __init__(
        self,
        info: TensorInfo,
        given: Preprocessing,
        notes: Notes,
        is_alone: bool = True,
        bytes_are_own_type: bool = False,
        options: Preprocessing | None = None,
    ) -> None:
        """`options` are those that are `given` and those packed in the model, unless said otherwise.

        Without `is_alone`, an option may be meant for another input. `bytes_are_own_type` is for the
        commands that have no --raw-type, and score nothing.
        """
        whole = None if options else for_whole_inputs(given, info)
        self._whole = whole and SampleReader(info, given, notes, is_alone, bytes_are_own_type, whole)
        options = options or with_packed(given, info)
        self.info, self._given, self._options, self._notes = info, given, options, notes
        self._front_end = _FrontEnd(info, options, notes) if has_front_end(options) else None
        self.converter = Converter(
            self._front_end.input if self._front_end else info, options, notes, given if is_alone else None
        )
        if not self.converter.size:
            raise InputError(f"the input {self.converter.info} has no elements, so no sample fits it.")
        self._bytes_are_own_type = bytes_are_own_type
        self._step, self._step_option = (
            (options.hop, "--hop") if self._front_end else (options.stride, "--stride")
        )

    def read(self, sample: Path | Array) -> Iterator[Windows]:
        """The inputs that a file or an array gives, of which there is at least one."""
        if self._whole and self._whole._takes_whole(sample):
            yield from self._whole.read(sample)
            return
        blocks = self._file_blocks(sample) if isinstance(sample, Path) else self._array_blocks(sample)
        windows = _cut(blocks, self.converter.info, self._step, self._step_option)
        # A recording may rightly be quiet from end to end, so it need not use the input's range.
        is_sound = isinstance(sample, Path) and sample.suffix.lower() in AUDIO_SUFFIXES
        for each in self._front_end.run(windows) if self._front_end else windows:
            if stride := self._options.stride:
                self._notes.step(Stage.WINDOWS, f"long samples cut into inputs with a stride of {stride:,}")
            if not is_sound:
                self._notes.watch(self.info, each.values)
            yield each

    def is_one_input(self, shape: Shape) -> bool:
        """Whether an array of this shape needs only its values converted."""
        return self._front_end is None and fits(shape, self.info)

    def for_rows(self, shape: Shape) -> SampleReader:
        """The reader for arrays of this shape. One that is an input as it stands is not cut or framed."""
        return self._whole if self._whole and self._whole.is_one_input(shape) else self

    def _takes_whole(self, sample: Path | Array) -> bool:
        if not isinstance(sample, Path):
            return self.is_one_input(sample.shape)
        if sample.suffix.lower() in IMAGE_SUFFIXES | AUDIO_SUFFIXES:
            return False
        if arrays.is_npy(sample):
            return self.is_one_input(arrays.open_npy(sample).shape)
        types = [np.dtype(self._options.raw_type)] if self._options.raw_type else self._possible_raw_types()
        return sample.stat().st_size in (self.converter.size * each.itemsize for each in types)

    def _file_blocks(self, path: Path) -> Iterator[Array]:
        # Pillow and libsndfile load only for those who need them.
        suffix = path.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            from midge.data.images import read_image

            return iter([read_image(path, self.converter)[None]])
        if suffix in AUDIO_SUFFIXES:
            from midge.data.audio import read_audio

            self.converter.require_waveform()
            before, after = self._front_end.padding if self._front_end else (0, 0)
            blocks = read_audio(path, self.converter, self._least_audio_samples() - before - after)
            if not before:
                return blocks
            return chain([np.zeros((before, 1), np.int16)], blocks, [np.zeros((after, 1), np.int16)])
        if arrays.is_npy(path):
            return self._array_blocks(arrays.open_npy(path))
        if suffix in _OTHER_SUFFIXES:
            raise InputError(
                f"midge does not decode {path.suffix} samples. Give an image, a WAV, a .npy or raw bytes."
            )
        return self._array_blocks(arrays.open_raw(path, self._raw_type(path.stat().st_size)), is_raw=True)

    def _least_audio_samples(self) -> int:
        frames = self._front_end.frames if self._front_end else 1
        if frames > 1 and self._step is None:
            raise InputError(
                f"the front end takes {self.converter.size:,} samples a frame. "
                "Give the samples from one frame to the next with --hop."
            )
        return self.converter.size + (frames - 1) * (self._step or 0)

    def _raw_type(self, size: int) -> np.dtype[np.generic]:
        info, options = self.converter.info, self._options
        types = [np.dtype(options.raw_type)] if options.raw_type else self._possible_raw_types()
        fitting = [each for each in types if self._step or size == self.converter.size * each.itemsize]
        if len(fitting) > 1:
            raise InputError(f"its size does not tell {' from '.join(map(str, fitting))}. Give --raw-type.")
        if fitting and size % fitting[0].itemsize == 0:
            return fitting[0]
        sizes = " or ".join(f"{self.converter.size * dtype.itemsize:,} bytes of {dtype}" for dtype in types)
        advice = f" If it holds several inputs, give {self._step_option} and --raw-type."
        raise InputError(
            f"it has {size:,} bytes, but the input {info} takes {sizes}."
            + advice * (size > self.converter.size and not self._step)
        )

    def _possible_raw_types(self) -> list[np.dtype[np.generic]]:
        """Pixels are saved as uint8, which is the size of int8. Sound is saved as int16."""
        info = self.converter.info
        integers = calibrated(info) or info
        if self._given.range is not None:
            names = ["uint8", *["int8"] * (integers.dtype == np.int8)]
        else:
            names = [info.dtype.name, *["uint8"] * (info.dtype == np.int8 and not self._bytes_are_own_type)]
            names += ["float32"] * (info.quantization is not None)
            names += ["int16"] * bool(self._step and info.dtype.kind == "f")
        return list(map(np.dtype, names))

    def _array_blocks(self, array: AnyArray, is_raw: bool = False) -> Iterator[Array]:
        """A long array steps along its first axis."""
        if self._options.features is not None:
            raise InputError("features are made from recordings. Give a WAV, or leave out --features.")
        info, size = self.converter.info, self.converter.size
        row, extents = squeezed(array.shape)[1:], squeezed(info.shape)
        is_series = not row or row == extents[1:] or fits(row, info) or len(extents) == 1
        if fits(array.shape, info) and not (self._step and is_series):
            width = size
        elif is_series and self._step and (width := math.prod(row)) and size % width == 0:
            pass
        else:
            advice = f"Give one sample a file, or {self._step_option} to step along its first axis."
            raise InputError(
                f"it has shape {list(array.shape)}, but the input is {info}. {advice * is_series}".strip()
            )
        return (self.converter.stored(block, is_raw) for block in arrays.blocks(array, width))


class _FrontEnd:
    """A model whose outputs, one frame after another, make the next model's input."""

    def __init__(self, target: TensorInfo, options: Preprocessing, notes: Notes) -> None:
        if features := features_of(options):
            model, name = load(front_end(features, target, with_source=True)), f"features {options.features}"
        else:
            model = load_front_end(options)
            name = "the front end" if isinstance(options.front_end, bytes) else model._source
        (self.input,), (self._output, *self._sources) = model.inputs, model.outputs
        self.frames = frames_in(target, self._output, name)
        self.padding = features.padding if features else (0, 0)
        self._converter = Converter(target, Preprocessing(), notes)
        self._copies, self._options = Copies(model), options
        hop = f" with a hop of {options.hop:,}" if options.hop else ""
        self._step = f"through {name}{hop}, {self.frames:,} frames to an input"

    def run(self, frames: Iterator[Windows]) -> Iterator[Windows]:
        first = next(frames)
        self._converter.notes.step(Stage.FRONT_END, self._step)
        with self._copies.fresh() as model:
            features = (self._features(model, each.values) for each in chain([first], frames))
            for values, ends in _cut(features, self._converter.info, self._options.stride, "--stride"):
                yield Windows(values, first.ends[0] - self.padding[0] + (ends - 1) * (self._options.hop or 0))

    def _features(self, model: Model, frames: Array) -> Array:
        target, output = self._converter.info, self._output
        results = model.run_batch(frames.reshape(-1, *self.input.shape), threads=1, stream=True)
        values: Array = results[0] if self._sources else results
        if self._sources:  # built-in features come fitted, so these only show whether they saturate
            self._converter.reals(self._sources[0].dequantize(results[1]))
        elif output.dtype != target.dtype or output.quantization not in (None, target.quantization):
            if output.quantization is None and output.dtype.kind != "f":
                raise InputError(f"the front end gives {output} with no scale, but the input is {target}.")
            values = self._converter.reals(output.dequantize(values))
        return values.reshape(len(frames), -1)


def load_front_end(options: Preprocessing) -> Model:
    assert options.front_end is not None
    model = options.front_end if isinstance(options.front_end, Model) else load(options.front_end)
    if (len(model.inputs), len(model.outputs)) != (1, 1):
        raise InputError(f"{model._source}: a front end must have one input and one output.")
    return model


def frames_in(target: TensorInfo, frame: TensorInfo, front_end_name: str) -> int:
    """How many outputs of a front end make one input."""
    size, width = math.prod(target.shape), math.prod(frame.shape)
    if not 0 < width <= size or size % width:
        raise InputError(f"{front_end_name}: frames of its output {frame} do not fill the input {target}.")
    return size // width


def _cut(blocks: Iterator[Array], info: TensorInfo, step: int | None, option: str) -> Iterator[Windows]:
    """Cuts a file's values into inputs, `step` apart. Without a step they must make exactly one."""
    size, total = math.prod(info.shape), 0

    def counted() -> Iterator[Array]:
        nonlocal total
        for block in blocks:
            total += block.size
            if total > size and step is None:
                raise InputError(f"it is longer than the input {info}. Give {option} to cut it into several.")
            yield block

    rest = counted()
    if (first := next(rest, None)) is not None:
        length = size // first.shape[1]
        yield from slide(chain([first], rest), length, step or length)
    if total < size:
        raise InputError(f"it gives {total:,} values, but the input {info} takes {size:,}.")


def fits(shape: Shape, info: TensorInfo) -> bool:
    """Axes of 1 aside, the input's shape, or as many values where either is flat."""
    mine, theirs = squeezed(shape), squeezed(info.shape)
    return mine == theirs or (math.prod(mine) == math.prod(theirs) and 1 in (len(mine), len(theirs)))


@contextmanager
def naming(name: object, what: str = "input") -> Iterator[None]:
    """Starts each error's message with the file that it is about."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{name}: cannot read the {what}: {cause}. Check the path.") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
