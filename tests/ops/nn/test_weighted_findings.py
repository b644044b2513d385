"""Each layer that TFLM would refuse or get wrong says so, and the wheel bears it out."""

import numpy as np
import pytest

import midge
from tests.support import layers, oracles
from tests.support.engines import reference
from tests.support.harness import Case, assert_same_runs, every_engine, sample_inputs


def image(b, rng, dtype):
    return layers.feed(b, rng, (1, 4, 4, 6), dtype)


def layer(make, dtype, *args, **options):
    return lambda b, rng: make(b, rng, image(b, rng, dtype), *args, **options)


def float16_weights(b, rng):
    weights, bias = (
        b.op("DEQUANTIZE", [rng.normal(size=shape).astype(np.float16)], dtype="float32")
        for shape in ((5, 3, 3, 6), (5,))
    )
    return b.op("CONV_2D", [image(b, rng, "float32"), weights, bias])


def odd_bias_scale(b, rng):
    weights = b.constant(np.ones((2, 6)), "int8", midge.Quantization(0.01))
    return b.op(
        "FULLY_CONNECTED",
        [image(b, rng, "int8"), weights, b.constant([1, 2], "int32", midge.Quantization(1))],
    )


UPSAMPLE = (4, (2, 2), 2, (8, 8))
REFUSED = {
    "legacy uint8": layer(layers.conv, "uint8", 4),
    "hybrid": layer(layers.dense, "float32", 4, weights="int8"),
    "float16": float16_weights,
    "int4 weights with int16": layer(layers.conv, "int16", 4, weights="int4"),
    "int4 weights with a scale for each": layer(layers.dense, "int8", 4, weights="int4"),
    "int4 weights in a transposed": layer(layers.transpose_conv, "int8", *UPSAMPLE, weights="int4"),
    "int16 bias": layer(layers.conv, "int16", 4, bias="int16"),
    "bias whose scale": odd_bias_scale,
}
WRONG = {
    "depthwise": layer(layers.depthwise, "int16", bias="int32"),
    "transposed": layer(layers.transpose_conv, "int16", *UPSAMPLE, bias="int32"),
}


def examined(build):
    model = Case("finding", build).model()
    return (
        model,
        sample_inputs(model, np.random.default_rng(0))[:1],
        midge.load(model, engine="reference").findings,
    )


@pytest.mark.parametrize("cause", REFUSED)
def test_what_tflm_refuses(cause):
    model, runs, findings = examined(REFUSED[cause])
    assert findings
    for finding in findings:
        assert finding.verdict == "refuses" and cause in finding.cause and "again" in finding.remedy
    with pytest.raises(RuntimeError):
        oracles.tflm(model, runs)


@pytest.mark.parametrize("build", WRONG.values(), ids=WRONG)
def test_an_int32_bias_that_tflm_reads_as_int64(build):
    model, runs, (finding,) = examined(build)
    assert finding.verdict == "wrong" and "int64 biases" in finding.remedy
    assert (reference(model, runs)[0][0] != oracles.tflm(model, runs)[0][0]).mean() > 0.5


def test_a_depth_multiplier_that_the_weights_belie():
    model, runs, (finding,) = examined(
        lambda b, rng: layers.weighted(
            b, rng, "DEPTHWISE_CONV_2D", image(b, rng, "int8"), (1, 3, 3, 12), depth_multiplier=1
        )
    )
    assert finding.verdict == "wrong" and "depth_multiplier of 1" in finding.cause
    assert (reference(model, runs)[0][0] != oracles.tflm(model, runs)[0][0]).mean() > 0.5


@pytest.mark.parametrize(
    "build", [layer(layers.depthwise, "int8", weights="int4"), layer(layers.conv, "int16", 4, bias="int32")]
)
def test_what_tflm_runs_has_no_finding(build):
    assert not examined(build)[2]


@every_engine
def test_float16_weights_equal_litert(engine):
    model, runs, _ = examined(float16_weights)
    assert_same_runs(engine(model, runs), oracles.litert(model, runs))


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_among_the_weights_gives_no_warning():
    b, weights = midge.GraphBuilder(), np.uint32([[0x7F80_0001]]).view(np.float32)
    model = b.build(b.op("FULLY_CONNECTED", [b.input((1, 1)), weights]))
    assert np.isnan(reference(model, [[np.float32([[1]])]])).all()
