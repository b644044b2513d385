"""Findings on scales and zero points that TFLM ignores, or that take its integers past 32 bits."""

import numpy as np
import numpy.typing as npt

from midge.dtypes import INT32, Array
from midge.fixedpoint.scales import Multiplier
from midge.graph import Op, Tensor
from midge.ops.node import Node, Value
from midge.tflite.schema import CUSTOM_PREFIX

QUANTIZE_AGAIN = "Quantize the model again."
WIDEN_THE_OUTPUT = "Give its output a larger scale, as calibrating on more varied data does."
ROUNDING = 0.5  # steps of an output. An error of no more than this is no finding.

# The ops that pass stored integers on as they are, and the inputs from which they take them.
_FROM_THE_FIRST = """
    AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MAX_POOL_2D
    MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2
    SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V SQUEEZE STRIDED_SLICE TRANSPOSE UNPACK
"""
_PASSED_ON = {
    **dict.fromkeys(_FROM_THE_FIRST.split(), slice(1)),
    **dict.fromkeys(("CONCATENATION", "MAXIMUM", "MINIMUM", "PACK"), slice(None)),
    **dict.fromkeys(("EMBEDDING_LOOKUP", "FILL", "SPLIT"), slice(1, 2)),
    "DYNAMIC_UPDATE_SLICE": slice(2),
    "PADV2": slice(0, 3, 2),
    "SELECT_V2": slice(1, 3),
}
_UNSCALED = ("CAST", "SHAPE", "IF", "WHILE", "READ_VARIABLE", "ASSIGN_VARIABLE", CUSTOM_PREFIX)
# With the axis of the weights that holds the output's channels.
_WITH_WEIGHTS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}


def passed_on(op: Op) -> list[Tensor]:
    """The inputs whose integers an op copies or picks from."""
    return list(filter(None, op.inputs[_PASSED_ON.get(op.kind, slice(0))]))


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.numpy.kind in "iu"


def note_parameters(node: Node) -> None:
    """What holds for every op. It follows an op's own `prepare` if that has found nothing."""
    op = node.op
    quantized = [tensor for tensor in (*op.inputs, *op.outputs) if tensor and is_quantized(tensor)]
    if op.kind.startswith(_UNSCALED) or not quantized:
        return
    if fault := next(filter(None, (_unexpected(op, tensor) for tensor in quantized)), None):
        node.tflm("wrong", *fault)
    else:
        for output in op.outputs:
            note_misread(node, passed_on(op), output)


def _unexpected(op: Op, tensor: Tensor) -> tuple[str, str] | None:
    """A cause and its remedy."""
    assert tensor.quantization
    scales, zero_points = tensor.quantization.scales, tensor.quantization.zero_points
    if min(scales) < 0:
        return f"has a negative scale for {tensor}, which TFLM does not expect.", QUANTIZE_AGAIN
    if not tensor.dtype.min <= min(zero_points) <= max(zero_points) <= tensor.dtype.max:
        cause = f"has a zero point outside {tensor.dtype} for {tensor}, which TFLM does not expect."
        return cause, QUANTIZE_AGAIN
    if op.kind not in _WITH_WEIGHTS and (len(set(scales)) > 1 or len(set(zero_points)) > 1):
        cause = f"has a scale per channel for {tensor}, and TFLM knows only the first."
        return cause, "Quantize it per tensor."
    # Converters have named axes that the scales do not fit, and meant the output's channels.
    axis = tensor.quantization.axis
    fits = len(set(scales)) > 1 and tensor.shape[axis:][:1] == (len(scales),)
    if fits and tensor in op.inputs[1:2] and axis % tensor.rank != _WITH_WEIGHTS[op.kind]:
        cause = f"has scales along axis {axis} of {tensor}. TFLM and midge use them per output channel."
        return cause, "Quantize it with one scale for each output channel."
    return None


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
