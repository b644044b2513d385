from tests.support import oracles
from tests.support.engines import prepared
from tests.support.harness import Case, every_case, every_engine
from tests.support.moves import (
    COMMON,
    assert_fails,
    assert_refused,
    built,
    every_refusal,
    given,
    in_types,
    refused_by_tflm,
)


def filled(b, dims, value, shape=None):
    return b.op("FILL", [dims, value], shape=shape, dtype=value.dtype.name, quantization=value.quantization)


def fills(b, feed):
    value = feed()
    seven = b.constant(7, value.dtype.name, value.quantization)
    return [filled(b, [3, 37], value), filled(b, b.constant([2], "int64"), seven), filled(b, [500], seven)]


def computed_fill(b, feed):
    return [filled(b, b.op("SHAPE", [feed(2, 3)], dtype="int32", out_type=2), feed(), (2, 3))]


def broadcasts(b, feed):
    shapes = {(3, 1): [2, 3, 35], (1, 2): b.constant([3, 2], "int64"), (): [4]}
    return [b.op("BROADCAST_TO", [feed(*shape), wanted]) for shape, wanted in shapes.items()]


def broadcast_shapes(b, feed):
    long, short = feed(4), feed(3)
    return [b.op("BROADCAST_ARGS", pair) for pair in ([long, short], [short, long], [short, short])]


def tiles(b, feed):
    return [b.op("TILE", [feed(2, 1, 3), counts]) for counts in ([2, 3, 1], b.constant([1, 1, 20], "int64"))]


def one_hots(b, feed):
    indices, on, off = b.input((2, 3), "int32"), feed(), feed()
    inputs, options = [indices, 35, on, off], {"dtype": on.dtype.name, "quantization": on.quantization}
    return [b.op("ONE_HOT", inputs, axis=axis, **options) for axis in (-1, 0, 1)]


def ranges(b, feed):
    ends = [(0, 5, 1), (90, -7, -3), (2, 400, 3), (0.0, 1.0, 0.1)]
    return [b.op("RANGE", list(each)) for each in ends] + [b.op("RANK", [feed(1, 2, 3)], dtype="int32")]


SHAPES = ([[2, 1, 5, 1], [3, 5, 1]], [[1, 0, 1, 4], [1, 7, 4]])
CASES = [
    in_types("FILL", fills, ["float32", "int8", "int32"]),
    refused_by_tflm("FILL", fills, ["int16", "int64"]),
    refused_by_tflm("FILL-computed", computed_fill, ["int8"]),
    in_types("BROADCAST_TO", broadcasts, (*COMMON, "int64", "uint8", "uint32", "bool", "float16")),
    *(given(in_types("BROADCAST_ARGS", broadcast_shapes, [dtype]), *SHAPES) for dtype in ("int32", "int64")),
    refused_by_tflm("TILE", tiles, ["float32", "int8", "int32", "uint8", "bool"]),
    *(
        given(refused_by_tflm("ONE_HOT", one_hots, [dtype]), [[[0, 34, 35], [-1, 7, 7]]])
        for dtype in ("float32", "int8", "int32")
    ),
    refused_by_tflm("RANGE-RANK", ranges, ["float32"]),
    # Too long to fold, so it is a sum of floats, which the native engine may reorder.
    Case("RANGE-float32", lambda b, rng: b.op("RANGE", [0.5, 30.0, 0.3]), oracles.litert),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
def test_shapes_that_do_not_broadcast_end_the_inference(engine):
    assert_fails(engine, broadcast_shapes, "BROADCAST_ARGS", [[1, 2, 3, 4], [2, 3, 5]], dtype="int32")


def test_a_large_result_adds_nothing_to_the_constants():
    def make(b, feed):
        one = b.constant([1.0])
        return [
            filled(b, [10_000], one),
            *(b.op(kind, [one, [10_000]]) for kind in ("TILE", "BROADCAST_TO")),
            b.op("RANGE", [0, 10_000, 1]),
        ]

    read = [view.buffer for step in prepared(built(make)).body for view in step.reads]
    assert max(buffer.size for buffer in read if buffer.data is not None) == 1


@every_refusal(
    {
        "past the limit": lambda b, feed: filled(b, [2**16, 2**16], feed()),
        r"has shape \[-1, -1\]": lambda b, feed: b.op("FILL", [[-1, -1], feed()], shape=(1, 1), dtype="int8"),
        "cannot broadcast": lambda b, feed: b.op("BROADCAST_TO", [feed(2), [3]]),
        "needs 2 numbers": lambda b, feed: b.op("TILE", [feed(2, 2), [3]]),
        "cannot count": lambda b, feed: b.op("RANGE", [0, 5, 0]),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
