import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import oracles
from tests.support.elementwise import (
    SPECIAL_FLOATS,
    every_value,
    on_every_value,
    on_pairs,
    plain_rows,
    random_rows,
    variants,
)
from tests.support.harness import Case, every_case, every_engine

ORDINARY = np.append(
    np.linspace(-9, 9, 289, dtype=np.float32), SPECIAL_FLOATS[np.abs(SPECIAL_FLOATS) != 3e38]
)
INTEGERS = np.array([-(2**31) + 1, -7, -1, 0, 1, 2**31 - 1] * 7)


def floats(kinds, judge=oracles.tflm, exact=False, **options):
    rows = plain_rows(kinds, 1, **options)
    return variants(f"{kinds.split()[0]}-{options}", "float32", [ORDINARY], rows, judge, exact=exact)


def roots(kind, dtype, gain, judge):
    values = every_value(dtype)
    lowest = -100 if dtype == "int8" else 0
    rows = [(kind, (x[0], lowest), y, {}) for _, x, y, _ in random_rows(kind, dtype, 1, 6, gain)]
    return variants(kind, dtype, [values[values >= lowest]], rows, judge)


def integer_powers():
    bases, exponents = np.meshgrid(np.arange(-8, 9, dtype=np.int32), np.arange(11, dtype=np.int32))
    return variants("POW", "int32", [bases, exponents], plain_rows("POW", 2), oracles.litert)


def squared(b, rng):
    return b.op("POW", [b.input((3, 20)), 2.0])


CASES = [
    floats("ABS NEG SQRT RSQRT SQUARE FLOOR CEIL ROUND ZEROS_LIKE RELU RELU6 HARD_SWISH", exact=True),
    floats("LEAKY_RELU", exact=True, alpha=0.3),
    floats("EXP LOG SIN COS LOGISTIC TANH ELU"),
    floats("SIGN RELU_N1_TO_1 RELU_0_TO_1 GELU", oracles.litert),
    floats("GELU", oracles.litert, approximate=True),
    variants("ABS", "int32", [INTEGERS.astype(np.int32)], plain_rows("ABS NEG SIGN", 1), oracles.litert),
    variants("NEG", "int64", [INTEGERS << 20], plain_rows("NEG", 1), oracles.litert),
    *(
        variants("ZEROS_LIKE", t, [INTEGERS.astype(t)], plain_rows("ZEROS_LIKE", 1))
        for t in ("int8", "int32", "int64")
    ),
    on_every_value("ABS", "int8", random_rows("ABS", "int8", 1, 4)),
    on_every_value("ABS", "int16", random_rows("ABS", "int16", 1, 4) + plain_rows("ABS", 1)),
    *(
        on_every_value("EXP", dtype, random_rows("EXP LOG", dtype, 1, 3), oracles.litert)
        for dtype in ("int8", "int16")
    ),
    *(roots("RSQRT", dtype, 0.4, oracles.tflm) for dtype in ("int8", "int16")),
    *(roots("SQRT", dtype, 0.4, oracles.litert) for dtype in ("int8", "int16")),
    on_pairs("POW", "float32", plain_rows("POW", 2), oracles.litert),
    Case("POW-squared", squared, oracles.litert, exact=True),
    Case("POW-cubed", lambda b, rng: b.op("POW", [b.input((3, 20)), 3.0]), oracles.litert),
    integer_powers(),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
def test_the_quantized_root_of_a_negative_number_ends_the_run(engine):
    b = GraphBuilder()
    model = b.build(b.op("RSQRT", [b.input((2,), "int8", Quantization(0.1, 5))]))
    with pytest.raises(midge.RunError, match=r"op 0 \(RSQRT\) takes the root of a negative number"):
        engine(model, [[np.array([5, 4], np.int8)]])


def test_an_integer_has_no_negative_power():
    b = GraphBuilder()
    with pytest.raises(midge.ModelError, match="negative power"):
        b.op("POW", [b.input((2,), "int32"), -1])
