"""Resizing as a device does it: along the rows and then down the columns, with tables of integer weights.

The weights come from resizing an identity matrix, so they are those of the library that does it otherwise.
Pillow itself works with 22 bits and rounds after each pass, so its results are matched exactly
wherever it takes the passes in this order.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from midge.data.resizing import Span, sampled, tensorflow_spans
from midge.dtypes import Array
from midge.errors import InputError

WEIGHT_BITS = 22
MAX_SIDE = 4096


@dataclass(frozen=True)
class Taps:
    """How one axis of a frame becomes that of an input. What it leaves of the input is black."""

    span: Span
    firsts: Array  # for each pixel that it fills, the first that it reads. They never fall
    weights: Array  # for each, of that pixel and of those after it

    def apply(self, pixels: Array, axis: int) -> Array:
        rows = np.moveaxis(pixels, axis, -1)
        sums = sum(rows[..., self.firsts + tap] * column for tap, column in enumerate(self.weights.T))
        rounded = np.clip(sums + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS, 0, 255)
        return np.moveaxis(np.asarray(rounded, np.uint8), -1, axis)


@lru_cache(maxsize=64)
def taps(own: tuple[int, int], size: tuple[int, int], fit: str, interpolation: str) -> tuple[Taps, Taps]:
    """For the rows and for the columns. Sizes are heights and widths."""
    if max(own) > MAX_SIDE:
        raise InputError(f"a camera's frame is at most {MAX_SIDE} pixels a side, not {own[1]}x{own[0]}.")
    down, across = spans(own, size, fit, interpolation)
    return _taps(own[0], down, interpolation), _taps(own[1], across, interpolation)


def spans(own: tuple[int, int], size: tuple[int, int], fit: str, interpolation: str) -> list[Span]:
    found = (tensorflow_spans if interpolation.startswith("tf-") else _pillow_spans)(own, size, fit)
    if not all(span.count for span in found):
        raise InputError(f"at {own[1]}x{own[0]} it is too thin to resize so.")
    return found


def resized_by_taps(pixels: Array, size: tuple[int, int], fit: str, interpolation: str) -> Array:
    down, across = taps((pixels.shape[0], pixels.shape[1]), size, fit, interpolation)
    result = np.zeros((*size, pixels.shape[2]), np.uint8)
    result[down.span.filled, across.span.filled] = down.apply(across.apply(pixels, 1), 0)
    return result


def _pillow_spans(own: tuple[int, int], size: tuple[int, int], fit: str) -> list[Span]:
    """Those of `ImageOps.fit` and `ImageOps.pad`."""
    (height, width), (rows, columns) = own, size
    kept: tuple[float, float] = own
    filled, excess = size, width / height - columns / rows
    if fit == "crop" and excess:
        kept = (height, columns / rows * height) if excess > 0 else (width / (columns / rows), width)
    if fit == "pad" and excess:
        filled = (
            (round(height / width * columns), columns) if excess > 0 else (rows, round(width / height * rows))
        )
    return [
        Span((whole - part) / 2, part, round((room - count) / 2), count)
        for whole, part, room, count in zip(own, kept, size, filled, strict=True)
    ]


def _taps(length: int, span: Span, interpolation: str) -> Taps:
    unit = np.eye(length, dtype=np.int32) << WEIGHT_BITS
    if interpolation.startswith("tf-"):
        part = unit[:, int(span.start) : int(span.start + span.length), None]
        matrix = np.rint(sampled(part, length, span.count, interpolation == "tf-nearest")[..., 0])
    else:
        box, resampling = (
            (span.start, 0, span.start + span.length, length),
            Image.Resampling[interpolation.upper()],
        )
        matrix = np.asarray(Image.fromarray(unit).resize((span.count, length), resampling, box))
    is_used = matrix.T != 0
    firsts = np.minimum.accumulate(is_used.argmax(axis=1)[::-1])[::-1]
    width = int((length - is_used[:, ::-1].argmax(axis=1) - firsts).max())
    firsts = np.minimum(firsts, length - width)
    return Taps(
        span, firsts, np.take_along_axis(matrix.T, firsts[:, None] + np.arange(width), 1).astype(np.int32)
    )
