import numpy as np

from midge import Quantization
from tests.support import layers, oracles
from tests.support.harness import Case, every_case

SHAPES = [(300, 1), (300, 3), (2, 5, 4, 70), (1, 30_000)]


def normalize(dtype, zero_point=None, judge=oracles.tflm):
    def build(b, rng):
        output = None if zero_point is None else Quantization(1 / 128, zero_point)
        shapes = SHAPES[:-1] if output is None else SHAPES
        return [
            b.op("L2_NORMALIZATION", [layers.feed(b, rng, shape, dtype)], quantization=output)
            for shape in shapes
        ]

    return Case(dtype, build, judge)


def nearly_zero(b, rng):
    return b.op("L2_NORMALIZATION", [b.input((2, 2))])


CASES = [
    normalize("float32"),
    normalize("int8", 0),
    normalize("uint8", 128, oracles.litert),
    Case("nearly-zero", nearly_zero, inputs=lambda rng: [[np.float32([[0, 0], [1e-8, -3e-9]])]], exact=True),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
