"""Findings on scales and zero points that TFLM ignores, or that take its integers past 32 bits."""

import numpy as np
import numpy.typing as npt

from midge.dtypes import INT8, INT16, INT32, Array
from midge.fixedpoint.scales import Multiplier
from midge.graph import Tensor
from midge.ops.common.node import Node, Value
from midge.steps import View

QUANTIZE_AGAIN = "Quantize the model again."
CONVERT_WITHOUT_SPARSITY = "Convert again without Optimize.EXPERIMENTAL_SPARSITY."
WIDEN_THE_OUTPUT = "Give its output a larger scale, as calibrating on more varied data does."
ROUNDING = 0.5  # steps of an output. An error of no more than this is no finding.
SYMMETRIC = "Quantize it symmetrically."


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.numpy.kind in "iu"


def note_misread(node: Node, inputs: list[Tensor], output: Tensor) -> None:
    if any(_misread_steps(x, output) > ROUNDING for x in inputs):
        node.tflm(
            "wrong",
            "has operands whose scales or zero points differ. TFLM does not rescale them, so nor does midge.",
            "Give them the same, and requantize with a QUANTIZE op.",
        )


def _misread_steps(x: Tensor, output: Tensor) -> float:
    """How far from their meaning the integers of `x` can be, once they have the output's parameters."""
    if not (x.quantization and output.quantization and is_quantized(x) and is_quantized(output) and x.size):
        return 0
    (scale, *_), (zero_point, *_) = x.quantization.scales, x.quantization.zero_points
    (step, *_), (zero, *_) = output.quantization.scales, output.quantization.zero_points
    if (scale, zero_point) == (step, zero):
        return 0
    ends = (x.dtype.min, x.dtype.max) if x.data is None else (int(x.data.min()), int(x.data.max()))
    return max(abs((end - zero_point) * scale / step - (end - zero)) for end in ends) if step else np.inf


def reach(value: Value, zero_point: int | None = None) -> float:
    """The most steps by which a value can lie from its zero point."""
    known, zero = value.view.constant, value.zero_point if zero_point is None else zero_point
    low, high = (
        (value.dtype.min, value.dtype.max) if known is None or not known.size else (known.min(), known.max())
    )
    return max(float(high) - zero, zero - float(low))


def wraps(largest: npt.ArrayLike, multiplier: Multiplier) -> bool:
    """Whether a sum of that size passes int32 as it is scaled: a factor above 1 starts with a left shift."""
    shifted: Array = np.asarray(largest, float) * 2.0 ** multiplier.shift.clip(0)
    return bool((shifted > INT32.max).any())


def note_wrap(node: Node, largest: npt.ArrayLike, multiplier: Multiplier) -> None:
    if wraps(largest, multiplier):
        cause = (
            "has an output scale so small that large values wrap in TFLM's int32, as they then do in midge."
        )
        node.tflm("wrong", cause, WIDEN_THE_OUTPUT)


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
    """Notes where TFLM's int32 sums could wrap. The weights' first axis is the output's channels."""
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
