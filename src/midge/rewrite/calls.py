"""Repairs around subgraphs: composites, loops that fill a sequence, and signatures."""

from dataclasses import replace

import numpy as np

from midge.formats.tflite.metadata import MODEL_METADATA
from midge.graph import Op, Tensor
from midge.lower.survey import reached_from
from midge.ops.control.splices import splices
from midge.rewrite.draft import Draft, rewired, writers
from midge.rewrite.patch import Patch, shape_operand

_COMPOSITE = "STABLEHLO_COMPOSITE"


def keep_signature(draft: Draft) -> bool:
    """TFLM runs only the first subgraph."""
    graph, main = draft.graph, draft.graph.subgraph_of(draft.signature)
    if draft.signature is None or draft.entries == [main]:
        return False
    graph.signatures = [each for each in graph.signatures if each.key == draft.signature]
    draft.keep_subgraphs([main, *sorted(reached_from(graph, main) - {main})])
    if main:  # it describes the subgraphs in their old order
        graph.metadata.pop(MODEL_METADATA, None)
    return True


def inline_composites(draft: Draft) -> bool:
    def inlined(op: Op) -> list[Op]:
        if op.kind != _COMPOSITE or draft.ancestors.get(op, op) not in draft.faulty:
            return [op]
        body = draft.graph.subgraphs[op.options.get("decomposition_subgraph_index", 0)]
        new = {tensor: replace(tensor) for tensor in body.tensors}
        new |= {inner: outer for inner, outer in zip(body.inputs, op.inputs, strict=True) if outer}
        unclaimed, copies = set(writers(body)), list[tuple[Tensor, Tensor]]()
        for inner, outer in zip(body.outputs, op.outputs, strict=True):
            if inner in unclaimed and inner.shape == outer.shape:
                new[inner] = outer
                unclaimed.remove(inner)
            else:
                copies.append((inner, outer))
        ops = [rewired(each, new) for each in body.ops]
        draft.ancestors |= {
            copy: draft.ancestors.get(old, old) for copy, old in zip(ops, body.ops, strict=True)
        }
        ops += [Op("RESHAPE", [new[inner], shape_operand(outer)], [outer]) for inner, outer in copies]
        return [each for copy in ops for each in inlined(copy)]

    for subgraph in draft.graph.subgraphs:
        subgraph.ops = [each for op in subgraph.ops for each in inlined(op)]
    return any(op.kind == _COMPOSITE for op in draft.faulty)


def update_in_place(draft: Draft) -> bool:
    """The slice before the item has the item's index for its first extent."""
    has_changed = False
    for subgraph in draft.graph.subgraphs:
        written, patches = writers(subgraph), {}
        for op in splices(subgraph):
            if op.kind == "CONCATENATION" and op in draft.faulty:
                head, patch = written[op.input(0)], Patch(op, draft.arithmetic)
                sequence, size = head.input(0), head.input(2)
                first_axis = patch.constant(np.eye(1, sequence.rank, dtype=size.dtype.numpy)[0])
                start = patch.add("MUL", patch.reshape(size, sequence.rank), first_axis)
                patches[op] = patch.finish(patch.add("DYNAMIC_UPDATE_SLICE", sequence, op.input(1), start))
        subgraph.ops = [new for op in subgraph.ops for new in patches.get(op, [op])]
        has_changed |= bool(patches)
    return has_changed
