"""Log-mel bands and MFCCs of one frame of 16-bit audio, in floats or in fixed point."""

import math
from typing import Any

import numpy as np

from midge.builder import GraphBuilder
from midge.dtypes import INT16, Array
from midge.errors import InputError
from midge.features import tables
from midge.features.settings import Features
from midge.formats.tflite.schema import TENSOR_TYPES
from midge.graph import Quantization, Tensor
from midge.ops.signal.log_bands import KIND, LOG_BITS, WEIGHT_BITS

_FULL_SCALE = 2**15


def log_mel(b: GraphBuilder, samples: Tensor, features: Features) -> Tensor:
    """float32, or for `fixed` int16 with a scale."""
    # A feature is `gain` times the base-2 logarithm of a band, once `bias` is added to that.
    unit = math.log(2) if features.log == "ln" else 10 * math.log10(2)
    gain, bias = unit / features.divisor, features.shift / unit
    least, most = (math.log2(end) + bias for end in (max(features.floor, features.offset), features.ceiling))
    limits: dict[str, Any] = {"power": features.power, "least": least, "most": most}
    weights = tables.mel_weights(features)

    if not features.fixed:
        spectrum = _spectrum(b, samples, features, "float32", 1 / _FULL_SCALE)
        bands = _bands(weights.astype(np.float32))
        logs = b.op(KIND, [spectrum, *bands], offset=float(features.offset), bias=bias, **limits)
        if features.mfcc:
            return b.op("FULLY_CONNECTED", [logs, (gain * tables.cosines(features)).astype(np.float32), None])
        return b.op("MUL", [logs, gain])

    # No band can pass that of a spectrum which is as large as the window's sum in every bin.
    loudest = (2 * tables.window(features).sum()) ** features.power * weights.sum(axis=1).max()
    reach = max(abs(least), abs(min(most, math.log2(loudest + features.offset) + bias)))
    if reach * 2**LOG_BITS > INT16.max:
        raise InputError("these features do not fit 16 bits. Bring their shift nearer 0, or raise the floor.")
    # The windowed samples are Q30, and pre-emphasis may double them. The FFT divides by its length.
    window_step = 2 ** (14 if features.preemphasis else 15)
    weight_step = INT16.max / weights.max()
    factor = (_FULL_SCALE * window_step / features.fft) ** features.power * weight_step / 2**WEIGHT_BITS
    logs = b.op(
        KIND,
        [_spectrum(b, samples, features, "int32", window_step), *_bands(_rounded(weights * weight_step))],
        dtype="int16",
        quantization=Quantization(gain / 2**LOG_BITS),
        offset=features.offset * factor,
        bias=bias - math.log2(factor),
        **limits,
    )
    if not features.mfcc:
        return logs
    return _fixed_transform(b, logs, tables.cosines(features), gain * reach)


def _spectrum(b: GraphBuilder, samples: Tensor, features: Features, dtype: str, scale: float) -> Tensor:
    """Pre-emphasis is a second window, over the samples before."""
    wide, window = b.op("CAST", [samples], dtype=dtype), tables.window(features) * scale

    def windowed(start: int, weights: Array) -> Tensor:
        part = b.op("SLICE", [wide, [start], [len(weights)]]) if features.preemphasis else wide
        return b.op("MUL", [part, b.constant(np.round(weights) if features.fixed else weights, dtype)])

    frame = windowed(1, window)
    if features.preemphasis:
        frame = b.op("SUB", [frame, windowed(0, window * features.preemphasis)])
    return b.op("CUSTOM:SignalRfft", [frame], fft_length=features.fft, T=TENSOR_TYPES.numbers[dtype.upper()])


def _bands(weights: Array) -> list[Array]:
    """Without the zeros around each band: the weights, each band's first bin, and its width."""
    firsts = (weights != 0).argmax(axis=1)
    runs = [np.trim_zeros(row) for row in weights]
    return [np.concatenate(runs), firsts.astype(np.int16), np.array(list(map(len, runs)), np.int16)]


def _fixed_transform(b: GraphBuilder, logs: Tensor, cosines: Array, reach: float) -> Tensor:
    """`reach` is the greatest magnitude of `logs`, so that the result cannot saturate."""
    step = np.abs(cosines).max() / INT16.max
    matrix = b.constant(_rounded(cosines / step), quantization=Quantization(step))
    result = Quantization(reach * np.abs(cosines).sum(axis=1).max() / INT16.max)
    return b.op("BATCH_MATMUL", [b.op("RESHAPE", [logs, [1, -1]]), matrix], quantization=result, adj_y=True)


def _rounded(values: Array) -> Array:
    return np.round(values).astype(np.int16)
