"""Seeded layers in number formats other than int8, on which devices have kernels of their own."""

from functools import partial

import numpy as np

from midge import Quantization
from tests.support import layers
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


LAYERS = [_convolution, _dense, _depthwise] * 4 + [_untuned, _extreme, _extreme]
FORMATS = {"int4": ("int8", "int4"), "16x8": ("int16", "int8"), "16x4": ("int16", "int4")}


def format_case(name, seed=0):
    """TFLM refuses some of these, so the reference engine is their judge. The ops' tests judge that."""
    dtype, weights = FORMATS[name]
    return Case(
        f"{name}-{seed}",
        lambda b, rng: [layer(b, rng, dtype, weights=weights) for layer in LAYERS],
        reference,
    )
