"""Gives a model what retraining and recalibrating would: other weights, biases, scales and zero points."""

import numpy as np

from midge import Quantization
from midge.formats.tflite import read_bytes, write_bytes

_WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 2}  # their inputs
# These ops fix the scale of their output.
_FIXED = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION"}


def retrained(model, rng, spread=1.5, keeps_inputs=False):
    """Scales change by up to a factor of 2**spread. Those that were equal stay so, as many ops demand."""
    graph = read_bytes(model)
    ops = [op for subgraph in graph.subgraphs for op in subgraph.ops]
    tensors = [tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors]
    changed = {op.outputs[0].quantization: op.outputs[0].quantization for op in ops if op.kind in _FIXED}
    changed |= {each.quantization: each.quantization for each in graph.subgraphs[0].inputs if keeps_inputs}
    for tensor in tensors:
        old, dtype = tensor.quantization, tensor.dtype
        if tensor.data is not None and (old or dtype.is_float) and dtype.size < 4 + dtype.is_float:
            tensor.data = _other_values(tensor, rng)
        if old and dtype.size < 4 and not dtype.is_float:
            if old not in changed:
                has_zero_point = dtype.bits == 8 and (tensor.data is None or dtype.name == "uint8")
                changed[old] = _other_quantization(old, dtype, rng, spread, has_zero_point)
            tensor.quantization = changed[old]
    for op in ops:
        if op.kind in _WEIGHTED and op.inputs[1].data is not None:
            _retrain_layer(op, rng)
    return write_bytes(graph)


def _other_values(tensor, rng):
    if tensor.dtype.is_float:
        return (tensor.data * rng.uniform(0.5, 1.5, tensor.data.shape)).astype(tensor.data.dtype)
    return rng.permutation(tensor.data.ravel()).reshape(tensor.data.shape)


def _other_quantization(old, dtype, rng, spread, has_zero_point):
    scales = np.array(old.scales) * 2 ** rng.uniform(-spread, spread, len(old.scales))
    zero_point = rng.choice([dtype.min, 0, *rng.integers(dtype.min // 2, dtype.max // 2, 3)])
    return Quantization(scales, zero_point if has_zero_point else old.zero_points, old.axis)


def _retrain_layer(op, rng):
    """Some filters are pruned to zeros."""
    x, weights = op.inputs[_WEIGHTED[op.kind]], op.inputs[1]
    axis = 3 if op.kind == "DEPTHWISE_CONV_2D" else 0
    weights.data = weights.data.copy()
    np.moveaxis(weights.data, axis, 0)[rng.random(weights.shape[axis]) < 0.2] = 0
    bias = op.input(2 + (op.kind == "TRANSPOSE_CONV"))
    if bias.data is not None and bias.quantization and x.quantization:
        bias.data = (bias.data * rng.uniform(-1, 1, bias.data.shape)).astype(bias.data.dtype)
        bias.quantization = Quantization(np.array(weights.quantization.scales) * x.quantization.scales[0])
