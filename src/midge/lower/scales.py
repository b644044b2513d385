"""Findings that hold for any op: scales and zero points that TFLM does not expect, or ignores."""

from midge.formats.tflite.schema import CUSTOM_PREFIX
from midge.graph import Op, Tensor
from midge.ops import definition
from midge.ops.common.findings import QUANTIZE_AGAIN, is_quantized, note_misread
from midge.ops.common.node import Node


def passed_on(op: Op) -> list[Tensor]:
    """The inputs whose integers an op copies or picks from."""
    return list(filter(None, op.inputs[definition(op.kind).copies]))


def note_parameters(node: Node) -> None:
    """What holds for every op. It follows an op's own `prepare` if that has found nothing."""
    op = node.op
    quantized = [tensor for tensor in (*op.inputs, *op.outputs) if tensor and is_quantized(tensor)]
    if definition(op.kind).ignores_scales or op.kind.startswith(CUSTOM_PREFIX) or not quantized:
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
    if definition(op.kind).channel_axis is None and (len(set(scales)) > 1 or len(set(zero_points)) > 1):
        cause = f"has a scale per channel for {tensor}, and TFLM knows only the first."
        return cause, "Quantize it per tensor."
    # Converters have named axes that the scales do not fit, and meant the output's channels.
    axis = tensor.quantization.axis
    fits = len(set(scales)) > 1 and tensor.shape[axis:][:1] == (len(scales),)
    if fits and tensor in op.inputs[1:2] and axis % tensor.rank != definition(op.kind).channel_axis:
        cause = f"has scales along axis {axis} of {tensor}. TFLM and midge use them per output channel."
        return cause, "Quantize it with one scale for each output channel."
    return None
