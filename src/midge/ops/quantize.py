"""QUANTIZE, from floats or from other integers, and DEQUANTIZE."""

import numpy as np

from midge.dtypes import FLOAT16, FLOAT32, INT2, INT4, INT8, INT16, INT32, UINT4, UINT8
from midge.errors import ModelError
from midge.fixedpoint import formulas
from midge.fixedpoint.floats import widen_half
from midge.fixedpoint.formulas import Centre, Clamp, Quantize, Requantize
from midge.ir import Expr, setting
from midge.ops.blockwise import BlockScales
from midge.ops.elementwise import QUANTIZED, first_input
from midge.ops.node import Node, Value
from midge.ops.parameters import note_wrap, reach
from midge.steps import Block, Formula, Map, View, identity

_INTEGERS = (INT8, UINT8, INT16, INT32)
_FROM_FLOAT = (INT4, INT8, UINT8, INT16)
_TFLM_RESULTS = {
    FLOAT32: (INT8, INT16),
    INT8: _INTEGERS,
    UINT8: (INT8,),
    INT16: (INT8, INT16, INT32),
    INT32: (INT8, INT16),
}


def quantize(node: Node) -> Block:
    x = node.input(0, (FLOAT32, FLOAT16, *_INTEGERS))
    output = node.output(x.shape, _FROM_FLOAT if x.dtype.is_float else _INTEGERS)
    if output.dtype not in _TFLM_RESULTS.get(x.dtype, ()):
        node.tflm(
            "refuses", f"goes from {x.dtype} to {output.dtype}.", "Convert again with int8 in their place."
        )
    if not x.dtype.is_float:
        return [Map(output.view, [x.view], _requantize(node, x, output))]
    widen: Formula = widen_half if x.dtype is FLOAT16 else identity
    if output.quantization.per_channel:
        node.tflm("refuses", "has a scale per channel for its output.", "Quantize it per tensor.")

        def per_channel(value: Expr, scale: Expr, zero_point: Expr) -> Expr:
            return formulas.quantize(widen(value), scale, zero_point, output.dtype)

        return [Map(output.view, [x.view, *_channel_parameters(output)], per_channel)]
    formula = Quantize(output.scale, output.zero_point, output.dtype)
    return [Map(output.view, [x.view], formula if x.dtype is FLOAT32 else lambda bits: formula(widen(bits)))]


def _requantize(node: Node, x: Value, output: Value) -> Formula:
    dtype = output.dtype
    flips_sign = {x.dtype, dtype} == {
        INT8,
        UINT8,
    } and x.zero_point - x.dtype.min == output.zero_point - dtype.min
    if flips_sign and x.scale == output.scale:
        return lambda value: (value.to(UINT8) ^ 0x80).to(dtype)
    centre = Centre(x.zero_point)
    requantize = Requantize(node.multiplier(x.scale / output.scale), output.zero_point, Clamp.full(dtype))
    note_wrap(node, min(reach(x), INT32.max), requantize.multiplier)
    return lambda value: requantize(centre(value))


def dequantize(node: Node) -> Block:
    """TFLM multiplies in float64 and narrows. That product is exact, so float32 gives the same bits."""
    is_half = node.input_tensor(0, "input").dtype is FLOAT16
    x = first_input(node, (INT2, UINT4, *_FROM_FLOAT, FLOAT16), [FLOAT16] if is_half else QUANTIZED)
    output = node.output(x.shape, [FLOAT32])
    if is_half:
        node.tflm("refuses", "has float16 input.", "Convert again without float16 in `supported_types`.")
        return [Map(output.view, [x.view], widen_half)]
    if x.tensor.blocks:
        blocks = BlockScales.of(node, x)
        parameters = {"scales": blocks.scales, "zero_points": blocks.zero_points}
        views = [View.of(name, values[..., np.newaxis]) for name, values in parameters.items()]
        return [
            Map(output.view.reshape(*blocks.grouped), [x.view.reshape(*blocks.grouped), *views], real_value)
        ]
    if x.quantization.per_channel:
        cause = "has a scale per channel for its input. midge uses each, and TFLM only the first."
        node.tflm("wrong", cause, "Quantize it per tensor.")
        return [Map(output.view, [x.view, *_channel_parameters(x)], real_value)]
    centre, scale = Centre(x.zero_point), setting("scale", x.scale, FLOAT32)
    return [Map(output.view, [x.view], lambda value: centre(value).to(FLOAT32) * scale)]


def real_value(stored: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return (stored.to(INT32) - zero_point).to(FLOAT32) * scale


def _channel_parameters(value: Value) -> tuple[View, View]:
    """The scales and zero points, shaped to broadcast along their axis."""
    quantization, rank = value.quantization, len(value.shape)
    count, axis = len(quantization.scales), quantization.axis
    if not quantization.fits(value.shape):
        raise ModelError(f"has {count} scales along axis {axis}, which do not fit its {value}.")
    shape = (count,) + (1,) * (rank - axis - 1)
    scales = np.array(quantization.scales, np.float32).reshape(shape)
    zero_points = np.array(quantization.zero_points, np.int32).reshape(shape)
    return View.of("scales", scales), View.of("zero_points", zero_points)


OPS = {"QUANTIZE": quantize, "DEQUANTIZE": dequantize}
