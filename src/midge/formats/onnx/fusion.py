"""Folds batch norm, biases and activations into the op before them."""

from collections.abc import Sequence

import numpy as np

from midge.dtypes import FLOAT32
from midge.formats.onnx.network import Network, operands_of
from midge.graph import Op, Tensor

# The axis of each layer's weights that has its output channels. Weights are input 1, and the bias is last.
CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0, "FULLY_CONNECTED": 0}
_ACTIVATED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")
_ROUNDING = ("FLOOR", "CEIL", "ROUND", "CAST", "EQUAL")  # the last bit of their input can matter


def fuse(net: Network, outputs: Sequence[Tensor]) -> None:
    net.prune(outputs)
    readers, kept = net.readers(outputs), []
    for op in net.ops:
        if op.kind == "DIV" and not any(reader.kind in _ROUNDING for reader in readers[op.outputs[0]]):
            _multiply_instead(net, op)
        if op.kind in ("ADD", "MUL") and operands_of(op)[0].data is not None:
            op.inputs = op.inputs[::-1]
        x = operands_of(op)[0]
        before = net.producers.get(x)
        if before and len(readers[x]) == 1 and _absorbs(net, before, op):
            before.outputs = op.outputs
            net.producers[op.outputs[0]] = before
        else:
            kept.append(op)
    net.ops = kept


def _multiply_instead(net: Network, op: Op) -> None:
    x, divisor = operands_of(op)
    if divisor.data is not None and x.dtype is FLOAT32:
        factor = 1 / divisor.data.astype(np.float32)
        if np.isfinite(factor).all():
            op.kind, op.inputs = "MUL", [x, net.constant(factor)]


def _absorbs(net: Network, layer: Op, op: Op) -> bool:
    x, output = layer.outputs[0], op.outputs[0]
    if "fused_activation_function" in layer.options or x.dtype is not FLOAT32 or x.shape != output.shape:
        return False
    if op.kind in ("RELU", "RELU6") and layer.kind in _ACTIVATED:
        layer.options["fused_activation_function"] = op.kind
        return True
    if op.kind not in ("ADD", "SUB", "MUL") or layer.kind not in CHANNEL_AXES:
        return False
    operands, term = operands_of(layer), operands_of(op)[1].data
    weights, bias = operands[1].data, operands[-1].data
    if term is None or weights is None or bias is None or term.shape[-1:] not in ((), (term.size,)):
        return False
    if not np.isfinite(term := term.astype(np.float32).ravel()).all():
        return False
    net.label = operands[1].name
    if op.kind == "MUL":
        factors = term.reshape(-1, *[1] * (weights.ndim - 1 - CHANNEL_AXES[layer.kind]))
        steps = net.steps.get(operands[1])
        operands[1] = net.constant(weights * factors, None if steps is None else steps * abs(factors))
    operands[-1] = net.constant({"ADD": bias + term, "SUB": bias - term, "MUL": bias * term}[op.kind])
    layer.inputs = operands
    return True
