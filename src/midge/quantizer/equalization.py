"""Cross-layer equalization: scales each channel of an activation so that all fill the one range that it has.

A layer's output channel can be divided by any factor if the next layer's weights are multiplied by it, and
the ops between commute with scaling. Both layers have a scale for each output channel, so the first loses
nothing, and nor does the second if it is depthwise.

Hard-swish and swish do not commute. Each is x * gate(x), so with `gates` the gate gets a 1x1 depthwise layer
of its own, which undoes the scaling.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from midge.dtypes import Array
from midge.graph import Op, Tensor
from midge.quantizer.extents import Extent, Extents
from midge.quantizer.layers import Layer
from midge.quantizer.network import (
    ACTIVATION,
    Network,
    activations_of,
    constant,
    new_tensor,
    values_of,
    with_inputs,
)
from midge.quantizer.partition import Group, partition

# The share of the way to equal ranges, as an exponent. Less than all leaves room for values that the
# samples lacked, and keeps the weights of a dense reader from becoming uneven in their turn.
_STRENGTH, _DEPTHWISE_STRENGTH = 0.5, 0.8
_LEAST_FACTOR = 1e-3
_LEAST_GAIN, _LEAST_GATED_GAIN = 1.2, 2  # in the power of the rounding error
_LEAST_VALUES = 32  # that the samples gave of each channel

_KEEPING_CHANNELS = {
    *("RELU", "LEAKY_RELU", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "PAD", "MIRROR_PAD", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
}
_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"}


def equalize(network: Network, extents: Extents, runs: int, gates: bool) -> Network:
    """The same function, to within float's rounding. The network itself, if no channel is worth scaling."""
    gated = {x: op for op in network.ops if gates and (x := _gated_input(network, op))}
    carried = {op: [op.input(0)] if op in gated.values() else _carried(op) for op in network.ops}
    products = {op for op, inputs in carried.items() if op.kind == "MUL" and len(inputs) == 2}
    passing = (op for op in network.ops if carried[op] and op not in products and op.kind != "LOGISTIC")
    groups = partition(network.activations, ([*carried[op], *op.outputs] for op in passing))

    free: set[Group] = set()
    for group in reversed(dict.fromkeys(groups.values())):
        writers = [network.writers.get(tensor) for tensor in group]
        sources = [op for op in writers if op is None or op in products or not carried[op]]
        onward = [groups[op.outputs[0]] for x in group for op in network.readers[x] if op in products]
        # A product's factors are those of its inputs multiplied, so it cannot agree with another source.
        is_settled = products.isdisjoint(sources) or len(sources) == 1
        if is_settled and free.issuperset(onward) and all(_is_free(network, x, carried) for x in group):
            free.add(group)

    factors: dict[Tensor, Array] = {}
    for group in filter(free.__contains__, dict.fromkeys(groups.values())):
        if (writer := network.writers[group[0]]) in products:
            given = [factors[tensor] for tensor in carried[writer] if tensor in factors]
            found = np.prod(given, axis=0) if given else None
        else:
            least_gain = _LEAST_GATED_GAIN if gated.keys() & group else _LEAST_GAIN
            found = _factors(network, extents, group, runs, least_gain)
        factors |= {} if found is None else dict.fromkeys(group, found)
    if not factors:
        return network
    return network.replacing({op: list(_scaled(network, op, factors)) for op in network.ops})


def _gated_input(network: Network, op: Op) -> Tensor | None:
    """The input of a hard-swish, or of the LOGISTIC in a swish, if it is an image straight from a layer."""
    x = op.input(0)
    if op.kind == "LOGISTIC":
        product = network.sole_reader(op.outputs[0])
        is_gate = product is not None and product.kind == "MUL" and x in product.inputs
    else:
        is_gate = op.kind == "HARD_SWISH" and network.sole_reader(x) is op
    layer = Layer.of(network.writers.get(x))
    return (
        x
        if is_gate and x.rank == 4 and layer and layer.op.options.get(ACTIVATION, "NONE") == "NONE"
        else None
    )


def _carried(op: Op) -> list[Tensor]:
    """The inputs whose factors an op passes on to its output."""
    inputs, outputs = activations_of(op.inputs), activations_of(op.outputs)
    if not inputs or len(outputs) != 1 or op.options.get(ACTIVATION, "NONE") not in ("NONE", "RELU"):
        return []
    output = outputs[0]
    if op.kind == "MUL":
        inputs = [tensor for tensor in inputs if tensor.extent(-1) > 1]
    elif op.kind in _REDUCTIONS:
        axes = op.input(1).data
        inputs = inputs if axes is not None and (axes % inputs[0].rank != inputs[0].rank - 1).all() else []
    elif op.kind not in {"ADD", "SUB", *_KEEPING_CHANNELS}:
        return []
    return inputs if all(tensor.extent(-1) == output.extent(-1) > 1 for tensor in inputs) else []


