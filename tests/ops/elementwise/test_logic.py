import operator

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import layers, oracles
from tests.support.elementwise import on_pairs, plain_rows
from tests.support.harness import Case, every_case

RELATIONS = {
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
}


def scaled(dtype, first, second, judge=oracles.tflm):
    rows = [(kind, first, second, None, {}) for kind in RELATIONS]
    return on_pairs(f"comparisons-{first}-{second}", dtype, rows, judge, result="bool")


def by_real_value(dtype, first, second):
    def real(stored, given):
        scale, zero_point = given or (1, 0)
        return (stored.astype(np.float64) - zero_point) * np.float32(scale)

    def answers(x, y, *_):
        return [relation(real(x, first), real(y, second)) for relation in RELATIONS.values()]

    return scaled(dtype, first, second, oracles.formula(answers))


def booleans(b, rng):
    x, y = b.input((3, 1, 70), "bool"), b.input((2, 70), "bool")
    kinds = ("LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL")
    return [*(b.op(kind, [x, y]) for kind in kinds), b.op("LOGICAL_NOT", [x])]


def choose(kind, dtypes, shapes, judge):
    def build(b, rng):
        outputs = []
        for dtype in dtypes:
            given = Quantization(0.1, 0) if dtype in ("int8", "uint8", "int16") else None
            for condition, *choices in shapes:
                inputs = [b.input(condition, "bool"), *(b.input(shape, dtype, given) for shape in choices)]
                outputs.append(b.op(kind, inputs, dtype=dtype, quantization=given))
        return outputs

    return Case(f"{kind}-{'-'.join(dtypes)}", build, judge, exact=True)


def broadcast_comparison(b, rng):
    x, y = (layers.feed(b, rng, shape) for shape in ((2, 1, 3, 1, 9), (4, 1, 5, 1)))
    return b.op("LESS", [x, y], dtype="bool")


BROADCAST = [((3, 40), (3, 40), (3, 40)), ((3, 1), (), (2, 1, 40))]
ALIGNED = [((3, 40), (3, 40), (3, 40)), ((3,), (3, 2, 3), (3, 2, 3)), ((), (5,), (5,))]

CASES = [
    *(
        on_pairs("comparisons", dtype, plain_rows(" ".join(RELATIONS), 2), result="bool")
        for dtype in ("float32", "int32", "int64")
    ),
    scaled("int8", (0.05, 3), (0.031, -100)),
    scaled("int8", (0.001, 0), (0.001, 0)),
    scaled("uint8", (0.05, 130), (0.031, 7), oracles.litert),
    by_real_value("int8", (1.5, 3), (3, -7)),
    by_real_value("int8", None, None),
    by_real_value("int16", (3e-4, 0), (6e-4, 0)),
    Case("comparison-broadcast", broadcast_comparison),
    Case("booleans", booleans),
    choose("SELECT_V2", ("float32", "int8", "int16"), BROADCAST, oracles.tflm),
    choose("SELECT_V2", ("uint8", "int32", "int64", "uint32", "bool"), BROADCAST[1:], oracles.litert),
    choose("SELECT", ("float32", "int8"), ALIGNED, oracles.litert),
    choose("SELECT", ("uint8", "int16", "int32", "int64", "uint32", "bool"), ALIGNED[:1], oracles.litert),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def test_select_does_not_broadcast():
    b = GraphBuilder()
    with pytest.raises(midge.ModelError, match="Use SELECT_V2"):
        b.op("SELECT", [b.input((4,), "bool"), b.input((3, 4)), b.input((3, 4))], dtype="float32")
