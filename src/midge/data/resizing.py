"""Brings an image to another size, as Pillow does or as TensorFlow does."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from midge.dtypes import Array
from midge.errors import InputError

_PILLOW_RESIZERS = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}
_HALF = np.float32(0.5)


@dataclass(frozen=True)
class Span:
    """Along one axis: the part of a picture that is kept, and the part of the input that it fills."""

    start: float
    length: float
    offset: int
    count: int

    @property
    def filled(self) -> slice:
        return slice(self.offset, self.offset + self.count)


def resized(image: Image.Image, width: int, height: int, fit: str, interpolation: str) -> Array:
    """Rows, columns and colours. TensorFlow's bilinear pixels are floats, as it does not round them."""
    try:
        if interpolation.startswith("tf-"):
            return _as_tensorflow(
                np.atleast_3d(np.asarray(image)), (height, width), fit, interpolation == "tf-nearest"
            )
        resampling = Image.Resampling[interpolation.upper()]
        return np.atleast_3d(_PILLOW_RESIZERS[fit](image, (width, height), resampling))  # type: ignore[operator]
    except ValueError:
        raise InputError(f"at {image.width}x{image.height} it is too thin to resize so.") from None


def tensorflow_spans(own: tuple[int, int], size: tuple[int, int], fit: str) -> list[Span]:
    """Those of `tf.image.resize`, Keras's `crop_to_aspect_ratio`, or `tf.image.resize_with_pad`."""
    whole, wanted = np.array(own), np.array(size)
    kept, offsets, counts = whole, np.zeros(2, int), wanted
    if fit == "crop":
        kept = np.clip(whole[::-1] * wanted // wanted[::-1], 1, whole)
    if fit == "pad":
        sides, room = whole.astype(np.float32), wanted.astype(np.float32)
        exact = sides / (sides / room).max()
        offsets, counts = np.maximum((room - exact) // 2, 0).astype(int), exact.astype(int)
    return [Span(*map(int, each)) for each in zip((whole - kept) // 2, kept, offsets, counts, strict=True)]


def _as_tensorflow(pixels: Array, size: tuple[int, int], fit: str, nearest: bool) -> Array:
    down, across = spans = tensorflow_spans((pixels.shape[0], pixels.shape[1]), size, fit)
    if not down.count or not across.count:
        raise ValueError
    kept = pixels[tuple(slice(span.start, span.start + span.length) for span in spans)]
    inner = sampled(kept, down.count, across.count, nearest)
    result = np.zeros((*size, pixels.shape[2]), inner.dtype)
    result[down.filled, across.filled] = inner
    return result


def sampled(pixels: Array, height: int, width: int, nearest: bool) -> Array:
    """Samples at the pixels' centres, with no averaging. The order of the float32 steps is TensorFlow's."""
    for axis, count in ((1, width), (0, height)):
        own = pixels.shape[axis]
        centres = (np.arange(count, dtype=np.float32) + _HALF) * (np.float32(own) / np.float32(count))
        if nearest:
            pixels = pixels.take(centres.astype(int), axis, mode="clip")
            continue
        places = centres - _HALF
        before, after = (
            pixels.take(edge(places).astype(int), axis, mode="clip").astype(np.float32)
            for edge in (np.floor, np.ceil)
        )
        pixels = before + (after - before) * (places - np.floor(places)).reshape(-1, *[1] * (2 - axis))
    return pixels
