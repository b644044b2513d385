import numpy as np

from midge import Quantization
from tests.support import oracles
from tests.support.harness import Case, every_case, every_engine
from tests.support.moves import (
    COMMON,
    assert_fails,
    assert_refused,
    every_refusal,
    given,
    in_types,
    refused_by_tflm,
)


def pad(dtype, shape, amounts, judge=oracles.tflm, index_type="int32"):
    def build(b, rng):
        x = b.input(shape, dtype, Quantization(0.1, 11) if "int8" in dtype or dtype == "int16" else None)
        return b.op("PAD", [x, b.constant(amounts, index_type)])

    return Case(f"PAD-{dtype}-{shape}-{index_type}", build, judge, exact=True)


def with_values(b, feed):
    x = feed(1, 3, 4, 2)
    value = b.constant(-np.inf if x.dtype.is_float else 100, x.dtype.name, x.quantization)
    return [b.op("PADV2", [x, [[0, 0], [1, 2], [0, 3], [0, 0]], each]) for each in (value, feed(1))]


def mirrors(b, feed):
    image, line = feed(2, 3, 4, 2), feed(40)
    return [
        b.op("MIRROR_PAD", [image, [[1, 0], [2, 1], [3, 3], [0, 0]]], mode=0),
        b.op("MIRROR_PAD", [image, b.constant([[0, 0], [3, 0], [1, 4], [2, 2]], "int64")], mode=1),
        b.op("MIRROR_PAD", [b.op("REVERSE_V2", [line, [0]]), [[39, 5]]], mode=0),
    ]


def run_time_mirrors(b, feed):
    paddings, x = b.input((2, 2), "int32"), feed(3, 4)
    return [b.op("MIRROR_PAD", [x, paddings], shape=(5, 7), mode=mode) for mode in (0, 1)]


CASES = [
    *(pad(dtype, (2, 4, 5, 3), [[0, 0], [1, 2], [3, 0], [0, 0]]) for dtype in COMMON),
    pad("int8", (2, 1, 3, 2, 70), [[1, 0], [0, 2], [1, 1], [0, 0], [5, 3]]),
    pad("int8", (7,), [[0, 0]]),
    pad("int8", (5, 1), [[0, 0], [2, 1]]),
    pad("uint8", (5, 1), [[0, 0], [2, 1]], oracles.litert),
    pad("float32", (3, 2), [[1, 1], [0, 4]], oracles.litert, "int64"),
    pad("float32", (0, 2), [[1, 1], [0, 0]], oracles.litert),
    in_types("PADV2", with_values, COMMON),
    refused_by_tflm("PADV2", with_values, ["uint8", "int64"]),
    in_types("MIRROR_PAD", mirrors, ["float32", "int8"]),
    refused_by_tflm("MIRROR_PAD", mirrors, ["int16", "int32", "uint8"]),
    given(
        in_types("MIRROR_PAD-run-time", run_time_mirrors, ["int8"]),
        [[[2, 0], [0, 3]]],
        [[[1, 1], [2, 1]]],
        [[[0, 2], [3, 0]]],
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
def test_paddings_that_do_not_fit_end_the_inference(engine):
    assert_fails(engine, run_time_mirrors, "MIRROR_PAD", [[[3, -1], [0, 3]]], [[[1, 0], [2, 1]]])


@every_refusal(
    {
        "negative paddings": lambda b, feed: b.op("PAD", [feed(4), [[-1, 2]]]),
        "past the limit": lambda b, feed: b.op("PAD", [feed(4), [[2**30, 2]]]),
        "one number": lambda b, feed: b.op("PADV2", [feed(4), [[1, 2]], feed(2)]),
        "more padding than": lambda b, feed: b.op("MIRROR_PAD", [feed(4), [[4, 0]]], mode=0),
        "needs a constant": lambda b, feed: b.op("PAD", [feed(4), b.input((1, 2), "int32")], shape=(6,)),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
