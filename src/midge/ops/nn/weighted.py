"""The arithmetic that every layer with weights shares, whatever its geometry."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from midge.arena import align
from midge.dtypes import FLOAT32, FLOAT64, INT2, INT4, INT8, INT16, INT32, INT64, UINT8, Array, DType
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint.formulas import ChannelReader, Clamp, Epilogue, Requantize
from midge.graph import Op
from midge.ir import Expr, clamp, select, setting
from midge.ops.common.findings import QUANTIZE_AGAIN, note_bias, note_ignored_zero_points, note_sums
from midge.ops.common.node import Node, Value
from midge.ops.common.options import quantized_activation, real_activation, requantize_to
from midge.ops.nn.blockwise import BlockScales
from midge.ops.nn.hybrid import hybrid, hybrid_by_blocks
from midge.steps import Block, Conv, View, Window, copy

# By the type of the input.
_SIGNED = [INT8, INT4, INT2]
_WEIGHT_TYPES = {FLOAT32: [FLOAT32, *_SIGNED], INT8: _SIGNED, INT16: _SIGNED, UINT8: [UINT8]}
_BIAS_TYPES = {FLOAT32: [FLOAT32], INT8: [INT32], INT16: [INT16, INT32, INT64], UINT8: [INT32]}

CONVERT_TO_INT8 = "Convert again to int8, with a representative dataset."
_MAX_BIAS_SCALE_ERROR = 0.02  # as a share of the output's scale


@dataclass(frozen=True)
class WeightedLayer:
    """The operands of a layer with weights, as views of the shapes that a Conv takes."""

    x: Value
    weights: Value
    bias: Value | None
    output: Value
    window: Window
    is_dense: bool = False  # TFLM's dense layers and convolutions differ in small ways

    @property
    def channels(self) -> int:
        return self.weights.view.shape[0]


def operands(node: Node, rank: int | None, input_index: int = 0) -> tuple[Value, Value]:
    """The input and the weights."""
    x = node.input(input_index, _WEIGHT_TYPES, rank=rank)
    weights = node.input(1, _WEIGHT_TYPES[x.dtype], "weights", rank=rank)
    if weights.view.size == 0:
        raise ModelError(f"has empty {weights}.")
    note_legacy_uint8(node, x)
    if x.dtype is FLOAT32 and weights.dtype is not FLOAT32:
        node.tflm("refuses", f"is hybrid: it has float input and {weights.dtype} weights.", CONVERT_TO_INT8)
    elif weights.dtype is INT2:
        node.tflm("refuses", "has int2 weights.", "Convert again with int8 weights.")
    elif x.dtype is INT16 and weights.dtype is INT4:
        refuses_int4(node, "with int16 input")
    return x, weights


def note_legacy_uint8(node: Node, x: Value) -> None:
    if x.dtype is UINT8:
        node.tflm("refuses", "has the legacy uint8 quantization.", CONVERT_TO_INT8)


def refuses_int4(node: Node, circumstance: str) -> None:
    node.tflm("refuses", f"has int4 weights {circumstance}.", "Convert again with int8 weights.")


def bias_of(node: Node, x: Value, index: int = 2, tflm_takes: Collection[DType] = ()) -> Value | None:
    """`tflm_takes` are the types of bias that TFLM gets right with int16 input."""
    if not node.has_input(index):
        return None
    bias = node.input(index, _BIAS_TYPES[x.dtype], "bias")
    if x.dtype is INT16 and bias.dtype not in tflm_takes:
        refused = node.op.kind == "CONV_2D"
        cause = f"has an {bias.dtype} bias" + ("." if refused else ", which TFLM reads as int64.")
        node.tflm("refuses" if refused else "wrong", cause, "Convert again with int64 biases.")
    return bias


def dense_layer(x: Value, weights: Value, bias: Value | None, output: Value) -> WeightedLayer:
    """A dense layer is a 1x1 convolution over an image with one pixel for each row."""
    units, depth = weights.view.shape
    rows = x.view.size // depth
    return WeightedLayer(
        replace(x, view=x.view.reshape(1, 1, rows, depth)),
        replace(weights, view=weights.view.reshape(units, 1, 1, depth)),
        bias,
        replace(output, view=output.view.reshape(1, 1, rows, units)),
        Window.pointwise(rows),
        is_dense=True,
    )


def packed(view: View, steps: Block) -> View:
    """The same values, dense. Unless they are constant, a step that copies them joins `steps`."""
    if view.is_dense:
        return view.reshape(*view.shape)
    if view.constant is not None:
        return View.of(view.buffer.name, view.constant)
    dense = View.new(view.buffer.name, view.dtype, view.shape)
    steps.append(copy(dense, view))
    return dense


def weighted_sum(
    node: Node, layer: WeightedLayer, split: Callable[[Conv], Block] = lambda step: [step]
) -> Block:
    """`split` turns the layer's Conv into the steps that do its work."""
    x, weights, output = layer.x, layer.weights, layer.output
    if layer.bias and layer.bias.view.size != layer.channels:
        raise ModelError(f"has {layer.channels} output channels, which do not fit its {layer.bias}.")
    bias = layer.bias.view.reshape(layer.channels) if layer.bias else None
    views = (output.view, x.view, weights.view, bias, layer.window)
    if x.dtype is FLOAT32:
        step = Conv(*views, FLOAT32, real_activation(node, output))
        step.has_packed_weights = weights.dtype.is_packed
        if weights.dtype is FLOAT32:
            return split(step)
        if weights.tensor.blocks and node.op.kind == "FULLY_CONNECTED":
            return hybrid_by_blocks(step, BlockScales.of(node, weights))
        require_symmetric(weights)
        scales = _weight_scales(layer)
        return hybrid(step, scales, _quantizes_asymmetrically(node, layer, scales), layer.is_dense, split)

    accumulator = _accumulator(node, layer)
    step = Conv(*views, accumulator, _epilogue(node, layer, accumulator), x.zero_point)
    step.has_packed_weights = weights.dtype.is_packed
    # The convolutions ignore their weights' zero point, and so does a dense layer with per-channel scales.
    if x.dtype is UINT8 or (layer.is_dense and not weights.quantization.per_channel):
        step.weights_zero_point = weights.zero_point
    else:
        note_ignored_zero_points(node, weights)
    if x.dtype is INT16 and not layer.is_dense:  # TFLM's int16 convolutions ignore both other zero points
        assert isinstance(step.epilogue, Requantize)
        step.input_zero_point, step.epilogue = 0, replace(step.epilogue, zero_point=0)
        note_ignored_zero_points(node, x, output)
    if isinstance(step.epilogue, Requantize) and accumulator is INT32:
        note_sums(
            node,
            x,
            weights,
            step.weights_zero_point,
            layer.bias.view if layer.bias else None,
            step.epilogue.multiplier,
        )
    _normalise(step)
    return split(step)


