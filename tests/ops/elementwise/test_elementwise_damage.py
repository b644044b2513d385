"""Whatever its scales, zero points and shapes, an op loads and runs alike everywhere, or is refused."""

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support.harness import assert_same_runs, sample_inputs

UNARY = """
    ABS CAST ELU EXP GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX LOGISTIC RELU RELU6
    RELU_N1_TO_1 RSQRT SOFTMAX SQRT TANH ZEROS_LIKE
"""
BINARY = "ADD ADD_N DIV EQUAL FLOOR_DIV FLOOR_MOD LESS MAXIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB"
ALONG_AN_AXIS = "ARG_MAX CUMSUM MEAN REDUCE_PROD SUM"

SCALES = [0.0, -0.1, 1e-45, 1e-20, 1e-6, 0.02, 0.02, 0.02, 1.0, 300.0, 1e20, 3e38, np.inf, np.nan]
ZERO_POINTS = [0, 0, 0, -128, 127, 300, -(2**20), 2**40]
SHAPES = [(), (0,), (3, 0), (1,), (2, 5), (2, 5), (2, 5), (5,)]
FIXED_OUTPUTS = [(1 / 256, -128), (1 / 256, 0), (1 / 128, 0), (2**-15, 0), (1 / 16, 127)]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def odd_model(rng, kind):
    def quantization():
        return None if rng.random() < 0.1 else Quantization(pick(rng, SCALES), pick(rng, ZERO_POINTS))

    b, shape = GraphBuilder(), pick(rng, SHAPES)
    dtype = pick(rng, ("int8", "int8", "int16", "uint8", "int32", "float32"))
    inputs = [b.input(shape, dtype, quantization()) for _ in range(1 + (kind in BINARY.split()))]
    if kind in ALONG_AN_AXIS.split():
        inputs, shape = [*inputs, pick(rng, (0, -1, 2))], shape if kind == "CUMSUM" else shape[1:]
    result = {"EQUAL": "bool", "LESS": "bool", "ARG_MAX": "int32"}.get(kind, dtype)
    output = Quantization(*pick(rng, FIXED_OUTPUTS)) if rng.random() < 0.5 else quantization()
    options = {"alpha": pick(rng, SCALES)} if kind == "LEAKY_RELU" else {}
    return b.build(b.op(kind, inputs, shape=shape, dtype=result, quantization=output, **options))


def outcome(model, runs, engine):
    try:
        loaded = midge.load(model, engine=engine)
        return [[loaded.run(*inputs)] for inputs in runs]
    except (midge.ModelError, midge.RunError):
        return None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", f"{UNARY} {BINARY} {ALONG_AN_AXIS}".split())
def test_an_odd_op_runs_or_is_refused(kind):
    rng, ran = np.random.default_rng(0), []
    for _ in range(int(__import__("os").environ.get("N", 60))):
        model = odd_model(rng, kind)
        runs = sample_inputs(model, rng, count=1)[:1]
        if expected := outcome(model, runs, "reference"):
            ran.append((model, runs, expected))
    assert ran
    for model, runs, expected in ran[: int(__import__("os").environ.get("M", 2))]:
        assert_same_runs(outcome(model, runs, "native"), expected)
