"""Quantized models stay so, with their own scales, and within rounding of ONNX Runtime."""

import numpy as np
import onnx
import pytest

import midge
from midge.formats.onnx import read_onnx
from tests.support import onnx_networks
from tests.support.onnx_models import Builder, check, kinds_in
from tests.support.onnx_networks import rounded

STEP = 0.04


def float_ops(reading):
    return [op.kind for op in reading.graph.subgraphs[0].ops if op.outputs[0].dtype.is_float]


def weights(b, *shape, axis=0):
    scales = b.rng.uniform(0.001, 0.003, shape[axis])
    return b.DequantizeLinear(b.rng.integers(-127, 128, shape, np.int8), scales, axis=axis)


def _other(b):
    return rounded(b, b.input(1, 4, 6, 6), 0.02, np.int8(-20))


LAYERS = {
    "conv": lambda b, x: b.Relu(b.Conv(x, weights(b, 3, 4, 3, 3), b.weights(3), pads=[1, 0, 2, 1])),
    "depthwise": lambda b, x: b.Clip(b.Conv(x, weights(b, 8, 1, 3, 3), group=4), 0.0, 6.0),
    "grouped": lambda b, x: b.Conv(x, weights(b, 6, 2, 3, 3), group=2, dilations=[2, 2]),
    "transposed": lambda b, x: b.ConvTranspose(
        x, weights(b, 4, 3, 3, 3, axis=1), strides=[2, 2], pads=[1] * 4
    ),
    "gemm": lambda b, x: b.Gemm(b.Flatten(x), weights(b, 5, 144), b.weights(5), transB=1),
    "matmul": lambda b, x: b.MatMul(x, weights(b, 6, 5, axis=1)),
    "product": lambda b, x: b.MatMul(x, _other(b)),
    "add": lambda b, x: b.Add(x, _other(b)),
    "mul": lambda b, x: b.Mul(x, rounded(b, b.weights(4, 1, 1), 0.02, np.uint8(99))),
    "concat": lambda b, x: b.Concat(x, _other(b), axis=1),
    "max pool": lambda b, x: b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "average pool": lambda b, x: b.AveragePool(x, kernel_shape=[2, 2]),
    "global pool": lambda b, x: b.GlobalAveragePool(x),
    "pool without a scale": lambda b, x: b.Gemm(
        b.Flatten(b.GlobalAveragePool(x)), weights(b, 5, 4), transB=1
    ),
    "resize": lambda b, x: b.Resize(x, None, [1.0, 1, 2, 2], mode="linear"),
    "clip": lambda b, x: b.Clip(x, -1.0, 0.5),
    **{
        kind: lambda b, x, kind=kind: getattr(b, kind)(x)
        for kind in ("HardSigmoid", "HardSwish", "LeakyRelu", "Sigmoid", "Softmax", "Tanh")
    },
}


