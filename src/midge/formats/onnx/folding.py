"""Nodes whose inputs are all constant are computed at once, by `onnx.reference`."""

import math

import numpy as np
from onnx.reference import ReferenceEvaluator

from midge.dtypes import INT64
from midge.formats.onnx.node import Node, kinds
from midge.formats.onnx.value import Value
from midge.graph import check_shape

# Each takes time in step with the size of its inputs and outputs. Other ops on constants stay in the model.
FOLDED = kinds("""
    Abs Add And ArgMax ArgMin Cast Ceil Clip Concat Constant ConstantOfShape Cos CumSum Div Equal Exp Expand
    EyeLike Floor Gather GatherElements GatherND Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Max
    Min Mod Mul Neg NonZero Not OneHot Or Pad Pow QuantizeLinear Range Reciprocal ReduceL2 ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Round ScatterElements ScatterND Sigmoid Sign Sin Slice
    Softmax Split Sqrt Sub Sum Tan Tanh Tile Trilu Where Xor
""")
_LOOPED = {"GatherND", "ScatterElements", "ScatterND"}  # in Python, so an element costs far more
_LOOP_COST = 64


def can_fold(node: Node) -> bool:
    return node.kind in FOLDED and all(value.is_constant for value in node.operands)


def fold(node: Node) -> list[Value]:
    # NonZero's shape is not known ahead, but its input bounds it.
    for shape in [(node[0].rank, node[0].size)] if node.kind == "NonZero" else node.shapes:
        if shape is None:
            raise ValueError("its inputs give it no shape")
        check_shape(shape, INT64, "its output")
        node.net.spend(math.prod(shape))
    cost = _LOOP_COST if node.kind in _LOOPED else 1
    node.net.spend(cost * sum(value.size for value in node.operands))
    feeds = {name: value.data for name, value in zip(node.proto.input, node.inputs, strict=True) if value}
    results = ReferenceEvaluator(node.proto, opsets=dict(node.opsets)).run(None, feeds)
    return [Value.constant(node.net, np.asarray(result)) for result in results]
