"""Checks that the signal ops share."""

from collections.abc import Collection
from functools import partial

from midge.dtypes import DType
from midge.errors import ModelError
from midge.formats.tflite import schema
from midge.graph import Op
from midge.ops.common.definition import OpDef
from midge.ops.common.flex_options import FlexOptions
from midge.ops.common.node import Node, Value


def samples(node: Node, types: Collection[DType], rank: int | None = None) -> Value:
    """The first input, whose last axis is time or frequency."""
    x = node.input(0, types, rank=rank)
    if not x.shape or not x.view.size:
        raise ModelError(f"needs at least one axis and one sample for its {x}.")
    return x


def check_element_type(node: Node, options: FlexOptions, x: Value) -> None:
    """TFLM picks its kernel by the option T, not by the input."""
    number = schema.TENSOR_TYPES.numbers[x.dtype.name.upper()]
    if options.integer("T", default=0) != number:
        node.tflm("refuses", f"has an option T that does not stand for {x.dtype}.", f"Set it to {number}.")


def _two_frames(op: Op) -> int:
    """A bound on what TFLM's kernels of most signal ops keep."""
    return 128 + 2 * (op.input(0).nbytes + sum(tensor.nbytes for tensor in op.outputs))


signal_op = partial(OpDef, persistent=_two_frames)
