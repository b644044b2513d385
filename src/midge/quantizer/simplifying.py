"""Rewrites a float network into ops that have integer kernels, with as few tensors to round as it can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, INT32
from midge.graph import Op, Tensor
from midge.quantizer.layers import Layer
from midge.quantizer.network import (
    ACTIVATION,
    Network,
    constant,
    is_activation,
    new_tensor,
    shape_of,
    values_of,
)

Changes = Mapping[Op, Sequence[Op]]

_TAKING_ACTIVATIONS = {
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "TRANSPOSE_CONV",
    "ADD",
    "SUB",
    "MUL",
}
_RECTIFIERS = {"RELU", "RELU6", "RELU_N1_TO_1"}


def simplify(network: Network) -> Network:
    for rule in (_compose, _fold_into_layer, _fuse_rectifier, _guard_root):
        while changes := _apply(rule, network):
            network = network.replacing(changes)
    return network


def _apply(rule: Callable[[Network, Op], Changes | None], network: Network) -> Changes:
    """All the rule's changes that touch no op twice."""
    changes: dict[Op, Sequence[Op]] = {}
    for op in network.ops:
        if (more := rule(network, op)) and changes.keys().isdisjoint(more):
            changes |= more
    return changes


def _compose(network: Network, op: Op) -> Changes | None:
    ops = list(_composition(network, op)) if op.outputs and op.outputs[0].dtype is FLOAT32 else []
    return {op: ops} if ops else None


def _composition(network: Network, op: Op) -> Iterator[Op]:
    """Other ops for one that TFLM has only in float, or with worse scales. Nothing for the rest."""
    x, y, output = op.input(0), op.input(1), op.outputs[0]
    activation = {ACTIVATION: op.options.get(ACTIVATION, "NONE")}

    def like(tensor: Tensor, name: str) -> Tensor:
        return new_tensor(f"{output.name}/{name}", tensor.shape)

    match op.kind:
        case "NEG":
            yield Op("MUL", [x, constant("minus_one", -1)], [output])
        case "SQUARE":
            yield Op("MUL", [x, x], [output])
        case "POW" if y.data is not None and x.shape == output.shape and (y.data == 2).all():
            yield Op("MUL", [x, x], [output])
        case "POW" if y.data is not None and x.shape == output.shape and (y.data == 3).all():
            yield Op("MUL", [x, x], [square := like(x, "square")])
            yield Op("MUL", [square, x], [output])
        case "DIV" if y.data is not None and y.data.all():
            yield Op("MUL", [x, constant(y.name, 1 / values_of(y))], [output], activation)
        case "DIV" if (root := network.writers.get(y)) and root.kind == "SQRT":
            yield Op("RSQRT", root.inputs, [inverse := like(y, "inverse")])
            yield Op("MUL", [x, inverse], [output], activation)
        case "AVERAGE_POOL_2D" if _is_global(op):  # a pool keeps its input's scale, which is far too coarse
            yield Op("MEAN", [x, constant("axes", [1, 2], INT32)], [output], {"keep_dims": True})
        case "ADD_N" if len(op.inputs) > 1:
            totals = [x, *(like(x, f"sum{count}") for count in range(2, len(op.inputs))), output]
            for total, term, following in zip(totals, op.inputs[1:], totals[1:], strict=False):
                yield Op("ADD", [total, term], [following])
        case "BATCH_MATMUL" if y.data is not None and y.size == np.prod(y.shape[-2:]) and x.rank >= y.rank:
            if not op.options.get("adj_x"):  # as a dense layer, it gets a scale for each channel
                matrix = values_of(y).reshape(y.shape[-2:])
                weights = constant(y.name, matrix if op.options.get("adj_y") else matrix.T.copy())
                yield Op("FULLY_CONNECTED", [x, weights], [output], {"keep_num_dims": True})


def _is_global(pool: Op) -> bool:
    window = pool.options["filter_height"], pool.options["filter_width"]
    is_whole = pool.input(0).shape[1:3] == window and pool.outputs[0].shape[1:3] == (1, 1)
    return is_whole and _activation(pool) == "NONE"


def _fold_into_layer(network: Network, op: Op) -> Changes | None:
    """A layer takes in the factor or the offset for each channel that follows it, even past a RESHAPE."""
    if op.kind not in ("ADD", "MUL") or is_activation(op.input(0)) == is_activation(op.input(1)):
        return None
    x, given = op.inputs if is_activation(op.input(0)) else op.inputs[::-1]
    assert x and given
    reshapes: list[Op] = []
    while (writer := network.writers.get(x)) and network.sole_reader(x) and writer.kind == "RESHAPE":
        x, reshapes = writer.input(0), [writer, *reshapes]
    layer, output = Layer.of(writer), op.outputs[0]
    if not (layer and network.sole_reader(x) and _activation(layer.op) == "NONE" and x.size == output.size):
        return None
    rows = np.broadcast_to(values_of(given), output.shape).reshape(-1, x.shape[-1])
    if (rows != rows[0]).any() or (op.kind == "MUL" and len(network.readers[layer.weights]) > 1):
        return None
    scaled = layer.scaled(outputs=rows[0]) if op.kind == "MUL" else layer.scaled(offset=rows[0])
    scaled.options = {**scaled.options, ACTIVATION: _activation(op)}
    ops = (
        [scaled, Op("RESHAPE", [x, shape_of(output)], [output])]
        if x.shape != output.shape
        else [replace(scaled, outputs=[output])]
    )
    return dict.fromkeys([layer.op, *reshapes], ()) | {op: ops}


def _fuse_rectifier(network: Network, op: Op) -> Changes | None:
    writer = network.writers.get(op.input(0))
    if op.kind not in _RECTIFIERS or not writer or not _takes_activation(network, writer):
        return None
    return {
        writer: [],
        op: [replace(writer, outputs=op.outputs, options={**writer.options, ACTIVATION: op.kind})],
    }


def _guard_root(network: Network, op: Op) -> Changes | None:
    """Rounding can take a variance below 0, on which TFLM's RSQRT ends the inference."""
    x = op.input(0)
    writer = network.writers.get(x)
    if op.kind != "RSQRT" or (writer and "RELU" in (writer.kind, _activation(writer))):
        return None
    if writer and _takes_activation(network, writer):
        return {writer: [replace(writer, options={**writer.options, ACTIVATION: "RELU"})]}
    guarded = new_tensor(f"{x.name}/positive", x.shape)
    return {op: [Op("RELU", [x], [guarded]), replace(op, inputs=[guarded])]}


def _takes_activation(network: Network, op: Op) -> bool:
    is_free = op.kind in _TAKING_ACTIVATIONS and _activation(op) == "NONE"
    return is_free and network.sole_reader(op.outputs[0]) is not None


def _activation(op: Op) -> str:
    return str(op.options.get(ACTIVATION, "NONE"))
