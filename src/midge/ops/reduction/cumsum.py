"""CUMSUM."""

import math

from midge.dtypes import FLOAT32, INT8, INT32, INT64
from midge.errors import ModelError
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import first_input
from midge.ops.common.node import Node
from midge.ops.elementwise.arithmetic import note_wrapping_sum, shifted_sum
from midge.ops.reduction.axes import over_axis
from midge.steps import Block, Scan, identity


def cumsum(node: Node) -> Block:
    x = first_input(node, (FLOAT32, INT8, INT32, INT64), (FLOAT32, INT8))
    if not x.shape:
        raise ModelError(f"needs at least one axis for its {x}.")
    output = node.output(x.shape, [x.dtype])
    term, finish = shifted_sum(node, x, output) if x.dtype is INT8 else (identity, identity)
    exclusive, reverse = node.option("exclusive", False), node.option("reverse", False)

    def along(axis: int) -> Scan:
        if x.dtype is INT8:
            note_wrapping_sum(node, x, x.shape[axis] - exclusive)
        shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        return Scan(output.view.reshape(*shape), x.view.reshape(*shape), exclusive, reverse, term, finish)

    return over_axis(node, x, along)


OPS = {"CUMSUM": OpDef(cumsum, resolver="AddCumSum", max_inputs=2)}
