"""Repairs of how a file stores its model. They change no op's arithmetic."""

from midge.formats.tflite.attachments import OFFLINE_PLAN
from midge.lower.storage import storage_findings
from midge.ops import definition
from midge.rewrite.draft import Draft


def keep_shapes(draft: Draft) -> bool:
    """Examining the draft has put the shapes right already."""
    was_resized, draft.graph.is_resized = draft.graph.is_resized, False
    return was_resized or draft.has_new_shapes


def store_plainly(draft: Draft) -> bool:
    graph = draft.graph
    found = list(storage_findings(graph, 0, []))
    if any(OFFLINE_PLAN in finding.remedy for finding in found):
        del graph.metadata[OFFLINE_PLAN]
    for subgraph in graph.subgraphs if found else []:
        for tensor in subgraph.tensors:
            tensor.is_appended = tensor.is_sparse = tensor.lacks_zero_point = False
        for tensor in (*subgraph.inputs, *(tensor for op in subgraph.ops for tensor in op.outputs)):
            tensor.data = tensor.data if tensor.is_variable else None
        for op in subgraph.ops:
            facts = definition(op.kind)
            op.has_appended_options = False
            op.inputs = [*op.inputs[: facts.max_inputs], *[None] * (facts.min_inputs - len(op.inputs))]
            for tensor in op.intermediates:  # they only carry scales
                tensor.shape = (0,)
    return bool(found)


def finish(draft: Draft, has_changed: bool) -> None:
    """Number the tensors. New ops and constants suit today's shapes alone, so none stays open."""
    unsettled = {op for op in draft.faulty if op.kind == "CONCATENATION"}  # perhaps of open slices
    for subgraph in draft.graph.subgraphs:
        for index, tensor in enumerate(subgraph.tensors):
            tensor.index = index
        if has_changed and unsettled.isdisjoint(subgraph.ops):
            for tensor in subgraph.tensors:
                tensor.shape_signature = None
