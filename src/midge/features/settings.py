"""What `--features` says: a library's definition or a model's, and the settings that differ from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from midge.errors import InputError
from midge.fixedpoint.fourier import radices

MAX_FFT, MAX_MELS = 16_384, 512


@dataclass(frozen=True)
class Features:
    """docs/features.md describes the settings. A length of 0 is one that `parse` works out or asks for."""

    library: str
    rate: float = 0
    hop: int = 0
    window: int = 0
    fft: int = 0
    taper: str = "hann"
    center: bool = False
    preemphasis: float = 0
    power: int = 2
    mels: int = 40
    low: float = 0
    high: float = 0
    scale: str = "htk"
    norm: bool = False
    offset: float = 0
    floor: float = 1e-10
    ceiling: float = 1e15
    log: str = "db"
    shift: float = 0
    divisor: float = 1
    mfcc: int = 0
    fixed: bool = False

    @classmethod
    def parse(cls, text: str, rate: float | None, hop: int | None) -> Features:
        """`text` is such as "librosa,fft=512,mels=40,fixed"."""
        if not isinstance(text, str):
            raise InputError(f"features are named by text, such as 'librosa,mels=40', not {text!r:.80}.")
        name, *parts = (part.strip() for part in text.lower().split(","))
        if name not in PRESETS:
            raise InputError(f"there are no features {name!r:.80}. Use one of: {', '.join(PRESETS)}.")
        preset = PRESETS[name]
        if preset.rate and rate not in (None, preset.rate):
            raise InputError(
                f"{name} is for audio at {preset.rate:g} Hz. Leave out --sample-rate, and give --resample."
            )
        if not (rate := rate or preset.rate):
            raise InputError(f"the features {name} need the rate of training. Give --sample-rate.")
        changes = dict(_setting(part, preset.library) for part in parts)
        features = replace(preset, rate=rate, hop=hop or preset.hop, **changes)._completed()
        features._check(name)
        return features

    @property
    def follows_librosa(self) -> bool:
        """torchaudio does. So a short window lies in the middle of the FFT's samples, not at their start."""
        return self.library in ("librosa", "torchaudio")

    @property
    def frame(self) -> int:
        """The samples that one row of features is made from. Pre-emphasis needs the one before them too."""
        return (self.fft if self.follows_librosa else self.window) + bool(self.preemphasis)

    @property
    def padding(self) -> tuple[int, int]:
        """The samples of silence before and after a recording."""
        half = self.fft // 2 * self.center
        return half + bool(self.preemphasis), half

    def _completed(self) -> Features:
        window = self.window or self.fft
        return replace(
            self,
            window=window,
            fft=self.fft or 1 << (window - 1).bit_length(),
            hop=self.hop or window // 2 * (self.library == "torchaudio"),
            high=self.high or self.rate / 2,
        )

    def _check(self, name: str) -> None:
        is_micro = self.library == "micro"
        for holds, wanted in (
            (self.window > 1, "a window of 2 samples or more, as in window=480"),
            (self.hop > 0, "the samples from one frame to the next. Give --hop"),
            (self.window <= self.fft <= MAX_FFT, f"an fft from the window's length to {MAX_FFT:,}"),
            (
                4 <= self.fft <= MAX_FFT and self.fft % 2 == 0 and radices(self.fft // 2),
                "an even fft with no prime factor above 5",
            ),
            (not is_micro or (self.fft >= 64 and self.fft.bit_count() == 1), "an fft of 64, 128, 256, ..."),
            (0 < self.mels <= MAX_MELS, f"1 to {MAX_MELS} mels"),
            (0 <= self.mfcc <= self.mels, "no more MFCCs than mels"),
            (0 <= self.low < self.high <= self.rate / 2, f"0 <= low < high <= {self.rate / 2:g} Hz"),
            (self.power in (1, 2), "a power of 1 or 2"),
            (0 <= self.preemphasis <= 1, "a preemphasis from 0 to 1"),
            (0 <= self.offset < self.ceiling, "0 <= offset < ceiling"),
            (1e-18 <= self.floor < self.ceiling <= 1e18, "1e-18 <= floor < ceiling <= 1e18"),
            (1e-6 <= self.divisor <= 1e6 and abs(self.shift) <= 1e3, "a modest shift, and a divisor above 0"),
        ):
            if not holds:
                raise InputError(f"the features {name} need {wanted}.")


def _choice(*choices: str) -> Callable[[str], str]:
    return lambda text: choices[choices.index(text)]


def _flag(text: str) -> bool:
    return _choice("", "yes", "true", "1", "no", "false", "0")(text) in ("", "yes", "true", "1")


def _number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("window", "fft", "mels", "mfcc", "power"), int),
    **dict.fromkeys(("low", "high", "preemphasis", "offset", "floor", "ceiling"), _number),
    **dict.fromkeys(("shift", "divisor"), _number),
    **dict.fromkeys(("center", "norm", "fixed"), _flag),
    "taper": _choice("hann", "hamming", "symmetric-hann", "symmetric-hamming"),
    "scale": _choice("htk", "slaney"),
    "log": _choice("ln", "db"),
}
_MICRO_SETTINGS = ("window", "fft", "mels", "low", "high", "fixed")


def _setting(text: str, library: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in text.partition("="))
    known = _MICRO_SETTINGS if library == "micro" else _READERS
    if key not in known:
        raise InputError(
            f"these features have no setting {key!r:.80}. They have {', '.join(known)}; "
            "and --hop and --sample-rate are options of their own."
        )
    try:
        return key, _READERS[key](value)
    except ValueError:
        raise InputError(f"the features' {key} cannot be {value!r:.80}. See docs/features.md.") from None


_TENSORFLOW = Features("tensorflow", power=1, mels=20, low=125, high=3800, offset=1e-6, log="ln")
_AUDIO_OPS = Features("tensorflow-audio", power=1, low=20, high=4000, floor=1e-12, log="ln", mfcc=13)
_LIBROSA = Features("librosa", hop=512, fft=2048, center=True, mels=128, scale="slaney", norm=True)
_MICRO = Features("micro", low=125, high=7500, fixed=True)
# MLPerf's streaming model takes decibels of the power over the window's length, from -52 to 12, as 0 to 1.
_WAKE_SHIFT = 52 - 10 * math.log10(1024)

PRESETS = {
    "tensorflow": _TENSORFLOW,
    "tensorflow-audio": _AUDIO_OPS,
    "librosa": _LIBROSA,
    "torchaudio": Features("torchaudio", fft=400, center=True, mels=128),
    "micro": _MICRO,
    "micro-speech": replace(_MICRO, rate=16_000, hop=320, window=480),
    "micro-wake-word": replace(_MICRO, rate=16_000, hop=160, window=480),
    "arm-kws": replace(_AUDIO_OPS, rate=16_000, hop=320, window=640, mfcc=10),
    "mlperf-kws": replace(_TENSORFLOW, rate=16_000, hop=320, window=480, mels=40, low=20, high=4000, mfcc=10),
    "mlperf-anomaly": replace(_LIBROSA, rate=16_000, fft=1024, offset=2**-52, floor=2**-52),
    "mlperf-wake-word": Features(
        "tensorflow",
        rate=16_000,
        hop=512,
        window=1024,
        taper="symmetric-hamming",
        preemphasis=1 - 2**-5,
        floor=10 ** (-_WAKE_SHIFT / 10),
        ceiling=10 ** ((64 - _WAKE_SHIFT) / 10),
        shift=_WAKE_SHIFT,
        divisor=64,
    ),
}
