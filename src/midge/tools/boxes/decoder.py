"""Decodes a detector's outputs into boxes, with a model of midge's own ops that an export runs too.

Each head scores all its places, and decodes the best of them alone. Suppression then goes class by class.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from midge.api import TensorInfo
from midge.builder import GraphBuilder
from midge.data.ranges import span
from midge.data.resizing import Span
from midge.dtypes import Array
from midge.errors import InputError
from midge.graph import Subgraph, Tensor
from midge.tools.boxes.options import Boxes
from midge.tools.evaluation.points import ONE, is_plain, real, rounded, top_k

_CANDIDATES = 100  # of each output, or ten for each box that is asked for if that is more
_POST_PROCESS = "CUSTOM:TFLite_Detection_PostProcess"
# FOMO's cells are suppressed as boxes of three cells a side. Only neighbours then share more than this.
_NEIGHBOURS = 0.25


class _Found(NamedTuple):
    corners: Tensor  # left, top, right and bottom, as shares of the input's sides
    scores: Tensor
    classes: Tensor  # as floats
    margin: Array | None = None  # added to the corners for suppression alone


class Decoder:
    """`content` is a model from the detector's outputs to a table of boxes, and the count of its rows in use.

    A row has the class, the score in points, and the left, top, right and bottom in the picture's pixels.
    """

    def __init__(
        self,
        boxes: Boxes,
        detector: Subgraph,
        outputs: Sequence[TensorInfo],
        input_size: tuple[int, int],
        picture: tuple[int, int],
        spans: Sequence[Span],
    ) -> None:
        """Sizes are heights and widths. `spans` say where the picture's rows and columns lie in the input."""
        self._boxes, self._b, self._outputs = boxes, GraphBuilder(), outputs
        self._size = _floats(input_size[::-1])
        self.classes: int | None = None  # how many labels fit, if the outputs tell
        self._require(all(map(is_plain, outputs)) and bool(outputs), "float32, or integers with one scale")
        inputs = [self._b.input(info.shape, info.dtype, info.quantization) for info in outputs]
        if boxes.head == "yolov3":
            found = self._joined(list(self._grids(inputs)))
        elif boxes.head == "ssd":
            found = self._post_processed(inputs, detector)
        else:
            self._require(len(inputs) == 1, "one output")
            found = self._cells(inputs[0]) if boxes.head == "fomo" else self._rows(inputs[0], outputs[0])
        b = self._b
        found = found._replace(corners=b.op("MINIMUM", [b.op("MAXIMUM", [found.corners, 0.0]), 1.0]))
        picked, count = self._suppressed(found)
        self.content = b.build([self._table(found, picked, picture, spans), count])

    def _grids(self, outputs: Sequence[Tensor]) -> Iterator[_Found]:
        """For each cell and anchor: logits of x and y, logarithms of the sizes, and logits of the scores."""
        b, anchors = self._b, _floats(self._boxes.anchors)
        self._require(all(x.rank == 4 and x.shape[0] == 1 for x in outputs), "[1, rows, columns, values]")
        each, spare = divmod(anchors.size, 2 * len(outputs))
        width = outputs[0].shape[3] // max(each, 1)
        fits = not spare and width > 5 and all(x.shape[3] == each * width for x in outputs)
        self._require(fits, f"5 values and the classes for each of {anchors.size / 2:g} anchors")
        self.classes = width - 5
        finest_first = sorted(outputs, key=lambda x: -x.size)
        for x, sizes in zip(finest_first, anchors.reshape(len(outputs), each, 2), strict=True):
            rows = b.op("RESHAPE", [x, [-1, width]])
            parts = self._best_score(rows, 4, 5), self._best_score(rows, 5, width)
            scores, places = self._candidates(b.op("MUL", list(map(self._sigmoid, parts))))
            rows = b.op("GATHER", [rows, places])
            cells = self._cell_of(b.op("FLOOR_DIV", [places, each]), x.shape[2])
            centres = b.op("ADD", [cells, self._sigmoid(self._columns(rows, 0, 2))])
            priors = b.op("GATHER", [sizes / self._size, b.op("FLOOR_MOD", [places, each])])
            sides = b.op("MUL", [b.op("EXP", [real(b, self._columns(rows, 2, 4))]), priors])
            centres = b.op("DIV", [centres, _floats([x.shape[2], x.shape[1]])])
            yield _Found(self._corners(centres, sides), scores, self._best_class(rows, 5))

    def _rows(self, x: Tensor, info: TensorInfo) -> _Found:
        """Centres and sizes. Then YOLOv5 has an object's score and its classes', and YOLOv8 only those."""
        b, head = self._b, self._boxes.head
        is_v5, in_pixels = head.startswith("yolov5"), head.endswith("pixels")
        self._require(
            x.rank == 3 and x.shape[0] == 1, "[1, boxes, values]" if is_v5 else "[1, values, boxes]"
        )
        rows = b.op("RESHAPE", [x, x.shape[1:]])
        rows, first = rows if is_v5 else b.op("TRANSPOSE", [rows, [1, 0]]), 4 + is_v5
        count, width = rows.shape
        self._require(first < width and count >= width, f"more boxes than values, and over {first} of those")
        if info.quantization and (span(info)[1] > self._size.min() / 2) != in_pixels:
            self._require(False, "boxes in pixels" if in_pixels else "boxes from 0 to 1, not in pixels")
        self.classes, scores = width - first, real(b, self._best_score(rows, first, width))
        if is_v5:
            scores = b.op("MUL", [scores, real(b, self._best_score(rows, 4, 5))])
        scores, places = self._candidates(scores)
        rows = b.op("GATHER", [rows, places])
        parts = [real(b, self._columns(rows, start, start + 2)) for start in (0, 2)]
        centres, sides = (b.op("DIV", [part, self._size]) if in_pixels else part for part in parts)
        return _Found(self._corners(centres, sides), scores, self._best_class(rows, first))

    def _cells(self, x: Tensor) -> _Found:
        """For each cell the probabilities of the background and of the classes. A box is its cell."""
        b = self._b
        self._require(x.rank == 4 and x.shape[0] == 1 and x.shape[3] > 1, "[1, rows, columns, classes]")
        self.classes, grid = x.shape[3], _floats([x.shape[2], x.shape[1]])
        rows = b.op("RESHAPE", [x, [-1, self.classes]])
        scores, places = self._candidates(real(b, self._best_score(rows, 1, self.classes)))
        cells = self._cell_of(places, x.shape[2])
        corners = b.op("DIV", [self._side_by_side(cells, b.op("ADD", [cells, 1.0])), np.tile(grid, 2)])
        classes = b.op("ADD", [self._best_class(b.op("GATHER", [rows, places]), 1), 1.0])
        return _Found(corners, scores, classes, np.concatenate([-1 / grid, 1 / grid]))

    def _post_processed(self, outputs: Sequence[Tensor], detector: Subgraph) -> _Found:
        """The model has decoded and suppressed its boxes already. Converters list them in any order."""
        b = self._b
        last = [op.outputs for op in detector.ops if op.kind == _POST_PROCESS]
        fits = len(last) == 1 and set(last[0][:3]) <= set(detector.outputs)
        self._require(fits, "the results of TFLite_Detection_PostProcess")
        corners, classes, scores = (outputs[detector.outputs.index(each)] for each in last[0][:3])
        corners = b.op("GATHER", [b.op("RESHAPE", [corners, [-1, 4]]), [1, 0, 3, 2]], axis=1)
        return _Found(corners, b.op("RESHAPE", [scores, [-1]]), b.op("RESHAPE", [classes, [-1]]))

    def _suppressed(self, found: _Found) -> tuple[Tensor, Tensor]:
        b, boxes = self._b, self._boxes
        corners = found.corners if found.margin is None else b.op("ADD", [found.corners, found.margin])
        # Each class moves to a place of its own, where it overlaps no other.
        apart = b.op("ADD", [corners, b.op("MUL", [b.op("RESHAPE", [found.classes, [-1, 1]]), 4.0])])
        overlap = {"fomo": _NEIGHBOURS, "ssd": 2.0}.get(boxes.head, float(boxes.overlap))
        below = np.nextafter(np.float32(boxes.threshold), np.float32(0))
        results = b.tensor((boxes.most,), "int32"), b.tensor((), "int32")
        b.add_op("NON_MAX_SUPPRESSION_V4", [apart, found.scores, boxes.most, overlap, below], results)
        return results

    def _table(
        self, found: _Found, picked: Tensor, picture: tuple[int, int], spans: Sequence[Span]
    ) -> Tensor:
        b = self._b
        corners, scores, classes = (b.op("GATHER", [each, picked]) for each in found[:3])
        steps, starts = _floats(
            [
                (step := each.length / each.count, each.start - each.offset * step)
                for each in [*spans[::-1]] * 2
            ]
        ).T
        corners = b.op("ADD", [b.op("MUL", [corners, steps * np.tile(self._size, 2)]), starts.copy()])
        corners = b.op("MINIMUM", [b.op("MAXIMUM", [corners, 0.0]), _floats(picture[::-1] * 2)])
        columns = [b.op("RESHAPE", [each, [-1, 1]]) for each in (classes, b.op("MUL", [scores, float(ONE)]))]
        return rounded(b, self._side_by_side(*columns, corners))

    def _candidates(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        return top_k(self._b, scores, min(scores.size, max(_CANDIDATES, 10 * self._boxes.most)))

    def _sigmoid(self, x: Tensor) -> Tensor:
        """Bytes go through a table, as a sigmoid in floats takes a small core thousands of cycles."""
        b = self._b
        if x.dtype.bits > 8 or x.quantization is None:
            return b.op("LOGISTIC", [real(b, x)])
        (scale,), (zero_point,) = x.quantization.scales, x.quantization.zero_points
        logits = (np.arange(x.dtype.min, x.dtype.max + 1) - zero_point) * scale
        places = b.op("SUB", [b.op("CAST", [x], dtype="int32"), x.dtype.min])
        return b.op("GATHER", [_floats(0.5 + 0.5 * np.tanh(logits / 2)), places])

    def _columns(self, rows: Tensor, start: int, stop: int) -> Tensor:
        return self._b.op("SLICE", [rows, [0, start], [rows.shape[0], stop - start]])

    def _best_score(self, rows: Tensor, start: int, stop: int) -> Tensor:
        return self._b.op("REDUCE_MAX", [self._columns(rows, start, stop), [1]], keep_dims=False)

    def _best_class(self, rows: Tensor, start: int) -> Tensor:
        scores = self._columns(rows, start, rows.shape[1])
        best = self._b.op("ARG_MAX", [scores, 1], dtype="int32", output_type="INT32")
        return self._b.op("CAST", [best], dtype="float32")

    def _cell_of(self, places: Tensor, columns: int) -> Tensor:
        """The column and the row of each place in a grid."""
        b = self._b
        places = b.op("RESHAPE", [places, [-1, 1]])
        both = self._side_by_side(*(b.op(kind, [places, columns]) for kind in ("FLOOR_MOD", "FLOOR_DIV")))
        return b.op("CAST", [both], dtype="float32")

    def _corners(self, centres: Tensor, sides: Tensor) -> Tensor:
        half = self._b.op("MUL", [sides, 0.5])
        return self._side_by_side(*(self._b.op(kind, [centres, half]) for kind in ("SUB", "ADD")))

    def _side_by_side(self, *columns: Tensor) -> Tensor:
        return self._b.op("CONCATENATION", columns, axis=1)

    def _joined(self, parts: Sequence[_Found]) -> _Found:
        corners, scores, classes = (
            self._b.op("CONCATENATION", each, axis=0) for each in zip(*(x[:3] for x in parts), strict=True)
        )
        return _Found(corners, scores, classes)

    def _require(self, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(
                f"the head {self._boxes.head} takes {wanted}, but the outputs are "
                f"{', '.join(map(str, self._outputs)) or 'none'}. Correct --boxes."
            )


def _floats(values: npt.ArrayLike) -> Array:
    return np.array(values, np.float32)
