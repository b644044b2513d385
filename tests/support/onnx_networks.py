"""Random chains of ONNX layers, and small networks as each exporter writes them."""

import math

import numpy as np
import onnx

from tests.support.onnx_models import Builder


def _draw(b, low, high, count=None):
    return b.rng.integers(low, high + 1, count).tolist()


def _pick(b, *choices):
    return choices[b.rng.integers(len(choices))]


def _groups(b, channels):
    return _pick(b, *(n for n in (1, 1, 2, channels) if channels % n == 0))


def convolution(b, x, shape):
    rank, groups = len(shape) - 2, _groups(b, shape[1])
    window = {"strides": _draw(b, 1, 3, rank)}
    if b.rng.random() < 0.3:
        window["auto_pad"] = _pick(b, "SAME_UPPER", "SAME_LOWER")
    else:
        window |= {"pads": _draw(b, 0, 2, 2 * rank), "dilations": _draw(b, 1, 2, rank)}
    sizes = [_draw(b, 1, min(3, (extent + 1) // 2)) for extent in shape[2:]]
    channels = groups * _draw(b, 1, 3)
    bias = _pick(b, None, b.weights(channels))
    return b.Conv(x, b.weights(channels, shape[1] // groups, *sizes), bias, group=groups, **window)


def transposed_convolution(b, x, shape):
    rank, groups, channels = len(shape) - 2, _groups(b, shape[1]), _draw(b, 1, 2)
    sizes, strides = _draw(b, 1, 4, rank), _draw(b, 1, 3, rank)
    return b.ConvTranspose(
        x,
        b.weights(shape[1], channels, *sizes),
        b.weights(channels * groups),
        group=groups,
        strides=strides,
        dilations=_draw(b, 1, 2, rank),
        pads=[_draw(b, 0, (size - 1) // 2) for size in sizes * 2],
        output_padding=[_draw(b, 0, stride - 1) for stride in strides],
    )


def pool(b, x, shape):
    sizes = [_draw(b, 1, min(4, extent)) for extent in shape[2:]]
    window = {
        "kernel_shape": sizes,
        "strides": _draw(b, 1, 3, len(sizes)),
        "pads": [_draw(b, 0, size // 2) for size in sizes * 2],
        "ceil_mode": _draw(b, 0, 1),
    }
    if b.rng.random() < 0.5:
        return b.MaxPool(x, **window)
    return b.AveragePool(x, count_include_pad=_draw(b, 0, 1), **window)


def resize(b, x, shape):
    mode = _pick(b, "nearest", "linear", *["cubic"] * (len(shape) == 4))
    return b.Resize(
        x,
        None,
        None,
        [
            *shape[:2],
            *(extent * _pick(b, 1, 2, 4) if mode == "nearest" else _draw(b, 2, 9) for extent in shape[2:]),
        ],
        mode=mode,
        coordinate_transformation_mode=_pick(
            b, "half_pixel", "pytorch_half_pixel", "asymmetric", *["align_corners"] * (mode != "nearest")
        ),
        nearest_mode=_pick(b, "floor", "round_prefer_floor", "round_prefer_ceil"),
    )


def batch_norm(b, x, shape):
    scale, bias, mean, deviation = (b.weights(shape[1]) for _ in range(4))
    return b.BatchNormalization(x, scale, bias, mean, deviation**2 + 0.5)


def reshape(b, x, shape):
    extents, size = [], math.prod(shape)
    for _ in range(_draw(b, 0, 4)):
        extents.append(_pick(b, *(n for n in range(1, 9) if size % n == 0)))
        size //= extents[-1]
    return b.Reshape(x, [*extents, -1])


def slice_(b, x, shape):
    axes = b.rng.permutation(len(shape))[:2].tolist()
    steps = [_pick(b, 1, 1, 2, -1, -2) for _ in axes]
    starts = [_draw(b, -shape[axis], shape[axis] - 1) for axis in axes]
    return b.Slice(x, starts, [step * 2**61 for step in steps], axes, steps)


def pad(b, x, shape):
    mode = _pick(b, "constant", "reflect", "edge")
    pads = [_draw(b, 0, min(2, extent - 1)) for extent in shape * 2]
    return b.Pad(x, pads, _pick(b, 0.0, 1.5), mode=mode)


def _broadcast(b, shape):
    return b.weights(*(_pick(b, 1, extent) for extent in shape[_draw(b, 0, len(shape)) :] or [1]))


def _axis(b, shape):
    return _draw(b, -len(shape), len(shape) - 1)


def _gather(b, x, shape):
    axis = _axis(b, shape)
    return b.Gather(x, _draw(b, -shape[axis], shape[axis] - 1, 3), axis=axis)


ON_IMAGES = [convolution, transposed_convolution, pool, resize, batch_norm]
ON_ANY = [
    *(reshape, slice_, pad, _gather),
    lambda b, x, shape: b.Transpose(x, perm=b.rng.permutation(len(shape)).tolist()),
    lambda b, x, shape: _pick(b, b.Relu, b.Sigmoid, b.HardSwish, b.HardSigmoid, b.Elu, b.Mish)(x),
    lambda b, x, shape: _pick(b, b.Add, b.Sub, b.Mul, b.Max, b.PRelu)(x, _broadcast(b, shape)),
    lambda b, x, shape: b.Sub(_broadcast(b, shape), x),
    lambda b, x, shape: b.Where(b.Greater(x, _broadcast(b, shape)), x, _broadcast(b, shape)),
    lambda b, x, shape: b.Mul(x, _pick(b, b.ReduceMean, b.ReduceMax)(x, [_axis(b, shape)])),
    lambda b, x, shape: b.Concat(x, b.Tanh(x), b.weights(*shape), axis=_axis(b, shape)),
    lambda b, x, shape: b.Softmax(x, axis=_axis(b, shape)),
    lambda b, x, shape: b.MatMul(x, b.weights(shape[-1], 4)),
    lambda b, x, shape: b.MatMul(b.Flatten(x), b.weights(math.prod(shape[1:]), 3)),
    lambda b, x, shape: b.LayerNormalization(x, b.weights(shape[-1]), b.weights(shape[-1]), epsilon=0.1),
]


def chain(seed, layers=None, length=6):
    b = Builder(22, seed)
    shape = [_pick(b, 1, 1, 2), _pick(b, 1, 3, 4), *_draw(b, 3, 9, _pick(b, 1, 2, 2))]
    x = b.input(*shape)
    for _ in range(length):
        is_image = len(shape) in (3, 4) and b.rng.random() < 0.5
        x = _pick(b, *(layers or (ON_IMAGES if is_image else ON_ANY)))(b, x, shape)
        inferred = onnx.shape_inference.infer_shapes(b.model(x), strict_mode=True).graph
        shape = [dim.dim_value for dim in inferred.output[0].type.tensor_type.shape.dim]
        if math.prod(shape) > 3000:
            break
    return b.build(x)


def plain_cnn():
    b = Builder(13)
    x = b.Div(b.Sub(b.input("batch", 3, 12, 12), b.weights(3, 1, 1)), 0.25)
    x = b.Conv(x, b.weights(8, 3, 3, 3), strides=[2, 2], pads=[1] * 4)
    x = b.MaxPool(b.Relu(batch_norm(b, x, [1, 8])), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = b.Clip(b.Conv(x, b.weights(8, 1, 3, 3), group=8, pads=[1] * 4), 0.0, 6.0)
    gate = b.Gemm(b.Flatten(b.GlobalAveragePool(y)), b.weights(8, 8), b.weights(8), transB=1)
    y = b.Mul(y, b.Expand(b.Reshape(b.Sigmoid(gate), [-1, 8, 1, 1]), b.Shape(y)))
    x = b.Concat(x, b.Add(x, y), axis=1)
    flat = b.Reshape(x, b.Concat(b.Unsqueeze(b.Gather(b.Shape(x), 0), [0]), [-1], axis=0))
    return b.build(b.Softmax(b.Gemm(batch_norm(b, flat, [1, 144]), b.weights(5, 144), transB=1)))


def recurrent(kind, direction="bidirectional", **attributes):
    b, count = Builder(14), 1 + (direction == "bidirectional")
    gates, states = {"LSTM": (16, 2), "GRU": (12, 1), "RNN": (4, 1)}[kind]
    weights = b.weights(count, gates, 3) * 4, b.weights(count, gates, 4) * 4, b.weights(count, 2 * gates)
    inputs = [b.input(5, 2, 3), *weights, None, *(b.input(count, 2, 4) for _ in range(states))]
    add = getattr(b, kind)
    return b.build(*add(*inputs, outputs=1 + states, hidden_size=4, direction=direction, **attributes))


def with_control_flow():
    """A function of the model's own, a branch on a shape, and a loop with a fixed count."""
    b, inner = Builder(), Builder(prefix="f")
    inner.nodes.append(onnx.helper.make_node("Transpose", ["a"], ["b"]))
    inner.nodes[0].attribute.add(name="perm", ref_attr_name="order", type=onnx.AttributeProto.INTS)
    opsets = [onnx.helper.make_opsetid("", b.opset)]
    b.functions.append(onnx.helper.make_function("own", "Turn", ["a"], ["b"], inner.nodes, opsets, ["order"]))
    x = b.Turn(b.input(3, 4, 1), domain="own", order=[1, 0, 2])
    yes, no, body = (Builder(prefix=prefix) for prefix in "ynl")
    branches = {"then_branch": yes.graph(yes.Tanh(x)), "else_branch": no.graph(no.Neg(x))}
    x = b.If(b.Equal(b.Gather(b.Shape(x), 1), 3), **branches)
    turn, goes_on, state = body.input(dtype="int64"), body.input(dtype="bool"), body.input(3, 1)
    state = body.Add(body.Mul(state, 0.5), body.Gather(x, turn))
    graph = body.graph(body.Identity(goes_on), state, body.Relu(state))
    return b.build(*b.Loop(4, True, np.zeros((3, 1), np.float32), body=graph, outputs=2))


def classifier(**classes):
    """As skl2onnx writes a pipeline that ends in an MLP."""
    b, ml = Builder(), {"domain": "ai.onnx.ml"}
    x = b.Normalizer(
        b.Scaler(b.input(None, 4), offset=[1.0, 2, 3, 4], scale=[0.5] * 4, **ml), norm="L2", **ml
    )
    x = b.Relu(b.Add(b.MatMul(b.Cast(x, to=onnx.TensorProto.FLOAT), b.weights(4, 6)), b.weights(1, 6)))
    scores = b.Identity(b.Softmax(b.MatMul(x, b.weights(6, 3))))
    labels = np.array(*classes.values()) if classes else np.array([2, 5, 9], np.int32)
    label = b.Reshape(b.ArrayFeatureExtractor(labels, b.ArgMax(scores, axis=1), **ml), [-1])
    return b.build(label, b.ZipMap(scores, **classes, **ml) if classes else scores)


def rounded(b, x, scale, zero_point):
    return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def trained_with_quantization():
    """Float weights that the model rounds, and a batch norm before the activation is rounded."""
    b = Builder(13)
    taps, zeros = b.weights(4, 3, 3, 3), np.zeros(4, np.int8)
    scales = abs(taps).max((1, 2, 3)) / 127
    taps = b.DequantizeLinear(b.QuantizeLinear(taps, scales, zeros, axis=0), scales, zeros, axis=0)
    x = b.Conv(rounded(b, b.input(1, 3, 6, 6), 0.03, np.uint8(120)), taps, b.weights(4), pads=[1] * 4)
    codes = b.QuantizeLinear(b.Relu(batch_norm(b, x, [1, 4])), 0.02, np.uint8(0))
    x = b.Flatten(b.DequantizeLinear(b.Cast(codes, to=onnx.TensorProto.UINT8), 0.02, np.uint8(0)))
    weights = b.Transpose(rounded(b, b.weights(5, 144), 0.003, np.int8(0)))
    return b.build(rounded(b, b.Add(b.MatMul(x, weights), b.weights(5)), 0.05, np.uint8(128)))


def in_qlinear_ops():
    """With integers for input and output, and ops that move them between the layers."""
    b, zero, scale, ms = Builder(13), np.uint8(100), 0.05, {"domain": "com.microsoft"}
    taps = b.rng.integers(-64, 65, (4, 2, 3, 3), np.int8)  # on more, ONNX Runtime saturates without VNNI
    x = b.Pad(b.input(1, 2, 6, 6, dtype="uint8"), [0, 0, 1, 0, 0, 0, 1, 2], np.uint8(7))
    bias = b.rng.integers(-999, 999, 4, np.int32)
    x = b.QLinearConv(
        x, 0.02, np.uint8(128), taps, [0.002, 0.003] * 2, np.zeros(4, np.int8), scale, zero, bias
    )
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return b.build(b.Transpose(b.QLinearAdd(x, scale, zero, x, scale, zero, 0.15, zero, **ms)))
