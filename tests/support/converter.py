"""Quantizes small float models after training, as converters do, so that a test can apply a remedy."""

import numpy as np

from midge import Quantization
from midge.dtypes import INT4, INT8, INT16
from midge.formats.tflite import read_bytes, write_bytes
from tests.support.dumps import dump_runs

_ONE_SCALE = ("CONCATENATION", "AVERAGE_POOL_2D", "RESHAPE")


def converted(model, samples, activations="int8", weights="int8", per_channel=True, percentile=100):
    """The model's layers have no biases. Below 100, `percentile` cuts the extremes off each range."""
    graph = read_bytes(model)
    main = graph.subgraphs[0]
    spans = {
        main.tensors[index]: np.percentile(values, [100 - percentile, percentile])
        for index, values in dump_runs(model, samples[:, None]).items()
    }
    sharing = [op for op in main.ops if op.kind in _ONE_SCALE]
    for op in sharing * len(sharing):
        group = [tensor for tensor in (*op.inputs, *op.outputs) if tensor in spans]
        ends = np.concatenate([spans[tensor] for tensor in group])
        spans |= dict.fromkeys(group, (ends.min(), ends.max()))
    for tensor, (low, high) in spans.items():
        tensor.dtype = INT16 if activations == "int16" else INT8
        low, high = min(low, 0), max(high, 0)
        if activations == "int16":
            tensor.quantization = Quantization(max(-low, high) / 32767)
        else:
            tensor.quantization = Quantization((high - low) / 255, round(-128 - 255 * low / (high - low)))
    for op in main.ops:
        if op.kind == "FULLY_CONNECTED":
            _round_weights(op.inputs[1], INT4 if weights == "int4" else INT8, per_channel)
    return write_bytes(graph)


def _round_weights(tensor, dtype, per_channel):
    scales = abs(tensor.data).max(axis=1 if per_channel else None, keepdims=True) / dtype.max
    tensor.data = np.round(tensor.data / scales).astype(dtype.numpy)
    tensor.dtype, tensor.quantization = dtype, Quantization(scales.ravel())
