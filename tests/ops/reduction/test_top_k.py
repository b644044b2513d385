import numpy as np

from tests.support.elementwise import SPECIAL_FLOATS
from tests.support.harness import every_case, every_engine
from tests.support.moves import assert_fails, assert_refused, every_refusal, given, refused_by_tflm


def top(b, x, k, asked=None, indices="int32"):
    shape = (*x.shape[:-1], k)
    outputs = [b.tensor(shape, x.dtype.name, x.quantization), b.tensor(shape, indices)]
    b.add_op("TOPK_V2", [x, k if asked is None else asked], outputs)
    return outputs


def tops(b, feed):
    return [*top(b, feed(2, 3, 40), 5), *top(b, feed(9), 9), *top(b, feed(3, 7), 1, indices="int16")]


def k_at_run_time(b, feed):
    k = b.input((), "int32")
    return top(b, feed(2, 9), 3, k)


CASES = [
    refused_by_tflm("TOPK_V2", tops, ["float32", "int8", "uint8"]),
    refused_by_tflm("TOPK_V2", tops, ["int16", "int32", "int64"]),
    given(refused_by_tflm("TOPK_V2-run-time", k_at_run_time, ["int8"]), [3]),
    given(
        refused_by_tflm("TOPK_V2-special", lambda b, feed: top(b, feed(28), 28), ["float32"]),
        [np.tile(SPECIAL_FLOATS, 2)],
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
def test_another_k_than_the_shapes_call_for_ends_the_inference(engine):
    assert_fails(engine, k_at_run_time, "TOPK_V2", [4])


@every_refusal(
    {
        "cannot take 5": lambda b, feed: top(b, feed(4), 5),
        "at least one axis": lambda b, feed: top(b, feed(), 1),
        "too many": lambda b, feed: top(b, feed(40_000), 1, indices="int16"),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
