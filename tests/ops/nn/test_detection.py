import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support import oracles
from tests.support.engines import prepared
from tests.support.harness import Case, every_case, every_engine

OPTIONS = {
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.3,
    "num_classes": 3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}
BOXES = 40


def detection(
    name, judge=oracles.tflm, dtype="float32", columns=4, width=4, shaped=True, size=0.3, **changes
):
    options, quantized = OPTIONS | changes, dtype == "uint8"

    def build(b, rng):
        anchors = np.hstack([rng.uniform(0.1, 0.9, (BOXES, 2)), size * rng.uniform(1, 2, (BOXES, 2))])
        inputs = [
            b.input((1, BOXES, width), dtype, Quantization(0.03, 120) if quantized else None),
            b.input((1, BOXES, columns), dtype, Quantization(1 / 256, 0) if quantized else None),
            b.constant((anchors * 250 + 3).round(), dtype, Quantization(1 / 250, 3))
            if quantized
            else b.constant(anchors, dtype),
        ]
        slots = options["max_detections"] * options["max_classes_per_detection"]
        outputs = [b.tensor(shape * shaped) for shape in ((1, slots, 4), (1, slots), (1, slots), (1,))]
        b.add_op("CUSTOM:TFLite_Detection_PostProcess", inputs, outputs, **options)
        return outputs

    def inputs(rng):
        """Scores with and without ties, then with few and with none that reach the threshold."""
        shape = (1, BOXES, columns)
        distinct = rng.permutation(256)[: BOXES * columns].reshape(shape)
        scores = [distinct, np.where(distinct > 250, distinct, distinct // 5), distinct // 5]
        if options["max_classes_per_detection"] == 1:  # otherwise LiteRT leaves the order of ties open
            scores += [rng.integers(0, 4, shape) * 64, rng.integers(0, 2, shape) * 64]
        offsets = rng.integers(0, 256, (len(scores), 1, BOXES, width))
        if not quantized:
            offsets, scores = (offsets - 120) * 0.03, np.array(scores) / 256
        return [[x.astype(dtype), y.astype(dtype)] for x, y in zip(offsets, scores, strict=True)]

    def without_stale_slots(model, runs):
        results = judge(model, runs)
        for *lists, found in results:
            for values in lists:
                values[0, int(found[0]) * options["max_classes_per_detection"] :] = 0
        return results

    return Case(name, build, without_stale_slots, inputs)


CASES = [
    detection("fast"),
    detection("fast-no-background", columns=3, width=7, max_detections=35),
    detection("regular", use_regular_nms=True),
    detection("regular-two-a-class", use_regular_nms=True, detections_per_class=2, max_detections=9),
    detection("regular-many", use_regular_nms=True, max_detections=70, nms_iou_threshold=0.5),
    detection("fast-two-classes", oracles.litert, max_classes_per_detection=2),
    detection("uint8-fast", oracles.litert, "uint8", shaped=False),
    detection("uint8-regular", oracles.litert, "uint8", shaped=False, use_regular_nms=True),
    detection("empty-boxes", oracles.litert, size=0),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
def test_an_anchor_of_negative_size_fails(engine):
    case = detection("negative", size=-0.1)
    with pytest.raises(
        midge.RunError, match=r"PostProcess\) was given an anchor whose height or width is neg"
    ):
        engine(case.model(), case.inputs(np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("changes", "verdicts"),
    [
        ({}, []),
        ({"dtype": "uint8"}, ["refuses"]),
        ({"size": 0}, ["refuses"]),
        ({"shaped": False}, ["wrong"]),
        ({"max_classes_per_detection": 2}, ["wrong"]),
    ],
)
def test_where_tflm_differs_is_recorded(changes, verdicts):
    assert [finding.verdict for finding in prepared(detection("", **changes).model()).findings] == verdicts


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 3}, "4 or more"),
        ({"num_classes": 2}, "option num_classes, where it needs 3 to 4"),
        ({"nms_iou_threshold": 0.0}, "option nms_iou_threshold"),
        ({"h_scale": float("nan")}, "option h_scale"),
        ({"use_regular_nms": True, "detections_per_class": 0}, "option detections_per_class"),
        ({"shaped": False, "max_detections": 2**30}, "past the limit"),
    ],
)
def test_bad_options_and_shapes_are_refused(changes, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(detection("", **changes).model())
