"""Parts an output that joins unlike quantities, such as a detector's boxes and scores.

Under one int8 scale, boxes of 0 to 640 would leave scores of 0 to 1 no step at all.
"""

from dataclasses import replace

from midge.graph import Op, Tensor
from midge.quantizer.extents import Extents
from midge.quantizer.network import Network, is_activation, new_tensor, shape_of, values_of

_MOST_UNLIKE = 8  # the ratio of two ranges that may share a scale, which costs the smaller three bits


def split_outputs(network: Network, extents: Extents) -> tuple[Network, dict[Tensor, list[Tensor]]]:
    """The network with those outputs in parts, and the parts of each."""
    ops, parts = list(network.ops), dict[Tensor, list[Tensor]]()
    state = {network.outputs[source] for source in network.feedback.values()}
    for output in filter(is_activation, network.outputs):
        found = _parts(network, extents, output, ops)
        if len(found) > 1 and output not in state:
            parts[output] = [new_tensor(f"{output.name}_{at}", part.shape) for at, part in enumerate(found)]
            ops += [
                Op("RESHAPE", [old, shape_of(new)], [new])
                for old, new in zip(found, parts[output], strict=True)
            ]
    if not parts:
        return network, parts
    outputs = [part for output in network.outputs for part in parts.get(output, [output])]
    feedback = {to: outputs.index(network.outputs[source]) for to, source in network.feedback.items()}
    return replace(network, ops=ops, outputs=outputs, feedback=feedback).replacing({}), parts


def _parts(network: Network, extents: Extents, tensor: Tensor, ops: list[Op]) -> list[Tensor]:
    """The unlike tensors that were joined into this one. Ops that they need are appended to `ops`."""
    op = network.writers.get(tensor)
    if op and op.kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"):
        parts = _parts(network, extents, op.input(0), ops)
        if len(parts) == 1:
            return [tensor]
        if op.kind != "TRANSPOSE" or op.input(1).data is None or any(p.rank != tensor.rank for p in parts):
            return parts
        moved = [new_tensor(p.name, tuple(p.shape[axis] for axis in values_of(op.input(1)))) for p in parts]
        ops += [
            replace(op, inputs=[old, op.input(1)], outputs=[new])
            for old, new in zip(parts, moved, strict=True)
        ]
        return moved
    if not op or op.kind != "CONCATENATION" or not all(map(is_activation, op.inputs)):
        return [tensor]
    inputs = list(filter(None, op.inputs))
    parts = [part for each in inputs for part in _parts(network, extents, each, ops)]
    widths = [width for each in inputs if (width := _width(network, extents, each))] or [1]
    return parts if len(parts) > len(inputs) or max(widths) > _MOST_UNLIKE * min(widths) else [tensor]


def _width(network: Network, extents: Extents, tensor: Tensor) -> float:
    """Scores span 0 to 1, even if the samples held nothing to find."""
    op = network.writers.get(tensor)
    return 1 if op and op.kind in ("LOGISTIC", "SOFTMAX") else extents.seen[tensor].span.width
