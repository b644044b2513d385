"""Seeded layers in number formats other than int8, on which devices have kernels of their own."""

from functools import partial

import numpy as np

from midge import Quantization
from tests.support import compression, layers
from tests.support.engines import reference
from tests.support.harness import Case
from tests.support.networks import ACTIVATIONS, CHANNELS, pick, random_window


def _image(b, rng, channels, dtype):
    shape = (pick(rng, [1, 1, 2]), pick(rng, [1, 2, 5]), pick(rng, [1, 4, 7]), channels)
    return layers.feed(b, rng, shape, dtype)


def _convolution(b, rng, dtype, **more):
    x = _image(b, rng, pick(rng, [1, 3, 4, 6, 8, 16, 20]), dtype)
    return layers.conv(b, rng, x, pick(rng, [*CHANNELS[:11], 67]), **random_window(rng, x), **more)


def _dense(b, rng, dtype, **more):
    x = layers.feed(b, rng, (pick(rng, [1, 1, 2, 4]), pick(rng, [1, 4, 7, 16, 32, 160, 301])), dtype)
    more |= {
        "per_channel": pick(rng, [True, False]),
        "bias": pick(rng, ["default", "default", "int32", None]),
    }
    return layers.dense(b, rng, x, pick(rng, [*CHANNELS, 70]), pick(rng, ACTIVATIONS), **more)


def _depthwise(b, rng, dtype, **more):
    x = _image(b, rng, pick(rng, [2, 3, 4, 8, 12, 16, 24, 32]), dtype)
    return layers.depthwise(b, rng, x, **random_window(rng, x), **more)


def _untuned(b, rng, dtype, **more):
    x = _image(b, rng, 6, dtype)
    return pick(rng, [partial(layers.conv, channels=9, groups=3), partial(layers.depthwise, multiplier=3)])(
        b, rng, x, **more
    )


def _extreme(b, rng, dtype, weights):
    """Filters so long, and so full of the extreme weights, that int16 inputs take their sums past 32 bits."""
    x = layers.feed(b, rng, (pick(rng, [1, 3]), pick(rng, [530, 1100, 9001])), dtype)
    (depth,), low = x.shape[1:], {"int4": -8, "int8": -128}[weights]
    values = np.stack([rng.choice(choices, depth) for choices in ([low], [low, ~low], [~low], [low], [0])])
    scale = 1 / (depth * -low)
    bias = rng.integers(-99999, 99999, 5)
    inputs = [
        x,
        b.constant(values, weights, Quantization(scale)),
        b.constant(
            bias, "int64" if dtype == "int16" else "int32", Quantization(scale * x.quantization.scales[0])
        ),
    ]
    return b.op("FULLY_CONNECTED", inputs, quantization=x.quantization)


def _odd_scales(b, rng, dtype, weights):
    """Factors over one half and near zero, and dead filters with huge biases."""
    kind, x = pick(rng, ["CONV_2D", "DEPTHWISE_CONV_2D"]), _image(b, rng, 8, dtype)
    shape, axis = ((8, 2, 2, 8), 0) if kind == "CONV_2D" else ((1, 2, 2, 8), 3)
    values, largest = rng.integers(-8, 8, shape), 2**40 if dtype == "int16" else 2**30
    factors, biases = 2.0 ** rng.uniform(-8, -4, 8), rng.integers(-999, 999, 8)
    for channel in rng.choice(8, 2):
        factors[channel] = 2.0 ** pick(rng, [-40, -28, -22.5, -2.5, -1.5, -0.5, 1.5])
        biases[channel] = pick(rng, [0, 1, -1]) * min(largest, int(90 / factors[channel]))
        np.moveaxis(values, axis, 0)[channel] *= pick(rng, [0, 1])
    scale = x.quantization.scales[0]
    inputs = [
        x,
        b.constant(values, weights, Quantization(factors, 0, axis)),
        b.constant(biases, "int64" if dtype == "int16" else "int32", Quantization(factors * scale)),
    ]
    options = layers.window_options(activation=pick(rng, ACTIVATIONS))
    return b.op(kind, inputs, quantization=x.quantization, **options)


LAYERS = [_convolution, _dense, _depthwise] * 4 + [_untuned, _extreme, _extreme, *[_odd_scales] * 3]
FORMATS = {"int4": ("int8", "int4"), "16x8": ("int16", "int8"), "16x4": ("int16", "int4")}


def _compressed(b, rng):
    """A layer whose weights, and perhaps whose bias, a TFLM_DECODE looks up in tables."""
    kind, bits, axis = (
        pick(rng, ["CONV_2D", "FULLY_CONNECTED"]),
        int(rng.integers(1, 8)),
        pick(rng, [None, 0]),
    )
    dtype, channels = pick(rng, ["int8", "int8", "int16"]), pick(rng, [1, 5, 8, 35])
    if kind == "CONV_2D":
        x = _image(b, rng, pick(rng, [3, 8]), dtype)
        shape, options = (channels, 2, 3, x.shape[3]), layers.window_options()
    else:
        x = layers.feed(b, rng, (1, pick(rng, [6, 32, 2500])), dtype)
        shape, options = (channels, x.shape[1]), {}
    tables = rng.integers(-128, 128, (1 if axis is None else channels, 2**bits))
    weights = np.stack([rng.choice(tables[n % len(tables)], shape[1:]) for n in range(channels)]).astype(
        np.int8
    )
    bias = rng.choice(rng.integers(-9999, 9999, 2), channels).astype("int32" if dtype == "int8" else "int64")
    scales = np.full(len(tables), 0.01 / weights[0].size ** 0.5)

    def decoded(values, quantization, bits, axis):
        parts = compression.indexed(values, bits, axis if len(tables) > 1 else None)
        result = b.tensor(values.shape, values.dtype, quantization)
        b.add_op("CUSTOM:TFLM_DECODE", [np.frombuffer(part, np.uint8) for part in parts], [result])
        return result

    bias_scales = Quantization(scales * x.quantization.scales[0])
    inputs = [x, decoded(weights, Quantization(scales), bits, axis)]
    inputs.append(
        pick(
            rng,
            [lambda: decoded(bias, bias_scales, 1, axis), lambda: b.constant(bias, bias.dtype, bias_scales)],
        )()
    )
    return b.op(kind, inputs, quantization=x.quantization, **options)


def compressed_case(seed=0):
    return Case(f"compressed-{seed}", lambda b, rng: [_compressed(b, rng) for _ in range(7)], reference)


def format_case(name, seed=0):
    """TFLM refuses some of these, so the reference engine is their judge. The ops' tests judge that."""
    dtype, weights = FORMATS[name]
    return Case(
        f"{name}-{seed}",
        lambda b, rng: [layer(b, rng, dtype, weights=weights) for layer in LAYERS],
        reference,
    )
