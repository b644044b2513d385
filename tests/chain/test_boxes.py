"""Boxes from each kind of detector, against the formulas in NumPy. The detectors' outputs are constants."""

import numpy as np
import pytest
from PIL import Image

import midge
from midge import Boxes, Chain, Preprocessing, Quantization
from tests.support import needs
from tests.support.exports import verified_chain
from tests.support.samples import as_json, refusal

WIDTH, HEIGHT = 64, 32
ANCHORS = [16, 19, 22, 17, 30, 24, 36, 32]
LOGITS = Quantization(0.05, 9)


def detector(outputs, quantization=None):
    b = midge.GraphBuilder()
    b.input((1, HEIGHT, WIDTH, 1), "uint8")
    results = (b.op("ADD", [np.float32(each), 0.0]) for each in outputs)
    if quantization:
        results = (b.op("QUANTIZE", [x], dtype="int8", quantization=quantization) for x in results)
    return b.build(list(results))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def yolov3(rng):
    """The coarse grid comes first, and takes the last anchors."""
    outputs = [rng.integers(-40, 30, (1, rows, 2 * rows, 16)) * 0.05 for rows in (2, 4)]
    found = []
    for output, anchors in zip(outputs, np.reshape(ANCHORS, (2, 2, 2))[::-1], strict=True):
        grid, cell = output.reshape(*output.shape[1:3], 2, 8), WIDTH / output.shape[2]
        for y, x, anchor in np.ndindex(grid.shape[:3]):
            row = grid[y, x, anchor]
            centre, sides = (sigmoid(row[:2]) + np.array([x, y])) * cell, np.exp(row[2:4]) * anchors[anchor]
            found.append((centre, sides, sigmoid(row[4]) * sigmoid(row[5:])))
    return outputs, found


def yolov5(rng):
    rows = rng.uniform(0, 1, (150, 8))
    size = np.array([WIDTH, HEIGHT])
    return [rows[None]], [(row[:2] * size, row[2:4] * size, row[4] * row[5:]) for row in rows]


def yolov8_pixels(rng):
    rows = rng.uniform(0, 1, (150, 7)) * [WIDTH, HEIGHT, WIDTH, HEIGHT, 1, 1, 1]
    return [rows.T[None]], [(row[:2], row[2:4], row[4:]) for row in rows]


def suppressed(found, threshold, overlap):
    def area(box):
        return np.prod(np.maximum(box[2:] - box[:2], 0))

    def share(a, b):
        both = area(np.r_[np.maximum(a, b)[:2], np.minimum(a, b)[2:]])
        return both / (area(a) + area(b) - both)

    kept = []
    for centre, sides, scores in sorted(found, key=lambda each: -each[2].max()):
        index, box = (
            scores.argmax(),
            np.clip(np.r_[centre - sides / 2, centre + sides / 2], 0, [WIDTH, HEIGHT] * 2),
        )
        if scores[index] >= threshold and all(i != index or share(box, x) < overlap for i, _, x in kept):
            kept.append((index, scores[index], box))
    return kept


@pytest.fixture
def picture(tmp_path):
    """Twice the input's size, with 10 columns on each side that a crop drops."""
    Image.new("L", (2 * WIDTH + 20, 2 * HEIGHT)).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def boxes_of(model, picture, *options):
    (path := picture.with_suffix(".tflite")).write_bytes(model)
    (run,) = as_json("run", path, picture, "--resize", "crop", "--boxes", *options)["runs"]
    return np.array([[value for key, value in box.items() if key != "label"] for box in run["boxes"]])


@pytest.mark.parametrize(
    ("head", "make", "quantization"),
    [
        ("yolov3", yolov3, None),
        ("yolov3", yolov3, LOGITS),
        ("yolov5", yolov5, None),
        ("yolov8-pixels", yolov8_pixels, None),
    ],
)
def test_boxes_follow_the_formulas(head, make, quantization, picture):
    outputs, found = make(np.random.default_rng(1))
    anchors = ["--anchors", str(ANCHORS)[1:-1]] * (head == "yolov3")
    options = "--threshold", 0.35, "--overlap", 0.2, "--top", 100, *anchors
    boxes, wanted = (
        boxes_of(detector(outputs, quantization), picture, head, *options),
        suppressed(found, 0.35, 0.2),
    )
    assert 5 < len(wanted) < sum(scores.max() >= 0.35 for *_, scores in found)
    assert boxes[:, :2] == pytest.approx(np.array([each[:2] for each in wanted]), abs=2**-16)
    assert boxes[:, 2:] == pytest.approx(
        np.array([2 * box + [10, 0, 10, 0] for *_, box in wanted]), abs=0.501
    )


def test_of_neighbouring_cells_of_one_class_fomo_keeps_the_best(picture):
    grid = np.zeros((1, 4, 8, 3))
    grid[0, 1, 1, 1], grid[0, 2, 2, 1], grid[0, 1, 3, 1], grid[0, 1, 2, 2] = 0.875, 0.75, 0.5, 0.625
    grid[..., 0] = 1 - grid.sum(axis=-1)
    wanted = [[1, 0.875, 26, 16, 42, 32], [2, 0.625, 42, 16, 58, 32], [1, 0.5, 58, 16, 74, 32]]
    assert boxes_of(detector([grid]), picture, "fomo").tolist() == wanted


def test_an_ssds_own_boxes_are_put_in_pixels():
    model, picture = needs.corpus("models/mlonmcu/ssd.tflite"), needs.corpus("inputs/tflm/person.bmp")
    (run,) = as_json("run", model, picture, "--resize", "stretch", "--boxes", "ssd", "--threshold", 0.7)[
        "runs"
    ]
    corners, classes, scores, _ = (np.squeeze(output["raw"]) for output in run["outputs"])
    (box,) = run["boxes"]
    assert (box["index"], box["score"]) == (classes[0], scores[0]) == (0, pytest.approx(0.72, abs=0.01))
    assert [box[side] for side in ("top", "left", "bottom", "right")] == np.rint(corners[0] * 96).tolist()


@pytest.mark.emulated
def test_exported_boxes_equal_the_desktops(tmp_path):
    model = detector(yolov3(np.random.default_rng(1))[0], LOGITS)
    options = Preprocessing(camera="gray", resize="pad")
    chain = Chain(preprocessing=options, frame=(50, 40), boxes=Boxes("yolov3", ANCHORS, 0.3, most=20))
    assert verified_chain(model, tmp_path, "cortex-m4", chain).runs == 1


def test_what_does_not_suit_the_detector_is_refused(picture, tmp_path):
    (model := tmp_path / "a.tflite").write_bytes(detector(yolov3(np.random.default_rng(1))[0]))
    (labels := tmp_path / "labels.txt").write_text("cat\ndog\n")
    start = "run", model, picture, "--resize", "crop", "--boxes"
    assert "for each of 3 anchors" in refusal(*start, "yolov3", "--anchors", "1,2,3,4,5,6")
    assert "has 3 classes" in refusal(*start, "yolov3", "--anchors", str(ANCHORS)[1:-1], "--labels", labels)
    assert "takes one output" in refusal(*start, "yolov5")
    assert "TFLite_Detection_PostProcess" in refusal(*start, "ssd")
    assert "above 0" in refusal(*start, "fomo", "--threshold", "nan")
