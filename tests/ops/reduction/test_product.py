import numpy as np

from midge import Quantization
from tests.support import oracles
from tests.support.harness import Case, every_case

SHAPE = (3, 2, 40, 4)


def product(dtype, values, given=None, output=None):
    def build(b, rng):
        x = b.input(SHAPE, dtype, given)
        return [b.op("REDUCE_PROD", [x, axes], quantization=output) for axes in ([0], [1, 3], [-1])]

    return Case(dtype, build, oracles.litert, lambda rng: [[values(rng).astype(dtype)]], exact=True)


def whole(low, high):
    return lambda rng: rng.integers(low, high, SHAPE)


CASES = [
    product("float32", lambda rng: rng.normal(size=SHAPE)),
    product("int32", whole(-9, 10)),
    product("int64", whole(-99, 100)),
    product("int8", whole(-128, 128), Quantization(0.013, 9), Quantization(0.011, -20)),
    product("int16", whole(-(2**15), 2**15), Quantization(5e-5, 0), Quantization(1e-4, 0)),
    Case(
        "of-nothing",
        lambda b, rng: b.op("REDUCE_PROD", [b.input((2, 0)), [1]]),
        oracles.formula(lambda x: np.ones(2, np.float32)),
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
