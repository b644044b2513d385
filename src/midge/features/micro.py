"""TFLM's micro front end: mel bands, less their noise, with a gain that follows it, as a logarithm."""

import numpy as np

from midge.builder import GraphBuilder
from midge.dtypes import Array
from midge.errors import InputError
from midge.features.settings import Features
from midge.formats.tflite.schema import TENSOR_TYPES
from midge.graph import Quantization, Tensor

_SCALE = 1 / 25.6  # the real value that training gives to one step of the result
_BYTE_DIVISOR = 666  # firmware spreads 0 to 26 over a byte, and rounds 25.6 * 26 so

_WINDOW_BITS, _WEIGHT_BITS, _NOISE_BITS, _SMOOTHING_BITS, _GAIN_BITS, _SNR_BITS = 12, 12, 14, 10, 21, 12
_EVEN_SMOOTHING, _ODD_SMOOTHING, _LEAST_SIGNAL = 0.025, 0.06, 0.05
_PCAN_STRENGTH, _PCAN_OFFSET = 0.95, 80
_LOG_SCALE = 64


def micro(b: GraphBuilder, samples: Tensor, features: Features) -> Tensor:
    """int16 with a scale."""
    phases = 2 * np.pi * (np.arange(features.window) + 0.5) / features.window
    window = np.floor((0.5 - 0.5 * np.cos(phases)) * 2**_WINDOW_BITS + 0.5).astype(np.int16)
    windowed = b.op("CUSTOM:SignalWindow", [samples, window], shift=_WINDOW_BITS)
    scaled, shift = b.tensor(windowed.shape, "int16"), b.tensor((), "int32")
    b.add_op("CUSTOM:SignalFftAutoScale", [windowed], [scaled, shift])
    spectrum = b.op("CUSTOM:SignalRfft", [scaled], fft_length=features.fft, T=TENSOR_TYPES.numbers["INT16"])

    *weights, firsts, first_weights, widths = _filter_bank(features)
    start, end = int(firsts[0]), int(firsts[-1] + widths[-1])
    energy = b.op("CUSTOM:SignalEnergy", [spectrum], dtype="uint32", start_index=start, end_index=end)
    bands = b.op(
        "CUSTOM:SignalFilterBank",
        [energy, *weights, firsts, first_weights, widths],
        dtype="uint64",
        num_channels=features.mels,
    )
    roots = b.op("CUSTOM:SignalFilterBankSquareRoot", [bands, shift], dtype="uint32")

    correction = features.fft.bit_length() - 1 - _WEIGHT_BITS // 2  # the bits that the FFT's division cost
    gains = _gain_table(_SMOOTHING_BITS - correction)
    gained = b.op(
        "CUSTOM:SignalPCAN",
        [*_less_noise(b, roots), gains],
        snr_shift=_GAIN_BITS - correction - _SNR_BITS,
    )
    return b.op(
        "CUSTOM:SignalFilterBankLog",
        [gained],
        dtype="int16",
        quantization=Quantization(_SCALE),
        input_correction_bits=correction,
        output_scale=_LOG_SCALE,
    )


def spans_a_byte(quantization: Quantization | None) -> bool:
    """Whether an int8 input was calibrated for the features' usual range, as `as_bytes` takes it to be."""
    if quantization is None or quantization.zero_points != (-128,):
        return False
    return abs(quantization.scales[0] * 256 / (_BYTE_DIVISOR * _SCALE) - 1) < 0.01


def as_bytes(b: GraphBuilder, logs: Tensor) -> Tensor:
    """As the firmware of TFLM and ESPHome does it, which takes no notice of the input's exact scale."""
    x = b.op("CAST", [logs], dtype="int32")
    steps = ("MUL", 256), ("ADD", _BYTE_DIVISOR // 2), ("DIV", _BYTE_DIVISOR), ("SUB", 128), ("MINIMUM", 127)
    for kind, operand in steps:
        x = b.op(kind, [x, operand])
    return b.op("CAST", [x], dtype="int8")


def _filter_bank(features: Features) -> list[Array]:
    """Each bin lies between two peaks, and is shared out between their bands. TFLM does this in float32."""

    def to_mels(hertz: Array) -> Array:
        return np.asarray(
            1127 * np.log1p(hertz.astype(np.float32) / np.float32(700), dtype=float), np.float32
        )

    step = features.rate / features.fft
    low, high = to_mels(np.array([features.low, features.high]))
    peaks = low + (high - low) / np.float32(features.mels + 1) * np.arange(
        features.mels + 2, dtype=np.float32
    )
    first = round(1 + features.low / step)
    mels = to_mels(np.arange(first, features.fft // 2 + 1) * step)
    mels = mels[mels <= peaks[-1]]
    if not mels.size:
        raise InputError("the features have no bin of the FFT between low and high. Widen them, or the fft.")
    spans = np.searchsorted(peaks[1:], mels)
    falling = (peaks[spans + 1] - mels) / (peaks[spans + 1] - peaks[spans])
    widths = np.bincount(spans, minlength=features.mels + 1)
    starts = np.cumsum(widths) - widths
    tables = falling * 2**_WEIGHT_BITS, (1 - falling) * 2**_WEIGHT_BITS, first + starts, starts, widths
    return [each.astype(np.int16) for each in tables]


def _less_noise(b: GraphBuilder, bands: Tensor) -> list[Tensor]:
    """The bands less their noise, and the noise."""
    one, results = 2**_NOISE_BITS, [b.tensor(bands.shape, "uint32") for _ in range(2)]
    even, odd = int(_EVEN_SMOOTHING * one), int(_ODD_SMOOTHING * one)
    b.add_op(
        "CUSTOM:SignalFilterBankSpectralSubtraction",
        [bands],
        results,
        num_channels=bands.size,
        smoothing=even,
        one_minus_smoothing=one - even,
        alternate_smoothing=odd,
        alternate_one_minus_smoothing=one - odd,
        smoothing_bits=_SMOOTHING_BITS,
        min_signal_remaining=int(_LEAST_SIGNAL * one),
        spectral_subtraction_bits=_NOISE_BITS,
        clamping=False,
    )
    return results


def _gain_table(noise_bits: int) -> Array:
    """The gains for a noise of 0 and 1. Then for each octave a parabola through its ends and its middle."""

    def gain(noise: float) -> int:
        return int(2**_GAIN_BITS * (noise / 2**noise_bits + _PCAN_OFFSET) ** -_PCAN_STRENGTH + 0.5)

    entries = [gain(0), gain(1)]
    for octave in range(1, 32):
        start, middle, end = (gain(2**octave * factor) for factor in (1, 1.5, 2))
        linear = 4 * (middle - start) - (end - start)
        entries += [start, linear, end - start - linear, 0]
    return np.array(entries[:-1], np.int16)
