"""The float functions against float64, over the whole of float32, and the same bits from every engine."""

import math

import numpy as np
import pytest

import midge
from midge import GraphBuilder
from midge.fixedpoint import floats
from midge.ir import evaluate
from tests.support import engines
from tests.support.elementwise import SPECIAL_FLOATS
from tests.support.harness import assert_same_runs, every_engine

rng = np.random.default_rng(0)
ANY_BITS = rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
NEAR_QUARTER_TURNS = (np.arange(1, 2000) * 977 * np.pi / 2).astype(np.float32)
VALUES = np.concatenate(
    [
        SPECIAL_FLOATS,
        ANY_BITS[~np.isnan(ANY_BITS)],
        NEAR_QUARTER_TURNS,
        rng.normal(0, 9, 5000),
        np.arange(-40, 40) / 2,
    ],
    dtype=np.float32,
)
PAIRS = [
    np.concatenate([grid.ravel(), rng.permutation(VALUES), rng.normal(0, 9, 5000)], dtype=np.float32)
    for grid in np.meshgrid(SPECIAL_FLOATS, SPECIAL_FLOATS)
]


@pytest.mark.parametrize(
    ("ours", "truth", "last_places"),
    [
        (floats.sqrt, np.sqrt, 0),
        (floats.floor, np.floor, 0),
        (floats.ceil, np.ceil, 0),
        (floats.round_to_even, np.rint, 0),
        (floats.remainder, np.fmod, 0),
        (floats.exp, np.exp, 1),
        (floats.exp_minus_one, np.expm1, 1),
        (floats.log, np.log, 1),
        (floats.tanh, np.tanh, 1),
        (floats.sin, np.sin, 1),
        (floats.cos, np.cos, 1),
        (floats.power, np.power, 1),
        (floats.erfc, np.vectorize(math.erfc), 1),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_function_is_right_to_its_last_place(ours, truth, last_places):
    arguments = PAIRS if getattr(truth, "nin", 1) == 2 else [VALUES]
    with np.errstate(all="ignore"):
        expected = truth(*(values.astype(np.float64) for values in arguments)).astype(np.float32)
    actual, is_number = evaluate(ours, *arguments), ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), ~is_number)
    np.testing.assert_array_max_ulp(actual[is_number], expected[is_number], last_places)


def test_every_square_root_is_correctly_rounded():
    """Other exponents only shift the result."""
    for start in range(127 << 23, 129 << 23, 1 << 16):
        values = np.arange(start, start + (1 << 16), dtype=np.int32).view(np.float32)
        assert (evaluate(floats.sqrt, values) == np.sqrt(values)).all()


@every_engine
def test_every_engine_gives_the_same_bits_where_an_integer_depends_on_them(engine):
    b = GraphBuilder()
    x, y = (b.input(values.shape) for values in PAIRS)
    unary = ("SQRT", "EXP", "LOG", "SIN", "COS", "TANH", "LOGISTIC", "ELU", "GELU", "FLOOR", "ROUND")
    results = [*(b.op(kind, [x]) for kind in unary), b.op("POW", [x, y]), b.op("FLOOR_MOD", [x, y])]
    model = b.build([*results, *(b.op("LESS", [each, y], dtype="bool") for each in results)])
    assert_same_runs(engine(model, [PAIRS]), engines.reference(model, [PAIRS]), exact=True)


@pytest.mark.parametrize("isa", midge.supported_isas())
@pytest.mark.parametrize(
    ("kind", "error"), [("EXP", 3e-7), ("TANH", 5e-7), ("LOGISTIC", 5e-7), ("GELU", 1e-5)]
)
def test_the_quick_functions_are_near_for_every_value(kind, error, isa):
    """The native engine takes them where no integer depends on the result."""
    values = np.concatenate([VALUES, np.linspace(-110, 95, 20_001)], dtype=np.float32)
    b = GraphBuilder()
    model = b.build(b.op(kind, [b.input(values.shape)]))
    expected = midge.load(model, engine="reference").run(values)
    np.testing.assert_allclose(midge.load(model, isa=isa).run(values), expected, error, atol=1e-43)
