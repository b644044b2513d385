"""QUANTIZE, DEQUANTIZE, and CAST, which converts stored values and takes no notice of scales."""

import numpy as np

from midge.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT2,
    INT4,
    INT8,
    INT16,
    INT32,
    UINT4,
    UINT8,
    UINT16,
    UINT32,
    DType,
)
from midge.errors import ModelError
from midge.fixedpoint import formulas
from midge.fixedpoint.floats import widen_half
from midge.fixedpoint.formulas import Centre, Clamp, Quantize, Requantize
from midge.fixedpoint.scales import Arithmetic
from midge.ir import Expr, clamp, select, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.findings import note_wrap, reach
from midge.ops.common.formulas import NUMBERS, QUANTIZED, apply, first_input
from midge.ops.common.node import Node, Value
from midge.ops.nn.blockwise import BlockScales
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
_TYPES = (*NUMBERS, UINT16, UINT32, FLOAT64, BOOL)
_TFLM_TYPES = (FLOAT32, INT8, INT16, INT32, UINT32, BOOL)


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


def cast(node: Node) -> Block:
    x = first_input(node, (*_TYPES, FLOAT16), _TFLM_TYPES)
    output = node.output(x.shape, _TYPES)
    if output.dtype not in _TFLM_TYPES:
        choices = ", ".join(map(str, _TFLM_TYPES))
        node.tflm("refuses", f"has {output.dtype} output.", f"Cast to one of these instead: {choices}.")
    elif output.dtype is BOOL and node.arithmetic is Arithmetic.LEGACY:
        node.tflm("refuses", "has bool output, which the older TFLM lacks.", "Use NOT_EQUAL with 0.")

    def convert(value: Expr) -> Expr:
        value = widen_half(value) if x.dtype is FLOAT16 else value
        if not value.dtype.is_float or output.dtype.is_float or output.dtype is BOOL:
            return value.to(output.dtype)
        return _truncated(value, output.dtype)

    return apply(output, [x], convert)


def _truncated(x: Expr, dtype: DType) -> Expr:
    """A float that does not fit saturates, and NaN gives 0."""
    past = x.dtype.numpy.type(dtype.max + 1)
    inside = clamp(select(x.equals(x), x, 0), dtype.min, float(np.nextafter(past, past / 2)))
    return select(x >= float(past), dtype.max, inside.to(dtype))


OPS = {
    "QUANTIZE": OpDef(quantize, max_inputs=1),
    "DEQUANTIZE": OpDef(dequantize, max_inputs=1),
    "CAST": OpDef(cast, max_inputs=1, ignores_scales=True),
}
