import numpy as np

from tests.support import layers, oracles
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


def reshape(dtype, shape, new_shape, inputs=2):
    def build(b, rng):
        x = b.input(shape, dtype, layers.quantization(rng, dtype) if dtype == "int8" else None)
        return b.op(
            "RESHAPE", [x, b.constant(new_shape, "int32")][:inputs], shape=new_shape, new_shape=new_shape
        )

    return Case(f"RESHAPE-{dtype}-{shape}-{new_shape}", build, exact=True)


def reshaped_constant(b, rng):
    constant = b.op("RESHAPE", [np.arange(6, dtype=np.float32), [2, 3]], shape=(2, 3))
    return [constant, b.op("ADD", [b.input((2, 3)), constant])]


def squeezes(b, feed):
    x = feed(1, 3, 1, 2)
    return [b.op("SQUEEZE", [x]), b.op("SQUEEZE", [x], squeeze_dims=[-2])]


def expansions(b, feed):
    return [b.op("EXPAND_DIMS", [feed(2, 3), axis]) for axis in (0, [1], -1)]


def shapes(b, feed):
    return [b.op("SHAPE", [feed(2, 3, 1)], dtype="int32", out_type=2)]


def transposes(b, feed):
    orders = {
        (33, 35): [1, 0],
        (2, 3, 40): [1, 0, 2],
        (2, 3, 5, 7): [0, 2, 3, 1],
        (2, 19): [1, 0],
        (2, 3, 4, 5): [0, 3, 1, 2],
        (2, 1, 3, 2, 3): [4, 2, 1, 0, 3],
    }
    return [b.op("TRANSPOSE", [feed(*shape), order]) for shape, order in orders.items()]


def reversals(b, feed):
    x = feed(2, 3, 35)
    return [b.op("REVERSE_V2", [x, axes]) for axes in ([0], [-1], [1, 0], [0, 1, 2])]


def run_time_reversal(b, feed):
    axes = b.input((2,), "int32")
    return [b.op("REVERSE_V2", [feed(2, 3, 4), axes])]


EVERY_TYPE = (*COMMON, "int64", "uint8", "uint32", "bool", "float16")

CASES = [
    in_types("SQUEEZE", squeezes, EVERY_TYPE),
    in_types("EXPAND_DIMS", expansions, ["float32", "int8", "int16"]),
    refused_by_tflm("EXPAND_DIMS", expansions, ["int32", "uint8"]),
    in_types("SHAPE", shapes, EVERY_TYPE),
    in_types("TRANSPOSE", transposes, ["float32", "int8", "int16"]),
    refused_by_tflm("TRANSPOSE", transposes, ["int32", "uint8", "int64", "bool"]),
    in_types("REVERSE_V2", reversals, (*COMMON, "int64", "uint8", "bool")),
    given(in_types("REVERSE_V2-run-time", run_time_reversal, ["int8"]), [[0, 1]], [[-1, 1]]),
    Case(
        "REVERSE_V2-apart",
        lambda b, rng: b.op("REVERSE_V2", [b.input((2, 3, 4)), [2, 0]]),
        oracles.formula(lambda x: x[::-1, :, ::-1]),
    ),
    in_types("RESHAPE", lambda b, feed: [b.op("RESHAPE", [feed(2, 3, 4), [6, 4]])], EVERY_TYPE),
    reshape("int8", (1, 1), (), inputs=1),
    reshape("float32", (12,), (1, 2, 1, 3, 2), inputs=1),
    Case("RESHAPE-constant", reshaped_constant),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
def test_axes_that_cannot_be_reversed_end_the_inference(engine):
    assert_fails(engine, run_time_reversal, "REVERSE_V2", [[0, 3]], [[1, -2]])


@every_refusal(
    {
        "cannot drop axes": lambda b, feed: b.op("SQUEEZE", [feed(1, 2)], squeeze_dims=[1]),
        "has axis 3": lambda b, feed: b.op("EXPAND_DIMS", [feed(1, 2), 3]),
        "an axis twice": lambda b, feed: b.op("REVERSE_V2", [feed(2, 2), [1, -1]]),
        "repeats an axis": lambda b, feed: b.op("TRANSPOSE", [feed(2, 2), [1, 1]]),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
