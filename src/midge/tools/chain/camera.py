"""The part of a chain that takes a camera's frame to the model's input."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from midge.api import TensorInfo
from midge.data import Preprocessing
from midge.data.images import decode_image, frame_values, layout
from midge.data.notes import Notes
from midge.data.pixel_formats import PIXEL_FORMATS
from midge.data.preprocessing import Kind
from midge.data.reader import IMAGE_SUFFIXES, naming
from midge.data.taps import taps
from midge.data.values import Converter
from midge.dtypes import UINT8, Array
from midge.errors import InputError
from midge.ir import Builder, Function, Memory, Pointer
from midge.tools.boxes.finding import own_size

_MADE_UP_STRIDE = 5  # rows that overlap make a whole frame of few bytes


class Camera:
    """Each row that is needed is decoded into a line, and resized into a ring of as many as one sum takes."""

    kind, suffixes = Kind.IMAGE, IMAGE_SUFFIXES

    def __init__(self, info: TensorInfo, options: Preprocessing, frame: tuple[int, int] | None) -> None:
        assert options.camera
        self.format_name, self.format = options.camera, PIXEL_FORMATS[options.camera]
        self.size = self.width, self.height = frame or own_size(info)
        self.converter = Converter(info, options, Notes())
        with naming("the frame"):
            self.format.require_width(self.width)
            self.layout = layout(self.converter, self.size)
            fit = options.resize or "stretch"
            self.down, self.across = taps(self.size[::-1], self.layout[:2], fit, options.interpolation)
        self.row_bytes = self.width * self.format.bytes
        self.line_bytes = self.width * self.layout.channels
        self.ring_bytes = self.down.weights.shape[1] * self.across.span.count * self.layout.channels
        self.levels = self._levels()

    def _levels(self) -> Array:
        """The input's value for each level of a pixel: a row for each channel, or one for all."""
        info, options, channels = self.converter.info, self.converter.options, self.layout.channels
        if info.quantization and info.quantization.per_channel:
            raise InputError(f"the input {info} has a scale for each channel. Quantize it per tensor.")

        def values(levels: Array, notes: Notes) -> Array:
            ramp = Converter(replace(info, shape=(len(levels) // 2, 2, channels)), options, notes)
            return ramp.pixels(np.repeat(levels.astype(np.uint8), channels)).reshape(-1, channels).T

        # Any calibration saw the middle grays, so if they do not fit, the scaling is wrong.
        values(np.arange(64, 192), notes := Notes())
        notes.require_fit(options)
        table = values(np.arange(256), Notes())
        return table[:1] if (table == table[0]).all() else table

    def row_decoder(self) -> Function:
        """From a row of the frame to the input's channels, for the columns that are used."""
        line, row, b = Memory("line", UINT8, writable=True), Memory("row", UINT8), Builder()
        firsts, color = self.across.firsts, self.layout.color
        with b.loop("x", int(firsts[-1]) + self.across.weights.shape[1], int(firsts[0])) as x:
            stored = [b.let("byte", Pointer.at(row)[at]) for at in self.format.places(x)]
            for index, value in enumerate(self.format.channels(color, *stored)):
                b.store(Pointer.at(line) + (x * self.layout.channels + index), value)
        return Function("decode_row", [line, row], b.body)

    def read(self, path: Path, notes: Notes) -> Array:
        """A picture as the camera would give it. One of another size is stretched to the frame's first."""
        image = decode_image(path, replace(self.converter, notes=notes))
        return self.format.frame(image if image.size == self.size else image.convert("RGB").resize(self.size))

    def made_up(self) -> Array:
        """Noise, in rows that are `strides[0]` bytes apart."""
        count = (self.height - 1) * _MADE_UP_STRIDE + self.row_bytes
        noise = np.random.default_rng(0).integers(0, 256, count, np.uint8)
        return np.lib.stride_tricks.sliding_window_view(noise, self.row_bytes)[::_MADE_UP_STRIDE]

    def inputs(self, frame: Array, notes: Notes) -> Iterator[Array]:
        """The one that `midge run --camera` makes of it."""
        yield frame_values(frame, replace(self.converter, notes=notes))
