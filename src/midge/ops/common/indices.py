"""The operands of ops that move elements without changing them.

midge moves every type at every rank. Each op names those that TFLM takes, and the rest become findings.
"""

from collections.abc import Collection, Sequence

import numpy as np

from midge import limits
from midge.dtypes import DATA_TYPES, INT32, INT64, Array, DType
from midge.errors import ModelError
from midge.ir import evaluate
from midge.ops.common.node import Node, Value
from midge.steps import Block, Formula, Map, View

INDEX_TYPES = (INT32, INT64)


def moved_input(
    node: Node, tflm_types: Collection[DType], tflm_rank: int = limits.RANK.ceiling, index: int = 0
) -> Value:
    x = node.input(index, DATA_TYPES)
    _note_type(node, x, tflm_types)
    if len(x.shape) > tflm_rank:
        node.tflm("refuses", f"has data of rank {len(x.shape)}.", f"Reshape it to rank {tflm_rank} or less.")
    return x


def index_input(
    node: Node, index: int, role: str, count: int | None = None, tflm_types: Collection[DType] = (INT32,)
) -> Value:
    """Integers that tell an op what to move, such as indices or paddings."""
    value = node.input(index, dict.fromkeys((*INDEX_TYPES, *tflm_types)), role)
    _note_type(node, value, tflm_types)
    if count is not None and value.view.size != count:
        raise ModelError(f"needs {count} number{'s' * (count != 1)} for its {value}.")
    return value


def fixed_integers(
    node: Node, index: int, role: str, count: int | None = None, tflm_types: Collection[DType] = (INT32,)
) -> list[int]:
    """An input's integers, which must be known at load. TFLM folds nothing, so it needs constants."""
    value = index_input(node, index, role, count, tflm_types)
    note_if_computed(node, value)
    return integers(value)


def note_unless_rank(node: Node, value: Value, rank: int) -> None:
    if len(value.shape) != rank:
        node.tflm("refuses", f"has rank {len(value.shape)} for its {value}.", f"Give it rank {rank}.")


def integers(value: Value) -> list[int]:
    return value.constant().ravel().tolist() if value.view.size else []


def is_known(*values: Value) -> bool:
    return all(value.view.constant is not None or not value.view.size for value in values)


def scalar(value: Value) -> View:
    if value.view.size != 1:
        raise ModelError(f"needs one number for its {value}.")
    return value.view.reshape()


def entries(value: Value) -> list[View]:
    """A scalar view of each element."""
    flat = value.view.reshape(value.view.size)
    return [flat.at(0, index) for index in range(flat.size)]


def vector_of(name: str, numbers: Sequence[int], dtype: DType = INT32) -> View:
    return View.of(name, np.array(numbers, dtype.numpy))


def places_along(extent: int) -> Array:
    """0, 1, 2 and so on, from which a table for one axis is made."""
    if extent > limits.MAX_TABLED_EXTENT:
        raise ModelError(f"has an axis of {extent:,}, past the limit of {limits.MAX_TABLED_EXTENT:,}.")
    return np.arange(extent, dtype=np.int32)


def derived(name: str, inputs: Sequence[View], formula: Formula, steps: Block) -> View:
    """int32 values that follow from others: a constant if it can be, or else by one more of `steps`."""
    constants = [values for view in inputs if (values := view.constant) is not None]
    if len(constants) == len(inputs):
        return View.of(name, evaluate(formula, *np.broadcast_arrays(*constants)))
    result = View.new(name, INT32, np.broadcast_shapes(*(view.shape for view in inputs)))
    steps.append(Map(result, inputs, formula))
    return result


def aligned(table: View, axis: int, rank: int) -> View:
    """A vector, shaped to broadcast along one axis."""
    return table.reshape(table.size, *[1] * (rank - axis - 1))


def axis_within(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"has axis {axis}, out of range for rank {rank}.")
    return axis % rank


def note_if_computed(node: Node, value: Value) -> None:
    if value.tensor.data is None and value.view.size:
        node.tflm("refuses", f"has no constant for its {value.role}.", "Convert again with fixed shapes.")


def note_absence(node: Node, remedy: str) -> None:
    node.tflm("refuses", "is not among TFLM's ops.", remedy)


def _note_type(node: Node, value: Value, tflm_types: Collection[DType]) -> None:
    if value.dtype not in tflm_types:
        names = " or ".join(map(str, tflm_types))
        node.tflm("refuses", f"has {value.dtype} for its {value.role}.", f"Convert again to {names}.")
