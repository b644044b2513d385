"""How the converter writes `sequence[i] = item` in a loop, as for a Keras layer that returns sequences.

It joins a SLICE of all before i, the item, and a SLICE of all after. The two slices change size on every
turn, so neither has a shape. The three ops are prepared as one update.
"""

from collections import Counter
from functools import partial

from midge.dtypes import INT64, NUMERIC_TYPES
from midge.errors import ModelError
from midge.graph import Op, Subgraph
from midge.ir import Expr
from midge.ops.common.checks import fail_if_any
from midge.ops.common.indices import INDEX_TYPES, entries, index_input
from midge.ops.common.node import Node, Prepare
from midge.steps import Block, Indexed, IndexedMap, copy


def splices(subgraph: Subgraph) -> dict[Op, Prepare]:
    """A `prepare` for each op that is part of one."""
    uses = Counter([*(tensor for op in subgraph.ops for tensor in op.inputs), *subgraph.outputs])
    slices = {
        op.outputs[0]: op
        for op in subgraph.ops
        if op.kind == "SLICE" and (len(op.inputs), len(op.outputs)) == (3, 1) and op.outputs[0].is_open
    }
    found: dict[Op, Prepare] = {}
    for op in subgraph.ops:
        if op.kind == "CONCATENATION" and len(op.inputs) == 3 and op.options.get("axis", 0) == 0:
            head, tail = (
                slices.get(tensor) if tensor and uses[tensor] == 1 else None for tensor in op.inputs[::2]
            )
            if head and tail and _surround_an_index(head, tail):
                found |= {head: _left_out, tail: _left_out, op: partial(_update, head, tail)}
    return found


def _surround_an_index(head: Op, tail: Op) -> bool:
    (source, zeros, size), (same, begin, rest) = head.inputs, tail.inputs
    if not (source is same and zeros and size and begin and rest):
        return False
    return (
        zeros.data is not None
        and rest.data is not None
        and bool((zeros.data == 0).all() and (rest.data == -1).all())
        and size.data is None
        and begin.data is None
    )


def _left_out(node: Node) -> Block:
    node.scope.write(node.output_tensor)
    return []


def _update(head: Op, tail: Op, node: Node) -> Block:
    before, after = (Node(op, node.scope, node.origin) for op in (head, tail))
    sequence = before.input(0, NUMERIC_TYPES, "sequence")
    item, rank = node.input(1, [sequence.dtype], "item"), len(sequence.shape)
    is_alike = (
        item.shape[1:] == sequence.shape[1:] and item.tensor.quantization == sequence.tensor.quantization
    )
    if not (is_alike and item.shape and rank and 0 < item.view.size <= sequence.view.size):
        raise ModelError(f"cannot put its {item} into its {sequence}.")
    size, begin = (
        index_input(before, 2, "size", rank, INDEX_TYPES),
        index_input(after, 1, "begin", rank, INDEX_TYPES),
    )
    node.tflm(
        "wrong",
        "joins slices whose sizes change as the model runs, and TFLM trusts those in the file.",
        "Give the recurrent layer unroll=True.",
    )
    length, room = item.shape[0], sequence.shape[0] - item.shape[0]

    def is_bad(*values: Expr) -> Expr:
        sizes, starts = ([value.to(INT64) for value in part] for part in (values[:rank], values[rank:]))
        bad = (sizes[0] < 0) | (sizes[0] > room) | starts[0].differs(sizes[0] + length)
        for size, start, extent in zip(sizes[1:], starts[1:], sequence.shape[1:], strict=True):
            bad |= (size.differs(-1) & size.differs(extent)) | start.differs(0)
        return bad

    output = node.output(sequence.shape, [sequence.dtype]).view
    place = output.region([0] * rank, item.shape)
    return [
        *fail_if_any(
            entries(size) + entries(begin), is_bad, f"was given an index out of range (use 0 to {room})."
        ),
        copy(output, sequence.view),
        IndexedMap(Indexed(place, entries(size)[:1], output.strides[:1]), [Indexed(item.view)]),
    ]