@pytest.mark.parametrize("zero_point", [np.int8(-9), np.uint8(140)], ids=["int8", "uint8"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_in_integers_within_a_step(name, zero_point):
    b = Builder()
    y = LAYERS[name](b, rounded(b, b.input(1, 4, 6, 6), 0.03, zero_point))
    reading = check(b.build(rounded(b, y, STEP, zero_point)), 1.01 * STEP, 1.01 * STEP)
    assert reading.is_quantized
    assert float_ops(reading) == ["DEQUANTIZE"]


def test_the_weights_and_scales_are_the_files():
    b, scales = Builder(), np.float32([0.001, 0.002, 0.003])
    taps = b.rng.integers(-128, 128, (3, 4, 2, 2), np.int8)
    x = rounded(b, b.input(1, 4, 6, 6), 0.03, np.uint8(140))
    y = rounded(b, b.Conv(x, b.DequantizeLinear(taps, scales, axis=0)), STEP, np.int8(3))
    reading = read_onnx(b.build(y))
    _, layer, _ = reading.graph.subgraphs[0].ops
    assert np.array_equal(layer.inputs[1].data, taps.transpose(0, 2, 3, 1))
    assert layer.inputs[1].quantization == midge.Quantization(scales)
    assert layer.inputs[0].quantization == midge.Quantization(0.03, 12)
    assert layer.outputs[0].quantization == midge.Quantization(STEP, 3)
    assert reading.notes == ()


def test_asymmetric_weights_are_rounded_again_and_the_user_is_told():
    b = Builder()
    taps = b.DequantizeLinear(b.rng.integers(0, 256, (3, 4, 2, 2), np.uint8), 0.002, np.uint8(90))
    y = b.Conv(rounded(b, b.input(1, 4, 6, 6), 0.03, np.uint8(140)), taps)
    reading = check(b.build(rounded(b, y, STEP, np.uint8(128))), 1.01 * STEP)
    assert float_ops(reading) == ["DEQUANTIZE"]
    assert "rounded again" in reading.notes[0]


def test_a_table_of_embeddings_stays_in_integers():
    b = Builder()
    table = b.DequantizeLinear(b.rng.integers(-127, 128, (256, 4), np.int8), STEP)
    words = b.Cast(b.input(5, dtype="int8"), to=onnx.TensorProto.INT64)
    reading = check(b.build(rounded(b, b.Gather(table, words), STEP, np.int8(0))))
    (gather,) = (op for op in reading.graph.subgraphs[0].ops if op.kind == "GATHER")
    assert gather.inputs[0].dtype.name == "int8"


def test_int16_activations():
    b, zero = Builder(21), np.int16(0)
    y = LAYERS["conv"](b, rounded(b, b.input(1, 4, 6, 6), 2e-4, zero))
    assert float_ops(check(b.build(rounded(b, y, 2e-4, zero)), 2.02e-4, 2.02e-4)) == ["DEQUANTIZE"]


def test_an_op_without_scales_stays_in_floats_and_the_user_is_told():
    b = Builder()
    reading = check(b.build(LAYERS["conv"](b, rounded(b, b.input(1, 4, 6, 6), 0.03, np.int8(0)))))
    assert "1 CONV_2D" in reading.notes[0]


def test_quantized_weights_alone_become_floats():
    b = Builder()
    assert not check(b.build(LAYERS["conv"](b, b.input(1, 4, 6, 6)))).is_quantized


def test_bytes_that_the_model_casts():
    b = Builder()
    pixels = b.Transpose(b.input(1, 4, 4, 3, dtype="uint8"), perm=[0, 3, 1, 2])
    reading = check(b.build(b.Conv(b.Cast(pixels, to=onnx.TensorProto.FLOAT), b.weights(2, 3, 1, 1))))
    assert kinds_in(reading) == {"DEQUANTIZE": 1, "CONV_2D": 1}


def test_quantization_aware_training():
    reading = check(onnx_networks.trained_with_quantization(), 0.051, 0.051)
    assert list(kinds_in(reading)) == ["QUANTIZE", "CONV_2D", "RESHAPE", "FULLY_CONNECTED", "DEQUANTIZE"]


def test_qlinear_ops_with_integers_in_and_out():
    assert float_ops(check(onnx_networks.in_qlinear_ops(), 1, 1)) == []


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_onnx_runtime_quantizes(form, per_channel, tmp_path):
    tools = pytest.importorskip("onnxruntime.quantization", reason="ONNX Runtime is not installed")
    b = Builder(17)
    x = b.LeakyRelu(b.Conv(b.input(1, 3, 8, 8), b.weights(4, 3, 3, 3), b.weights(4), pads=[1] * 4))
    x = b.Concat(b.Mul(x, b.Sigmoid(x)), b.Add(x, b.Conv(x, b.weights(4, 1, 1, 1), group=4)), axis=1)
    x = b.Flatten(b.GlobalAveragePool(b.AveragePool(b.MaxPool(x, kernel_shape=[2, 2]), kernel_shape=[2, 2])))
    model = onnx.shape_inference.infer_shapes(
        b.model(b.Softmax(b.Gemm(x, b.weights(5, 8), b.weights(5), transB=1)))
    )
    samples = iter([{"x0": b.rng.standard_normal((1, 3, 8, 8), np.float32)} for _ in range(8)])

    class Samples(tools.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    options = {"quant_format": tools.QuantFormat[form], "activation_type": tools.QuantType.QUInt8}
    tools.quantize_static(model, path := tmp_path / "q.onnx", Samples(), per_channel=per_channel, **options)
    assert float_ops(check(path, 2.01 / 255, 2.01 / 255)) == ["DEQUANTIZE"]
