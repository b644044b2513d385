"""Seeded ops other than convolutions that devices have kernels for, in sizes that those kernels take."""

import numpy as np

from midge import Quantization
from tests.support import layers
from tests.support.harness import Case, sample_inputs
from tests.support.networks import pick


def rfft(b, shape, length):
    return b.op("CUSTOM:SignalRfft", [b.input(shape, "int16")], fft_length=length, T=7)


def auto_scale(b, length):
    results = [b.tensor((length,), "int16"), b.tensor((), "int32")]
    b.add_op("CUSTOM:SignalFftAutoScale", [b.input((length,), "int16")], results)
    return results[0]


def matmul(b, rng, dtype, rows, depth, columns, batch=(), adj_x=False, adj_y=False):
    left = layers.feed(b, rng, (*batch, *(rows, depth)[:: -1 if adj_x else 1]), dtype)
    right = layers.feed(b, rng, (*batch, *(depth, columns)[:: -1 if adj_y else 1]), dtype)
    scale = left.quantization.scales[0] * right.quantization.scales[0] * left.dtype.max * depth**0.5
    output = layers.quantization(rng, dtype, scale)
    return b.op("BATCH_MATMUL", [left, right], quantization=output, adj_x=adj_x, adj_y=adj_y)


def svdf(b, rng, state_type, memory, zero_point=0):
    x, state = layers.feed(b, rng, (1, 9)), b.tensor((1, 4 * memory), state_type)
    most = state.dtype.max // (1 if state_type == "int8" else 16)
    state.is_variable, state.quantization = True, Quantization(16 / most, zero_point)
    constants = [
        b.constant(rng.integers(-127, 127, (4, 9)), "int8", Quantization(0.004)),
        b.constant(rng.integers(-most, most, (4, memory)), state_type, Quantization(0.4 / most)),
        b.constant(rng.integers(-most, most, 4), "int32", Quantization(6.4 / most**2)),
    ]
    return b.op("SVDF", [x, *constants, state], quantization=Quantization(0.15, -9), rank=1)


def _signal(b, rng):
    """Passes of radix 2 and 4 with every kind of span, after and without those of radix 3."""
    ffts = [((480,), 512), ((2, 256), 256), ((3, 62), 64), ((96,), 96), ((15,), 16)]
    return [*(rfft(b, *each) for each in ffts), auto_scale(b, 8), auto_scale(b, 37)]


def _signal_inputs(rng):
    """Loud enough to wrap, and then ever quieter."""
    runs = sample_inputs(Case("signal", _signal).model(), rng)
    return runs + [[x >> bits for x in runs[0]] for bits in (1, 7, 14)] + [[x * 0 for x in runs[0]]]


def _products(b, rng):
    def any_matmul(dtype):
        sizes = pick(rng, [2, 5]), pick(rng, [3, 8, 13, 150]), pick(rng, [2, 7, 12])
        return matmul(b, rng, dtype, *sizes, pick(rng, [(), (2,)]), *rng.choice([False, True], 2).tolist())

    filters = [svdf(b, rng, "int16", 11), svdf(b, rng, "int8", 8), svdf(b, rng, "int8", 13, 40)]
    return [*map(any_matmul, ["int8"] * 4 + ["int16"] * 2), *filters]


def _formulas(b, rng):
    """With tables, selections, strides, and operands that are the same along a row."""

    def feed(dtype, *shape):
        return layers.feed(b, rng, shape, dtype)

    outputs = []
    for dtype in ("int8", "int16"):
        x, sigmoid = feed(dtype, 3, 21), Quantization(2.0 ** (1 - np.iinfo(dtype).bits))
        outputs += [
            layers.softmax(b, feed(dtype, 3, pick(rng, [9, 13, 50]))),
            *(layers.binary(b, rng, kind, x, feed(dtype, 3, 1)) for kind in ("SUB", "MUL")),
            b.op("TANH", [x], quantization=sigmoid),
            b.op("LEAKY_RELU", [x], quantization=layers.quantization(rng, dtype), alpha=0.2),
            b.op("TRANSPOSE", [feed(dtype, 9, 3), [1, 0]]),
            b.op("MEAN", [x, [1]], quantization=layers.quantization(rng, dtype)),
        ]
    return outputs


def op_cases(seed=0):
    return [
        Case(f"signal-{seed}", _signal, inputs=_signal_inputs),
        Case(f"products-{seed}", _products),
        Case(f"formulas-{seed}", _formulas),
    ]
