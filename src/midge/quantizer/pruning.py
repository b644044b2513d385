"""Drops the terms of sums that even 16 bits would round to nothing, and the ops that compute them.

Keras's layer normalization, for one, takes away the mean of values that it has just centred. That is only
float's rounding error, and no integer kernel takes the scale that it would get.
"""

from midge.graph import Op, Tensor
from midge.quantizer.extents import Extents
from midge.quantizer.network import ACTIVATION, Network, is_activation, shape_of

_NEGLIGIBLE = 2**-24  # of the other term's range


def prune(network: Network, extents: Extents) -> Network:
    """The network itself, if it has no such term."""
    changes = {op: [_passing(op, kept)] for op in network.ops if (kept := _only_term(op, extents))}
    return network.replacing(changes) if changes else network


def _only_term(op: Op, extents: Extents) -> Tensor | None:
    if op.kind not in ("ADD", "SUB") or not all(map(is_activation, op.inputs)):
        return None
    a, b = op.input(0), op.input(1)
    for kept, other in [(a, b), (b, a)][: 1 + (op.kind == "ADD")]:
        # A term that was exactly 0, such as a mask, may be more on other samples.
        is_noise = 0 < extents.seen[other].span.width < _NEGLIGIBLE * extents.seen[kept].span.width
        if is_noise and kept.shape == op.outputs[0].shape:
            return kept
    return None


def _passing(op: Op, term: Tensor) -> Op:
    if (activation := op.options.get(ACTIVATION, "NONE")) != "NONE":
        return Op(activation, [term], op.outputs)
    return Op("RESHAPE", [term, shape_of(term)], op.outputs)
