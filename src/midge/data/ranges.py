"""Holds samples against the range of real values that an input was calibrated for."""

import math
from dataclasses import dataclass

import numpy as np

from midge.api import TensorInfo
from midge.dtypes import Array

_FAR = 0.1  # of the range's width, beyond an end
_MOST_FAR, _MOST_OUTSIDE, _FEW_OUTSIDE = 0.01, 0.1, 0.01  # shares of the values
_LEAST_USED = {10: 1 / 4, 3: 1 / 8}  # of the range, by so many runs. One or two may just be quiet or dark
_MANY_RUNS, _MANY_VALUES = 10, 256
_FAR_ABOVE_ONE = 32
_PAST_PIXELS = 0.25  # of the way from black to white. Noise added in training may go so far past either


def calibrated(info: TensorInfo) -> TensorInfo | None:
    """The input as integers: itself, or what the QUANTIZE behind a float input makes of it."""
    return info if info.quantization else info._quantized


def span(info: TensorInfo) -> tuple[float, float]:
    """The least and the greatest real value that a quantized tensor holds."""
    reals = info.dequantize(np.array([info._type.min, info._type.max]).reshape(2, *[1] * len(info.shape)))
    return float(reals.min()), float(reals.max())


def spans(info: TensorInfo, low: float, high: float) -> bool:
    """Whether a quantized tensor's range is this one, to within a step at each end."""
    assert info.quantization
    slack = 1.01 * info.quantization.scales[0]
    return not info.quantization.per_channel and np.allclose(span(info), (low, high), rtol=0, atol=slack)


def beyond_pixels(info: TensorInfo, extremes: Array) -> str | None:
    """Says so if calibration saw values that no pixel could have given. `extremes` are black and white."""
    low, high = min(extremes.min(), 0), max(extremes.max(), 0)  # a calibrated range always holds 0
    if _is_symmetric(info):
        low, high = min(low, -high), max(high, -low)
    (least, most), slack = span(info), _PAST_PIXELS * (high - low)
    if low - slack <= least and most <= high + slack:
        return None
    return (
        f"Pixels scaled so span {extremes.min():.4g} to {extremes.max():.4g} at most, "
        f"but the input {info} spans {least:.4g} to {most:.4g}."
    )


@dataclass(frozen=True)
class RangeUse:
    """Where some values lie in an input's calibrated range. Those of two batches can be added."""

    low: float = math.inf
    high: float = -math.inf
    runs: int = 0
    reals: int = 0  # how many came as real values, of which the next two are parts
    outside: int = 0
    far_outside: int = 0

    @classmethod
    def of_reals(cls, info: TensorInfo, values: Array) -> "RangeUse":
        # A step of slack, as a range such as -1 to 1 ends just past what int8 holds.
        ends = np.array([info._type.min - 1, info._type.max + 1]).reshape(2, *[1] * values.ndim)
        least, most = info.dequantize(ends)
        low, high, margin = float(values.min()), float(values.max()), _FAR * (most - least)
        if least.max() <= low and high <= most.min():
            return cls(low, high, 0, values.size)
        counts = (int(np.count_nonzero((values < least - by) | (values > most + by))) for by in (0, margin))
        return cls(low, high, 0, values.size, *counts)

    @classmethod
    def of_runs(cls, info: TensorInfo, values: Array) -> "RangeUse":
        """The use that whole inputs make of the range. `of_reals` has counted floats already."""
        if values.dtype.kind == "f" or (info.quantization and info.quantization.per_channel):
            return cls(runs=len(values))
        low, high = info.dequantize([values.min(), values.max()]).tolist()
        return cls(low, high, len(values))

    def __add__(self, other: "RangeUse") -> "RangeUse":
        return RangeUse(
            min(self.low, other.low),
            max(self.high, other.high),
            self.runs + other.runs,
            self.reals + other.reals,
            self.outside + other.outside,
            self.far_outside + other.far_outside,
        )

    def misfit(self, info: TensorInfo) -> str | None:
        """What shows plainly that the samples are scaled otherwise than those of calibration."""
        if self.far_outside > _MOST_FAR * self.reals or self.outside > _MOST_OUTSIDE * self.reals:
            return self.saturation(info)
        assert info.quantization
        if info.quantization.per_channel or self.low > self.high:
            return None
        (least, most), (step,) = span(info), info.quantization.scales
        is_symmetric = _is_symmetric(info)
        width = 2 * max(-self.low, self.high) if is_symmetric else self.high - self.low
        used = (width + step) / (most - least + step)
        is_telling = self.low < self.high and self.reals >= _MANY_VALUES
        is_unscaled = is_telling and max(-self.low, self.high) <= 1 and max(-least, most) >= _FAR_ABOVE_ONE
        if is_unscaled or any(self.runs >= runs and used < share for runs, share in _LEAST_USED.items()):
            return f"The values use {used:.1%} of the range of the input {info}. {self._both(info)}"
        from_zero = 0 <= self.low < step / 2 or (self.runs >= _MANY_RUNS and 0 <= self.low < self.high <= 1)
        if is_telling and from_zero and not is_symmetric and -least > _FAR * (most - least):
            return f"No value for the input {info} is below 0, unlike in calibration. {self._both(info)}"
        return None

    def saturation(self, info: TensorInfo) -> str | None:
        if self.outside <= _FEW_OUTSIDE * self.reals:
            return None
        return f"{self.outside / self.reals:.1%} of the values saturate the input {info}. {self._both(info)}"

    def _both(self, info: TensorInfo) -> str:
        least, most = span(info)
        return f"They span {self.low:.4g} to {self.high:.4g}, and it spans {least:.4g} to {most:.4g}."


def _is_symmetric(info: TensorInfo) -> bool:
    """Such a scale tells only the greatest magnitude that calibration saw, and not its sign."""
    assert info.quantization
    # -1 to 1 spread over all of a byte may have the zero point 0 too, but it has another step.
    is_unit = any(math.isclose(info.quantization.scales[0] * half, 1, rel_tol=1e-4) for half in (127.5, 128))
    return info._type.min < 0 and not any(info.quantization.zero_points) and not is_unit
