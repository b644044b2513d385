import numpy as np

import midge
from tests.support import oracles
from tests.support.harness import every_case
from tests.support.moves import assert_refused, built, every_refusal, in_types, refused_by_tflm

MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def resizes(kind, modes=MODES):
    def make(b, feed):
        wide, thin = feed(2, 3, 4, 9), feed(1, 21, 14, 1)
        sizes = [(wide, [6, 8]), (wide, [1, 7]), (thin, [47, 5])]
        return [b.op(kind, [x, size], **mode) for x, size in sizes for mode in modes]

    return make


def doubled_pair(b, feed):
    return b.op("RESIZE_BILINEAR", [feed(1, 1, 2, 50), [1, 4]])


nearest = resizes("RESIZE_NEAREST_NEIGHBOR", [*MODES, MODES[1] | MODES[2]])
bilinear = resizes("RESIZE_BILINEAR")


def ties_go_up(x):
    left, right = x[:, :, :1].astype(int), x[:, :, 1:]
    return np.concatenate([left, (left + right + 1) >> 1, right, right], axis=2).astype(np.int8)


CASES = [
    in_types("RESIZE_NEAREST_NEIGHBOR", nearest, ["float32", "int8", "int16"]),
    refused_by_tflm("RESIZE_NEAREST_NEIGHBOR", nearest, ["uint8"]),
    in_types("RESIZE_BILINEAR", bilinear, ["float32", "int8"]),
    refused_by_tflm("RESIZE_BILINEAR", bilinear, ["uint8", "int16"]),
    in_types(
        "RESIZE_BILINEAR-single-rounding",
        lambda b, feed: [doubled_pair(b, feed)],
        ["int8"],
        oracles.formula(ties_go_up),
        options={"arithmetic": "tflm-single-rounding"},
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def test_a_great_enlargement_stays_inside_the_image():
    model = midge.load(built(lambda b, feed: b.op("RESIZE_BILINEAR", [feed(1, 1, 3, 1), [1, 2000]])))
    assert model.run(np.array([1, 2, 90], np.int8).reshape(1, 1, 3, 1)).ravel()[-1] == 90
    assert [finding.verdict for finding in model.findings] == ["wrong"]


@every_refusal(
    {
        "cannot resize": lambda b, feed: b.op("RESIZE_NEAREST_NEIGHBOR", [feed(1, 2, 2, 1), [0, 3]]),
        "past the limit": lambda b, feed: b.op("RESIZE_BILINEAR", [feed(1, 2, 2, 1), [2**20, 2**20]]),
        "an axis of 8,388,608": lambda b, feed: b.op("RESIZE_BILINEAR", [feed(1, 2, 2, 1), [1, 2**23]]),
        "exclude each other": lambda b, feed: b.op(
            "RESIZE_BILINEAR", [feed(1, 2, 2, 1), [3, 3]], **MODES[1], **MODES[2]
        ),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
