import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import oracles
from tests.support.elementwise import on_pairs, plain_rows
from tests.support.harness import every_case, every_engine


def quotients(zero_point, offset=0):
    """The divisor has this zero point."""
    scales = [(0.051, 0.047, 0.013), (0.3, 0.0071, 0.21), (0.02, 0.11, 0.0013)]
    return [("DIV", (a, offset and offset + 3), (b, zero_point), (c, offset), {}) for a, b, c in scales]


def by_numpy(x, y, *_):
    with np.errstate(over="ignore"):
        return x // y, x % y


FLOORS = plain_rows("FLOOR_DIV FLOOR_MOD", 2)
RELU6 = {"fused_activation_function": "RELU6"}

CASES = [
    on_pairs("DIV", "float32", plain_rows("DIV", 2) + plain_rows("DIV", 2, **RELU6), exact=True),
    on_pairs("DIV", "int32", plain_rows("DIV", 2) + plain_rows("DIV", 2, **RELU6), without=[0, -1]),
    on_pairs("DIV", "int8", quotients(-7, 11), without=-7),
    on_pairs("DIV", "uint8", quotients(100, 120), oracles.litert, without=100),
    on_pairs("DIV", "int16", [("DIV", (3e-4, 0), (2e-4, 0), (3e-5, 0), {})], oracles.litert, without=[0, -1]),
    on_pairs(
        "DIV-rounds-to-nothing",
        "int8",
        [("DIV", (0.05, 0), (0.05, 0), (500, 3), {})],
        oracles.formula(lambda x, y: np.full_like(x, 3)),
        without=0,
    ),
    on_pairs("floors", "float32", FLOORS, without=0, exact=True),
    on_pairs("FLOOR_MOD-by-zero", "float32", plain_rows("FLOOR_MOD", 2), exact=True),
    *(
        on_pairs("floors", dtype, FLOORS, oracles.litert, without=[0, -1])
        for dtype in ("int8", "int16", "int32")
    ),
    *(
        on_pairs("floors-wrap", dtype, FLOORS, oracles.formula(by_numpy), without=0)
        for dtype in ("int32", "int64")
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@every_engine
@pytest.mark.parametrize(
    ("kind", "dtype", "zero"),
    [("DIV", "int32", 0), ("DIV", "int8", 5), ("FLOOR_DIV", "float32", 0), ("FLOOR_MOD", "int32", 0)],
)
def test_a_zero_divisor_ends_the_run_and_names_the_op(kind, dtype, zero, engine):
    b = GraphBuilder()
    given = Quantization(0.1, zero) if dtype == "int8" else None
    model = b.build(b.op(kind, [b.input((70,), dtype, given), b.input((70,), dtype, given)]))
    x, y = np.ones((2, 70), dtype)
    y[69] = zero
    with pytest.raises(midge.RunError, match=rf"op 0 \({kind}\) divides by zero"):
        engine(model, [[x, y]])


def test_a_constant_zero_divisor_is_refused_at_load():
    b = GraphBuilder()
    model = b.build(b.op("DIV", [b.input((2,), "int32"), [3, 0]], shape=(2,)))
    with pytest.raises(midge.ModelError, match=r"op 0 \(DIV\) divides by zero"):
        midge.load(model)
