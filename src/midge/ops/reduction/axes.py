"""Axes that an op takes from a tensor.

Where that tensor is known only at run time, a step is prepared for each value that would fit the
output's shape, and a Switch picks among them.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from midge import limits
from midge.dtypes import INT32, DType, Shape
from midge.errors import ModelError
from midge.ir import Expr, clamp, select
from midge.ops.common.node import Node, Value
from midge.steps import Block, Combine, Fail, Map, Reduce, Step, Switch, View


def over_axis(
    node: Node, x: Value, step: Callable[[int], Step], types: Collection[DType] = (INT32,)
) -> Block:
    """The steps of an op whose second input is one axis, which may be known only at run time."""
    axis, rank = node.input(1, types, "axis"), len(x.shape)
    if axis.view.size != 1:
        raise ModelError(f"needs exactly one number for its {axis}.")
    if axis.view.constant is not None:
        return [step(_normalised(axis.constant().item(), x))]
    selector = View.new("axis", axis.dtype, ())
    return [
        Map(selector, [axis.view.reshape()], lambda value: select(value < 0, value + rank, value)),
        Switch(
            selector,
            {index: [step(index)] for index in range(rank)},
            [Fail(f"was given an axis {_out_of_range(x)}.")],
        ),
    ]


def over_axes(node: Node, x: Value, step: Callable[[Value, Value, Shape], Step]) -> Block:
    """The steps of a reduction, whose second input lists axes in any order, perhaps with repeats."""
    listed = node.input(1, [INT32], "axes")
    if not x.shape:  # a scalar's axes are never looked at
        return [step(x, node.output((), [x.dtype]), ())]
    if listed.view.constant is None and listed.view.size:
        return _over_run_time_axes(node, x, listed.view, step)
    values = listed.constant().ravel().tolist() if listed.view.size else []
    axes = tuple(sorted({_normalised(axis, x) for axis in values}))
    if node.option("keep_dims", False):
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    else:
        shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    return [step(x, node.output(shape, [x.dtype]), axes)]


def _over_run_time_axes(
    node: Node, x: Value, listed: View, step: Callable[[Value, Value, Shape], Step]
) -> Block:
    output, rank = node.output(node.declared_shape, [x.dtype]), len(x.shape)
    # Reducing an axis of one element changes nothing, so it is left out.
    telling = [axis for axis in range(rank) if x.shape[axis] != 1]
    choices = {axes: step(x, output, axes) for axes in _fitting(x, output)}
    cause = f"was given an axis {_out_of_range(x)}, or axes that do not give shape {list(output.shape)}."
    return among_axes(listed, telling, rank, choices, cause)


def among_axes(
    listed: View, telling: Iterable[int], rank: int, choices: Mapping[Shape, Step], cause: str
) -> Block:
    """Run the step for the set of axes that is listed. Only those in `telling` count."""
    if len(choices) > limits.MAX_AXIS_CHOICES:
        raise ModelError(f"has {len(choices):,} choices for its axes. Convert again with constant axes.")
    invalid = 1 << rank
    kept = _mask(telling) | invalid

    def bit(axis: Expr) -> Expr:
        index = clamp(select(axis < 0, axis + rank, axis), 0, rank)
        return select(axis < -rank, invalid, 1 << index) & kept

    selector = View.new("axes", INT32, ())
    return [
        Reduce(selector, [listed.reshape(listed.size)], (0,), Combine.OR, bit),
        Switch(selector, {_mask(axes): [step] for axes, step in choices.items()}, [Fail(cause)]),
    ]


def _fitting(x: Value, output: Value) -> Iterator[Shape]:
    telling = [axis for axis, extent in enumerate(x.shape) if extent != 1]
    wanted = [extent for extent in output.shape if extent != 1]
    for kept in itertools.combinations(telling, len(wanted)):
        if [x.shape[axis] for axis in kept] == wanted:
            yield tuple(axis for axis in telling if axis not in kept)


def _mask(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in axes)


def _normalised(axis: int, x: Value) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise ModelError(f"has axis {axis}, {_out_of_range(x)}.")
    return axis % len(x.shape)


def _out_of_range(x: Value) -> str:
    rank = len(x.shape)
    return f"out of range for shape {list(x.shape)} (use {-rank} to {rank - 1})"
