"""AVERAGE_POOL_2D, MAX_POOL_2D and L2_POOL_2D."""

from collections.abc import Collection

from midge.dtypes import FLOAT32, INT8, INT16, INT32, DType
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.fixedpoint.formulas import Clamp
from midge.ir import Expr, select
from midge.ops.common.definition import FIRST, OpDef
from midge.ops.common.formulas import QUANTIZED, first_input, square
from midge.ops.common.node import Node, Value
from midge.ops.common.options import (
    UNIT_STRIDES,
    quantized_activation,
    real_activation,
    window_over,
    windowed_output,
)
from midge.steps import Block, Combine, Map, Pool, View, Window


def average_pool_2d(node: Node) -> Block:
    image, output, window, activation = _operands(node)

    def average(total: Expr, count: Expr) -> Expr:
        if total.dtype is FLOAT32:
            return activation(total / count.to(FLOAT32))
        # The stored integers are averaged, zero point and all. Ties go away from zero.
        return activation(select(total > 0, total + (count >> 1), total - (count >> 1)) / count)

    accumulator = FLOAT32 if image.dtype is FLOAT32 else INT32
    return [Pool(output.view, image.view, window, Combine.SUM, accumulator, average)]


def max_pool_2d(node: Node) -> Block:
    image, output, window, activation = _operands(node)
    return [Pool(output.view, image.view, window, Combine.MAX, image.dtype, lambda most, _: activation(most))]


def l2_pool_2d(node: Node) -> Block:
    image, output, window, activation = _operands(node, [FLOAT32])
    squares = View.new("squares", FLOAT32, image.shape)

    def root_mean(total: Expr, count: Expr) -> Expr:
        return activation(floats.sqrt(total / count.to(FLOAT32)))

    return [
        Map(squares, [image.view], square),
        Pool(output.view, squares, window, Combine.SUM, FLOAT32, root_mean),
    ]


def _operands(
    node: Node, types: Collection[DType] = (FLOAT32, *QUANTIZED)
) -> tuple[Value, Value, Window, Clamp]:
    image = first_input(node, types, (FLOAT32, INT8, INT16))
    if len(image.shape) != 4:
        raise ModelError(f"needs rank 4 for its {image}.")
    window = window_over(node, image, (node.option("filter_height", 0), node.option("filter_width", 0)))
    output = windowed_output(node, image, window, image.shape[3])
    if image.dtype is FLOAT32:
        return image, output, window, real_activation(node, output)
    if abs(image.scale - output.scale) > 1e-6 or image.zero_point != output.zero_point:
        node.tflm(
            "refuses",
            "has an output whose scale or zero point differs from its input's. midge does not rescale.",
            "Give them the same, and requantize with a QUANTIZE op.",
        )
    return image, output, window, quantized_activation(node, output)


OPS = {
    "AVERAGE_POOL_2D": OpDef(average_pool_2d, copies=FIRST, record_bytes=48, defaults=UNIT_STRIDES),
    "MAX_POOL_2D": OpDef(max_pool_2d, copies=FIRST, record_bytes=48, defaults=UNIT_STRIDES),
    "L2_POOL_2D": OpDef(l2_pool_2d, max_inputs=1, record_bytes=48),
}
