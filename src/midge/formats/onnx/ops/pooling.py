"""MaxPool and AveragePool."""

import functools

import numpy as np

from midge.dtypes import FLOAT32, Array
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.indexing import places
from midge.formats.onnx.ops.movement import sliced
from midge.formats.onnx.ops.window import NHWC, Slide, as_image, like_input, padding_for, window_of
from midge.formats.onnx.value import Value


def max_pool(node: Node) -> Value:
    if node.gives(1):
        raise UnsupportedError("indices for an output")
    x, slides = as_image(node[0]), window_of(node, node.setting("kernel_shape"))
    op = node.net.producers.get(x.tensor)
    # Zeros are cheaper to pad with, and easier to quantize.
    fill = None if op and op.kind in ("RELU", "RELU6") else x.like(FLOAT32.min)
    x, padding = padding_for(x, slides, fill, same=not _is_dilated(slides))
    if _is_dilated(slides):
        return like_input(node, _by_taps("MAXIMUM", x, slides))
    return like_input(node, _pool("MAX_POOL_2D", x, slides, padding))


def average_pool(node: Node) -> Value:
    """TFLite never counts its own padding, and always counts a PAD's. A factor for each output mends that."""
    x, slides = as_image(node[0]), window_of(node, node.setting("kernel_shape"))
    counts_padding = node.setting("count_include_pad") and any(each.before or each.after for each in slides)
    x, padding = padding_for(x, slides, same=not counts_padding and not _is_dilated(slides))
    if _is_dilated(slides):
        average = _by_taps("ADD", x, slides) * (1 / (slides[0].size * slides[1].size))
    else:
        average = _pool("AVERAGE_POOL_2D", x, slides, padding)
    if padding == "VALID":
        factors = np.outer(*(slide.size / _counts(slide, counts_padding).clip(min=1) for slide in slides))
        average = average if (factors == 1).all() else average * factors
    return like_input(node, average)


def _counts(slide: Slide, counts_padding: bool) -> Array:
    """The number of taps of each window that ONNX divides by."""
    low, high = (-slide.before, slide.extent + slide.after) if counts_padding else (0, slide.extent)
    starts = places(slide.windows) * slide.stride - slide.before
    first, past = (np.clip(-((starts - end) // slide.dilation), 0, slide.size) for end in (low, high))
    return np.asarray(past - first)


def _is_dilated(slides: list[Slide]) -> bool:
    return any(slide.span != slide.size for slide in slides)


def _by_taps(kind: str, x: Value, slides: list[Slide]) -> Value:
    """TFLite's pools have no dilation. So each tap is a slice, first of rows and then of columns."""
    for axis, slide in enumerate(slides, 2):
        starts, length = range(0, slide.span, slide.dilation), slide.windows * slide.stride
        taps = [sliced(x, {axis: range(start, start + length, slide.stride)}) for start in starts]
        x = functools.reduce(lambda a, b: a.apply(kind, b), taps)
    return x


def _pool(kind: str, x: Value, slides: list[Slide], padding: str) -> Value:
    rows, columns = slides
    output = x.net.emit(
        kind,
        [x.laid(NHWC)],
        (x.shape[0], rows.windows, columns.windows, x.shape[1]),
        padding=padding,
        stride_h=rows.stride,
        stride_w=columns.stride,
        filter_height=rows.size,
        filter_width=columns.size,
    )
    return Value.of(x.net, output, NHWC)


OPS: dict[str, Handler] = {"AveragePool": average_pool, "MaxPool": max_pool}
