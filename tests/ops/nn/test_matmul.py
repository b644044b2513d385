import itertools

import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support import layers, oracles
from tests.support.harness import Case, every_case, random_values


def product(b, rng, left, right, dtype, adj_x=False, adj_y=False, constant=None):
    """The shapes are those before any adjoint. `constant` is the type of a constant right."""

    def stored(shape, adjoint):
        return (*shape[:-2], shape[-1], shape[-2]) if adjoint else shape

    x = layers.feed(b, rng, stored(left, adj_x), dtype)
    if constant:
        y = b.tensor(stored(right, adj_y), constant, layers.quantization(rng, constant))
        y.data = random_values(rng, y.shape, y.dtype)
        if constant != dtype:
            y.quantization = Quantization(y.quantization.scales)
    else:
        y = layers.feed(b, rng, stored(right, adj_y), dtype)
    output = None
    if x.quantization:
        spread = y.dtype.max * left[-1] ** 0.5
        output = layers.quantization(rng, dtype, x.quantization.scales[0] * y.quantization.scales[0] * spread)
    return b.op("BATCH_MATMUL", [x, y], quantization=output, adj_x=adj_x, adj_y=adj_y)


def case(left, right, dtype="int8", constant=None, judge=oracles.tflm):
    def build(b, rng):
        adjoints = itertools.product([False, True], repeat=2)
        return [product(b, rng, left, right, dtype, *adjoint, constant) for adjoint in adjoints]

    return Case(f"{dtype}-{left}-{right}-{constant}", build, judge)


def per_channel(dtype, right, axis, adj_y=False, zero_points=0, judge=None, **options):
    """Unless LiteRT can, the judge is TFLM on each channel's own scale and zero point."""
    count = right[axis]
    scales, zero_points = np.linspace(0.002, 0.004, count), np.resize(zero_points, count)

    def build(b, rng):
        x = layers.feed(b, rng, (2, 5, right[-1 if adj_y else -2]), dtype)
        y = b.constant(rng.integers(-127, 128, right), "int8", Quantization(scales, zero_points, axis))
        return b.op("BATCH_MATMUL", [x, y], adj_y=adj_y, **options)

    def channel_by_channel(model, runs):
        def with_scale(channel):
            one = Quantization(scales[channel], zero_points[channel])
            return oracles.tflm(
                layers.with_last_op(model, lambda op: vars(op.inputs[1]).update(quantization=one)), runs
            )

        channels = np.arange(count).reshape((-1, 1, 1) if axis == len(right) - 3 else -1)
        return np.choose(channels, [with_scale(channel) for channel in range(count)])

    name = f"per-channel-{dtype}-{right}-{axis}-{zero_points[0]}-{options}"
    return Case(name, build, judge or channel_by_channel)


CASES = [
    per_channel("int8", (9, 6), 1),
    per_channel("int8", (2, 9, 6), 2),
    per_channel("int8", (2, 6, 9), 1, adj_y=True),
    per_channel("int8", (2, 9, 6), 0),
    per_channel("int8", (9, 6), 1, zero_points=[30, -9, 0]),
    per_channel("float32", (2, 16, 6), 2, judge=oracles.litert),
    per_channel("float32", (2, 6, 16), 1, adj_y=True, judge=oracles.litert, asymmetric_quantize_inputs=True),
    case((2, 4, 16), (2, 16, 8), "float32", constant="int8", judge=oracles.litert),
    *(case((2, 5, 37), (2, 37, 19), dtype) for dtype in ("float32", "int8", "int16")),
    *(case((3, 4, 9), (9, 18), dtype, constant=dtype) for dtype in ("float32", "int8", "int16")),
    *(case((2, 19, 70), (70, 83), dtype) for dtype in ("float32", "int8")),
    *(case((9, 3), (2, 3, 2), dtype) for dtype in ("float32", "int8")),
    case((2, 1, 3, 4, 5), (2, 3, 5, 2)),
    case((4, 1), (3, 1, 1)),
    *(case((2, 7, 3), (2, 3, 7), dtype) for dtype in ("float32", "int8")),  # both have the same strides
    case((2, 3, 4, 6), (2, 1, 6, 5)),
    case((2, 4, 6), (2, 6, 5), constant="int8"),
    case((3, 4, 16), (16, 8), "float32", constant="int8", judge=oracles.litert),
    Case(
        "infinities-stay",
        lambda b, rng: b.op("BATCH_MATMUL", [b.input((2, 2)), np.float32([[1, -2, 3], [4, 5, -6]])]),
        inputs=lambda rng: [[np.float32([[np.inf, 1], [2, -3e38]])]],
        exact=True,
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ((3,), (3, 2), "needs matrices"),
        ((2, 3), (4, 2), "cannot multiply"),
        ((2, 2, 3), (3, 3, 2), "cannot multiply"),
    ],
)
def test_refusals(left, right, message):
    b = midge.GraphBuilder()
    model = b.build(b.op("BATCH_MATMUL", [b.input(left), b.input(right)], shape=(2, 2)))
    with pytest.raises(midge.ModelError, match=message):
        midge.load(model)


def test_an_empty_depth_gives_zeros():
    b = midge.GraphBuilder()
    model = midge.load(b.build(b.op("BATCH_MATMUL", [b.input((2, 0)), b.input((0, 3))])))
    assert model.run(np.empty((2, 0), np.float32), np.empty((0, 3), np.float32)).tolist() == [[0] * 3] * 2
