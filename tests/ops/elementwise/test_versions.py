"""The three versions of TFLM's arithmetic. Random int8 data hides a wrong multiplier, so little is used."""

import math
from fractions import Fraction

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import layers, oracles
from tests.support.elementwise import every_value, on_every_value, on_pairs, random_rows, variants
from tests.support.engines import reference
from tests.support.harness import Case, assert_same_runs, every_case, every_engine
from tests.support.legacy import tflm_legacy

SINGLE = {"arithmetic": "tflm-single-rounding"}


def quotients_near_ties():
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.02, 0.08, (30, 2)).astype(np.float32).tolist()
    rows = [
        ("DIV", (a, 0), (b, 0), (a * 100 / (b * 3 * (60.5 + i)), 0), {}) for i, (a, b) in enumerate(scales)
    ]
    return variants("DIV", "int8", [np.int8([-100, 100]), np.int8([3])], rows)


def hard_swish_near_ties():
    """Its multiplier is cut to 15 bits, and here lies midway between two."""
    scales = np.random.default_rng(0).uniform(0.02, 0.08, 300).astype(np.float32).tolist()
    rows = [
        ("HARD_SWISH", (s, 0), (s / ((20_000.5 + 40 * i) / 2**14), -100), {}) for i, s in enumerate(scales)
    ]
    return on_every_value("HARD_SWISH", "int8", rows)


CHANGED = [
    on_every_value("RELU", "int16", random_rows("RELU", "int16", 1, 12)),
    on_every_value("ABS", "int16", random_rows("ABS", "int16", 1, 12)),
    on_every_value(
        "LEAKY_RELU",
        "int16",
        [row for a in (0.9, -0.7) for row in random_rows("LEAKY_RELU", "int16", 1, 8, alpha=a)],
    ),
    variants("RSQRT", "int16", [every_value("int16")[2**15 :]], random_rows("RSQRT", "int16", 1, 12)),
    on_pairs("SUB", "int16", random_rows("SUB", "int16", 2, 24)),
    quotients_near_ties(),
    hard_swish_near_ties(),
]


@pytest.mark.parametrize("case", CHANGED, ids=lambda case: case.name)
def test_each_version_equals_its_wheel(case):
    model = case.model()
    runs = case.runs(model)
    current, older = oracles.tflm(model, runs), tflm_legacy(model, runs)
    assert not all(map(np.array_equal, current[0], older[0])), "these scales do not tell the versions apart"
    assert_same_runs(reference(model, runs), current)
    assert_same_runs(reference(model, runs, arithmetic="tflm-legacy"), older)


def test_other_ops_are_the_same_in_the_older_wheel():
    for case in (
        on_pairs("binary", "int16", random_rows("ADD MUL SQUARED_DIFFERENCE", "int16", 2, 8, 3)),
        on_every_value("unary", "int16", random_rows("QUANTIZE RELU6", "int16", 1, 8)),
    ):
        model = case.model()
        runs = case.runs(model)
        assert_same_runs(reference(model, runs, arithmetic="tflm-legacy"), tflm_legacy(model, runs))


@every_engine
@pytest.mark.parametrize(
    ("arithmetic", "expected"), [("tflm", [1, 2, -2]), ("tflm-single-rounding", [0, 1, -1])]
)
def test_a_quarter(arithmetic, expected, engine):
    b = GraphBuilder()
    x, weight = b.input((1, 1, 3, 1), "int8", Quantization(0.5)), Quantization(0.5)
    model = b.build(
        [
            b.op(kind, [x, b.constant(np.ones(shape), "int8", weight)], quantization=Quantization(1))
            for kind, shape in (("CONV_2D", (1, 1, 1, 1)), ("FULLY_CONNECTED", (1, 1)))
        ]
    )
    (outputs,) = engine(model, [[np.int8([1, 5, -6]).reshape(x.shape)]], arithmetic=arithmetic)
    assert [output.ravel().tolist() for output in outputs] == [expected] * 2


def once(x, factor):
    """x times the factor's 31-bit multiplier, rounded once with ties up."""
    fraction, shift = math.frexp(factor)
    mantissa = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    return (x.astype(np.int64) * mantissa + (1 << (30 - shift))) >> (31 - shift)


# Powers of two apart, so that ties are common.
A, B, OUT = 3 * 2**-12, 3 * 2**-14, 3 * 2**-10


def summed(sign, headroom):
    return lambda x, y: once(
        once(x << headroom, 0.5) + sign * once(y << headroom, B / (2 * A)), 2 * A / OUT / 2**headroom
    )


def by_formula(dtype):
    headroom, limits = 20 if dtype == "int8" else 15, np.iinfo(dtype)
    formulas = {
        "ADD": summed(1, headroom),
        "SUB": summed(-1, headroom),
        "MUL": lambda x, y: once(x * y, A * B / OUT),
        "QUANTIZE": lambda x, y: once(x, A / OUT),
        "RELU": lambda x, y: once(x, A / OUT).clip(0),
        "ABS": lambda x, y: once(abs(x), A / OUT),
        "LEAKY_RELU": lambda x, y: np.where(x < 0, once(x, A / OUT / 2), once(x, A / OUT)),
        "SUM": lambda x, y: once(x.sum(axis=1), A / OUT),
    }

    def build(b, rng):
        x, y = (b.input((200, 3), dtype, Quantization(scale)) for scale in (A, B))
        others = {"ADD": [y], "SUB": [y], "MUL": [y], "SUM": [[1]]}
        options = {"LEAKY_RELU": {"alpha": 0.5}}
        return [
            b.op(kind, [x, *others.get(kind, [])], quantization=Quantization(OUT), **options.get(kind, {}))
            for kind in formulas
        ]

    def answers(x, y):
        wide = x.astype(np.int64), y.astype(np.int64)
        return [formula(*wide).clip(limits.min, limits.max).astype(dtype) for formula in formulas.values()]

    return Case(dtype, build, oracles.formula(answers), options=SINGLE)


@every_case([by_formula("int8"), by_formula("int16")])
def test_single_rounding_follows_its_formula(case, engine):
    case.check(engine)


@every_engine
def test_tuned_kernels_round_once_too(engine):
    def build(b, rng):
        x = layers.feed(b, rng, (1, 9, 9, 32))
        first = layers.conv(b, rng, x, 32, gain=2)
        second = layers.depthwise(b, rng, first)
        return [first, second, layers.dense(b, rng, second, 20), layers.binary(b, rng, "ADD", first, second)]

    case = Case("layers", build)
    model = case.model()
    runs = case.runs(model)
    expected = reference(model, runs, **SINGLE)
    assert not np.array_equal(expected[0][1], reference(model, runs)[0][1])
    assert_same_runs(engine(model, runs, **SINGLE), expected)


def test_the_int16_softmax_rounds_once_too():
    b = GraphBuilder()
    model = b.build(layers.softmax(b, b.input((300, 12), "int16", Quantization(2e-5))))
    runs = [[np.random.default_rng(0).integers(-(2**15), 2**15, (300, 12), np.int16)]]
    single, double = (reference(model, runs, **options)[0][0].astype(int) for options in (SINGLE, {}))
    assert 0 < np.abs(single - double).max() <= 2


def test_an_unknown_version_is_refused():
    b = GraphBuilder()
    with pytest.raises(midge.InputError, match="tflm, tflm-legacy, tflm-single-rounding"):
        midge.load(b.build(b.op("ABS", [b.input((1,))])), arithmetic="cmsis")
