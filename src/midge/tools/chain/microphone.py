"""The part of a chain that takes 16-bit audio to the model's input."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from midge.api import TensorInfo, load
from midge.api.recipe import Recipe
from midge.data import Preprocessing
from midge.data.audio import read_audio
from midge.data.notes import Notes
from midge.data.preprocessing import Kind, features_of, has_front_end
from midge.data.reader import AUDIO_SUFFIXES, SampleReader, frames_in, load_front_end
from midge.data.values import Converter
from midge.dtypes import INT16, Array
from midge.errors import InputError
from midge.features import fitted, front_end, waveform
from midge.features.front_end import Ends

_RUNS_ON_NOISE = 4


class Microphone:
    """Frames of `frame` samples, `hop` apart, go through `front_end`. Each gives a row of the input.

    An input is `rows` of those, and the next begins `stride` rows later.
    """

    kind, suffixes = Kind.SOUND, AUDIO_SUFFIXES

    def __init__(self, info: TensorInfo, options: Preprocessing) -> None:
        if options.sample_rate is None or options.sample_rate % 1:
            raise InputError("a microphone needs the rate of training, in whole Hz. Give --sample-rate.")
        self.rate, self._info, self._options = int(options.sample_rate), info, options
        self.padding, hop, stride = (0, 0), options.hop, options.stride
        if features := features_of(options):
            self.front_end, self.padding = Recipe.of(front_end(features, info)), features.padding
        elif options.front_end is not None:
            model = load_front_end(options)
            recipe, (source,) = model._recipe, model.inputs
            graph, main = recipe.resized()
            if main:
                raise InputError(f"{recipe.source}: a front end to export must be the file's first subgraph.")
            content = fitted(graph, source, _full_scale(source, options), info)
            self.front_end = replace(recipe, content=content, signature=None, input_shapes=None)
            if model.outputs[0].dtype.kind == "f":  # the native engine may sum such floats in another order
                exact = load(recipe.content, engine="reference", arithmetic=recipe.arithmetic, ops=recipe.ops)
                self._options = replace(options, front_end=exact)
        else:
            self.front_end, hop, stride = Recipe.of(waveform(info, _full_scale(info, options))), stride, None
        program = self.front_end.program()
        (samples,), (row,) = program.main.inputs, program.main.outputs
        self.frame, self.width = samples.size, row.size
        self.rows = frames_in(info, TensorInfo._of(row, program.graph), options.features or "the front end")
        if hop is None and self.rows > 1:
            raise InputError(f"the front end takes {self.frame:,} samples a frame. Give its step with --hop.")
        self.hop, self.stride = hop or self.frame, stride or self.rows
        if self.hop * self.stride > INT16.max**2:
            raise InputError(f"runs would be {self.hop * self.stride:,} samples apart. Lower --stride.")
        self._options = (
            replace(self._options, hop=self.hop, stride=self.stride, channel=None)
            if has_front_end(options)
            else replace(options, stride=self.hop, channel=None)
        )
        self._given = options

    @property
    def runs_a_second(self) -> float:
        return self.rate / (self.hop * self.stride)

    @property
    def least(self) -> int:
        """The samples that must be pushed for the first run."""
        return self.frame + (self.rows - 1) * self.hop - self.padding[0]

    def read(self, path: Path, notes: Notes) -> Array:
        """A recording as a microphone would give it."""
        pcm = TensorInfo("samples", "", (1,), None, INT16)
        converter = Converter(pcm, replace(self._given, range=None), notes)
        return np.concatenate(list(read_audio(path, converter, self.least - self.padding[1]))).ravel()

    def made_up(self) -> Array:
        """A rising tone in noise, which swells from silence to full scale."""
        count = self.least + (_RUNS_ON_NOISE - 1) * min(self.hop * self.stride, self.least)
        time = np.arange(count) / count
        sound = np.sin(math.pi / 2 * count * time**2) + np.random.default_rng(0).normal(0, 0.2, count)
        return np.clip(sound * time**4 * 2**15, -INT16.max, INT16.max).astype(np.int16)

    def pushed(self, samples: Array) -> Array:
        """With the silence that the desktop puts after a recording."""
        return np.pad(samples, (0, self.padding[1]))

    def inputs(self, samples: Array, notes: Notes) -> Iterator[Array]:
        """Those that `midge run` makes of a file of these samples."""
        reader = SampleReader(self._info, Preprocessing(), notes, options=self._options)
        with TemporaryDirectory(prefix="midge-") as folder:
            soundfile.write(path := Path(folder, "samples.wav"), samples, self.rate)
            for windows in reader.read(path):
                yield from windows.values


def _full_scale(info: TensorInfo, options: Preprocessing) -> Ends | None:
    """None for an input that takes 16-bit samples as they are."""
    converter = Converter(info, options, Notes())
    converter.require_waveform()
    converter.sound(np.zeros((1, 1), np.float32))  # which refuses a range that does not suit the input
    if isinstance(options.range, str) or not converter.takes_reals:
        return None
    return options.range or (-1, 1)
