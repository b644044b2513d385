"""The ways that a camera lays out a row of pixels. The formulas serve the desktop and exported C alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from midge.dtypes import INT32, UINT8, Array
from midge.errors import InputError
from midge.ir import Expr, clamp, evaluate

Colors: TypeAlias = Sequence[Expr]  # red, green and blue, or gray alone


@dataclass(frozen=True)
class PixelFormat:
    bytes: int  # a pixel
    places: Callable[[Any], Sequence[Any]]  # in its row, of the bytes that make the pixel of some column
    colors: Callable[..., Colors]  # of those bytes
    encode: Callable[[Image.Image], Array]  # a picture as the camera would give it
    starts_with_gray: bool = False  # the first of those bytes
    group: int = 1  # the pixels that share bytes

    def require_width(self, width: int) -> None:
        if width % self.group:
            raise InputError(f"a row of YUV422 has an even number of pixels, not {width}.")

    def channels(self, color: str, *stored: Expr) -> Colors:
        """A pixel's bytes as the channels of an input, whose `color` is gray, rgb or bgr."""
        values = [each.to(INT32) for each in stored]
        if color == "gray":
            found = [values[0] if self.starts_with_gray else _luma(*self.colors(*values))]
        else:
            found = list(self.colors(*values))[:: -1 if color == "bgr" else 1]
        return [each.to(UINT8) for each in found]

    def frame(self, image: Image.Image) -> Array:
        """The bytes of each row."""
        self.require_width(image.width)
        return self.encode(image).astype(np.uint8).reshape(image.height, -1)

    def decode(self, frame: Array, color: str) -> Array:
        """Rows, columns and channels."""
        stored = [frame[:, at] for at in self.places(np.arange(frame.shape[1] // self.bytes))]

        def channel(index: int, *values: Expr) -> Expr:
            return self.channels(color, *values)[index]

        count = 1 if color == "gray" else 3
        return np.stack([evaluate(partial(channel, index), *stored) for index in range(count)], axis=-1)


def _luma(red: Expr, green: Expr, blue: Expr) -> Expr:
    """BT.601, rounded as Pillow rounds it."""
    return red * 19595 + green * 38470 + blue * 7471 + 2**15 >> 16


def _from_565(low: Expr, high: Expr) -> Colors:
    """The top bits are repeated below, so that white stays 255."""
    red, green, blue = high >> 3, (high & 7) << 3 | low >> 5, low & 31
    return red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2


def _to_565(byte_order: str, image: Image.Image) -> Array:
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.uint16), -1, 0)
    return np.asarray(red >> 3 << 11 | green >> 2 << 5 | blue >> 3, f"{byte_order}u2", "C").view(np.uint8)


def _from_yuv(y: Expr, u: Expr, v: Expr) -> Colors:
    """BT.601 at full range, as in JPEG."""
    u, v = u - 128, v - 128
    return [clamp(y + (x + 2**15 >> 16), 0, 255) for x in (v * 91881, u * -22554 - v * 46802, u * 116130)]


def _to_yuv(order: Sequence[int], image: Image.Image) -> Array:
    """`order` picks among Y, U, Y and V. Two neighbours share the mean of their colours."""
    gray = np.asarray(image.convert("L"), int).reshape(-1, 2)
    pairs = np.asarray(image.convert("RGB").convert("YCbCr"), int).reshape(-1, 2, 3)
    _, u, v = (pairs.sum(axis=1).T + 1) // 2
    return np.stack([gray[:, 0], u, gray[:, 1], v], axis=-1)[:, order]


def _yuv(y: int, u: int, v: int, order: Sequence[int]) -> PixelFormat:
    def places(x: Any) -> Sequence[Any]:
        return 2 * x + y, 4 * (x >> 1) + u, 4 * (x >> 1) + v

    return PixelFormat(2, places, _from_yuv, partial(_to_yuv, order), starts_with_gray=True, group=2)


PIXEL_FORMATS = {
    "gray": PixelFormat(
        1, lambda x: [x], lambda gray: [gray] * 3, lambda image: np.asarray(image.convert("L")), True
    ),
    "rgb888": PixelFormat(
        3,
        lambda x: [3 * x + color for color in range(3)],
        lambda *colors: colors,
        lambda image: np.asarray(image.convert("RGB")),
    ),
    "rgb565": PixelFormat(2, lambda x: [2 * x, 2 * x + 1], _from_565, partial(_to_565, "<")),
    "rgb565-be": PixelFormat(2, lambda x: [2 * x + 1, 2 * x], _from_565, partial(_to_565, ">")),
    "yuyv": _yuv(0, 1, 3, [0, 1, 2, 3]),
    "uyvy": _yuv(1, 0, 2, [1, 0, 3, 2]),
}
