"""Decodes a recording, a block at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from midge.data.notes import Stage
from midge.data.preprocessing import Kind
from midge.data.values import Converter
from midge.dtypes import Array
from midge.errors import InputError

MAX_RATE_RATIO = 256

_BLOCK_SAMPLES = 1 << 17


def read_audio(path: Path, converter: Converter, least: int) -> Iterator[Array]:
    """Columns of values. `least` is how many samples fill the model's input."""
    converter.accept(Kind.SOUND)
    with path.open("rb") as file:
        try:
            with soundfile.SoundFile(file) as recording:
                rate = _wanted_rate(recording.samplerate, converter)
                if re.search(r"^data : [0-9]+ \(should be", recording.extra_info, re.MULTILINE):
                    converter.notes.warn(f"{path} is shorter than its header says. It may be cut off.")
                length = 0
                for block in _blocks(recording, rate, converter):
                    length += len(block)
                    yield converter.sound(block)
        except soundfile.LibsndfileError as error:
            raise InputError(f"the audio cannot be decoded: {error.error_string} Save it as WAV.") from None
    if not length:
        raise InputError("the recording is empty.")
    if length < least:
        if not converter.options.pad:
            raise InputError(
                f"it has {length:,} samples, but one input takes {least:,}. Give --pad to add silence."
            )
        converter.notes.step(Stage.SIZE, f"short recordings padded with silence to {least:,} samples")
        yield converter.sound(np.zeros((least - length, 1), np.float32))


def _blocks(recording: soundfile.SoundFile, rate: float, converter: Converter) -> Iterator[Array]:
    """A recording in blocks of mono samples, at the given rate."""
    own = recording.samplerate
    resampler = None if rate == own else soxr.ResampleStream(own, rate, 1)
    while True:
        block = recording.read(int(_BLOCK_SAMPLES * min(own / rate, 1)), "float32", always_2d=True)
        if not np.isfinite(block).all():
            raise InputError("the recording holds NaN or infinity. Save it again.")
        sound = _one_channel(block, converter)
        if resampler:
            sound = resampler.resample_chunk(np.ascontiguousarray(sound), last=not len(block))
        if len(sound):
            yield sound
        if not len(block):
            return


def _wanted_rate(rate: int, converter: Converter) -> float:
    wanted = converter.options.sample_rate
    if wanted is None:
        raise InputError(
            f"it is audio at {rate} Hz, and a model does not record its rate. "
            "Give the rate that it was trained at with --sample-rate."
        )
    if rate != wanted and not converter.options.resample:
        raise InputError(f"its sample rate is {rate} Hz, not {wanted:g} Hz. Give --resample.")
    if max(rate / wanted, wanted / rate) > MAX_RATE_RATIO:
        raise InputError(f"{rate} Hz is over {MAX_RATE_RATIO} times off {wanted:g} Hz. Check --sample-rate.")
    converter.notes.step(
        Stage.DECODE, f"audio at {rate} Hz" + f", resampled to {wanted:g}" * (rate != wanted)
    )
    return wanted


def _one_channel(block: Array, converter: Converter) -> Array:
    channel, count = converter.options.channel, block.shape[1]
    if channel is not None:
        if channel >= count:
            raise InputError(f"it has no channel {channel}: its {count} are counted from 0.")
        converter.notes.step(Stage.COLOR, f"channel {channel} alone")
        return block[:, channel, None]
    if count == 1:
        return block
    converter.notes.step(Stage.COLOR, f"{count} channels averaged")
    return np.asarray(block.mean(axis=1, keepdims=True))
