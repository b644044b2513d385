"""The primitives against the real numbers that they stand for."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from midge.fixedpoint.floats import exp
from midge.fixedpoint.functions import exp_of_negative, reciprocal_of_one_plus
from midge.fixedpoint.rounding import multiply_by_quantized_multiplier
from midge.fixedpoint.scales import Multiplier
from midge.ir import evaluate


@given(st.integers(-(2**31), 2**31 - 1), st.integers(2**30, 2**31 - 1), st.integers(0, 31))
def test_rescale_rounds_up_and_then_away_from_zero(x, mantissa, right):
    high = math.floor(Fraction(x * mantissa, 2**31) + Fraction(1, 2))
    expected = math.copysign(math.floor(Fraction(abs(high), 2**right) + Fraction(1, 2)), high)
    assert (
        evaluate(
            lambda value: multiply_by_quantized_multiplier(value, mantissa, -right), np.array(x, np.int32)
        )
        == expected
    )


@pytest.mark.parametrize(
    ("real", "mantissa", "shift"),
    [
        (1, 2**30, 1),
        (0, 0, 0),
        (1 - 2**-33, 2**30, 1),
        (0.5 + 2**-32, 2**30 + 1, 0),
        (2**-32, 2**30, -31),
        (2**-33, 0, 0),
    ],
)
def test_a_multiplier_rounds_half_away_carries_and_flushes(real, mantissa, shift):
    multiplier = Multiplier.of(real)
    assert (multiplier.mantissa.item(), multiplier.shift.item()) == (mantissa, shift)


def test_the_fixed_point_functions_are_near_the_real_ones():
    x = np.linspace(0, 2**31 - 1, 10_001).astype(np.int32)
    np.testing.assert_allclose(
        evaluate(lambda v: exp_of_negative(-v, 5), x) / 2**31, np.exp(-x / 2**26), atol=3e-7
    )
    np.testing.assert_allclose(evaluate(reciprocal_of_one_plus, x) / 2**31, 1 / (1 + x / 2**31), atol=1e-8)


def test_exp_is_the_nearest_float32():
    x = np.append(np.linspace(-110, 95, 100_001), [np.inf, -np.inf, np.nan]).astype(np.float32)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(evaluate(exp, x), np.exp(x.astype(np.float64)).astype(np.float32))
