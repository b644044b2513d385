import numpy as np
import pytest

from midge import GraphBuilder
from tests.support import oracles
from tests.support.engines import reference
from tests.support.harness import Case, every_case, every_engine
from tests.support.moves import assert_refused, every_refusal

KIND = "CUSTOM:MidgeLogBands"
FIRSTS, WIDTHS = np.int16([1, 0, 3, 7]), np.int16([3, 0, 5, 2])
WEIGHTS = np.random.default_rng(0).integers(1, 2**15, 10).astype(np.int16)
OPTIONS = {"offset": 0.0, "bias": -20.25, "least": -22.0, "most": 35.0}


def bands(b, dtype, power, firsts=FIRSTS, widths=WIDTHS, **options):
    is_float = dtype == "float32"
    inputs = [b.input((20,), dtype), np.float32(WEIGHTS / 2**15) if is_float else WEIGHTS, firsts, widths]
    return b.op(KIND, inputs, dtype=dtype if is_float else "int16", power=power, **OPTIONS | options)


def exact(x, power, offset=0.0):
    levels = np.hypot(*x.astype(float).reshape(-1, 2).T) ** power
    runs = np.split(WEIGHTS / 2**15, np.cumsum(WIDTHS)[:-1])
    sums = np.array([levels[first:][: len(run)] @ run for first, run in zip(FIRSTS, runs, strict=True)])
    return np.clip(np.log2(np.maximum(sums + offset, 1e-99)) - 20.25, -22, 35)


def spectra(dtype):
    return lambda rng: [[(rng.uniform(-1, 1, 20) * size).astype(dtype)] for size in (0, 3e3, 1e6, 2**30)]


def float_case(power, offset):
    judge = oracles.formula(lambda x: np.float32(exact(x, power, offset)))
    return Case(
        f"power {power}", lambda b, rng: bands(b, "float32", power, offset=offset), judge, spectra("float32")
    )


CASES = [float_case(1, 0.0), float_case(2, 4.5)]
REFUSALS = {
    "bands that do not fit": lambda b, feed: bands(b, "int32", 1, firsts=np.int16([1, 0, 6, 7])),
    "do not fit its input": lambda b, feed: bands(b, "int32", 1, firsts=np.int16([-1, 0, 3, 7])),
    "or its weights": lambda b, feed: bands(b, "int32", 1, widths=np.int16([3, 1, 5, 2])),
    "option power": lambda b, feed: bands(b, "float32", 3),
}


@every_case(CASES)
def test_floats(case, engine):
    case.check(engine)


@every_engine
def test_integers_are_within_a_step_of_the_mathematics_and_alike_in_every_engine(engine):
    b = GraphBuilder()
    model = b.build([bands(b, "int32", 1, offset=4.5), bands(b, "int32", 2)])
    runs = [each * 2 for each in spectra("int32")(np.random.default_rng(0))]
    results = engine(model, runs)
    assert np.array_equal(results, reference(model, runs))
    wanted = [[exact(x, 1, 4.5), exact(x, 2)] for x, _ in runs]
    assert np.array(results) / 512 == pytest.approx(np.array(wanted), abs=1 / 512)


@every_refusal(REFUSALS)
def test_refusals(make, message):
    assert_refused(make, message)
