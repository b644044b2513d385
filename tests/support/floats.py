"""Small float models with seeded weights, and samples for them."""

import numpy as np

import midge
from tests.support import oracles
from tests.support.engines import reference
from tests.support.harness import assert_same_runs


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def dense(b, x, units, activation="NONE", seed=0, gains=1):
    weights = normal(units, x.shape[-1], seed=seed, scale=x.shape[-1] ** -0.5) * np.reshape(gains, (-1, 1))
    operands = [x, weights.astype(np.float32), normal(units, seed=seed, scale=0.1)]
    return b.op("FULLY_CONNECTED", operands, fused_activation_function=activation, keep_num_dims=True)


def convolution(b, x, channels, size=3, activation="NONE", seed=0, gains=1, **options):
    weights = normal(channels, size, size, x.shape[-1], seed=seed, scale=x.shape[-1] ** -0.5 / size)
    operands = [x, (weights * np.reshape(gains, (-1, 1, 1, 1))).astype(np.float32), np.zeros(channels, "f")]
    return b.op("CONV_2D", operands, fused_activation_function=activation, **options)


def depthwise(b, x, activation="NONE", gains=1):
    weights = (normal(1, 3, 3, x.shape[-1], scale=1 / 3) * gains).astype(np.float32)
    operands = [x, weights, np.zeros(x.shape[-1], "f")]
    return b.op("DEPTHWISE_CONV_2D", operands, fused_activation_function=activation)


def samples_for(model, count=60, seed=1):
    """An array for each input, by its name."""
    inputs = midge.load(model, engine="reference").inputs
    return {info.name: normal(count, *info.shape, seed=seed + at) for at, info in enumerate(inputs)}


def nearest(*arguments, **options):
    """What quantizing gives, whether or not it meets the goal."""
    try:
        return midge.quantize(*arguments, **options)
    except midge.GoalError as error:
        return error.nearest


def real_outputs(model, data):
    """Each output over all the samples, one after another, as real values."""
    loaded = midge.load(model, engine="reference")
    runs = reference(model, _runs(loaded, data))
    return [info.dequantize([run[at] for run in runs]) for at, info in enumerate(loaded.outputs)]


def relative_error(model, quantized, data):
    pairs = zip(real_outputs(model, data), real_outputs(quantized, data), strict=True)
    return max(np.sqrt(np.mean((exact - rounded) ** 2)) / exact.std() for exact, rounded in pairs)


def assert_stock_runtimes_run(content, data):
    """TFLM gives midge's integers, and LiteRT's own arithmetic stays near them."""
    loaded = midge.load(content, engine="reference")
    runs = _runs(loaded, data)[:3]
    expected = reference(content, runs)
    assert_same_runs(oracles.tflm(content, runs), expected)
    for kernels in ("AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
        for theirs, ours in zip(oracles.litert(content, runs[:1], kernels)[0], expected[0], strict=True):
            assert abs(theirs.astype(float) - ours).max() <= 0.04 * 256**ours.itemsize


def _runs(model, data):
    return list(zip(*(info.quantize(data[info.name]) for info in model.inputs), strict=True))
