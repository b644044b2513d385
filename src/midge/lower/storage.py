"""Findings on how a file stores its model: the schema allows more ways than TFLM's loader knows."""

from collections.abc import Iterator

from midge.arena import Request
from midge.dtypes import DATA_TYPES, INT2, RESOURCE, UINT4
from midge.formats.tflite.attachments import OFFLINE_PLAN
from midge.graph import Graph, Op, Subgraph, Tensor
from midge.lower.tflm_arena import Lives, offline_offsets
from midge.ops import definition
from midge.ops.common.findings import CONVERT_WITHOUT_SPARSITY
from midge.steps import Finding, Origin

_STORE_INSIDE = "Save it again with read_model and write_model of ai_edge_litert.tools.flatbuffer_utils."
_REMOVE_PLAN = f"Remove the metadata {OFFLINE_PLAN}."
_TFLM_TYPES = {dtype.name for dtype in (*DATA_TYPES, RESOURCE) if dtype not in (INT2, UINT4)}
_TFLM_TYPES |= {"bfloat16", "complex128", "float8_e4m3fn", "float8_e5m2"}
_RENAMING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_MOST_COMPARED = 256  # tensors alive at once, so that checking a plan takes linear time


def storage_findings(graph: Graph, main: int, found: list[Finding]) -> Iterator[Finding]:
    """`found` are the ops' own, which say more than these could of a type that TFLM lacks."""
    tensors = [tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors]
    if not any(finding.verdict == "refuses" for finding in found):
        for tensor in [each for each in tensors if each.dtype.name not in _TFLM_TYPES][:1]:
            cause = f"has a type that TFLM cannot load, {tensor.dtype}, for {tensor}."
            yield Finding(None, "refuses", cause, "Remove that tensor, or give it another type.")
    used = {each for subgraph in graph.subgraphs for each in _operands(subgraph)}
    if appended := [tensor for tensor in tensors if tensor.is_appended and tensor in used]:
        cause = (
            f"stores the data of {_first_of(appended)} behind the flatbuffer, where TFLM does not look. "
            "It runs on whatever its arena holds."
        )
        yield Finding(None, "wrong", cause, _STORE_INSIDE)
    if bare := [t for t in tensors if t.lacks_zero_point and t in used and not t.dtype.is_float]:
        cause = f"stores no zero point for {_first_of(bare)}, so TFLM takes the scale for 0."
        yield Finding(None, "wrong", cause, "Store a zero point of 0 with each scale.")
    written = (
        t for each in graph.subgraphs for t in (*each.inputs, *(t for op in each.ops for t in op.outputs))
    )
    if filled := [tensor for tensor in written if tensor.data is not None and not tensor.is_variable]:
        cause = (
            f"stores data for {_first_of(filled)}, so TFLM writes that into the model, which lies in flash."
        )
        yield Finding(None, "aborts", cause, "Store no data for inputs and for the outputs of ops.")
    for number, subgraph in enumerate(graph.subgraphs):
        for index, op in enumerate(subgraph.ops):
            yield from _op_findings(op, Origin(number, index, op.kind))
    if OFFLINE_PLAN in graph.metadata:
        yield from _plan_findings(graph, main)


def _operands(subgraph: Subgraph) -> Iterator[Tensor | None]:
    yield from subgraph.outputs
    for op in subgraph.ops:
        yield from (*op.inputs, *op.outputs)


def _first_of(tensors: list[Tensor]) -> str:
    return str(tensors[0]) + f" and {len(tensors) - 1:,} more" * (len(tensors) > 1)


def _op_findings(op: Op, origin: Origin) -> Iterator[Finding]:
    if op.kind != "DENSIFY" and any(tensor and tensor.is_sparse for tensor in op.inputs):
        yield Finding(
            origin, "wrong", "has sparse weights, which TFLM reads as dense.", CONVERT_WITHOUT_SPARSITY
        )
    facts = definition(op.kind)
    wanted = max(facts.min_inputs, min(facts.max_inputs or len(op.inputs), len(op.inputs)))
    if len(op.inputs) != wanted:
        cause = f"lists {len(op.inputs)} inputs, counting absent ones."
        yield Finding(origin, "refuses", cause, f"List exactly {wanted}.")
    if op.has_appended_options:
        cause = "has its options behind the flatbuffer, where TFLM does not look."
        yield Finding(origin, "wrong", cause, _STORE_INSIDE)
    if any(tensor.size for tensor in op.intermediates):
        cause = "lists intermediate tensors that are not empty."
        yield Finding(origin, "refuses", cause, "Give them the shape [0].")


def _plan_findings(graph: Graph, main: int) -> Iterator[Finding]:
    offsets = offline_offsets(graph)
    if offsets is None:
        yield Finding(None, "refuses", "has a memory plan for another number of tensors.", _REMOVE_PLAN)
    elif pair := _clash(graph, Lives(graph, main).tensors, offsets):
        cause = "has a memory plan in which {} overlaps {} while both are in use.".format(*pair)
        yield Finding(None, "wrong", cause, _REMOVE_PLAN)


def _clash(
    graph: Graph, lives: dict[Tensor, Request], offsets: dict[Tensor, int]
) -> tuple[Tensor, Tensor] | None:
    """A plan may let an op that only renames its input work in place."""
    ops = (op for subgraph in graph.subgraphs for op in subgraph.ops if op.kind in _RENAMING)
    in_place = {frozenset((*op.inputs[:1], *op.outputs)) for op in ops}
    placed = sorted((t for t in lives if t in offsets and lives[t].first >= 0), key=lambda t: lives[t].first)
    alive: list[Tensor] = []
    for tensor in placed:
        alive = [each for each in alive if each.is_variable or lives[each].last >= lives[tensor].first]
        for other in alive:
            lead = offsets[tensor] - offsets[other]
            if -tensor.nbytes < lead < other.nbytes and (lead or {tensor, other} not in in_place):
                return other, tensor
        alive = [*alive[-_MOST_COMPARED:], tensor]
    return None
