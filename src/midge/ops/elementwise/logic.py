"""Ops that make or take booleans: comparisons, logic, and choosing between two tensors."""

import operator
from collections.abc import Collection
from functools import partial

from midge.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT32, DType
from midge.errors import ModelError
from midge.fixedpoint.formulas import Centre, apply_multiplier
from midge.ir import Expr, select, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import (
    BYTES,
    NUMBERS,
    QUANTIZED,
    apply,
    binary_operands,
    broadcast_shape,
    first_input,
    unary_operands,
)
from midge.ops.common.node import Node, Value
from midge.steps import Block, Formula, Map

_COMPARABLE = (FLOAT32, INT8, INT32, INT64)  # in TFLM
_COARSEST_MISSED = 1 / 384  # a scale at which 1/256 is a step and a half
_SELECTABLE = (*NUMBERS, UINT32, BOOL)


def compare(relation: Formula, types: Collection[DType], tflm: Collection[DType], node: Node) -> Block:
    a, b, output = binary_operands(node, types, tflm, BOOL)
    if a.dtype not in QUANTIZED:
        return apply(output, [a, b], relation)
    is_scaled = a.tensor.quantization is not None and b.tensor.quantization is not None
    if a.dtype in BYTES and is_scaled and all(0 < side.scale < 1 for side in (a, b)):
        if a.dtype is INT8 and max(a.scale, b.scale) < _COARSEST_MISSED:
            cause = "compares in steps of 1/256, in TFLM and in midge, which is coarser than its inputs."
            node.tflm("wrong", cause, "Compare in float32 or int32.")
        return apply(output, [a, b], lambda x, y: relation(_in_q8(node, a, "a", x), _in_q8(node, b, "b", y)))
    if a.dtype is INT8:
        cause = "has an int8 input with no scale, or one of 1 or more. midge compares exactly."
        node.tflm("aborts", cause, "Compare in float32 or int32.")
    elif a.dtype is INT16 and INT16 in tflm:
        cause = "has int16 inputs, for which TFLM always says false. midge compares exactly."
        node.tflm("wrong", cause, "Compare in int8, float32 or int32.")
    if not is_scaled or (a.tensor.quantization == b.tensor.quantization and a.scale > 0):
        return apply(output, [a, b], relation)
    return apply(output, [a, b], lambda x, y: relation(_exact(a, "a", x), _exact(b, "b", y)))


def _in_q8(node: Node, side: Value, name: str, x: Expr) -> Expr:
    """TFLM compares in steps of 1/256, so values that are closer than that can count as equal."""
    return apply_multiplier(Centre(side.zero_point, name)(x) << 8, node.multiplier(side.scale), f"{name}_")


def _exact(side: Value, name: str, x: Expr) -> Expr:
    scale = setting(f"{name}_scale", side.scale, FLOAT32)
    return Centre(side.zero_point, name)(x).to(FLOAT64) * scale.to(FLOAT64)


def connect(connective: Formula, node: Node) -> Block:
    a, b, output = binary_operands(node, [BOOL], [BOOL])
    return apply(output, [a, b], connective)


def logical_not(node: Node) -> Block:
    x, output = unary_operands(node, [BOOL], [BOOL])
    return apply(output, [x], lambda value: value.equals(0))


def select_v2(node: Node) -> Block:
    condition, a, b = _choices(node, (FLOAT32, INT8, INT16))
    output = node.output(broadcast_shape(condition, a, b), [a.dtype])
    return apply(output, [condition, a, b], select)


def select_v1(node: Node) -> Block:
    """A condition of rank 1 picks along the first axis, not the last."""
    condition, a, b = _choices(node, ())
    is_single = condition.view.size == a.view.size == b.view.size == 1
    if not is_single and (a.shape != b.shape or condition.shape not in (a.shape, a.shape[:1], ())):
        shapes = ", ".join(str(list(value.shape)) for value in (condition, a, b))
        raise ModelError(f"has input shapes {shapes}, which do not match. Use SELECT_V2, which broadcasts.")
    shape = broadcast_shape(condition, a, b) if is_single else a.shape
    aligned = condition.view.reshape(*condition.shape, *[1] * (len(shape) - len(condition.shape)))
    return [Map(node.output(shape, [a.dtype]).view, [aligned, a.view, b.view], select)]


def _choices(node: Node, tflm: Collection[DType]) -> tuple[Value, Value, Value]:
    a = first_input(node, _SELECTABLE, tflm, index=1)
    return node.input(0, [BOOL], "condition"), a, node.input(2, [a.dtype], "second choice")


OPS = {
    "EQUAL": OpDef(partial(compare, Expr.equals, (*NUMBERS, BOOL), (*_COMPARABLE, BOOL))),
    "NOT_EQUAL": OpDef(partial(compare, Expr.differs, (*NUMBERS, BOOL), (*_COMPARABLE, BOOL))),
    "GREATER": OpDef(partial(compare, operator.gt, NUMBERS, (*_COMPARABLE, INT16))),
    "GREATER_EQUAL": OpDef(partial(compare, operator.ge, NUMBERS, _COMPARABLE)),
    "LESS": OpDef(partial(compare, operator.lt, NUMBERS, _COMPARABLE)),
    "LESS_EQUAL": OpDef(partial(compare, operator.le, NUMBERS, _COMPARABLE)),
    "LOGICAL_AND": OpDef(partial(connect, operator.and_)),
    "LOGICAL_OR": OpDef(partial(connect, operator.or_)),
    "LOGICAL_NOT": OpDef(logical_not, max_inputs=1),
    "SELECT_V2": OpDef(select_v2, max_inputs=3, copies=slice(1, 3)),
    "SELECT": OpDef(select_v1, in_tflm=False),
}
