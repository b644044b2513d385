"""The window, the mel bands and the cosine transform, as each library defines them."""

import math

import numpy as np

from midge.dtypes import Array
from midge.errors import InputError
from midge.features.settings import Features

# Slaney's scale is linear up to its knee, and logarithmic from there.
_KNEE_HZ, _HZ_A_MEL, _LOG_STEP = 1000, 200 / 3, math.log(6.4) / 27


def window(features: Features) -> Array:
    """A weight for each sample of a frame, without the one that pre-emphasis adds."""
    length = features.window
    # tf.signal makes a window of odd length symmetric, whatever it is asked for.
    is_symmetric = features.taper.startswith("symmetric") or (features.library == "tensorflow" and length % 2)
    level = 0.54 if features.taper.endswith("hamming") else 0.5
    weights = level - (1 - level) * np.cos(2 * np.pi * np.arange(length) / (length - is_symmetric))
    spare = (features.fft - length) * features.follows_librosa
    return np.pad(weights, (spare // 2, spare - spare // 2))


def mel_weights(features: Features) -> Array:
    """A row for each band, and a column for each bin. TensorFlow's triangles are straight in mels, not Hz."""
    step = features.rate / features.fft
    hertz = np.arange(features.fft // 2 + 1) * step
    low, high = _to_mels(np.array([features.low, features.high]), features.scale)
    edges = np.linspace(low, high, features.mels + 2)
    corners = _to_hertz(edges, features.scale)
    places, ends = (hertz, corners) if features.follows_librosa else (_to_mels(hertz, features.scale), edges)
    left, peak, right = ends[:-2, None], ends[1:-1, None], ends[2:, None]
    weights: Array = np.maximum(
        np.minimum((places - left) / (peak - left), (right - places) / (right - peak)), 0
    )
    if features.library == "tensorflow-audio":
        weights[:, : int(1.5 + features.low / step)] = 0
    if not weights.any():
        raise InputError("the features have no bin of the FFT between low and high. Widen them, or the fft.")
    return weights * 2 / (corners[2:] - corners[:-2])[:, None] if features.norm else weights


def cosines(features: Features) -> Array:
    """The DCT-II, a row for each coefficient. TensorFlow does not make the first row of unit length."""
    count = features.mels
    rows: Array = np.cos(np.pi / count * np.outer(np.arange(features.mfcc), np.arange(count) + 0.5))
    rows[0] /= math.sqrt(2) if features.follows_librosa else 1
    return rows * math.sqrt(2 / count)


def _to_mels(hertz: Array, scale: str) -> Array:
    if scale == "htk":
        return np.asarray(1127 * np.log1p(hertz / 700))
    above = np.log(np.maximum(hertz / _KNEE_HZ, 1)) / _LOG_STEP
    return np.asarray(np.minimum(hertz, _KNEE_HZ) / _HZ_A_MEL + above)


def _to_hertz(mels: Array, scale: str) -> Array:
    if scale == "htk":
        return np.asarray(700 * np.expm1(mels / 1127))
    knee = _KNEE_HZ / _HZ_A_MEL
    return np.asarray(np.minimum(mels, knee) * _HZ_A_MEL * np.exp(np.maximum(mels - knee, 0) * _LOG_STEP))
