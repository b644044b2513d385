"""TOPK_V2: the largest values of the last axis, in falling order. The first of equals wins, and NaN loses."""

import math

from midge.dtypes import INDEX, INT16, INT32
from midge.errors import ModelError
from midge.ir import Builder, Expr, Pointer, const, maximum, minimum, setting
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import NUMBERS, first_input
from midge.ops.common.indices import scalar
from midge.ops.common.node import Node
from midge.steps import Block, Routine


def top_k(node: Node) -> Block:
    x, asked = first_input(node, NUMBERS, ()), scalar(node.input(1, (INT32, INT16), "k"))
    if not x.shape or len(node.op.outputs) != 2:
        raise ModelError(f"needs two outputs, and at least one axis for its {x}.")
    length = x.shape[-1]
    k = sum(node.op.outputs[0].shape[-1:]) if asked.constant is None else asked.constant.item()
    if not 0 <= k <= length:
        raise ModelError(f"cannot take {k} values from each row of its {x}.")
    values = node.output((*x.shape[:-1], k), [x.dtype], index=0)
    indices = node.output((*x.shape[:-1], k), (INT32, INT16), index=1)
    if length - 1 > indices.dtype.max:
        raise ModelError(f"has rows of {length:,} values, too many for its {indices}.")

    def body(b: Builder, values: Pointer, indices: Pointer, input: Pointer) -> None:
        room, count = setting("k", k), setting("length", length)
        with b.loop("row", setting("rows", math.prod(x.shape[:-1]))) as row, b.loop("i", count) as i:
            best, places = values + row * room, indices + row * room
            value, slot = b.let("value", input[row * count + i]), b.mutable("slot", minimum(i, room))

            def write(value: Expr, place: Expr) -> None:
                with b.when(slot < room):
                    b.store(best + slot, value)
                    b.store(places + slot, place)

            with b.repeat_while((slot > 0) & _beats(value, best[maximum(slot - 1, const(0, INDEX))])):
                write(best[slot - 1], places[slot - 1])
                b.assign(slot, slot - 1)
            write(value, i.to(indices.memory.dtype))

    cause = f"was given another k than {k}, which its outputs' shapes call for."
    checks = fail_if_any([asked], lambda given: given.to(INT32).differs(k), cause)
    outputs = {"values": values.view, "indices": indices.view}
    return [*checks, Routine("top_k", body, {"input": x.view}, outputs, passes=k)]


def _beats(value: Expr, other: Expr) -> Expr:
    return (
        (value > other) | (value.equals(value) & other.differs(other))
        if value.dtype.is_float
        else value > other
    )


OPS = {"TOPK_V2": OpDef(top_k, in_tflm=False)}
