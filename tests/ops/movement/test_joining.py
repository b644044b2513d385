import numpy as np

from midge import Quantization
from tests.support import oracles
from tests.support.harness import Case, every_case
from tests.support.moves import COMMON, assert_refused, every_refusal, in_types, refused_by_tflm, several


def concatenations(b, feed):
    x = feed(2, 3, 37)
    return [
        b.op("CONCATENATION", [x, feed(1, 3, 37), x], axis=0),
        b.op("CONCATENATION", [feed(2, 1, 37), x], axis=1),
        b.op("CONCATENATION", [x, feed(2, 3, 1), feed(2, 3, 70)], axis=-1),
        b.op("CONCATENATION", [feed(4)]),
    ]


def nineteen(b, feed):
    return [b.op("CONCATENATION", [feed(2, 1 + index % 3) for index in range(19)], axis=1)]


def with_an_empty_input(b, feed):
    return [b.op("CONCATENATION", [feed(2, 3), feed(2, 0), feed(2, 1)], axis=1)]


def rescaled(b, rng):
    scales = [0.1, 0.05, 0.2, *rng.uniform(0.01, 0.3, 4)]
    inputs = [b.input((2, 256), "uint8", Quantization(scale, rng.integers(256))) for scale in scales]
    return b.op("CONCATENATION", inputs, quantization=Quantization(0.1, 100), axis=1)


def int16_of_two_scales(b, rng):
    return b.op("CONCATENATION", [b.input((5,), "int16", Quantization(scale)) for scale in (0.1, 0.3)])


def int8_of_two_scales(b, rng):
    return b.op("CONCATENATION", [b.input((99,), "int8", Quantization(*q)) for q in ((0.5, 3), (1.0, -2))])


def packs(b, feed):
    x, y = feed(2, 35), feed(2, 35)
    stacked = [b.op("PACK", [x, y, x], axis=axis, values_count=3) for axis in (0, 1, -1)]
    return [*stacked, b.op("PACK", [feed(), feed()], values_count=2)]


def unpacks(b, feed):
    x = feed(2, 3, 4)
    shapes = {0: [(3, 4)] * 2, 1: [(2, 4)] * 3, -1: [(2, 3)] * 4}
    parts = [y for axis, s in shapes.items() for y in several(b, "UNPACK", [x], x, s, axis=axis, num=len(s))]
    return parts + several(b, "UNPACK", [feed(2)], x, [(), ()], num=2)


def splits(b, feed):
    x = feed(4, 66)
    halves = several(b, "SPLIT", [0, x], x, [(2, 66)] * 2, num_splits=2)
    return halves + several(b, "SPLIT", [-1, x], x, [(4, 22)] * 3, num_splits=3)


def uneven_splits(b, feed):
    x = feed(4, 40)
    rows = several(b, "SPLIT_V", [x, [1, 3], 0], x, [(1, 40), (3, 40)], num_splits=2)
    return rows + several(b, "SPLIT_V", [x, [2, -1, 1], -1], x, [(4, 2), (4, 37), (4, 1)], num_splits=3)


def unread_sizes(b, feed):
    x = feed(2, 5)
    return several(b, "SPLIT_V", [x, b.input((2,), "int32"), 1], x, [(2, 1), (2, 4)], num_splits=2)


CASES = [
    in_types("CONCATENATION", concatenations, (*COMMON, "int64", "bool")),
    refused_by_tflm("CONCATENATION", concatenations, ["uint8"]),
    refused_by_tflm("CONCATENATION-19", nineteen, ["int8"]),
    in_types("CONCATENATION-empty", with_an_empty_input, ["int8"], oracles.litert),
    Case("CONCATENATION-uint8-rescaled", rescaled, oracles.litert),
    Case("CONCATENATION-int16-unscaled", int16_of_two_scales),
    Case(
        "CONCATENATION-int8-rescaled",
        int8_of_two_scales,
        oracles.formula(lambda x, y: np.append(x, (2 * (y + 2.0) + 3).clip(-128, 127)).astype(np.int8)),
    ),
    in_types("PACK", packs, (*COMMON, "int64")),
    refused_by_tflm("PACK", packs, ["uint8"]),
    in_types("UNPACK", unpacks, COMMON),
    refused_by_tflm("UNPACK", unpacks, ["uint8", "bool"]),
    in_types("SPLIT", splits, COMMON),
    refused_by_tflm("SPLIT", splits, ["uint8"]),
    in_types("SPLIT_V", uneven_splits, COMMON),
    in_types("SPLIT_V-run-time-sizes", unread_sizes, ["int8"]),
    refused_by_tflm("SPLIT_V", uneven_splits, ["uint8", "int64"]),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_refusal(
    {
        "cannot join": lambda b, feed: b.op("CONCATENATION", [feed(2, 3), feed(3, 2)], shape=(4, 3)),
        "has axis 2": lambda b, feed: b.op("CONCATENATION", [feed(2, 3)], shape=(2, 3), axis=2),
        "fused activation": lambda b, feed: b.op(
            "CONCATENATION", [feed(2)], fused_activation_function="RELU"
        ),
        "cannot stack": lambda b, feed: b.op("PACK", [feed(2, 3), feed(3, 2)], values_count=2),
        "values_count is 3": lambda b, feed: b.op("PACK", [feed(2), feed(2)], values_count=3),
        "cannot make 2 outputs": lambda b, feed: several(b, "UNPACK", [x := feed(3)], x, [(), ()], num=2),
        "2 equal parts": lambda b, feed: several(b, "SPLIT", [0, x := feed(3)], x, [(1,), (2,)]),
        "cannot make parts": lambda b, feed: several(
            b, "SPLIT_V", [x := feed(3), [4, -1], 0], x, [(4,), (1,)]
        ),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
