"""Tries each rewrite in turn, and keeps track of which one cured each finding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from midge.errors import ModelError, RunError
from midge.fixedpoint.scales import Arithmetic
from midge.formats.tflite.attachments import structure_hash
from midge.formats.tflite.versions import raise_versions
from midge.graph import Graph, Op
from midge.ops.common.node import Prepare
from midge.rewrite import calls, compositions, dilation, folding, joins, layers, spectra, storage, types
from midge.rewrite.draft import Draft, Fault
from midge.rewrite.patch import Patch, Results, prepare_alone
from midge.steps import Finding

_DEEPEST = 4  # rewrites of the ops that a rewrite has made


@dataclass(frozen=True)
class Repair:
    name: str
    action: str  # a phrase that can follow "midge convert"
    exact: bool  # whether every result keeps its bits


@dataclass(frozen=True)
class Repaired:
    graph: Graph
    repairs: tuple[Repair, ...]
    cures: dict[Finding, Repair]  # of the findings in the graph as it was


@dataclass(frozen=True)
class GraphRewrite:
    """`apply` changes the draft, and says whether it has."""

    name: str
    action: str
    apply: Callable[[Draft], bool]
    exact: bool = True


@dataclass(frozen=True)
class OpRewrite:
    """`replace` is tried on each op with a finding. Its patch counts only if it ends up with none."""

    name: str
    action: str
    replace: Callable[[Patch, Op], Results]
    also: tuple[str, ...] = ()  # kinds of op that need no finding, where others have taken this rewrite


_SIGNATURE = GraphRewrite("signature", "keeps the chosen signature alone", calls.keep_signature)
# In the order in which they are tried: of two that cure an op, the better comes first.
REWRITES = (
    GraphRewrite("shapes", "writes the shape that follows for each tensor", storage.keep_shapes),
    GraphRewrite("storage", "stores the model in the way that TFLM reads", storage.store_plainly),
    GraphRewrite("composites", "puts each composite's ops in its place", calls.inline_composites),
    GraphRewrite("splices", "updates a loop's sequence with DYNAMIC_UPDATE_SLICE", calls.update_in_place),
    GraphRewrite("shape-ops", "works out the arithmetic on shapes", folding.fold_shapes),
    GraphRewrite("constants", "stores the results of ops on constants", folding.fold_constants),
    GraphRewrite("dilation", "dilates the convolution inside a space-to-batch", dilation.dilate),
    GraphRewrite("spectra", "takes spectra with SignalRfft, which LiteRT lacks", spectra.use_rfft, False),
    OpRewrite("operands", "gives constants and options the form that TFLM takes", layers.plain_operands),
    GraphRewrite(
        "int64", "makes int64 tensors int32, which their values must fit", types.narrow_int64, False
    ),
    OpRewrite("uint8", "computes in int8, between uint8 inputs and outputs", types.signed, types.RENAMING),
    OpRewrite("hybrid", "stores the weights of hybrid layers as float32", layers.float_weights),
    OpRewrite("weights", "makes weights symmetric, and scales the bias to suit", layers.requantized_layer),
    OpRewrite("matmul", "makes a FULLY_CONNECTED of each constant matrix", layers.dense_matmul),
    OpRewrite("groups", "gives each group a convolution of its own", layers.split_groups),
    OpRewrite("joins", "joins ten tensors at a time", joins.in_tens),
    OpRewrite("scales", "brings operands to one scale with QUANTIZE", joins.one_scale),
    OpRewrite("table", "looks each int8 result up in a table", compositions.as_table),
    OpRewrite("compose", "builds an op from those that TFLM has", compositions.compose),
    OpRewrite("float", "computes an op in float32", types.in_float),
    OpRewrite("gather", "moves elements with a GATHER", compositions.as_gather),
)


@np.errstate(all="ignore")  # a file may have any scale
def repair(
    graph: Graph,
    arithmetic: Arithmetic = Arithmetic.TFLM,
    custom: Mapping[str, Prepare] | None = None,
    signature: str | None = None,
    spares: Callable[[Op], bool] | None = None,
) -> Repaired:
    """`graph` stays as it is. With `signature`, the result has that one alone.

    The findings of the ops that `spares` picks are left alone.
    """
    draft = Draft(graph, arithmetic, custom or {}, signature, spares)
    draft.examine()
    at_first, repairs, cured = draft.findings, [], dict[Fault, Repair]()
    for rewrite in (_SIGNATURE, *(REWRITES if at_first else ())):
        before = set(draft.findings.values())
        if not (made := _apply(rewrite, draft)):
            continue
        types.drop_round_trips(draft)
        draft.tidy()
        draft.examine()
        repairs.append(made)
        cured |= dict.fromkeys(before - set(draft.findings.values()), made)
    left = set(draft.findings.values())
    still_faulty = {op for op, _ in left - set(at_first.values())}
    cures = {
        finding: cured[fault]
        for finding, fault in at_first.items()
        if fault not in left and fault[0] not in still_faulty
    }
    storage.finish(
        draft, has_changed=graph.is_resized or structure_hash(graph) != structure_hash(draft.graph)
    )
    raise_versions(draft.graph)
    return Repaired(draft.graph, tuple(repairs), cures)


def _apply(rewrite: GraphRewrite | OpRewrite, draft: Draft) -> Repair | None:
    if isinstance(rewrite, GraphRewrite):
        return Repair(rewrite.name, rewrite.action, rewrite.exact) if rewrite.apply(draft) else None
    patches: dict[Op, Patch] = {}
    for op in draft.ops():
        is_wanted = op in draft.faulty or (patches and op.kind in rewrite.also)
        if is_wanted and (patch := _patched(rewrite, op, draft.arithmetic, _DEEPEST)):
            patches[op] = patch
    for subgraph in draft.graph.subgraphs:
        subgraph.ops = [new for op in subgraph.ops for new in (patches[op].ops if op in patches else [op])]
    is_exact = all(patch.is_exact for patch in patches.values())
    return Repair(rewrite.name, rewrite.action, is_exact) if patches else None


def _patched(rewrite: OpRewrite, op: Op, arithmetic: Arithmetic, depth: int) -> Patch | None:
    """A patch with no findings, if the rewrite leads to one."""
    patch = Patch(op, arithmetic)
    try:
        if not any(y.size for y in op.outputs) or (results := rewrite.replace(patch, op)) is None:
            return None
        drafted, patch.ops = patch.finish(results), []
        for new in drafted:
            if not prepare_alone(new, arithmetic).findings:
                patch.ops.append(new)
                continue
            others = (each for each in REWRITES if isinstance(each, OpRewrite) and depth)
            inner = next(filter(None, (_patched(each, new, arithmetic, depth - 1) for each in others)), None)
            if inner is None:
                return None
            patch.ops += inner.ops
            patch.is_exact &= inner.is_exact
    except (ModelError, RunError):  # midge itself does not take the new ops with these operands
        return None
    return patch
