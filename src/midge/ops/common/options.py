"""The options that layers share: a fused activation, and the window of a convolution or a pool."""

import math

import numpy as np

from midge.dtypes import Shape
from midge.errors import ModelError
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.fixedpoint.scales import Multiplier, round_half_away
from midge.ops.common.node import Node, Value
from midge.steps import Window, WindowAxis

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}
_MAX_REACH = 2**24  # keeps every coordinate inside 32 bits
_RANGES = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}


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


def real_activation(node: Node, output: Value) -> Clamp:
    """The fused activation of an unquantized output. Even with none, an infinity becomes finite."""
    low, high = fused_range(node)
    return Clamp(max(low, output.dtype.min), min(high, output.dtype.max), output.dtype)


def quantized_activation(node: Node, output: Value) -> Clamp:
    return quantized_range(output, *fused_range(node))


def quantized_range(output: Value, *ends: float) -> Clamp:
    """Clamps to the stored values that stand for two real ones."""
    dtype = output.dtype
    with np.errstate(over="ignore"):
        steps = np.array(ends, np.float32) / np.float32(output.scale)
    low, high = np.where(np.isinf(ends), ends, round_half_away(steps) + output.zero_point)
    if low > dtype.max or high < dtype.min:
        raise ModelError(f"has an activation whose range misses that of its {output}.")
    return Clamp(int(max(low, dtype.min)), int(min(high, dtype.max)), dtype)


def requantize_to(node: Node, output: Value, multiplier: Multiplier) -> Requantize:
    return Requantize(multiplier, output.zero_point, quantized_activation(node, output))


def fused_range(node: Node) -> tuple[float, float]:
    name = node.option("fused_activation_function", "NONE")
    if name != "NONE" and name not in _RANGES:
        cause = f"has the fused activation {name}, which TFLM ignores, as midge then does."
        node.tflm("wrong", cause, "Make it an op of its own.")
    return _RANGES.get(name, (-math.inf, math.inf))
