"""TFLite_Detection_PostProcess: turns an SSD's offsets and scores into its best boxes.

Suppression picks the best box still in the running, drops those that overlap it, and repeats.
Among equal scores the first box wins, and the first class. Slots without a detection are zeros.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from midge import limits
from midge.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, UINT8
from midge.errors import ModelError
from midge.fixedpoint import floats
from midge.graph import Op
from midge.ir import Builder, Expr, Pointer, Var, const, maximum, minimum, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.flex_options import FlexOptions, stored_count
from midge.ops.common.node import Node, Value
from midge.ops.nn.suppression import overlap
from midge.steps import Block, Combine, Fail, Reduce, Routine, Switch, View, fill

_TYPES = (FLOAT32, UINT8)
_MAX_CLASSES = 2**24  # a class is given as a float32


def detection_post_process(node: Node) -> Block:
    offsets, scores = node.input(0, _TYPES, "box offsets", rank=3), node.input(1, _TYPES, "scores", rank=3)
    anchors = node.input(2, [offsets.dtype], "anchors", rank=2)
    count = offsets.shape[1]
    if not count or offsets.shape[0] != 1 or offsets.shape[2] < 4:
        raise ModelError(f"needs shape [1, boxes, 4 or more] for its {offsets}.")
    if scores.shape[:2] != (1, count) or anchors.shape != (count, 4):
        raise ModelError(f"has {count} boxes, which do not fit its {scores}, or its {anchors}.")
    if UINT8 in (offsets.dtype, scores.dtype):
        node.tflm("refuses", "has uint8 inputs.", "Put a DEQUANTIZE before each.")
    if anchors.dtype is FLOAT32 and anchors.view.constant is not None and not anchors.constant()[:, 2:].all():
        node.tflm("refuses", "has an anchor whose height or width is 0.", "Give each anchor an area.")
    options = FlexOptions(node)
    search = _Search.of(options, scores)
    regular = options.flag("use_regular_nms")
    labels = options.integer("max_classes_per_detection", 1, _MAX_CLASSES)
    outputs = _outputs(node, search.most, labels, regular)
    corners, inverted = View.new("corners", FLOAT32, (count, 4)), View.new("inverted", INT32, ())
    if regular:
        per_class = options.integer("detections_per_class", 1, default=100)
        suppression = _each_class_apart(search, corners, outputs, min(per_class, search.most))
    else:
        suppression = _by_best_class(search, corners, outputs, labels)
    return [
        _corners(options, offsets, anchors, corners, inverted),
        Switch(inverted, {0: []}, [Fail("was given an anchor whose height or width is negative.")]),
        *(fill(view, 0) for view in outputs.values()),
        *suppression,
    ]


def _outputs(node: Node, most: int, labels: int, regular: bool) -> dict[str, View]:
    tensors, slots = node.op.outputs, most * labels
    if len(tensors) != 4:
        raise ModelError(f"has {len(tensors)} outputs, not 4. The file is damaged.")
    if regular and tensors[0].size == 4 * most:  # it fills no more, so a file may leave out the rest
        slots = most
    size = 4 * slots * FLOAT32.size
    limits.TENSOR_BYTES.check(size, f"gives {slots:,} boxes in {size:,} bytes")
    if not tensors[0].shape:
        node.tflm(
            "wrong",
            "has no shapes for its outputs, so TFLM writes past their ends.",
            f"Give them shapes [1, {slots}, 4], [1, {slots}], [1, {slots}] and [1].",
        )
    if labels > 1 and not regular:
        node.tflm(
            "wrong",
            "gives several classes for a box, which TFLM writes in the wrong places.",
            "Set max_classes_per_detection to 1.",
        )
    shapes = {"boxes": (1, slots, 4), "classes": (1, slots), "scores": (1, slots), "found": (1,)}
    for tensor, shape in zip(tensors, shapes.values(), strict=True):
        tensor.shape = tensor.shape or shape
    return {name: node.output(shapes[name], [FLOAT32], index=i).view for i, name in enumerate(shapes)}


def _real(value: Value, name: str) -> Callable[[Expr], Expr]:
    if value.dtype is FLOAT32:
        return lambda x: x
    if value.scale <= 0:
        raise ModelError(f"needs a positive scale for its {value}. Quantize the model again.")
    zero_point = setting(f"{name}_zero_point", value.zero_point, FLOAT32)
    return lambda x: (x.to(FLOAT32) - zero_point) * setting(f"{name}_scale", value.scale, FLOAT32)


def _corners(options: FlexOptions, offsets: Value, anchors: Value, output: View, status: View) -> Routine:
    """Decodes centres and sizes, relative to the anchors, to rows of top, left, bottom and right."""
    scales = [setting(f"{name}_scale", options.real(f"{name}_scale"), FLOAT64) for name in "yxhw"]
    real_offset, real_anchor = _real(offsets, "offset"), _real(anchors, "anchor")
    count, stride = setting("count", offsets.shape[1]), setting("stride", offsets.shape[2])

    def body(b: Builder, corners: Pointer, inverted: Pointer, offsets: Pointer, anchors: Pointer) -> None:
        b.store(inverted, const(0, INT32))
        with b.loop("box", count) as box:
            for axis in (0, 1):
                shift, growth = (
                    real_offset(offsets[box * stride + i]).to(FLOAT64) / scales[i] for i in (axis, axis + 2)
                )
                middle, size = (real_anchor(anchors[4 * box + i]).to(FLOAT64) for i in (axis, axis + 2))
                centre = b.let("centre", (shift * size + middle).to(FLOAT32))
                half = b.let("half", (0.5 * floats.exp(growth).to(FLOAT64) * size).to(FLOAT32))
                b.store(corners + (4 * box + axis), centre - half)
                b.store(corners + (4 * box + axis + 2), centre + half)
                with b.when(half < 0):
                    b.store(inverted, const(1, INT32))

    inputs = {"offsets": offsets.view, "anchors": anchors.view}
    return Routine("box_corners", body, inputs, {"corners": output, "inverted": status})


@dataclass(frozen=True)
class _Search:
    """What both kinds of suppression share."""

    scores: Value
    classes: int  # the last so many of each row of scores; one before them is the background
    most: int
    least_score: Expr
    most_overlap: Expr

    @classmethod
    def of(cls, options: FlexOptions, scores: Value) -> "_Search":
        columns, share = scores.shape[2], options.real("nms_iou_threshold")
        if not 0 < share <= 1:
            raise ModelError(f"has {share} for its option nms_iou_threshold, where it needs over 0, up to 1.")
        return cls(
            scores,
            options.integer("num_classes", max(columns - 1, 1), min(columns, _MAX_CLASSES)),
            options.integer("max_detections", 1),
            setting("least_score", options.real("nms_score_threshold"), FLOAT32),
            setting("most_overlap", share, FLOAT32),
        )

    @property
    def count(self) -> int:
        return self.scores.shape[1]

    @property
    def background(self) -> int:
        return self.scores.shape[2] - self.classes

    def score(self, table: Pointer, box: Expr, label: Expr) -> Expr:
        row = box * setting("columns", self.scores.shape[2]) + setting("background", self.background)
        return _real(self.scores, "score")(table[row + label])

    @contextmanager
    def survivors(
        self, b: Builder, corners: Pointer, running: Pointer, score: Callable[[Expr], Expr], most: int
    ) -> Iterator[tuple[Expr, Expr]]:
        """Gives the rank and the index of each box that is kept. `running` is room for the indices of all."""
        left, rank = b.mutable("left", const(0, INDEX)), b.mutable("rank", const(0, INDEX))
        best = b.mutable("best", const(0, INDEX))

        def keep(box: Expr) -> None:
            with b.when(left.equals(0) | (score(box) > score(best))):
                b.assign(best, box)
            b.store(running + left, box.to(INT32))
            b.assign(left, left + 1)

        with b.loop("box", setting("count", self.count)) as box, b.when(score(box) >= self.least_score):
            keep(box)
        with b.repeat_while((left > 0) & (rank < setting("most", most))):
            winner, rivals = b.let("winner", best), b.let("rivals", left)
            yield rank, winner
            b.assign(rank, rank + 1)
            b.assign(left, const(0, INDEX))
            with b.loop("i", rivals) as i:
                rival = b.let("rival", running[i].to(INDEX))
                beaten = overlap(corners + 4 * winner, corners + 4 * rival) > self.most_overlap
                with b.when((beaten | rival.equals(winner)).equals(const(0, BOOL))):
                    keep(rival)


def _by_best_class(search: _Search, corners: View, outputs: dict[str, View], labels: int) -> Block:
    """The fast kind: one search, in which a box has the score of its best class."""
    candidates = search.scores.view.region([0, 0, search.background], (1, search.count, search.classes))
    tops, real = View.new("tops", search.scores.dtype, (search.count,)), _real(search.scores, "score")

    def body(
        b: Builder, corners: Pointer, table: Pointer, tops: Pointer, running: Pointer, **out: Pointer
    ) -> None:
        with search.survivors(b, corners, running, lambda box: real(tops[box]), search.most) as (rank, box):
            first, filled = (
                b.let("first", rank * setting("labels", labels)),
                b.mutable("filled", const(0, INDEX)),
            )
            room = setting("room", min(labels, search.classes))
            with b.loop("label", setting("classes", search.classes)) as label:
                _insert(
                    b, out, first, filled, room, corners + 4 * box, label, search.score(table, box, label)
                )
            b.store(out["found"], (rank + 1).to(FLOAT32))

    inputs = {"corners": corners, "table": search.scores.view, "tops": tops}
    return [
        Reduce(tops, [candidates], (2,), Combine.MAX),
        Routine("suppress_fast", body, inputs, _room_for_indices(search), outputs, passes=search.most),
    ]


def _each_class_apart(search: _Search, corners: View, outputs: dict[str, View], per_class: int) -> Block:
    """The regular kind: a search for each class, and then the best of all that they keep."""

    def body(b: Builder, corners: Pointer, table: Pointer, running: Pointer, **out: Pointer) -> None:
        filled, room = b.mutable("filled", const(0, INDEX)), setting("room", search.most)
        with b.loop("label", setting("classes", search.classes)) as label:

            def score(box: Expr) -> Expr:
                return search.score(table, box, label)

            with search.survivors(b, corners, running, score, per_class) as (_, box):
                _insert(b, out, const(0, INDEX), filled, room, corners + 4 * box, label, score(box))
        b.store(out["found"], filled.to(FLOAT32))

    inputs = {"corners": corners, "table": search.scores.view}
    return [Routine("suppress_regular", body, inputs, _room_for_indices(search), outputs, passes=search.most)]


def _room_for_indices(search: _Search) -> dict[str, View]:
    return {"running": View.new("running", INT32, (search.count,))}


def _insert(
    b: Builder,
    out: dict[str, Pointer],
    first: Expr,
    filled: Var,
    room: Expr,
    box: Pointer,
    label: Expr,
    score: Expr,
) -> None:
    """Put a detection among the slots from `first`, which are in falling order. The last may drop off."""
    boxes, classes, scores = out["boxes"] + 4 * first, out["classes"] + first, out["scores"] + first
    score, slot = b.let("score", score), b.mutable("slot", filled)

    def write(box: Pointer, label: Expr, score: Expr) -> None:
        with b.when(slot < room):
            with b.loop("side", 4) as side:
                b.store(boxes + (4 * slot + side), box[side])
            b.store(classes + slot, label)
            b.store(scores + slot, score)

    with b.repeat_while((slot > 0) & (score > scores[maximum(slot - 1, 0)])):
        write(boxes + 4 * (slot - 1), classes[slot - 1], scores[slot - 1])
        b.assign(slot, slot - 1)
    write(box, label.to(FLOAT32), score)
    b.assign(filled, minimum(filled + 1, room))


def _tflm_scratch(op: Op) -> list[int]:
    boxes, most, classes = (
        op.input(0).extent(1),
        stored_count(op, "max_detections"),
        stored_count(op, "num_classes"),
    )
    words = (4, op.input(1).extent(2), 1, 1, most, most, 1, most, max(classes, most), min(boxes, most))
    return [boxes, *(4 * boxes * count for count in words)]


OPS = {
    "CUSTOM:TFLite_Detection_PostProcess": OpDef(
        detection_post_process, resolver="AddDetectionPostprocess", max_inputs=3, scratch=_tflm_scratch
    )
}
