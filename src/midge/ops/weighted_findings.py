"""Where TFLM's layers with weights depart from the real numbers that their operands stand for."""

import numpy as np

from midge.dtypes import INT8, INT16, INT32, Array
from midge.fixedpoint.scales import Multiplier
from midge.ops.node import Node, Value
from midge.ops.parameters import QUANTIZE_AGAIN, ROUNDING, note_wrap, reach, wraps
from midge.steps import View

SYMMETRIC = "Quantize it symmetrically."


def note_ignored_zero_points(node: Node, *values: Value) -> None:
    for value in values:
        if any(value.quantization.zero_points):
            cause = f"has a zero point for its {value.role} that TFLM ignores, as midge then does."
            node.tflm("wrong", cause, SYMMETRIC)


def note_bias(node: Node, bias: Value, scales: Array, step: float) -> None:
    """TFLM adds a bias to the sums as it is, so it must have their `scales`. `step` is the output's."""
    if stored := bias.tensor.quantization:
        own, zero_points = np.array(stored.scales), np.array(stored.zero_points)
        known = bias.view.constant
        # One that is not constant counts as large enough to span the output.
        values = (
            2**16 * step / np.maximum(abs(scales), 1e-300) if known is None else known.ravel().astype(float)
        )
        if (
            own.size not in (1, bias.view.size)
            or (abs((values - zero_points) * own - values * scales) > ROUNDING * abs(step)).any()
        ):
            cause = "has a bias that is quantized unlike its sums. TFLM ignores that, as midge then does."
            node.tflm("wrong", cause, QUANTIZE_AGAIN)


def note_sums(
    node: Node, x: Value, weights: Value, zero_point: int, bias: View | None, multiplier: Multiplier
) -> None:
    """For sums in int32. The first axis of the weights' view is that of the output's channels."""
    channels, known = weights.view.shape[0], weights.view.constant
    offsets = 0 if bias is None or bias.constant is None else abs(bias.constant.ravel().astype(float))
    largest = reach(x) * (2**7 + abs(zero_point)) * (weights.view.size // channels) + offsets
    if known is not None and wraps(largest, multiplier):  # seldom, so loading is quick
        largest = reach(x) * abs(known.astype(np.int32) - zero_point).reshape(channels, -1).sum(1) + offsets
    if np.max(largest) > INT32.max:
        remedy = (
            "Convert again with int64 biases." if x.dtype is INT16 else "Give its weights a larger scale."
        )
        node.tflm("wrong", "has sums that can wrap in TFLM's int32, as they then do in midge.", remedy)
    else:
        note_wrap(node, largest, multiplier)


def note_grouped_pointwise(node: Node, image: Value, weights: Value) -> None:
    _, rows, columns, depth = weights.shape
    if image.dtype is INT8 and (rows, columns) == (1, 1) and depth != image.shape[3]:
        node.tflm(
            "wrong",
            "is a grouped 1x1 convolution. On any chip but the ESP32-S3, esp-nn 1.2.3 takes its 1x1 path "
            "before it looks at groups.",
            "Use a convolution for each group, between a SPLIT and a CONCATENATION.",
            build="esp-nn",
        )
