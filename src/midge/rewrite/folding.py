"""Works out now what does not depend on the model's inputs. TFLM folds nothing itself."""

from contextlib import suppress
from dataclasses import replace

from midge.dtypes import BOOL, INT32, INT64
from midge.errors import ModelError, RunError
from midge.graph import Op, Subgraph, Tensor
from midge.rewrite.draft import Draft, is_pure
from midge.rewrite.patch import evaluate, shape_operand

_SMALL = 2**16  # elements. An op that makes more of less stays an op, so that the file cannot swell


def fold_shapes(draft: Draft) -> bool:
    """All integer arithmetic on shapes goes, once a finding depends on any of it."""
    has_changed = False
    for subgraph in draft.graph.subgraphs:
        ops = {op for op in _foldable(subgraph) if all(t.dtype in (INT32, INT64, BOOL) for t in op.outputs)}
        results = {tensor for op in ops for tensor in op.outputs}
        if any(results.intersection((*op.inputs, *op.outputs)) for op in subgraph.ops if op in draft.faulty):
            has_changed |= _fold(draft, subgraph, ops)
    return has_changed


def fold_constants(draft: Draft) -> bool:
    """As for float16, sparse and weight-only storage, which the file expands with an op."""
    return sum(_fold(draft, each, draft.faulty) for each in draft.graph.subgraphs) > 0


def _foldable(subgraph: Subgraph) -> list[Op]:
    known, ops = {tensor for tensor in subgraph.tensors if tensor.data is not None}, []
    for op in filter(is_pure, subgraph.ops):
        inputs = list(filter(None, op.inputs))
        is_small = sum(t.size for t in op.outputs) <= max(_SMALL, sum(t.size for t in inputs))
        if op.kind in ("SHAPE", "RANK") or (is_small and known.issuperset(inputs)):
            known.update(op.outputs)
            ops.append(op)
    return ops


def _fold(draft: Draft, subgraph: Subgraph, wanted: set[Op]) -> bool:
    """Fold those of `wanted` that can be, and the ops that they need."""
    chosen, needed = list[Op](), set[Tensor | None]()
    for op in reversed(_foldable(subgraph)):
        if op in wanted or needed.intersection(op.outputs):
            chosen.append(op)
            needed.update(() if op.kind in ("SHAPE", "RANK") else op.inputs)
    copies: dict[Op, list[Op]] = {}
    with suppress(ModelError, RunError):  # as for an index out of range, in a branch that never runs
        for op in reversed(chosen):
            results, copies[op] = evaluate(op, draft.arithmetic), []
            for tensor, values in zip(op.outputs, results, strict=True):
                tensor.data = values
    for op, ops in copies.items():
        for tensor in set(op.outputs).intersection(subgraph.outputs):  # an output needs an op to write it
            ops.append(Op("RESHAPE", [replace(tensor), shape_operand(tensor)], [tensor]))
            tensor.data = None
    subgraph.ops = [new for op in subgraph.ops for new in copies.get(op, [op])]
    return bool(copies)