def require_symmetric(weights: Value) -> None:
    """Refuses a hybrid layer's weights if they have a zero point, which LiteRT would ignore."""
    if any(weights.quantization.zero_points):
        raise UnsupportedError(
            f"is hybrid, and has a zero point for its {weights}. Quantize it symmetrically."
        )


def _weight_scales(layer: WeightedLayer) -> Array:
    scales = np.array(layer.weights.quantization.scales)
    if scales.size not in (1, layer.channels):
        raise ModelError(
            f"has {layer.channels} output channels, but {scales.size} scales for its {layer.weights}."
        )
    return scales


def _quantizes_asymmetrically(node: Node, layer: WeightedLayer, scales: Array) -> bool:
    if layer.is_dense:
        return bool(node.option("asymmetric_quantize_inputs", False))
    return node.op.kind != "CONV_2D" or bool((scales != scales[0]).any())


def _accumulator(node: Node, layer: WeightedLayer) -> DType:
    """The choice matters beyond overflow: an int64 sum is rounded another way."""
    if layer.x.dtype is not INT16:
        return INT32
    if layer.bias:
        return INT32 if layer.bias.dtype is INT32 else INT64
    chooses = node.op.kind in ("CONV_2D", "FULLY_CONNECTED")
    return INT32 if chooses and node.option("quantized_bias_type", None) == "INT32" else INT64


def _epilogue(node: Node, layer: WeightedLayer, accumulator: DType) -> Epilogue:
    x, output, scales = layer.x, layer.output, _weight_scales(layer)
    products = x.scale * scales
    _check_bias_scale(node, layer, products)
    if scales.size == 1 and layer.is_dense and x.dtype is not UINT8:
        products = np.array([node.intermediate(x.scale * scales.item())])
    multiplier = node.multiplier(products / output.scale, max_shift=14 if accumulator is INT64 else 30)
    if layer.is_dense and x.dtype is UINT8:
        factor = x.scale * layer.weights.scale / output.scale
        return _ScaleInFloat64(factor, output.zero_point, quantized_activation(node, output))
    return requantize_to(node, output, multiplier)


def _check_bias_scale(node: Node, layer: WeightedLayer, expected: Array) -> None:
    if layer.bias is None:
        return
    if layer.is_dense and expected.size == 1:
        stored = layer.bias.tensor.quantization
        scale = stored.scales[0] if stored and not stored.per_channel else 0
        if abs(scale - expected.item()) / layer.output.scale > _MAX_BIAS_SCALE_ERROR:
            cause = "has a bias whose scale is not the input's times the weights'."
            node.tflm("refuses", cause, QUANTIZE_AGAIN)
            return
    note_bias(node, layer.bias, expected, layer.output.scale)


def _normalise(step: Conv) -> None:
    """Give constants the types that kernels know best: int8 weights, and a bias as wide as the sum."""
    weights, bias = step.weights.constant, step.bias and step.bias.constant
    if weights is not None and (weights.dtype == np.uint8 or step.weights_zero_point):
        centred = weights.astype(np.int32) - step.weights_zero_point
        offset = step.weights_zero_point if INT8.holds(centred) else 128 * (weights.dtype == np.uint8)
        step.weights = View.of(step.weights.buffer.name, (weights.astype(np.int32) - offset).astype(np.int8))
        step.weights_zero_point -= offset
    if step.bias and step.bias.dtype is not step.accumulator:
        if bias is None:
            raise ModelError("has an int16 bias that is not constant. Convert again with int64 biases.")
        step.bias = View.of(step.bias.buffer.name, np.asarray(bias, step.accumulator.numpy))


@dataclass(frozen=True)
class _ScaleInFloat64:
    """LiteRT's dense layers use no fixed-point multiplier, and round half away from zero."""

    factor: float
    zero_point: int
    clamp: Clamp

    def __call__(self, total: Expr, per_channel: ChannelReader) -> Expr:
        real = clamp(total.to(FLOAT64) * setting("factor", self.factor, FLOAT64), -(2**30), 2**30)
        nearly_half = 0.5 - 2**-54
        rounded = select(real < 0, real - nearly_half, real + nearly_half).to(INT32)
        return self.clamp(rounded + setting("output_zero_point", self.zero_point, INT32))


def channel_multipliers(axis: int) -> Callable[[Op], int]:
    """The bytes in which TFLM keeps a multiplier and a shift for each channel."""
    return lambda op: 2 * align(4 * op.input(1).extent(axis), 16)
