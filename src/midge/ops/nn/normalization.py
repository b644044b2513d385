"""L2_NORMALIZATION along the last axis."""

from midge.dtypes import FLOAT32, INT8, INT32, UINT8
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Centre, Clamp
from midge.fixedpoint.functions import inverse_square_root
from midge.fixedpoint.rounding import multiply_by_quantized_multiplier, multiply_by_quantized_multiplier_once
from midge.ir import Expr, maximum
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import BYTES, note_fixed_output, square, unary_operands
from midge.ops.common.node import Node
from midge.steps import Block, Combine, Map, Reduce, View

_FRACTION_BITS = 7


def l2_normalization(node: Node) -> Block:
    x, output = unary_operands(node, (FLOAT32, *BYTES), (FLOAT32, INT8))
    if not x.shape:
        raise ModelError(f"needs at least one axis for its {x}.")
    if node.option("fused_activation_function", "NONE") != "NONE":
        raise ModelError("has a fused activation, which TFLM refuses. Make it an op of its own.")
    if len(x.shape) > 4:
        node.tflm("refuses", "has input of rank 5 or more.", "Reshape it to rank 4.")
    last, rows = (len(x.shape) - 1,), (*x.shape[:-1], 1)
    if x.dtype is FLOAT32:
        norm = View.new("norm", FLOAT32, rows)
        return [
            Reduce(
                norm, [x.view], last, Combine.SUM, square, lambda total: maximum(floats.sqrt(total), 1e-6)
            ),
            Map(output.view, [x.view, norm], lambda value, length: value / length),
        ]
    zero_point, centre = 128 if x.dtype is UINT8 else 0, Centre(x.zero_point)
    note_fixed_output(node, output, _FRACTION_BITS, zero_point)
    multiply = multiply_by_quantized_multiplier_once if node.rounds_once else multiply_by_quantized_multiplier

    def share(value: Expr, mantissa: Expr, shift: Expr) -> Expr:
        if x.dtype is UINT8:  # shifted first, so it can round twice where int8 rounds once
            steps = multiply(centre(value) << _FRACTION_BITS, mantissa, shift)
        else:
            steps = multiply(centre(value), mantissa, shift + _FRACTION_BITS)
        return Clamp.full(x.dtype)(steps + zero_point)

    total, mantissa, shift = (View.new(name, INT32, rows) for name in ("total", "mantissa", "shift"))
    return [
        Reduce(total, [x.view], last, Combine.SUM, lambda value: square(centre(value))),
        Map(mantissa, [total], lambda sum_: inverse_square_root(sum_)[0]),
        Map(shift, [total], lambda sum_: inverse_square_root(sum_)[1]),
        Map(output.view, [x.view, mantissa, shift], share),
    ]


OPS = {"L2_NORMALIZATION": OpDef(l2_normalization, max_inputs=1)}
