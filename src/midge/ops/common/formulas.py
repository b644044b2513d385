"""Checks the operands of element-wise ops, and makes their steps: formulas, or tables of results."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, DType, Shape
from midge.errors import ModelError
from midge.fixedpoint.formulas import Centre, Lookup
from midge.fixedpoint.functions import interpolate, interpolation_table
from midge.fixedpoint.rounding import round_to_int32
from midge.ir import Expr, clamp, evaluate, select, table
from midge.ops.common.node import Node, Value
from midge.steps import Block, Formula, Map

BYTES = (INT8, UINT8)
QUANTIZED = (*BYTES, INT16)
NUMBERS = (FLOAT32, *QUANTIZED, INT32, INT64)


def first_input(node: Node, types: Collection[DType], tflm: Collection[DType], index: int = 0) -> Value:
    """The input whose type picks the kernel. `tflm` has those that TFLM takes: none if it lacks the op."""
    x = node.input(index, types)
    if not tflm:
        node.tflm("refuses", "is not among TFLM's ops.", "Build it from other ops, or use midge export.")
    elif x.dtype not in tflm:
        remedy = "Convert again with a current converter, which quantizes to int8."
        if x.dtype is not UINT8 or INT8 not in tflm:
            remedy = f"Give it one of the types that TFLM takes here: {', '.join(map(str, tflm))}."
        node.tflm("refuses", f"has {x.dtype} input.", remedy)
    return x


def unary_operands(node: Node, types: Collection[DType], tflm: Collection[DType]) -> tuple[Value, Value]:
    x = first_input(node, types, tflm)
    return x, node.output(x.shape, [x.dtype])


def binary_operands(
    node: Node, types: Collection[DType], tflm: Collection[DType], result: DType | None = None
) -> tuple[Value, Value, Value]:
    a = first_input(node, types, tflm)
    b = node.input(1, [a.dtype], "second input")
    return a, b, node.output(broadcast_shape(a, b), [result or a.dtype])


def broadcast_shape(*values: Value) -> Shape:
    try:
        return np.broadcast_shapes(*(value.shape for value in values))
    except ValueError:
        shapes = " and ".join(str(list(value.shape)) for value in values)
        raise ModelError(f"has input shapes {shapes}, which do not broadcast.") from None


def apply(output: Value, inputs: Sequence[Value], formula: Formula) -> Block:
    return [Map(output.view, [value.view for value in inputs], formula)]


def apply_unary(output: Value, x: Value, formula: Formula) -> Block:
    """A formula of one byte is worked out now, for all 256."""
    if x.dtype in BYTES:
        formula = Lookup(evaluate(formula, Lookup.inputs(x.dtype)))
    return apply(output, [x], formula)


def square(x: Expr) -> Expr:
    return x * x


def require_positive_scales(*values: Value) -> None:
    for value in values:
        if value.scale <= 0:
            raise ModelError(f"has a scale that is not positive for its {value}. Quantize the model again.")


def note_int16_zero_points(node: Node, *values: Value) -> None:
    """Notes that TFLM refuses the op if any of these is int16 with a zero point other than 0."""
    if any(value.dtype is INT16 and value.zero_point for value in values):
        node.tflm("refuses", "has an int16 zero point other than 0.", "Quantize int16 symmetrically.")


def note_fixed_output(node: Node, output: Value, fraction_bits: int, zero_point: int) -> None:
    """Notes if the output lacks this scale and zero point, which TFLM's result has regardless."""
    if not math.isclose(output.scale, 2.0**-fraction_bits, rel_tol=1e-3) or output.zero_point != zero_point:
        node.tflm(
            "wrong",
            "has an output scale and zero point that TFLM ignores, as midge then does.",
            f"Give the output scale 1/{2**fraction_bits} and zero point {zero_point}.",
        )


def through_floats(output: Value, x: Value, function: Formula) -> Block:
    """`function` of float32, or of the float32 that each integer stands for."""
    if x.dtype is FLOAT32:
        return apply(output, [x], function)
    require_positive_scales(x, output)
    if x.dtype is INT16:

        def sampled(points: Array) -> Array:
            return evaluate(function, points.astype(np.float32))

        samples = interpolation_table(sampled, x.scale, x.zero_point, output.scale, output.zero_point)
        pointer = table("samples", samples)
        return apply(output, [x], lambda value: interpolate(pointer, value.to(INT32)).to(INT16))
    with np.errstate(over="ignore"):
        steps_a_unit = float(1 / np.float32(output.scale))
    low, high = (end - output.zero_point for end in (output.dtype.min, output.dtype.max))

    def quantized(value: Expr) -> Expr:
        steps = function(Centre(x.zero_point)(value).to(FLOAT32) * x.scale) * steps_a_unit
        steps = clamp(select(steps.equals(steps), steps, low), low, high)
        return (round_to_int32(steps) + output.zero_point).to(output.dtype)

    return apply_unary(output, x, quantized)
