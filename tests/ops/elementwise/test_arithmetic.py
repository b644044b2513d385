import itertools

import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support import layers, oracles
from tests.support.elementwise import on_pairs, plain_rows, random_rows
from tests.support.harness import Case, every_case


def binary(kind, dtype, first, second, activation="NONE"):
    def build(b, rng):
        x, y = (
            b.input(shape, dtype, None if dtype == "int32" else layers.quantization(rng, dtype))
            for shape in (first, second)
        )
        return layers.binary(b, rng, kind, x, y, activation)

    return Case(f"{kind}-{dtype}-{first}-{second}-{activation}", build, exact=True)


def every_pair(kind, first, second, output, activation="NONE"):
    def build(b, rng):
        x, y = (b.input((256, 256), "int8", Quantization(*given)) for given in (first, second))
        return b.op(kind, [x, y], quantization=Quantization(*output), fused_activation_function=activation)

    values = np.arange(-128, 128, dtype=np.int8)
    return Case(
        f"{kind}-every-pair-{first}-{second}-{output}",
        build,
        inputs=lambda rng: [np.meshgrid(values, values)],
    )


def not_finite(kind):
    values = np.array([np.nan, np.inf, -np.inf, 3e38, -0.0, 1], np.float32)
    return Case(
        f"{kind}-not-finite",
        lambda b, rng: b.op(kind, [b.input((6, 6)), b.input((6, 6))]),
        inputs=lambda rng: [np.meshgrid(values, values)],
        exact=True,
    )


def add_n(dtype, count, judge=oracles.tflm):
    def build(b, rng):
        given = Quantization(0.05, -9) if dtype == "int8" else None
        terms = [b.input((3, 50), dtype, given) for _ in range(count)]
        return b.op("ADD_N", terms, quantization=given and Quantization(0.031 * count, 4))

    return Case(f"ADD_N-{dtype}-{count}", build, judge, exact=True)


def saturating(kind, sign):
    def exact(x, y):
        return (np.sign(x.astype(int) + sign * y.astype(int)) * 1000).clip(-128, 127).astype(np.int8)

    rows = [(kind, (1, 0), (1, 0), (1e-6 if sign > 0 else 1e-20, 0), {})]
    return on_pairs(f"{kind}-tiny-output-scale", "int8", rows, oracles.formula(exact))


def extremes(dtype, given, judge=oracles.tflm):
    rows = [(kind, given, given, given, {}) for kind in ("MAXIMUM", "MINIMUM")]
    return on_pairs("extremes", dtype, rows, judge, exact=True)


RELU = {"fused_activation_function": "RELU"}
SHAPES = [
    ((2, 5, 7, 3), (2, 5, 7, 3)),
    ((2, 3, 70), (70,)),
    ((4, 1, 5), (3, 1)),
    ((), (130,)),
    ((2, 1, 3, 1, 2), (2, 1, 4, 1)),
]

CASES = [
    *(
        binary(kind, dtype, *shapes)
        for kind, dtype, shapes in itertools.product(("ADD", "MUL"), ("int8", "float32"), SHAPES)
    ),
    *(
        binary(kind, dtype, (3, 90), (3, 90), activation)
        for kind, dtype, activation in itertools.product(
            ("ADD", "MUL"), ("int8", "int16", "int32", "float32"), ("RELU", "RELU6")
        )
    ),
    binary("ADD", "int8", (), ()),
    every_pair("ADD", (0.039, -128), (0.104, 4), (0.051, -128), "RELU"),
    every_pair("ADD", (0.5, 3), (0.5, -8), (1.0, 0)),
    every_pair("ADD", (1.0, 0), (0.25, 0), (1.0, 7)),
    every_pair("ADD", (0.1, 0), (0.1, 0), (0.6, 0)),
    every_pair("ADD", (1.0, 127), (1e-4, -128), (0.01, 0)),
    every_pair("ADD", (1.0, 0), (1.0, 0), (1e-5, 0)),
    every_pair("ADD", (1e-3, 0), (1e-3, 0), (50.0, 9)),
    every_pair("MUL", (0.02, 5), (0.03, -100), (0.07, -20)),
    every_pair("MUL", (1.0, 0), (1.0, 0), (0.3, 0)),
    *map(not_finite, ("ADD", "MUL")),
    saturating("ADD", 1),
    saturating("SUB", -1),
    binary("SUB", "int8", (4, 1, 5), (3, 1), "RELU6"),
    on_pairs(
        "SUB", "int8", [*random_rows("SUB", "int8", 2, 3, 2), ("SUB", (0.5, 3), (0.5, -8), (1, 0), RELU)]
    ),
    on_pairs(
        "derivation", "int16", random_rows("ADD SUB", "int16", 2, 5) + random_rows("MUL", "int16", 2, 3, 4)
    ),
    on_pairs("legacy", "uint8", random_rows("ADD SUB MUL", "uint8", 2, 2, 2, **RELU), oracles.litert),
    *(
        on_pairs(
            "plain", dtype, plain_rows("SUB SQUARED_DIFFERENCE", 2) + plain_rows("SUB", 2, **RELU), exact=True
        )
        for dtype in ("float32", "int32")
    ),
    on_pairs("plain", "int64", plain_rows("ADD SUB MUL", 2) + plain_rows("ADD", 2, **RELU), oracles.litert),
    *(
        on_pairs("SQUARED_DIFFERENCE", dtype, random_rows("SQUARED_DIFFERENCE", dtype, 2, 4, 6))
        for dtype in ("int8", "int16")
    ),
    add_n("float32", 5),
    add_n("int8", 3),
    add_n("int8", 40),
    add_n("int8", 65),
    add_n("int32", 2, oracles.litert),
    *(extremes(dtype, None) for dtype in ("float32", "int32", "int64")),
    *(extremes(dtype, (0.1, 0)) for dtype in ("int8", "int16")),
    extremes("uint8", (0.1, 9), oracles.litert),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_add_n_of_more_terms_than_pythons_stack_has_frames(engine):
    b, x = midge.GraphBuilder(), np.float32([0.1])
    model = midge.load(b.build(b.op("ADD_N", [b.input((1,))] * 1100)), engine=engine)
    assert model.run(x) == np.cumsum(x.repeat(1100))[-1]
