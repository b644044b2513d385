import itertools

import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support import layers, oracles
from tests.support.engines import reference
from tests.support.harness import Case, every_case


def case(shape, *args, dtype="int8", judge=oracles.tflm, exact=True, **options):
    """A float layer that must be `exact` feeds a QUANTIZE too, which holds it to TFLM's order."""

    def build(b, rng):
        y = layers.transpose_conv(b, rng, layers.feed(b, rng, shape, dtype), *args, **options)
        if exact and y.dtype.is_float:
            return [y, b.op("QUANTIZE", [y], dtype="int8", quantization=Quantization(0.1))]
        return y

    return Case(f"{dtype}-{shape}-{args}-{options}", build, judge, exact=exact)


def run_time_weights(b, rng):
    weights = b.input((3, 4, 5, 2), "int8", Quantization(0.002))
    bias = b.input((3,), "int32", Quantization(1e-4))
    x = layers.feed(b, rng, (1, 3, 2, 2))
    inputs = [[1, 6, 8, 3], weights, x, bias]
    return b.op("TRANSPOSE_CONV", inputs, dtype="int8", quantization=x.quantization, stride_h=2, stride_w=4)


def small_biases(rng):
    ranges = [((3, 4, 5, 2), np.int8, 127), ((3,), np.int32, 9000), ((1, 3, 2, 2), np.int8, 127)]
    return [[rng.integers(-most, most, shape, dtype) for shape, dtype, most in ranges] for _ in range(3)]


CASES = [
    case((1, 5, 6, 8), 16, (3, 3), 2, (10, 12)),
    case((2, 4, 3, 5), 3, (4, 4), 2, (8, 6), activation="RELU", bias=None),
    case((1, 4, 5, 3), 20, (2, 2), 2, (8, 10), per_channel=False),
    case((1, 4, 5, 3), 4, (3, 2), 1, (6, 6), padding="VALID"),
    case((1, 2, 3, 3), 4, (3, 1), 3, (4, 8)),
    case((1, 2, 3, 3), 4, (2, 3), 2, (9, 11), padding="VALID"),
    case((1, 1, 9, 4), 2, (1, 16), (1, 8), (1, 72)),
    case((2, 4, 3, 5), 7, (3, 5), (2, 3), (7, 9), dtype="float32", activation="RELU6"),
    case((1, 4, 3, 5), 7, (3, 5), (2, 3), (7, 9), dtype="float32", exact=False),
    case((1, 4, 3, 5), 7, (3, 3), 2, (8, 6), dtype="int16"),
    case((1, 4, 3, 5), 7, (2, 2), 2, (8, 6), dtype="int16", bias="int16"),
    case((1, 4, 3, 5), 7, (2, 2), 2, (8, 6), dtype="int16", bias=None),
    case((1, 4, 3, 5), 7, (2, 2), 2, (8, 6), dtype="int16", bias="int32", judge=oracles.litert),
    case((1, 4, 3, 5), 7, (3, 1), 2, (8, 6), dtype="uint8", judge=oracles.litert),
    case(
        (2, 4, 3, 5), 7, (3, 3), 2, (8, 6), dtype="float32", weights="int8", judge=oracles.litert, exact=False
    ),
    Case("run-time-weights", run_time_weights, inputs=small_biases),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_every_small_geometry(padding):
    def build(b, rng):
        x = layers.feed(b, rng, (1, 1, 3, 2))
        return [
            layers.transpose_conv(b, rng, x, 2, (1, size), (1, stride), (1, width), padding)
            for size, stride, width in itertools.product(range(1, 7), range(1, 5), range(1, 15))
            if padding == "SAME" or width >= size
        ]

    Case("geometries", build, inputs=lambda rng: [[rng.integers(-128, 128, (1, 1, 3, 2), np.int8)]]).check(
        reference
    )


@pytest.mark.parametrize(
    ("output", "depth", "stride", "message"),
    [
        ([1, 4, 4, 3], 5, 2, "channels do not fit"),
        ([4, 4, 3], 2, 2, "not that of an image"),
        ([1, -4, -4, 3], 2, 2, "not that of an image"),
        ([1, 4, 4, 3], 2, 0, "stride_h 0"),
    ],
)
def test_refusals(output, depth, stride, message):
    b = midge.GraphBuilder()
    inputs = [output, np.ones((3, 2, 2, depth), np.float32), b.input((1, 2, 2, 2))]
    model = b.build(b.op("TRANSPOSE_CONV", inputs, shape=(1, 4, 4, 3), dtype="float32", stride_h=stride))
    with pytest.raises(midge.ModelError, match=message):
        midge.load(model)
