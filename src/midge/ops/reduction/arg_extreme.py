"""ARG_MAX and ARG_MIN. The first of equals wins. A NaN wins only if it comes first."""

from functools import partial

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, Shape
from midge.errors import ModelError
from midge.ir import Expr, const, select, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import QUANTIZED, first_input
from midge.ops.common.node import Node
from midge.ops.reduction.axes import over_axis
from midge.steps import Block, Combine, Fail, Reduce, Step, View


def arg_extreme(is_max: bool, node: Node) -> Block:
    x = first_input(node, (FLOAT32, *QUANTIZED, INT32, BOOL), (FLOAT32, INT8))
    axis = node.input(1, (INT32, INT64), "axis")
    if INT64 in (axis.dtype, node.output_tensor.dtype):
        node.tflm("refuses", "has an int64 axis or output.", "Use int32 for both: output_type=tf.int32.")
    declared = None if axis.view.constant is not None else node.output(node.declared_shape, (INT32, INT64))

    def along(index: int) -> Step:
        shape, count = x.shape[:index] + x.shape[index + 1 :], x.shape[index]
        if declared and (count == 0 or _telling(declared.shape) != _telling(shape)):
            return Fail(f"was given axis {index}, which does not give shape {list(declared.shape)}.")
        if count == 0:
            raise ModelError(f"has nothing to choose from along axis {index} of its {x}.")
        output = declared or node.output(shape, (INT32, INT64))
        # Each value is packed above a number that falls along the axis, so one maximum finds both.
        falling = np.arange(count - 1, -1, -1, dtype=np.min_scalar_type(count - 1))
        bits: int = 8 * falling.itemsize
        packed = INT32 if x.dtype.bits + bits < 32 else INT64
        last = setting("last", count - 1, packed)

        def key(value: Expr, place: Expr) -> Expr:
            return _rank(value, is_max, place.equals(last.to(place.dtype))).to(packed) << bits | place.to(
                packed
            )

        def position(best: Expr) -> Expr:
            return (last - (best & ((1 << bits) - 1))).to(output.dtype)

        places = View.of("places", falling.reshape(count, *[1] * (len(shape) - index)))
        return Reduce(output.view, [x.view, places], (index,), Combine.MAX, key, position)

    return over_axis(node, x, along, (INT32, INT64))


def _rank(x: Expr, is_max: bool, is_first: Expr) -> Expr:
    """An int32 that is greater for a better value."""
    if x.dtype is not FLOAT32:
        return x.to(INT32) if is_max else -1 - x.to(INT32)
    magnitude = x.bits_as(INT32) & INT32.max
    number = select(x > 0 if is_max else x < 0, magnitude, -magnitude)
    return select(x.equals(x), number, select(is_first, const(INT32.max, INT32), INT32.min))


def _telling(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


OPS = {"ARG_MAX": OpDef(partial(arg_extreme, True)), "ARG_MIN": OpDef(partial(arg_extreme, False))}
