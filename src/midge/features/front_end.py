"""Makes the model that takes a frame of 16-bit audio to values of the next model's input."""

import numpy as np

from midge.api import TensorInfo
from midge.builder import GraphBuilder
from midge.dtypes import INT16
from midge.errors import InputError
from midge.features.log_mel import log_mel
from midge.features.micro import as_bytes, micro, spans_a_byte
from midge.features.settings import Features
from midge.graph import Graph, Tensor

Ends = tuple[float, float]  # the real values of full-scale sound


def front_end(features: Features, target: TensorInfo, with_source: bool = False) -> bytes:
    """`with_source` adds a second output: the features before they were fitted to `target`, if they were."""
    b, behind = GraphBuilder(), target._quantized
    samples = b.input((features.frame,), "int16", name="samples")
    if features.library == "micro":
        source = micro(b, samples, features)
        if target.dtype == np.int8 and spans_a_byte(target.quantization):
            return b.build(as_bytes(b, source))
    else:
        source = log_mel(b, samples, features)
    # Rounding here for the QUANTIZE behind a float input keeps every engine's floats in one order.
    result = _converted(b, _converted(b, source, behind) if behind else source, target)
    return b.build([result, source] if with_source and result is not source else result)


def waveform(target: TensorInfo, ends: Ends | None) -> bytes:
    """For a model that takes the samples themselves. Without `ends` it takes them as they are."""
    b = GraphBuilder()
    samples = b.input(target.shape, "int16", name="samples")
    return b.build(_from_pcm(b, samples, target, ends) if ends else b.op("RESHAPE", [samples, [-1]]))


def fitted(graph: Graph, source: TensorInfo, ends: Ends | None, target: TensorInfo) -> bytes:
    """A user's front end, with the conversions that reading samples on the desktop puts around it."""
    b, main = GraphBuilder._continuing(graph), graph.subgraphs[0]
    (first,), (last,), ops = main.inputs, main.outputs, main.ops
    if ends:
        main.inputs, main.ops = [], []
        values = _from_pcm(b, b.input(source.shape, "int16", name="samples"), source, ends)
        b.add_op("RESHAPE", [values, np.array(source.shape, np.int32)], [first])
        main.ops += ops
    if last.dtype is target._type and last.quantization in (None, target.quantization):
        return b.build(last)
    if not (last.dtype.is_float or last.quantization):
        raise InputError(f"the front end gives {last.dtype} with no scale, but the input is {target}.")
    return b.build(_converted(b, _real(b, last), target))


def _from_pcm(b: GraphBuilder, samples: Tensor, target: TensorInfo, ends: Ends) -> Tensor:
    low, high = ends
    x = b.op("MUL", [b.op("CAST", [samples], dtype="float32"), (high - low) / 2 / -INT16.min])
    return _converted(b, b.op("ADD", [x, (high + low) / 2]) if high + low else x, target)


def _converted(b: GraphBuilder, x: Tensor, target: TensorInfo) -> Tensor:
    quantization = target.quantization
    if target.dtype == np.float32:
        return _real(b, x)
    if quantization is None or quantization.per_channel or target.dtype not in (np.int8, np.uint8, np.int16):
        raise InputError(
            f"the input {target} cannot take features: it is not float32, or 8 or 16 bits with one scale."
        )
    return b.op("QUANTIZE", [x], dtype=target.dtype, quantization=quantization)


def _real(b: GraphBuilder, x: Tensor) -> Tensor:
    return x if x.dtype.is_float else b.op("DEQUANTIZE", [x], dtype="float32")
