"""Loops over the output pixels of a convolution or a pool, and over the taps inside the image."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from midge.dtypes import INDEX
from midge.ir import Builder, Expr, const, maximum, minimum, setting
from midge.steps import Window, WindowAxis


@dataclass(frozen=True)
class TapRange:
    """The taps of a window that lie inside the image, along one axis."""

    extent: Expr
    size: Expr
    dilation: Expr
    origin: Expr  # of tap 0, perhaps in the padding
    first: Expr  # the taps from `first` up to `stop` lie inside
    stop: Expr

    @classmethod
    def at(cls, b: Builder, index: Expr, slide: WindowAxis, axis: str, dimension: str) -> TapRange:
        extent, size = setting(f"input_{dimension}", slide.input), setting(f"window_{dimension}", slide.size)
        dilation = setting(f"dilation_{axis}", slide.dilation)
        start = index * setting(f"stride_{axis}", slide.stride)
        if not slide.is_padded:
            return cls(extent, size, dilation, b.let(f"origin_{axis}", start), const(0, INDEX), size)
        origin = b.let(f"origin_{axis}", start - setting(f"padding_{axis}", slide.padding))
        before, within = maximum(-origin, 0), extent - origin
        if slide.dilation > 1:
            before, within = ((cells + dilation - 1) / dilation for cells in (before, within))
        first, stop = b.let(f"first_{axis}", before), b.let(f"stop_{axis}", minimum(within, size))
        return cls(extent, size, dilation, origin, first, stop)

    @property
    def count(self) -> Expr:
        return self.stop - self.first


@dataclass(frozen=True)
class Pixel:
    index: Expr  # among the output's pixels
    place: tuple[Expr, Expr]  # its row and column
    _image: Expr
    rows: TapRange
    columns: TapRange

    @property
    def tap_count(self) -> Expr:
        return self.rows.count * self.columns.count

    def cell(self, tap_y: Expr, tap_x: Expr) -> Expr:
        """The index among the input's pixels that a tap lies on."""
        row = self._image * self.rows.extent + self.rows.origin + tap_y * self.rows.dilation
        return row * self.columns.extent + self.columns.origin + tap_x * self.columns.dilation

    @contextmanager
    def each_tap(self, b: Builder) -> Iterator[tuple[Expr, Expr]]:
        """Gives the tap's index in the window, and its index among the input's pixels."""
        rows, columns = self.rows, self.columns
        with b.loop("tap_y", rows.stop, rows.first) as y, b.loop("tap_x", columns.stop, columns.first) as x:
            yield y * columns.size + x, self.cell(y, x)


@contextmanager
def each_pixel(b: Builder, batch: int, window: Window) -> Iterator[Pixel]:
    height, width = (
        setting("output_height", window.rows.output),
        setting("output_width", window.columns.output),
    )
    with b.loop("image", batch if batch == 1 else setting("batch", batch)) as image, b.loop("y", height) as y:
        rows = TapRange.at(b, y, window.rows, "y", "height")
        with b.loop("x", width) as x:
            columns = TapRange.at(b, x, window.columns, "x", "width")
            yield Pixel(b.let("pixel", (image * height + y) * width + x), (y, x), image, rows, columns)
