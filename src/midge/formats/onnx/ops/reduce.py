"""Reductions, global pools, ArgMax and CumSum."""

import functools
from collections.abc import Callable, Collection

from midge.dtypes import BOOL, FLOAT32, INT32
from midge.formats.onnx.layout import permuted
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.elementwise import absolute
from midge.formats.onnx.ops.movement import resized, sliced, split
from midge.formats.onnx.value import Value


def reduced(kind: str, x: Value, axes: Collection[int]) -> Value:
    """The axes stay, with one element each."""
    if not (axes := {x.axis(axis) for axis in axes if x.shape[axis] != 1}):
        return x
    if x.dtype is BOOL:
        return reduced(kind, x.cast(FLOAT32), axes).cast(BOOL)
    order = x.order
    shape = permuted(resized(x, dict.fromkeys(axes, 1)), order)
    output = x.net.emit(kind, [x.laid(order), sorted(map(order.index, axes))], shape, keep_dims=True)
    return Value.of(x.net, output, order)


def _log_sum_exp(x: Value, axes: Collection[int]) -> Value:
    largest = reduced("REDUCE_MAX", x, axes)
    return reduced("SUM", (x - largest).apply("EXP"), axes).apply("LOG") + largest


def _product(x: Value, axes: Collection[int]) -> Value:
    """TFLM has no REDUCE_PROD, so halves are multiplied until one element is left."""
    for axis in axes:
        odd: list[Value] = []
        while (extent := x.shape[axis]) > 1:
            a, b, *rest = split(x, axis, [extent // 2, extent // 2, *[1] * (extent % 2)])
            x, odd = a * b, odd + rest
        x = functools.reduce(Value.__mul__, odd, x)
    return x


_REDUCTIONS: dict[str, Callable[[Value, Collection[int]], Value]] = {
    "ReduceL1": lambda x, axes: reduced("SUM", absolute(x), axes),
    "ReduceL2": lambda x, axes: reduced("SUM", x * x, axes).apply("SQRT"),
    "ReduceLogSum": lambda x, axes: reduced("SUM", x, axes).apply("LOG"),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": functools.partial(reduced, "REDUCE_MAX"),
    "ReduceMean": functools.partial(reduced, "MEAN"),
    "ReduceMin": functools.partial(reduced, "REDUCE_MIN"),
    "ReduceProd": _product,
    "ReduceSum": functools.partial(reduced, "SUM"),
    "ReduceSumSquare": lambda x, axes: reduced("SUM", x * x, axes),
}


def reduction(node: Node) -> Value:
    axes = node.setting("axes") or ([] if node.setting("noop_with_empty_axes") else range(node[0].rank))
    return _REDUCTIONS[node.kind](node[0], axes).reshape(*node.shape)


def arg_extreme(node: Node) -> Value:
    x, axis = node[0], node[0].axis(node.setting("axis"))
    last = x.shape[axis] - 1
    if takes_last := node.setting("select_last_index"):
        x = sliced(x, {axis: range(last, -1, -1)})
    # TFLM cannot transpose integers, so the other axes take ONNX's order now.
    order = [other for other in range(x.rank) if other != axis]
    shape = permuted(x.shape, order)
    order.insert(x.order.index(axis), axis)
    kind, inputs = (
        node.kind.replace("Arg", "ARG_").upper(),
        [x.laid(order), x.net.constant([order.index(axis)])],
    )
    found = Value.of(x.net, x.net.emit(kind, inputs, shape, INT32, output_type="INT32"))
    return (found.like(last) - found if takes_last else found).reshape(*node.shape)


def cumulative_sum(node: Node) -> Value:
    x, order = node[0], node[0].order
    place = order.index(x.axis(int(node[1].data.item())))
    options = {name: bool(node.setting(name)) for name in ("exclusive", "reverse")}
    return Value.of(
        x.net,
        x.net.emit("CUMSUM", [x.laid(order), place], permuted(x.shape, order), None, None, **options),
        order,
    )


OPS: dict[str, Handler] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    "ArgMax": arg_extreme,
    "ArgMin": arg_extreme,
    "CumSum": cumulative_sum,
    "GlobalAveragePool": lambda node: reduced("MEAN", node[0], range(2, node[0].rank)),
    "GlobalMaxPool": lambda node: reduced("REDUCE_MAX", node[0], range(2, node[0].rank)),
}
