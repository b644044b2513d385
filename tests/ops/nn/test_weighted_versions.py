"""How layers with weights derive their multipliers, against the wheel of each version.

Random scales would hide the difference. These put each factor within a float32 rounding of a tie.
"""

import numpy as np
import pytest

import midge
from midge import Quantization
from tests.ops.nn.test_lstm import lstm
from tests.support import oracles
from tests.support.engines import reference
from tests.support.harness import assert_same_runs, sample_inputs
from tests.support.legacy import tflm_legacy

TIE = 0.75  # of a sum of 2, 6, 10, ...
WIDE_TIE = 20_000.5 / 2**15  # of a multiplier that is cut to 15 bits


def scales(rng, factor):
    """Of an input, weights and an output."""
    first, second = rng.uniform(0.01, 0.02, 2).astype(np.float32).tolist()
    return map(Quantization, (first, second, first * second / factor))


def product(kind, dtype, factor, **options):
    def build(b, rng):
        x, weights, output = scales(rng, factor)
        weights = b.constant([[1]], dtype if kind == "BATCH_MATMUL" else "int8", weights)
        return b.op(kind, [b.input((64, 1), dtype, x), weights], quantization=output, **options)

    return build


def attention(b, rng):
    left, right, output = scales(rng, TIE)
    return b.op(
        "BATCH_MATMUL",
        [b.input((2, 64, 1), "int8", left), b.constant([[[1]]] * 2, "int8", right)],
        quantization=output,
    )


def svdf(aimed_layer):
    def build(b, rng):
        aimed = list(scales(rng, TIE))
        one = Quantization(1)
        x, features, state, times, output = (
            [*aimed, one, aimed[2]] if aimed_layer == 0 else [aimed[0], one, *aimed]
        )
        memory = b.tensor((64, 1), "int16", state)
        memory.is_variable = True
        inputs = [
            b.input((64, 1), "int8", x),
            b.constant([[1]], "int8", features),
            b.constant([[1]], "int16", times),
        ]
        bias = b.constant([0], "int32", Quantization(state.scales[0] * times.scales[0]))
        return b.op("SVDF", [*inputs, bias, memory], quantization=output, rank=1)

    return build


def gates(b, rng):
    output = lstm(b, rng, (16, 2, 1), 16, "int16")
    x, *weights = b._subgraph.ops[-1].inputs[:5]
    x.quantization = Quantization(rng.uniform(5e-5, 1e-4))
    for tensor in weights:
        tensor.data = np.sign(tensor.data)
        tensor.quantization = Quantization(WIDE_TIE * 2**-14 / x.quantization.scales[0])
    return output


LAYERS = {
    "dense-int8": product("FULLY_CONNECTED", "int8", TIE),
    "dense-int16": product("FULLY_CONNECTED", "int16", WIDE_TIE),
    "dense-int16-int32": product("FULLY_CONNECTED", "int16", TIE, quantized_bias_type="INT32"),
    "matmul-int8": product("BATCH_MATMUL", "int8", TIE),
    "matmul-int8-batched": attention,
    "matmul-int16": product("BATCH_MATMUL", "int16", WIDE_TIE),
    "svdf-features": svdf(0),
    "svdf-times": svdf(1),
    "lstm": gates,
}


@pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)
def test_each_version_equals_its_wheel(build):
    b, rng = midge.GraphBuilder(), np.random.default_rng(0)
    model = b.build([build(b, rng) for _ in range(24)])
    runs = sample_inputs(model, rng, count=1)[:1]
    current, older = oracles.tflm(model, runs), tflm_legacy(model, runs)
    assert_same_runs(reference(model, runs, arithmetic="tflm-legacy"), older)
    assert not all(map(np.array_equal, current[0], older[0])), "these scales do not tell the versions apart"
    assert_same_runs(reference(model, runs), current)


def convolution(kind, dtype, factor):
    """Two channels with a scale each, which is where a dense layer too has always used float64."""

    def build(b, rng):
        x, weight, output = scales(rng, factor)
        x = b.input((1, 8, 8, 1), dtype, x)
        shape = {"FULLY_CONNECTED": (2, 1), "DEPTHWISE_CONV_2D": (1, 1, 1, 2)}.get(kind, (2, 1, 1, 1))
        each = Quantization([weight.scales[0], weight.scales[0] / 2], axis=shape.index(2))
        weights = b.constant(np.ones(shape), "int8", each)
        inputs = [[1, 8, 8, 2], weights, x] if kind == "TRANSPOSE_CONV" else [x, weights]
        return b.op(kind, inputs, dtype=dtype, quantization=output)

    return build


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
@pytest.mark.parametrize(("dtype", "factor"), [("int8", TIE), ("int16", WIDE_TIE)])
def test_other_layers_use_float64_in_both_versions(kind, dtype, factor):
    b, rng = midge.GraphBuilder(), np.random.default_rng(0)
    model = b.build([convolution(kind, dtype, factor)(b, rng) for _ in range(24)])
    runs = sample_inputs(model, rng, count=1)[:1]
    assert_same_runs(reference(model, runs), oracles.tflm(model, runs))
    assert_same_runs(reference(model, runs, arithmetic="tflm-legacy"), tflm_legacy(model, runs))
