"""Brings an image to another size, as Pillow does or as TensorFlow does."""

import numpy as np
from PIL import Image, ImageOps

from midge.dtypes import Array
from midge.errors import InputError

_PILLOW_RESIZERS = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}
_HALF = np.float32(0.5)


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


def _as_tensorflow(pixels: Array, size: tuple[int, int], fit: str, nearest: bool) -> Array:
    """`tf.image.resize`, Keras's `crop_to_aspect_ratio`, or `tf.image.resize_with_pad`."""
    own, wanted = np.array(pixels.shape[:2]), np.array(size)
    if fit == "crop":
        kept = np.clip(own[::-1] * wanted // wanted[::-1], 1, own)
        (top, left), (rows, columns) = (own - kept) // 2, kept
        pixels = pixels[top : top + rows, left : left + columns]
    if fit != "pad":
        return _sampled(pixels, *size, nearest)
    own, wanted = own.astype(np.float32), wanted.astype(np.float32)
    exact = own / (own / wanted).max()
    (top, left), (rows, columns) = np.maximum((wanted - exact) // 2, 0).astype(int), exact.astype(int)
    if not rows or not columns:
        raise ValueError
    inner = _sampled(pixels, rows, columns, nearest)
    return np.pad(inner, ((top, size[0] - top - rows), (left, size[1] - left - columns), (0, 0)))


def _sampled(pixels: Array, height: int, width: int, nearest: bool) -> Array:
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
