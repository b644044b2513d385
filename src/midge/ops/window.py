"""Reads the window of a convolution or a pool from its options."""

from midge.dtypes import Shape
from midge.errors import ModelError
from midge.ops.node import Node, Value
from midge.steps import Window, WindowAxis

_MAX_REACH = 2**24  # keeps every coordinate inside 32 bits


def window_over(node: Node, image: Value, size: Shape) -> Window:
    padding = node.option("padding", "SAME")
    if padding not in ("SAME", "VALID"):
        raise ModelError(f"has padding {padding}, not SAME or VALID. The file is damaged.")
    slides = []
    for axis, extent, taps in zip("hw", image.view.shape[1:3], size, strict=True):
        stride, dilation = node.option(f"stride_{axis}", 0), node.option(f"dilation_{axis}_factor", 1)
        if min(taps, stride, dilation) < 1 or max(taps * dilation, stride) > _MAX_REACH:
            raise ModelError(
                f"has a window of size {taps} with stride_{axis} {stride} and dilation {dilation}. "
                f"Each must be at least 1, and reach at most {_MAX_REACH:,} cells."
            )
        slides.append(WindowAxis.fit(extent, taps, stride, dilation, padding == "SAME"))
    return Window(*slides)


def windowed_output(node: Node, image: Value, window: Window, channels: int) -> Value:
    shape = (image.shape[0], window.rows.output, window.columns.output, channels)
    return node.output(shape, [image.dtype])
