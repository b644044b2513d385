"""Decodes an image, and brings it to an input's size and colours."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from midge.api import TensorInfo
from midge.data.notes import Stage
from midge.data.pixel_formats import PIXEL_FORMATS
from midge.data.preprocessing import Kind
from midge.data.resizing import resized
from midge.data.taps import resized_by_taps
from midge.data.values import Converter, squeezed
from midge.dtypes import Array
from midge.errors import InputError

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_CHANNELS = (1, 3)
_DAMAGE = (OSError, EOFError, SyntaxError, ValueError, TypeError, IndexError, Image.DecompressionBombError)


class Layout(NamedTuple):
    """How an input holds a picture."""

    height: int
    width: int
    color: str  # gray, rgb or bgr
    are_planes: bool  # the channels come first

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3


def read_image(path: Path, converter: Converter) -> Array:
    """An image file as one flat input of the model."""
    options, notes = converter.options, converter.notes
    converter.accept(Kind.IMAGE)
    image = decode_image(path, converter)
    height, width, color, are_planes = layout(converter, image.size)
    notes.step(Stage.COLOR, f"images in {color}" + ", channels first" * are_planes)
    if is_resized := image.size != (width, height):
        notes.step(Stage.SIZE, f"resized to {width}x{height} ({options.resize}, {options.interpolation})")
    if options.camera:
        notes.step(Stage.DECODE, f"images as a camera's frames of {options.camera}")
        return frame_values(PIXEL_FORMATS[options.camera].frame(image), converter)
    image = image.convert("L" if color == "gray" else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if options.resize and is_resized:
        pixels = resized(image, width, height, options.resize, options.interpolation)
    pixels = pixels[..., :: -1 if color == "bgr" else 1]
    return converter.pixels((pixels.transpose(2, 0, 1) if are_planes else pixels).ravel())


def frame_values(frame: Array, converter: Converter) -> Array:
    """The bytes of a camera's rows as one flat input, in the device's arithmetic."""
    options = converter.options
    assert options.camera
    camera = PIXEL_FORMATS[options.camera]
    wanted = layout(converter, (frame.shape[1] // camera.bytes, len(frame)))
    pixels = camera.decode(frame, wanted.color)
    pixels = resized_by_taps(pixels, wanted[:2], options.resize or "stretch", options.interpolation)
    return converter.pixels((pixels.transpose(2, 0, 1) if wanted.are_planes else pixels).ravel())


def layout(converter: Converter, size: tuple[int, int]) -> Layout:
    """For pictures of this width and height."""
    info, options = converter.info, converter.options
    height, width, channels, are_planes = _extents(info, size)
    color = options.color or ("gray" if channels == 1 else "rgb")
    if (color == "gray") != (channels == 1):
        raise InputError(f"the input {info} cannot take {color} pictures. Leave out --color.")
    if size != (width, height) and options.resize is None:
        raise InputError(
            f"it is {size[0]}x{size[1]}, but the input {info} is {width}x{height}. "
            "Give --resize stretch, crop or pad, as in training."
        )
    return Layout(height, width, color, are_planes)


def decode_image(path: Path, converter: Converter) -> Image.Image:
    notes = converter.notes
    with path.open("rb") as file:
        try:
            opened = Image.open(file, formats=_FORMATS)
            # A phone's JPEG holds previews after the picture, and Pillow calls it MPO.
            pages = 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)
            is_deep = _is_deep(opened)
            if opened.getexif().get(0x0112, 1) != 1:
                notes.step(Stage.DECODE, "images turned upright by their EXIF orientation")
            image = ImageOps.exif_transpose(opened)
            if image.mode == "LAB":  # which Pillow cannot turn straight into gray
                image = image.convert("RGB")
        except UnidentifiedImageError:
            raise InputError(f"it is no image in {', '.join(_FORMATS)}. Save it as one of those.") from None
        except _DAMAGE as error:
            raise InputError(f"the image cannot be decoded ({error}). Save it again.") from None
    if pages > 1:
        raise InputError(f"it holds {pages:,} pages or frames. Save each as a file of its own.")
    if is_deep:
        image = _cut_to_bytes(image, converter)
    elif converter.options.bits not in (None, 8):
        raise InputError("--bits is for 16-bit images, and this is none. Leave it out.")
    if image.mode in ("I", "F"):
        raise InputError("its pixels are 32-bit numbers of no fixed range. Save them with np.save.")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            notes.warn("Some images are partly transparent. Alpha was dropped, so hidden colours show.")
    return image


def _is_deep(image: ImageFile) -> bool:
    """Whether the file has 16 bits a value. For colour, only the decoder's arguments say so."""
    if image.mode.startswith("I;16") or (image.format in ("PPM", "PNG") and image.mode == "I"):
        return True
    return image.format in ("PNG", "TIFF") and image.mode.startswith("RGB") and ";16" in str(image.tile[:1])


def _cut_to_bytes(image: Image.Image, converter: Converter) -> Image.Image:
    """Pillow would clip 16-bit gray at 255. Of 16-bit colour, it gives only the high bytes."""
    bits, is_gray = converter.options.bits, image.mode.startswith("I")
    brightest = int(np.asarray(image).max()) if is_gray else int(np.asarray(image.convert("RGB")).max()) << 8
    converter.notes.step(Stage.DECODE, f"{bits or 16}-bit images cut to 8 bits")
    if bits is None:
        converter.notes.saw_deep_pixels(brightest)
    elif brightest >> bits:
        raise InputError(f"it has a pixel of {brightest:,}, which is past {bits} bits. Correct --bits.")
    elif bits < 16 and not is_gray:
        raise InputError("the low bits of 16-bit colour cannot be read. Save it in 8 bits, or as .npy.")
    return Image.fromarray((np.asarray(image) >> (bits or 16) - 8).astype(np.uint8)) if is_gray else image


def _extents(info: TensorInfo, size: tuple[int, int]) -> tuple[int, int, int, bool]:
    """The input's height, width and channels, and whether the channels come first."""
    match squeezed(info.shape):
        case (height, width, 3):
            return height, width, 3, False
        case (3, height, width):
            return height, width, 3, True
        case (height, width):
            return height, width, 1, False
        case (count,) if (channels := count / math.prod(size)) in _CHANNELS:
            return size[1], size[0], int(channels), False
    raise InputError(f"it is an image of {size[0]}x{size[1]}, which does not suit the input {info}.")
