"""Repairs that compute an op in another type: int8 for uint8, int32 for int64, or else float32."""

from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8
from midge.formats.tflite import schema
from midge.graph import Op, Quantization, Tensor
from midge.lower.scales import passed_on
from midge.rewrite.draft import Draft, is_pure, operands, writers
from midge.rewrite.layers import BIAS_PLACES, bias_places, with_symmetric_weights
from midge.rewrite.patch import Patch, Results

RENAMING = ("RESHAPE", "SQUEEZE")  # TFLM takes uint8 in these, but they need not break a run of int8

_DETECTION = "CUSTOM:TFLite_Detection_PostProcess"
_BOUNDED = ("LOGISTIC", "SOFTMAX", "TANH")
_ROUNDING_MOVES = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RELU6")
_SAME_IN_INT8 = ("ADD", "SUB", "MUL", "ARG_MAX", "ARG_MIN", "QUANTIZE", *BIAS_PLACES)
_TYPE_OPTIONS = ("out_type", "in_data_type", "out_data_type")  # which a Graph holds as numbers


def signed(p: Patch, op: Op) -> Results:
    """An int8 is its uint8 less 128, and so is its zero point."""
    if not any(tensor.dtype is UINT8 for tensor in operands(op)):
        return None
    if op.kind == _DETECTION:
        return p.redo([p.real(x) if x and x.dtype is UINT8 else x for x in op.inputs])
    if op.kind == "CAST":
        x = op.input(0)
        if x.dtype is not UINT8 or op.outputs[0].dtype is UINT8:
            return None
        whole = p.real(p.add("RESHAPE", x, x.shape, quantization=Quantization(1.0)))
        return whole if op.outputs[0].dtype is FLOAT32 else p.convert("CAST", whole, op.outputs[0].dtype)
    if not is_pure(op):
        return None
    p.is_exact = op.kind != "FULLY_CONNECTED" and (op.kind in _SAME_IN_INT8 or _only_moves(op))
    inputs = [_signed(p, x) if x and x.dtype is UINT8 else x for x in op.inputs]
    if op.kind in BIAS_PLACES and op.kind != "FULLY_CONNECTED" and op.input(1).data is not None:
        inputs = with_symmetric_weights(p, op, inputs)
    outputs = [
        p.tensor(y.shape, INT8, _less_128(y.quantization)) if y.dtype is UINT8 else replace(y)
        for y in op.outputs
    ]
    return [
        p.convert("QUANTIZE", x, UINT8, y.quantization or Quantization(1.0)) if y.dtype is UINT8 else x
        for x, y in zip(p.redo(inputs, outputs), op.outputs, strict=True)
    ]


def _signed(p: Patch, x: Tensor) -> Tensor:
    scale = _less_128(x.quantization)
    if x.data is not None:
        return replace(x, dtype=INT8, quantization=scale, data=np.asarray(x.data ^ 0x80).view(np.int8))
    return p.convert("QUANTIZE", p.labelled(x), INT8, scale)


def _less_128(old: Quantization | None) -> Quantization:
    old = old or Quantization(1.0)
    return Quantization(old.scales, np.array(old.zero_points) - 128, old.axis)


def narrow_int64(draft: Draft) -> bool:
    """TFLM can cast nothing to int64 or from it, so every such tensor changes, or none."""
    biases = {op.input(place) for op in draft.ops() for place in bias_places(op)}
    wide = {t for each in draft.graph.subgraphs for t in each.tensors if t.dtype is INT64} - biases
    fits = all(tensor.data is None or INT32.holds(tensor.data) for tensor in wide)
    if not fits or not any(wide.intersection(operands(op)) for op in draft.faulty):
        return False
    for tensor in wide:
        tensor.dtype, tensor.data = INT32, None if tensor.data is None else tensor.data.astype(np.int32)
    numbers = schema.TENSOR_TYPES.numbers
    for op in draft.ops():
        op.options |= {
            name: numbers["INT32"] for name in _TYPE_OPTIONS if op.options.get(name) == numbers["INT64"]
        }
        op.options |= {"output_type": "INT32"} if op.options.get("output_type") == "INT64" else {}
    return True


def in_float(p: Patch, op: Op) -> Results:
    """Layers with weights are left out: in float32 they would be another model, four times the size."""
    quantized = [t for t in operands(op) if t.quantization and t.dtype in (INT8, INT16)]
    if not quantized or not is_pure(op) or op.kind in (*BIAS_PLACES, "QUANTIZE", "DEQUANTIZE", "CAST"):
        return None
    moves = _only_moves(op) and len({tensor.quantization for tensor in quantized}) == 1
    p.is_exact = moves and not op.kind.startswith("PAD")  # which now pads with a true zero
    results = p.redo(
        [p.real(x) if x and x in quantized else x for x in op.inputs],
        [p.tensor(y.shape, FLOAT32) if y in quantized else replace(y) for y in op.outputs],
    )
    return [
        _quantized(p, x, y, is_bounded=moves or op.kind in _BOUNDED) if y in quantized else x
        for x, y in zip(results, op.outputs, strict=True)
    ]


def _quantized(p: Patch, real: Tensor, like: Tensor, is_bounded: bool) -> Tensor:
    assert like.quantization
    if not is_bounded:  # QUANTIZE is undefined for a value that is more than an int32 of steps
        scale, zero_point = like.quantization.scales[0], like.quantization.zero_points[0]
        low, high = ((end - zero_point) * scale for end in (like.dtype.min, like.dtype.max))
        real = p.add("MINIMUM", p.add("MAXIMUM", real, low), high)
    return p.convert("QUANTIZE", real, like.dtype, like.quantization)


def _only_moves(op: Op) -> bool:
    return bool(passed_on(op)) and op.kind not in _ROUNDING_MOVES


def drop_round_trips(draft: Draft) -> None:
    """Where two patches meet, one converts to a type and the next converts back."""
    for subgraph in draft.graph.subgraphs:
        written, same = writers(subgraph), dict[Tensor, Tensor]()
        for op in subgraph.ops:
            op.inputs = [x and same.get(x, x) for x in op.inputs]
            if op.kind != "QUANTIZE" or (output := op.outputs[0]).dtype not in (INT8, INT16):
                continue
            x, earlier = op.input(0), written.get(op.input(0))
            if earlier and (earlier.kind == "DEQUANTIZE" or _flips_sign(earlier)):
                x = earlier.input(0)
            if (x.dtype, x.shape, x.quantization) == (output.dtype, output.shape, output.quantization):
                same[output] = x


def _flips_sign(op: Op) -> bool:
    x, y = op.input(0), op.outputs[0]
    return op.kind == "QUANTIZE" and y.dtype is UINT8 and x.quantization == _less_128(y.quantization)
