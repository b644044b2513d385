"""Conv and ConvTranspose."""

import numpy as np

from midge.dtypes import FLOAT32, Array
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.movement import concatenate, sliced, split
from midge.formats.onnx.ops.window import NHWC, Slide, as_image, like_input, padding_for, slides_of, window_of
from midge.formats.onnx.value import Value
from midge.graph import check_shape


def convolution(node: Node) -> Value:
    x, weights, groups = as_image(node[0]), as_image(node[1]), node.setting("group")
    channels, depth = weights.shape[:2]
    if depth * groups != x.shape[1] or channels % groups:
        raise ValueError(f"weights of {list(node[1].shape)} do not fit an input of {list(node[0].shape)}")
    rows, columns = slides = window_of(node, list(node[1].shape[2:]))
    x, padding = padding_for(x, slides)
    is_depthwise = depth == 1 and groups > 1
    output = node.net.emit(
        "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D",
        [x.laid(NHWC), weights.laid((1, 2, 3, 0) if is_depthwise else NHWC), _bias(node, channels).laid()],
        (x.shape[0], rows.windows, columns.windows, channels),
        padding=padding,
        stride_h=rows.stride,
        stride_w=columns.stride,
        dilation_h_factor=rows.dilation,
        dilation_w_factor=columns.dilation,
        **({"depth_multiplier": channels // groups} if is_depthwise else {}),
    )
    return like_input(node, Value.of(node.net, output, NHWC))


def _bias(node: Node, channels: int) -> Value:
    return (node.optional(2) or node[0].like(np.zeros(channels))).reshape(channels)


def transposed_convolution(node: Node) -> Value:
    """TFLite's has no groups, dilation or free padding: those take a split, wider weights and a crop."""
    x, weights, groups = as_image(node[0]), as_image(node[1]), node.setting("group")
    if weights.shape[0] != x.shape[1] or x.shape[1] % groups:
        raise ValueError(f"weights of {list(node[1].shape)} do not fit an input of {list(node[0].shape)}")
    slides = slides_of(node, list(node[1].shape[2:]))
    crops = _crops(node, slides)
    # Outputs past the last input's reach need taps too, which are zero.
    spans = [
        max(s.span, crop.stop - (s.extent - 1) * s.stride) for s, crop in zip(slides, crops, strict=True)
    ]
    if spans != list(weights.shape[2:]):
        check_shape((*weights.shape[:2], *spans), FLOAT32, "its weights")
        weights = weights.rearranged(lambda taps: _spread(taps, slides, spans))
    is_same = all(
        crop == range(start := (span - s.stride) // 2, start + s.extent * s.stride)
        for s, span, crop in zip(slides, spans, crops, strict=True)
    )
    extents = [
        s.extent * s.stride + (0 if is_same else n - s.stride) for s, n in zip(slides, spans, strict=True)
    ]
    depths, channels = [x.shape[1] // groups] * groups, weights.shape[1]
    shape, parts = (x.shape[0], *extents, channels), []
    biases = split(_bias(node, channels * groups), 0, [channels] * groups)
    for image, taps, bias in zip(split(x, 1, depths), split(weights, 0, depths), biases, strict=True):
        output = node.net.emit(
            "TRANSPOSE_CONV",
            [shape, taps.laid((1, 2, 3, 0)), image.laid(NHWC), bias.laid()],
            shape,
            FLOAT32,
            padding="SAME" if is_same else "VALID",
            stride_h=slides[0].stride,
            stride_w=slides[1].stride,
        )
        parts.append(Value.of(node.net, output, NHWC))
    return like_input(node, sliced(concatenate(parts, 1), {} if is_same else dict(enumerate(crops, 2))))


def _crops(node: Node, slides: list[Slide]) -> list[range]:
    """The part of the whole result that the node keeps, along the height and the width."""
    automatic, asked, crops = node.setting("auto_pad"), node.setting("output_shape"), []
    extras = [0, 0, *node.setting("output_padding", [])][-2:]
    for slide, extra, size in zip(slides, extras, [1, *asked][-2:] if asked else [0, 0], strict=True):
        whole = (slide.extent - 1) * slide.stride + slide.span + extra
        before, size = slide.before, size or slide.extent * slide.stride * automatic.startswith("SAME")
        if size:
            before = max(whole - size + (automatic != "SAME_UPPER"), 0) // 2
        crops.append(range(before, before + size if size else whole - slide.after))
    if not all(crops):
        raise UnsupportedError("an empty output")
    return crops


def _spread(taps: Array, slides: list[Slide], spans: list[int]) -> Array:
    spread = np.zeros((*taps.shape[:2], *spans), taps.dtype)
    rows, columns = (slice(0, slide.span, slide.dilation) for slide in slides)
    spread[:, :, rows, columns] = taps
    return spread


OPS: dict[str, Handler] = {"Conv": convolution, "ConvTranspose": transposed_convolution}
