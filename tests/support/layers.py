"""Layers with random weights, and scales that keep their outputs spread over the type's range."""

import math

import numpy as np

from midge import Quantization
from midge.formats.tflite import read_bytes, write_bytes


def quantization(rng, dtype, scale=None):
    """A random one for a tensor of this type, or None for a float."""
    name = str(dtype)
    if name.startswith("float"):
        return None
    low, high = {"int8": (-128, 127), "uint8": (0, 255)}.get(name, (0, 0))
    scale = scale or (0.05 if name.endswith("int8") else 0.0002)
    zero_point = rng.choice([low, high, *rng.integers(low // 2, high // 2, 4, endpoint=True)])
    return Quantization(scale * rng.uniform(0.6, 1.6), zero_point)


def feed(b, rng, shape, dtype="int8"):
    return b.input(shape, dtype, quantization(rng, dtype))


def weighted(
    b,
    rng,
    kind,
    x,
    shape,
    *,
    per_channel=True,
    bias="default",
    gain=1.0,
    zero_point=None,
    weights=None,
    arrange=list,
    **options,
):
    """A layer with weights of this shape and type. `arrange` puts the input, weights and bias in order."""
    axis = 3 if kind == "DEPTHWISE_CONV_2D" else 0
    channels, fan_in = shape[axis], math.prod(shape) // shape[axis]
    weights = weights or {"float32": "float32", "uint8": "uint8"}.get(x.dtype.name, "int8")
    if weights == "float32":
        inputs = [x, b.constant(rng.normal(0, fan_in**-0.5, shape), "float32")]
    else:
        low, high = {"int2": (-2, 1), "int4": (-7, 7), "int8": (-127, 127), "uint8": (0, 255)}[weights]
        count = channels if per_channel and weights != "uint8" else 1
        scales = rng.uniform(0.5, 1.5, count) / (100 * fan_in**0.5) * {"int2": 64, "int4": 16}.get(weights, 1)
        centre = rng.integers(120, 136) if weights == "uint8" else 0
        inputs = [
            x,
            b.constant(rng.integers(low, high + 1, shape), weights, Quantization(scales, centre, axis)),
        ]
    if x.dtype.is_float:
        inputs += [b.constant(rng.normal(size=channels), "float32")] * bool(bias)
        return b.op(kind, arrange(inputs), dtype="float32", **options)
    if bias:
        dtype = bias if bias != "default" else "int64" if x.dtype.name == "int16" else "int32"
        spread = 2 ** (x.dtype.bits + {"int2": -3, "int4": -1}.get(weights, 3)) * fan_in**0.5
        bias_scales = Quantization(scales * x.quantization.scales[0])
        values = rng.normal(0, 5000 if dtype == "int16" else spread, channels).round()
        inputs.append(b.constant(values, dtype, bias_scales))
    output = quantization(rng, x.dtype, x.quantization.scales[0] / gain)
    if zero_point is not None:
        output = Quantization(output.scales, zero_point)
    return b.op(kind, arrange(inputs), dtype=x.dtype.name, quantization=output, **options)


def window_options(stride=1, dilation=None, padding="SAME", activation="NONE"):
    stride_h, stride_w = np.broadcast_to(stride, 2).tolist()
    options = {
        "stride_h": stride_h,
        "stride_w": stride_w,
        "padding": padding,
        "fused_activation_function": activation,
    }
    if dilation:
        options["dilation_h_factor"], options["dilation_w_factor"] = np.broadcast_to(dilation, 2).tolist()
    return options


def conv(
    b,
    rng,
    x,
    channels,
    size=(3, 3),
    groups=1,
    stride=1,
    dilation=None,
    padding="SAME",
    activation="NONE",
    **more,
):
    options = window_options(stride, dilation, padding, activation)
    return weighted(b, rng, "CONV_2D", x, (channels, *size, x.shape[3] // groups), **options, **more)


def depthwise(
    b, rng, x, multiplier=1, size=(3, 3), stride=1, dilation=None, padding="SAME", activation="NONE", **more
):
    options = window_options(stride, dilation, padding, activation)
    return weighted(b, rng, "DEPTHWISE_CONV_2D", x, (1, *size, x.shape[3] * multiplier), **options, **more)


def transpose_conv(b, rng, x, channels, size, stride, output, padding="SAME", activation="NONE", **more):
    def arrange(inputs):
        return [[x.shape[0], *output, channels], inputs[1], x, *inputs[2:]]

    options = window_options(stride, None, padding, activation)
    shape = (channels, *size, x.shape[3])
    return weighted(b, rng, "TRANSPOSE_CONV", x, shape, arrange=arrange, **options, **more)


def dense(b, rng, x, units, activation="NONE", **more):
    shape = (units, x.shape[-1])
    return weighted(b, rng, "FULLY_CONNECTED", x, shape, fused_activation_function=activation, **more)


def pool(b, x, kind, size=(2, 2), stride=1, padding="SAME", activation="NONE"):
    options = window_options(stride, None, padding, activation)
    return b.op(kind, [x], filter_height=size[0], filter_width=size[1], **options)


def binary(b, rng, kind, x, y, activation="NONE"):
    output = None
    if x.quantization:
        first, second = x.quantization.scales[0], y.quantization.scales[0]
        output = quantization(rng, x.dtype, first * second * x.dtype.max if kind == "MUL" else first + second)
    return b.op(kind, [x, y], quantization=output, fused_activation_function=activation)


def softmax(b, x, dtype=None, beta=1.0):
    dtype = dtype or x.dtype.name
    fixed = {
        ("int8", "int8"): (2**-8, -128),
        ("uint8", "uint8"): (2**-8, 0),
        ("int8", "int16"): (2**-16, -32768),
        ("int16", "int16"): (2**-15, 0),
    }
    output = fixed.get((x.dtype.name, dtype))
    return b.op("SOFTMAX", [x], dtype=dtype, quantization=output and Quantization(*output), beta=beta)


def with_last_op(model, change):
    graph = read_bytes(model)
    change(graph.subgraphs[0].ops[-1])
    return write_bytes(graph)