def _is_free(network: Network, tensor: Tensor, carried: dict[Op, list[Tensor]]) -> bool:
    """Whether the op that writes a tensor can divide its channels, and all that read it can undo that."""

    def is_adjustable(op: Op) -> bool:
        layer = Layer.of(op)
        return layer is not None and len(network.readers[layer.weights]) == 1

    def undoes(op: Op) -> bool:
        return tensor in carried[op] or (is_adjustable(op) and Layer(op).input_channels == tensor.extent(-1))

    writer = network.writers.get(tensor)
    if writer is None or tensor in network.outputs or writer.kind == "LOGISTIC":
        return False
    scales = is_adjustable(writer) and writer.options.get(ACTIVATION, "NONE") in ("NONE", "RELU", "RELU6")
    return (scales or bool(carried[writer])) and all(map(undoes, network.readers[tensor]))


def _factors(network: Network, extents: Extents, group: Group, runs: int, least_gain: float) -> Array | None:
    """What to divide each channel by, at most 1. None if that would gain too little."""
    channels, size = group[0].extent(-1), group[0].size
    if channels < 2 or runs * size < _LEAST_VALUES * channels:
        return None
    readers = [layer for tensor in group for op in network.readers[tensor] if (layer := Layer.of(op))]
    is_dense = any(not layer.is_depthwise and layer.input.size * 4 >= size for layer in readers)
    strength = _STRENGTH if is_dense else _DEPTHWISE_STRENGTH
    shares = np.max([_shares(extents.visible(tensor)) for tensor in group if tensor.size * 4 >= size], axis=0)
    factors = np.maximum(shares, _LEAST_FACTOR) ** strength
    for tensor in group:
        if network.writers[tensor].options.get(ACTIVATION) == "RELU6":  # no channel may clamp sooner
            factors = np.maximum(factors, extents.seen[tensor].high / 6)
    return factors if np.mean(factors**2) * least_gain < 1 else None


def _shares(extent: Extent) -> Array:
    """How much of a tensor's range each channel needs, with the zero point wherever suits them best."""
    below = np.linspace(0.01, 0.99, 50)[:, None]  # the share of the range that lies below 0
    needs = np.maximum(-extent.low.clip(max=0) / below, extent.high.clip(0) / (1 - below))
    best = needs[np.argmin(np.log(needs + 1e-30).sum(1))]
    return np.asarray(best / best.max() if best.max() > 0 else np.ones_like(best))


def _scaled(network: Network, op: Op, factors: dict[Tensor, Array]) -> Iterator[Op]:
    output = op.outputs[0] if op.outputs else None
    if layer := Layer.of(op):
        reader = network.sole_reader(layer.output)
        # A hard-swish's gate runs from 0 to 6, not to 1, and its input makes up for that.
        sixth = 1 / 6 if layer.output in factors and reader and reader.kind == "HARD_SWISH" else 1
        is_changed = layer.input in factors or layer.output in factors
        yield (
            layer.scaled(factors.get(layer.input, 1), sixth / factors.get(layer.output, 1))
            if is_changed
            else op
        )
    elif op.kind == "HARD_SWISH" and (x := op.input(0)) in factors:
        yield (gate := _scaling_layer(x, 6 * factors[x], 3, "RELU6"))
        yield Op("MUL", [x, *gate.outputs], op.outputs)
    elif op.kind == "LOGISTIC" and (x := op.input(0)) in factors:
        yield (restored := _scaling_layer(x, factors[x], 0, "NONE"))
        yield replace(op, inputs=restored.outputs)
    elif op.kind in ("ADD", "SUB") and output in factors:
        terms = {at: tensor for at, tensor in enumerate(op.inputs) if tensor and tensor.data is not None}
        yield with_inputs(
            op, {at: constant(t.name, values_of(t) / factors[output]) for at, t in terms.items()}
        )
    else:
        yield op


def _scaling_layer(x: Tensor, slopes: Array, offset: float, activation: str) -> Op:
    name = f"{x.name}/gate"
    operands = [x, constant(name, slopes.reshape(1, 1, 1, -1)), constant(name, np.full(len(slopes), offset))]
    options = {
        "padding": "VALID",
        "stride_h": 1,
        "stride_w": 1,
        "depth_multiplier": 1,
        ACTIVATION: activation,
    }
    return Op("DEPTHWISE_CONV_2D", operands, [new_tensor(name, x.shape)], options)
