import itertools

import numpy as np
import pytest

import midge
from midge import Quantization
from midge.dtypes import TENSOR_TYPES
from tests.support import layers
from tests.support.harness import Case, every_case, every_engine, random_values
from tests.support.oracles import litert, tflm

KINDS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")


def judge_for(kind, dtype):
    return tflm if dtype in ("float32", "int8") or (dtype == "int16" and kind in KINDS[:2]) else litert


def reduced(b, rng, kind, x, axes, **options):
    output = x.quantization
    if output and kind in KINDS[:2]:
        output = layers.quantization(rng, x.dtype, output.scales[0] * (0.4 if kind == "MEAN" else 6))
    return b.op(kind, [x, axes], quantization=output, **options)


def feed(b, rng, shape, dtype):
    return layers.feed(b, rng, shape, dtype) if dtype in ("int8", "uint8", "int16") else b.input(shape, dtype)


def reduce(kind, dtype, shape, axes, keep_dims=False, judge=None, inputs=None, note=""):
    def build(b, rng):
        return reduced(
            b, rng, kind, feed(b, rng, shape, dtype), b.constant(axes, "int32"), keep_dims=keep_dims
        )

    return Case(
        f"{kind}-{dtype}-{shape}-{axes}-{keep_dims}{note}", build, judge or judge_for(kind, dtype), inputs
    )


def run_time_axes(kind, dtype, shape, result_shape, choices):
    def build(b, rng):
        x, axes = feed(b, rng, shape, dtype), b.input([len(choices[0])], "int32")
        return reduced(b, rng, kind, x, axes, shape=result_shape, keep_dims=len(shape) == len(result_shape))

    def inputs(rng):
        return [
            [random_values(rng, shape, TENSOR_TYPES[dtype]), np.array(axes, np.int32)] for axes in choices
        ]

    return Case(f"{kind}-{dtype}-{shape}-run-time-axes", build, inputs=inputs)


def not_finite(kind, axis):
    rows = [
        [np.nan] * 40,
        [-np.inf] * 40,
        [np.inf] * 40,
        [np.nan, 1, -2, np.nan] * 10,
        [5, np.nan, np.nan, -1] * 10,
    ]
    x = np.array(rows, np.float32)
    x = x if axis else np.ascontiguousarray(x.T)
    return reduce(kind, "float32", x.shape, [axis], inputs=lambda rng: [[x]], note="-not-finite")


def int16_zero_points(b, rng):
    return b.op(
        "MEAN",
        [b.input((6, 50), "int16", Quantization(0.01, 700)), [1]],
        quantization=Quantization(0.003, -90),
    )


def tiny_factor(b, rng):
    return b.op("MEAN", [b.input((4, 300), "int16", Quantization(1e-9)), [1]], quantization=Quantization(1))


def sum_then_quantize(b, rng):
    """Rounding that reaches an integer must follow TFLM's order, which this scale makes visible."""
    total = b.op("SUM", [b.input((50, 301)), [1]])
    return [total, b.op("QUANTIZE", [total], dtype="int16", quantization=Quantization(0.004))]


LAYOUTS = [
    ((1, 3, 3, 3), [3], True),
    ((2, 5, 7, 19), [1, 2], False),
    ((1, 9, 11, 3), [2, 1], True),
    ((3, 1000), [-1], False),
    ((21, 300), [0, 0, -2], False),
    ((4, 5, 6), [0, 2], True),
    ((2, 3, 2, 3, 5), [1, 3], False),
    ((7, 77), [0, 1], False),
    ((3, 4), [], False),
    ((6, 1), 1, False),
]


def truth(kind, judge):
    def build(b, rng):
        x = b.input((40, 3, 2), "bool")
        return [b.op(kind, [x, axes]) for axes in ([0], [1], [1, 2])]

    return Case(kind, build, judge)


CASES = [
    truth("REDUCE_ALL", tflm),
    truth("REDUCE_ANY", litert),
    *(
        reduce(kind, dtype, *layout)
        for kind, dtype, layout in itertools.product(KINDS[:3], ("int8", "float32"), LAYOUTS)
    ),
    *(
        reduce("REDUCE_MIN", dtype, *layout)
        for dtype, layout in itertools.product(("int8", "float32"), LAYOUTS[1:4])
    ),
    *(
        reduce(kind, dtype, *layout)
        for kind, dtype, layout in itertools.product(
            KINDS, ("uint8", "int16", "int32", "int64", "bool"), LAYOUTS[3:5]
        )
        if (kind, dtype) != ("MEAN", "bool")
    ),
    *(reduce(kind, "bool", (40, 2), [1]) for kind in KINDS[1:]),
    *(reduce(kind, dtype, (), [0]) for kind, dtype in itertools.product(KINDS[:3], ("int8", "float32"))),
    *(reduce(kind, "int8", (3, 0), [1]) for kind in KINDS),
    *(reduce(kind, "float32", (3, 0), [1]) for kind in KINDS[1:]),
    reduce("MEAN", "float32", (3, 0), [1], judge=litert),
    reduce("MEAN", "float32", (0, 3), [1], judge=litert),
    reduce("MEAN", "float32", (2, 2, 3, 2, 2, 3), [0, 1, 2, 3, 4, 5]),
    reduce("MEAN", "int16", (70000,), [0], note="-wraps"),
    *(not_finite(kind, axis) for kind, axis in itertools.product(KINDS[2:], (0, 1))),
    *(run_time_axes(kind, "int8", (4, 4, 4), (4, 4), [[0], [1], [-1], [2]]) for kind in KINDS),
    run_time_axes("MEAN", "float32", (1, 3, 3, 5), (1, 1, 1, 5), [[1, 2, 2], [2, -3, 0]]),
    run_time_axes("SUM", "int8", (5, 1, 5), (5,), [[0, 1], [1, -1]]),
    Case("MEAN-int16-zero-points", int16_zero_points),
    Case("MEAN-tiny-factor", tiny_factor),
    Case("SUM-then-QUANTIZE", sum_then_quantize, exact=True),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
@pytest.mark.parametrize("axis", [3, -4, 2**31 - 1, -(2**31), 0])
def test_run_time_axes_that_are_out_of_range_or_give_another_shape_are_refused(engine, axis):
    model = run_time_axes("MEAN", "int8", (2, 4, 4), (2, 4), [[1]]).model()
    with pytest.raises(
        midge.RunError, match=r"op 0 \(MEAN\) was given an axis out of range for shape \[2, 4, 4\]"
    ):
        engine(model, [[np.zeros((2, 4, 4), np.int8), np.array([axis], np.int32)]])
