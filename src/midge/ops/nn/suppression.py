"""NON_MAX_SUPPRESSION_V4 and V5: pick the best box, drop those that overlap it, and repeat.

V5 may also lower the scores of boxes that overlap less, which is soft suppression. Among equal scores the
first box wins, as in TensorFlow. Slots without a box are zeros.
"""

from functools import partial

from midge.dtypes import FLOAT32, INDEX, INT32
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.ir import Builder, Expr, Pointer, const, maximum, minimum, select, setting
from midge.ops.common.checks import fail_if_any
from midge.ops.common.definition import OpDef
from midge.ops.common.formulas import first_input
from midge.ops.common.indices import scalar
from midge.ops.common.node import Node
from midge.steps import Block, Routine, View, copy, fill


def non_max_suppression(is_soft: bool, node: Node) -> Block:
    boxes, scores = first_input(node, [FLOAT32], ()), node.input(1, [FLOAT32], "scores", rank=1)
    count = scores.view.size
    if boxes.shape != (count, 4):
        raise ModelError(f"needs shape [{count}, 4] for its {boxes}.")
    roles = ["most_overlap", "least_score", *["sigma"] * is_soft]
    settings = {
        role: scalar(node.input(i, [FLOAT32], role.replace("_", " "))) for i, role in enumerate(roles, 3)
    }
    asked = scalar(node.input(2, [INT32], "number of boxes"))
    outputs = _outputs(node, asked, is_soft)
    most = outputs["picked"].size

    def body(b: Builder, boxes: Pointer, running: Pointer, scores: Pointer, **given: Pointer) -> None:
        """`running` lists the boxes that are left, and `scores` has what is left of each box's score."""
        left, rank, best = (b.mutable(name, const(0, INDEX)) for name in ("left", "rank", "best"))

        def keep(box: Expr) -> None:
            with b.when(scores[box] > given["least_score"][0]):
                with b.when(left.equals(0) | (scores[box] > scores[best])):
                    b.assign(best, box)
                b.store(running + left, box.to(INT32))
                b.assign(left, left + 1)

        with b.loop("box", setting("count", count)) as box:
            keep(box)
        with b.repeat_while((left > 0) & (rank < setting("most", most))):
            winner, rivals = b.let("winner", best), b.let("rivals", left)
            b.store(given["picked"] + rank, winner.to(INT32))
            if is_soft:
                b.store(given["picked_scores"] + rank, scores[winner])
            b.assign(rank, rank + 1)
            b.assign(left, const(0, INDEX))
            with b.loop("i", rivals) as i:
                rival = b.let("rival", running[i].to(INDEX))
                shared = b.let("shared", overlap(_corners(boxes + 4 * winner), _corners(boxes + 4 * rival)))
                with b.when(rival.differs(winner) & (shared >= given["most_overlap"][0]).equals(False)):
                    if is_soft:
                        with b.when((given["sigma"][0] > 0) & (shared > 0)):
                            decay = floats.exp(-0.5 / given["sigma"][0] * shared * shared)
                            b.store(scores + rival, scores[rival] * decay)
                    keep(rival)
        b.store(given["found"], rank.to(INT32))

    cause = f"was asked for another number of boxes than {most}, which its outputs' shapes call for."
    steps = fail_if_any([asked], lambda number: number.differs(most), cause)
    if is_soft:
        steps += fail_if_any([settings["sigma"]], lambda sigma: sigma < 0, "was given a negative sigma.")
    steps += [fill(view, 0) for view in outputs.values()]
    if not (count and most):
        return steps
    inputs, scratch = {"boxes": boxes.view, **settings}, {"running": View.new("running", INT32, (count,))}
    if is_soft:
        outputs["scores"] = View.new("scores", FLOAT32, (count,))
        steps.append(copy(outputs["scores"], scores.view))
    else:
        inputs["scores"] = scores.view
    return [
        *steps,
        Routine("suppress_soft" if is_soft else "suppress", body, inputs, scratch, outputs, passes=most),
    ]


def _outputs(node: Node, asked: View, is_soft: bool) -> dict[str, View]:
    if len(node.op.outputs) != 2 + is_soft:
        raise ModelError(f"has {len(node.op.outputs)} outputs, not {2 + is_soft}. The file is damaged.")
    most = node.op.outputs[0].size if asked.constant is None else asked.constant.item()
    views = {"picked": node.output((most,), [INT32], index=0).view}
    if is_soft:
        views["picked_scores"] = node.output((most,), [FLOAT32], index=1).view
    return views | {"found": node.output((), [INT32], index=1 + is_soft).view}


def _corners(box: Pointer) -> list[Expr]:
    """Top, left, bottom and right, from any two opposite corners."""
    return [pick(box[axis], box[axis + 2]) for pick in (minimum, maximum) for axis in (0, 1)]


def overlap(first: Pointer | list[Expr], second: Pointer | list[Expr]) -> Expr:
    """Intersection over union, of boxes given as top, left, bottom and right."""
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
    height, width = (
        maximum(minimum(first[i + 2], second[i + 2]) - maximum(first[i], second[i]), 0) for i in (0, 1)
    )
    shared = height * width
    return select((areas[0] <= 0) | (areas[1] <= 0), 0, shared / (areas[0] + areas[1] - shared))


OPS = {
    "NON_MAX_SUPPRESSION_V4": OpDef(partial(non_max_suppression, False), in_tflm=False),
    "NON_MAX_SUPPRESSION_V5": OpDef(partial(non_max_suppression, True), in_tflm=False),
}
