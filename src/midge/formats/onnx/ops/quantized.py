"""QuantizeLinear and DequantizeLinear, and the ops that move integers between them.

All of these are first written in floats, with a QUANTIZE and a DEQUANTIZE wherever ONNX rounds. `integers.py`
then finds the integer ops in that. Unsigned integers become signed, with their zero point moved to match.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, TENSOR_TYPES, UINT8, Array
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node, kinds, numpy_type
from midge.formats.onnx.value import Value
from midge.graph import Quantization, Tensor

CODE_TYPES = ("int8", "uint8", "int16")  # that an input or an output may have
_SIGNED = {"int8": (INT8, 0), "uint8": (INT8, 128), "int16": (INT16, 0), "uint16": (INT16, 32768)}
# These give the same on integers as on the real values that they stand for.
_ON_CODES = kinds("""
    Clip Concat DepthToSpace Expand Flatten Gather GlobalMaxPool Identity Max MaxPool Min Pad ReduceMax
    ReduceMin Reshape Resize Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze
""")


def quantize(node: Node) -> Value:
    return _rounded(
        node[0].cast(FLOAT32), _coded_like(node, node.output_types[0].elem_type, *_per_tensor(node))
    )


def dequantize(node: Node) -> Value:
    x = node[0]
    if x.is_constant:
        given, scales = node.optional(2), _spread(node, node[1].data.astype(np.float32))
        centred = x.data.astype(float) - (_spread(node, given.data.astype(float)) if given else 0)
        return Value.constant(node.net, centred.astype(np.float32) * scales, abs(scales))
    scale, zero_point = _per_tensor(node)
    if x.codes is None:
        return (x.cast(FLOAT32) - zero_point) * scale
    x.codes.quantization = x.codes.quantization or Quantization(
        scale, zero_point
    )  # an input learns its scale
    own_scale, own_zero_point = _coding(x)
    real = replace(x, codes=None)
    if (scale, zero_point) == (own_scale, own_zero_point):
        return real
    real = real * (scale / own_scale) + (own_zero_point - zero_point) * scale
    return replace(_rounded(real, _coded_like(node, x.element, scale, zero_point)), codes=None)


def _coded_like(node: Node, element: int, scale: float, zero_point: int) -> Tensor:
    if (name := numpy_type(element).name) not in _SIGNED:
        raise UnsupportedError(f"activations of type {name}")
    dtype, offset = _SIGNED[name]
    return node.net.tensor((), dtype, Quantization(scale, zero_point - offset))


def on_codes(node: Node, handler: Handler) -> Value | Sequence[Value]:
    """A node that reads quantized integers."""
    x = next(value for value in node.operands if value.codes)
    assert x.codes
    if node.kind in ("DequantizeLinear", "Shape", "Size"):
        return handler(node)
    if node.kind in ("Cast", "CastLike"):
        if node[0].codes and node.output_types[0].elem_type != node[0].element and _coding(x) != (1, 0):
            scale, zero_point = _coding(x)
            node.inputs = [replace((x * (1 / scale) + zero_point).apply("ROUND"), element=x.element)]
        return handler(node)
    if node.kind not in _ON_CODES or (node.kind == "Gather" and node[1].codes):
        raise UnsupportedError(f"arithmetic in {numpy_type(x.element).name}")
    if node.kind == "Pad" and not node.optional(2):
        zero = replace(Value.constant(node.net, 0), element=x.element)
        node.inputs = [x, node.optional(1), zero, *node.inputs[3:]]
    node.inputs = [
        _decoded(value, x) if value and value.element == x.element else value for value in node.inputs
    ]
    emitted, results = len(node.net.ops), handler(node)
    if node.kind == "Resize":  # it may blend, and so round
        _coding(x)
    is_rounded = len(node.net.ops) > emitted and x.codes.quantization
    return [
        _rounded(each, x.codes) if is_rounded else replace(each, codes=x.codes)
        for each in ([results] if isinstance(results, Value) else results)
    ]


def as_codes(x: Value, real: Tensor, name: str) -> Tensor:
    """An output, in the integer type that ONNX gives it."""
    kind, (scale, zero_point) = numpy_type(x.element).name, _coding(x)
    if kind not in CODE_TYPES:
        raise UnsupportedError(f"output {name!r} has the type {kind}. Export the model with int16 there.")
    dtype, offset = _SIGNED[kind]
    codes = x.net.emit("QUANTIZE", [real], real.shape, dtype, Quantization(scale, zero_point - offset))
    if TENSOR_TYPES[kind] is UINT8:
        return x.net.emit("QUANTIZE", [codes], real.shape, UINT8, Quantization(scale, zero_point))
    return codes


def _rounded(x: Value, like: Tensor) -> Value:
    """To the values that the integers of `like` stand for."""
    assert like.quantization
    (scale,), (zero_point,), shape = like.quantization.scales, like.quantization.zero_points, x.tensor.shape
    dtype, offset = _SIGNED[like.dtype.name]
    codes = x.net.emit("QUANTIZE", [x.tensor], shape, dtype, Quantization(scale, zero_point - offset))
    return replace(x.holding(x.net.emit("DEQUANTIZE", [codes], shape, FLOAT32)), codes=codes)


def _coding(x: Value) -> tuple[float, int]:
    """The scale and zero point, in ONNX's type. An input that has none yet stands for its own integers."""
    assert x.codes
    x.codes.quantization = quantization = x.codes.quantization or Quantization(1.0)
    offset = _SIGNED[numpy_type(x.element).name][1] if x.codes.dtype.is_signed else 0
    return quantization.scales[0], quantization.zero_points[0] + offset


def _decoded(value: Value, x: Value) -> Value:
    if value.is_constant:
        scale, zero_point = _coding(x)
        return x.like((value.data.astype(float) - zero_point) * scale)
    if value.codes is not x.codes and (not value.codes or _coding(value) != _coding(x)):
        raise UnsupportedError("integers of unlike scales")
    return value


def _per_tensor(node: Node) -> tuple[float, int]:
    given = node.optional(2)
    scales, zero_points = np.unique(node[1].data.astype(np.float32)), np.unique(given.data if given else 0)
    if len(scales) > 1 or len(zero_points) > 1:
        raise UnsupportedError("more than one scale for an activation")
    if not 0 < scales[0] < np.inf:
        raise ValueError(f"its scale is {scales[0]}")
    symmetric = {"int16": 0, "uint16": 32768}.get(zero_points.dtype.name, zero_points[0])
    if zero_points[0] != symmetric:  # TFLM has no kernels for them, and LiteRT refuses them
        raise UnsupportedError("16-bit activations that are not symmetric")
    return float(scales[0]), int(zero_points[0])


def _spread(node: Node, table: Array) -> Array:
    """Scales or zero points, shaped to broadcast over the weights."""
    if table.size == 1:
        return table.reshape(())
    x, axis = node[0], node[0].axis(node.setting("axis"))
    if block := node.setting("block_size"):
        return np.broadcast_to(table.take(np.arange(x.shape[axis]) // block, axis), x.shape)
    return table.reshape(x.shape[axis], *[1] * (x.rank - 1 - axis))


OPS: dict[str, Handler] = {"DequantizeLinear": dequantize, "QuantizeLinear": quantize}
