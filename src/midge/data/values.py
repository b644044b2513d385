"""Turns pixels, sound and stored numbers into values of an input's type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midge.api import TensorInfo
from midge.data.notes import Notes, Stage
from midge.data.preprocessing import Kind, Preprocessing, require_applicable
from midge.data.ranges import RangeUse, beyond_pixels, calibrated, span, spans
from midge.dtypes import INT16, Array
from midge.errors import InputError

# Black and white in the usual ways to train. A range that is one of these shows that calibration saw both.
_USUAL_PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127))
_LOUDEST = 2  # times full scale, as augmentation may leave it
_MOST_LOPSIDED = 4  # a waveform's peak over its trough


@dataclass(frozen=True)
class Converter:
    """Turns pixels, sound and numbers into an input's values, and keeps their shape."""

    info: TensorInfo
    options: Preprocessing
    notes: Notes
    required: Preprocessing | None = None  # the options that must apply to each sample

    @property
    def size(self) -> int:
        return math.prod(self.info.shape)

    @property
    def takes_reals(self) -> bool:
        return self.info.quantization is not None or self.info.dtype.kind == "f"

    def accept(self, kind: Kind) -> None:
        """Note the kind of a sample, and refuse the options that cannot apply to it."""
        self.notes.saw(kind)
        if self.required:
            require_applicable(self.required, [kind])

    def stored(self, values: Array, is_raw: bool = False) -> Array:
        """The numbers of an array or a raw file."""
        info = self.info
        if values.dtype == np.uint8 and self.options.range is not None:
            self.accept(Kind.RAW_PIXELS if is_raw else Kind.PIXELS)
            return self.pixels(values)
        self.accept(Kind.RAW_NUMBERS if is_raw else Kind.NUMBERS)
        if values.dtype.kind == "f" and self.takes_reals:
            action = "quantized for the model" if info.quantization else "as they are"
            self.notes.step(Stage.VALUES, f"{values.dtype.name} values, {action}")
            return self.reals(values)
        # NumPy's default integer says nothing of what was meant. uint8 for int8 does: it needs an offset.
        are_plain = values.dtype.kind == "i" and values.itemsize == 8
        if values.dtype.name == info.dtype.name or (
            are_plain and (values.astype(info.dtype) == values).all()
        ):
            self.notes.step(Stage.VALUES, f"{values.dtype.name} values, as they are")
            return self.reals(values) if info.dtype.kind == "f" else values.astype(info.dtype, copy=False)
        remedy = f"Save it as {info.dtype}" + (
            ", or as real values in float32." if info.quantization else "."
        )
        if values.dtype == np.uint8:
            remedy += " If these are pixels, give --range."
        raise InputError(f"it holds {values.dtype}, but the input is {info}. {remedy}")

    def reals(self, values: Array) -> Array:
        info = self.info
        if not self.takes_reals:
            raise InputError(f"the input {info} has no scale, so it cannot take real values.")
        if (integers := calibrated(info)) is None or not values.size:
            return info.quantize(values)
        if np.isnan(values).any():
            raise InputError(f"read as {values.dtype} it holds NaN, which the input {info} cannot stand for.")
        per_channel = info.quantization and info.quantization.per_channel
        if per_channel and values.size % self.size:
            raise InputError(f"the input {info} has a scale for each channel, so it takes only whole inputs.")
        whole = values.reshape(-1, *info.shape) if per_channel else values
        self.notes.add_use(integers, RangeUse.of_reals(integers, whole))
        return info.quantize(whole).reshape(values.shape)

    def pixels(self, pixels: Array) -> Array:
        """Input values for pixels from 0 to 255, which are in the order of the input's elements."""
        options, packed = self.options, self.info._normalization
        if isinstance(options.range, str):
            return self._as_bytes(pixels, options.range)
        if options.range is not None:
            return self._scaled(pixels, options.range, options.mean, options.std)
        if self._spans_black_to_white:
            return self._as_bytes(pixels, "full")
        if packed and self.takes_reals:
            self.notes.step(Stage.VALUES, "normalised as the model's metadata says")
            return self._scaled(pixels, (0, 255), packed.mean, packed.std)
        integers = calibrated(self.info)
        extent = "spans {:.4g} to {:.4g}, which ".format(*span(integers)) if integers else ""
        raise InputError(
            f"the input {self.info} {extent}does not tell what black and white were in training. "
            "Say so with --range, such as --range 0,1."
        )

    def sound(self, samples: Array) -> Array:
        """Full scale is -1 to 1."""
        info, ends = self.info, self.options.range
        if info.dtype == np.int16 and (isinstance(ends, str) or not self.takes_reals):
            if not (ends is None or isinstance(ends, str)):
                raise InputError(f"the input {info} has no scale, so it takes 16-bit PCM. Leave out --range.")
            self.notes.step(Stage.VALUES, "sound as 16-bit PCM")
            if np.count_nonzero(abs(samples) > _LOUDEST):
                raise InputError("its samples pass full scale by far. Save them from -1 to 1, or as PCM.")
            return np.asarray(np.rint(np.clip(samples * -INT16.min, INT16.min, INT16.max)), np.int16)
        if isinstance(ends, str) or not self.takes_reals:
            raise InputError(
                f"the input {info} cannot take 16-bit sound. Give --front-end, or a numeric range."
            )
        low, high = ends or (-1, 1)
        self.notes.step(Stage.VALUES, f"sound with full scale at {low:g} to {high:g}")
        return self.reals(samples * ((high - low) / 2) + (high + low) / 2)

    def require_waveform(self) -> None:
        """Refuse sound for an input whose shape or range shows that it takes something else."""
        info, integers = self.info, calibrated(self.info)
        remedy = "Name them with --features, give a model of them with --front-end, or save them as .npy."
        if len(squeezed(info.shape)) > 1:
            raise InputError(f"the input {info} is not one row of samples, so it takes features. {remedy}")
        if integers is None or self.options.range is not None:
            return
        low, high = span(integers)
        extent = f"the input {info} spans {low:.4g} to {high:.4g}"
        if max(-low, high) > _MOST_LOPSIDED * min(-low, high):
            raise InputError(f"{extent}, unlike sound, so it takes features. {remedy} If not, give --range.")
        if max(-low, high) > _LOUDEST:
            raise InputError(
                f"{extent}, so full scale was not -1 to 1 in training. Say what it was, such as "
                "--range -32768,32768. If the model takes features, give --front-end."
            )

    @cached_property
    def _spans_black_to_white(self) -> bool:
        integers, packed = calibrated(self.info), self.info._normalization
        if integers is None or integers.dtype not in (np.int8, np.uint8):
            return self.info.dtype == np.uint8
        if packed is None:
            return any(spans(integers, *ends) for ends in _USUAL_PIXEL_RANGES)
        blacks, whites = ((pixel - np.array(packed.mean)) / packed.std for pixel in (0, 255))
        return all(spans(integers, *ends) for ends in zip(blacks, whites, strict=True))

    def _as_bytes(self, pixels: Array, named_range: str) -> Array:
        info = self.info
        if info._quantized:
            return self.reals(
                info._quantized.dequantize(replace(self, info=info._quantized)._as_bytes(pixels, named_range))
            )
        if info.dtype not in (np.int8, np.uint8):
            raise InputError(
                f"the input {info} is not of bytes. Say what black and white were in training, "
                "such as --range 0,1."
            )
        offset = 128 if named_range == "full" and info.dtype == np.int8 else 0
        action = "pixels 0 to 255, less 128" if offset else f"pixels' bytes, read as {info.dtype}"
        if named_range == "full" and info.quantization and not info.quantization.per_channel:
            action += ", which the model takes for {:.4g} to {:.4g}".format(*span(info))
        self.notes.step(Stage.VALUES, action)
        whole = pixels if pixels.dtype == np.uint8 else (pixels + 0.5).astype(np.uint8)
        return np.asarray(whole - np.uint8(offset)).view(info.dtype)

    def _scaled(
        self,
        pixels: Array,
        ends: tuple[float, float],
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
    ) -> Array:
        black, white = ends
        reals: Array = (black + pixels.astype(np.float64) * (white - black) / 255).astype(np.float32)
        action = f"pixels 0 to 255, scaled to {black:g} to {white:g}"
        if mean or std:
            mean, std = mean or [0], std or [1]
            action += f", less {list(mean)}, over {list(std)}"
            reals = (reals - self._by_channel(np.array(mean), reals)) / self._by_channel(np.array(std), reals)
        self.notes.step(Stage.VALUES, action)
        extremes = (np.array([[black], [white]]) - (mean or 0)) / (std or 1)
        if (integers := calibrated(self.info)) and (misfit := beyond_pixels(integers, extremes)):
            self.notes.saw_misfit(misfit)
        return self.reals(reals)

    def _by_channel(self, numbers: Array, like: Array) -> Array:
        extents = squeezed(self.info.shape)
        if len(set(numbers)) == 1:
            return numbers[:1]
        if self.size % 3 or (len(extents) > 1 and 3 not in (extents[0], extents[-1])):
            raise InputError(f"the input {self.info} has no three colours. Give one mean and one std.")
        are_planes = len(extents) > 1 and extents[-1] != 3
        return np.resize(np.repeat(numbers, self.size // 3) if are_planes else numbers, like.shape)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)
