import numpy as np

from midge import Quantization
from midge.dtypes import TENSOR_TYPES
from midge.formats.tflite import read_bytes, write_bytes
from tests.support import layers, oracles
from tests.support.harness import Case, every_case


def layer(make, shape, *args, dtype="int8", judge=oracles.tflm, exact=False, **options):
    """A float layer that must be `exact` feeds a QUANTIZE too, which holds it to TFLM's order."""

    def build(b, rng):
        y = make(b, rng, layers.feed(b, rng, shape, dtype), *args, **options)
        return [y, b.op("QUANTIZE", [y], dtype="int8", quantization=Quantization(0.1))] if exact else y

    name = [make.__name__, dtype, shape, *args, *(f"{k}={v}" for k, v in options.items())]
    return Case("-".join(map(str, name + ["exact"] * exact)), build, judge, exact=exact)


def conv(*args, **options):
    return layer(layers.conv, *args, **options)


def depthwise(*args, **options):
    return layer(layers.depthwise, *args, **options)


def dense(*args, **options):
    return layer(layers.dense, *args, **options)


def quarter(kind, shape):
    """Double rounding is visibly biased: a quarter of 1, 5 and -6 is 1, 2 and -2."""

    def build(b, rng):
        weight = b.constant(np.ones((1,) * len(shape)), "int8", Quantization(0.25))
        return b.op(kind, [b.input(shape, "int8", Quantization(1)), weight])

    def judge(model, runs):
        results = oracles.tflm(model, runs)
        assert results[0][0].ravel().tolist() == [1, 2, -2]
        return results

    return Case(f"{kind}-quarter", build, judge, lambda rng: [[np.array([1, 5, -6], np.int8).reshape(shape)]])


def every_sum(scales, biases, zero_point, activation="NONE"):
    """Each channel sees 65,536 sums in a row, so every rounding boundary in reach is met."""

    def build(b, rng):
        x = b.input((2**16, 3), "int8", Quantization(1, 0))
        weights = b.constant([[127, 127, 1]] * len(scales), "int8", Quantization(scales))
        bias = b.constant(biases, "int32", Quantization(scales))
        output = Quantization(1, zero_point)
        return b.op(
            "FULLY_CONNECTED", [x, weights, bias], quantization=output, fused_activation_function=activation
        )

    def inputs(rng):
        coarse, fine = np.divmod(np.arange(-(2**15), 2**15), 127)
        return [[np.stack([coarse // 2, coarse - coarse // 2, fine], axis=1).clip(-128, 127).astype(np.int8)]]

    return Case(f"every-sum-{scales}-{biases}-{zero_point}-{activation}", build, inputs=inputs)


def run_time_weights(kind, shape, weights_shape, dtype):
    def build(b, rng):
        weights = b.input(weights_shape, dtype, Quantization(0.002) if dtype == "int8" else None)
        return b.op(
            kind, [layers.feed(b, rng, shape, dtype), weights], quantization=layers.quantization(rng, dtype)
        )

    return Case(f"{kind}-{dtype}-run-time-weights-{weights_shape}", build, exact=True)


def zero_points(kind, dtype, shape, weights_shape, weights=0, others=0):
    """Some of these zero points TFLM uses, and some it ignores."""

    def build(b, rng):
        x = b.input(shape, dtype, Quantization(0.01, others))
        w = b.constant(rng.integers(-127, 128, weights_shape), "int8", Quantization(0.002, weights))
        return b.op(kind, [x, w], quantization=Quantization(0.013, -others // 2))

    return Case(f"{kind}-{dtype}-zero-points-{weights}-{others}", build)


def past_32_bits(bias_type):
    def build(b, rng):
        x = b.input((1, 700), "int16", Quantization(1))
        weights = b.constant(np.full((2, 700), 127), "int8", Quantization(2**-18))
        return b.op("FULLY_CONNECTED", [x, weights, b.constant([5, -5], bias_type, Quantization(2**-18))])

    return Case(f"sum-past-32-bits-{bias_type}", build)


def widened(narrow, wide):
    """TFLM, on the same model with wider constants."""

    def judge(model, runs):
        graph = read_bytes(model)
        for tensor in graph.subgraphs[0].tensors:
            if tensor.data is not None and tensor.dtype.name == narrow:
                tensor.dtype, tensor.data = TENSOR_TYPES[wide], tensor.data.astype(wide)
        return oracles.tflm(write_bytes(graph), runs)

    return judge


def as_grouped_convolution(model, runs):
    """TFLM's CONV_2D takes an int32 bias with int16 input, where its DEPTHWISE_CONV_2D does not."""
    graph = read_bytes(model)
    (op,) = graph.subgraphs[0].ops
    op.kind, weights = "CONV_2D", op.inputs[1]
    del op.options["depth_multiplier"]
    weights.data = weights.data.transpose(3, 1, 2, 0)
    weights.shape, weights.quantization = weights.data.shape, Quantization(weights.quantization.scales)
    return oracles.tflm(write_bytes(graph), runs)


def hybrid_pair(b, rng):
    x = b.input((2, 16))
    return [
        layers.dense(b, rng, x, 4, weights="int8", asymmetric_quantize_inputs=each) for each in (False, True)
    ]


HYBRID = {"dtype": "float32", "weights": "int8", "judge": oracles.litert}

CASES = [
    conv((1, 8, 7, 8), 16, stride=2),
    conv((1, 7, 8, 8), 16, stride=2, activation="RELU"),
    conv((2, 9, 11, 3), 8, stride=(1, 2), activation="RELU6", zero_point=-128),
    conv((1, 12, 12, 3), 8, stride=2, activation="RELU", zero_point=-128),
    conv((1, 6, 16, 1), 1, size=(2, 5)),
    conv((1, 5, 12, 2), 3, dilation=2),
    conv((1, 10, 9, 5), 70, dilation=(2, 3), padding="VALID", per_channel=False),
    conv((3, 5, 5, 12), 18, groups=3, activation="RELU_N1_TO_1"),
    conv((1, 4, 6, 8), 140, groups=2, size=(1, 1)),
    conv((1, 1, 40, 6), 24, size=(1, 7), stride=3, bias=None),
    conv((2, 23, 1, 9), 33, size=(4, 1), stride=2),
    conv((2, 5, 7, 19), 130, size=(1, 1)),
    conv((1, 9, 9, 16), 32, size=(1, 1), stride=2),
    conv((1, 2, 3, 4), 5, size=(7, 7)),
    conv((1, 4, 4, 4), 5, dilation=900),
    conv((1, 6, 6, 4), 20, gain=400),
    conv((1, 6, 6, 4), 20, activation="TANH"),
    conv((2, 7, 6, 6), 20, groups=2, stride=2, dtype="float32", activation="RELU6"),
    conv((1, 7, 6, 3), 70, dilation=2, dtype="float32", bias=None),
    conv((2, 7, 6, 6), 20, groups=2, stride=2, dtype="float32", exact=True),
    conv((1, 30, 40, 9), 3, padding="VALID", dtype="float32", exact=True),
    conv((1, 7, 6, 5), 9, dtype="int16"),
    # Images that are taken in several bands.
    conv((2, 47, 41, 17), 10, size=(3, 2), stride=(2, 1)),
    conv((1, 37, 35, 22), 9, size=(1, 1)),
    conv((1, 1, 901, 33), 5, size=(1, 4), stride=2, padding="VALID"),
    conv((1, 1, 901, 33), 5, size=(1, 4), dtype="float32"),
    depthwise((1, 53, 33, 24), dilation=(2, 1)),
    depthwise((1, 41, 23, 16), padding="VALID", dtype="float32"),
    conv((1, 7, 6, 5), 9, dtype="int16", bias="int32", activation="RELU"),
    conv((1, 7, 6, 5), 9, dtype="int16", bias=None),
    conv((1, 7, 6, 5), 9, dtype="int16", bias=None, quantized_bias_type="INT32"),
    *(
        depthwise((1, 9, 11, channels), stride=stride)
        for channels in (3, 8, 16, 40, 100)
        for stride in (1, 2)
    ),
    depthwise((2, 5, 14, 88), padding="VALID"),
    depthwise((1, 7, 9, 72), size=(1, 1)),
    depthwise((2, 8, 7, 32), stride=(2, 3), activation="RELU", zero_point=-128),
    depthwise((1, 7, 7, 5), 3, dilation=2, activation="RELU6"),
    depthwise((1, 5, 5, 30), 5, size=(2, 2), padding="VALID"),
    depthwise((1, 10, 8, 1), 8, size=(4, 3), stride=2),
    depthwise((1, 3, 3, 2), 70),
    depthwise((1, 30, 1, 24), size=(10, 1), padding="VALID"),
    depthwise((1, 1, 50, 4), size=(1, 5), stride=2, bias=None),
    depthwise((1, 6, 6, 7), size=(5, 5), per_channel=False),
    depthwise((1, 17, 17, 2), size=(17, 17), padding="VALID"),
    depthwise((2, 3, 3, 9), size=(1, 1), gain=300),
    depthwise((2, 6, 5, 21), stride=2, dtype="float32", activation="RELU"),
    depthwise((1, 6, 5, 3), 2, dilation=2, dtype="float32"),
    depthwise((1, 6, 9, 4), dtype="float32", exact=True),
    depthwise((1, 6, 5, 6), 2, dtype="int16"),
    dense((1, 640), 128, per_channel=False, activation="RELU", zero_point=-128),
    dense((1, 3), 2),
    dense((1, 37), 300, bias=None),
    dense((29, 50), 10),
    dense((32, 1), 1, per_channel=False),
    dense((2, 3, 10), 17, keep_num_dims=True),
    dense((2, 3, 10), 17),
    dense((5, 33), 19, dtype="float32", activation="RELU_N1_TO_1"),
    *(
        dense((64, 33), 40, dtype="int16", bias=bias, per_channel=each)
        for bias in ("int32", "int64", None)
        for each in (True, False)
    ),
    dense((1, 101), 7, dtype="float32"),
    dense((1, 101), 7, dtype="float32", exact=True),
    dense((1, 403), 3),
    quarter("CONV_2D", (1, 1, 3, 1)),
    quarter("FULLY_CONNECTED", (3, 1)),
    every_sum([0.25, 0.004, 0.01, 0.1, 2**-7], [0, 7, -900, 3, 1], 5),
    every_sum([0.7, 0.004, 0.49], [0, 7, -900], -128, "RELU"),
    every_sum([0.7, 1.0, 3.3], [0, 7, -900], 0),
    every_sum([1e-9, 1e-12, 0.0, 0.004], [2**30, -(2**30), 5, 0], -3),
    every_sum([2**-25, 0.004], [3 * 2**24, 0], 100),
    every_sum([2**-24, 0.004], [2**31 - 100, 0], 0),
    run_time_weights("FULLY_CONNECTED", (3, 20), (6, 20), "int8"),
    run_time_weights("FULLY_CONNECTED", (3, 20), (6, 20), "float32"),
    *(run_time_weights("FULLY_CONNECTED", (11, 35), (70, 35), dtype) for dtype in ("int8", "float32")),
    run_time_weights("CONV_2D", (1, 5, 4, 3), (4, 1, 1, 3), "int8"),
    run_time_weights("CONV_2D", (1, 5, 4, 3), (4, 3, 3, 3), "int8"),
    run_time_weights("DEPTHWISE_CONV_2D", (1, 5, 4, 3), (1, 3, 3, 6), "int8"),
    zero_points("FULLY_CONNECTED", "int8", (3, 20), (6, 20), weights=9),
    zero_points("FULLY_CONNECTED", "int16", (3, 20), (6, 20), others=300),
    zero_points("CONV_2D", "int8", (1, 4, 4, 3), (6, 3, 3, 3), weights=9),
    zero_points("CONV_2D", "int8", (1, 4, 4, 3), (6, 3, 3, 3), others=200),
    zero_points("CONV_2D", "int16", (1, 4, 4, 3), (6, 3, 3, 3), others=300),
    past_32_bits("int32"),
    past_32_bits("int64"),
    conv((1, 6, 5, 3), 9, weights="int4"),
    depthwise((1, 6, 5, 7), weights="int4"),
    dense((3, 21), 9, weights="int4", per_channel=False),
    dense((3, 20), 9, weights="int4", judge=widened("int4", "int8")),
    conv((1, 6, 5, 3), 9, dtype="int16", weights="int4", judge=widened("int4", "int8")),
    dense((3, 20), 9, dtype="int16", bias="int16", judge=widened("int16", "int64")),
    depthwise((1, 6, 5, 6), dtype="int16", bias="int32", judge=as_grouped_convolution),
    conv((2, 7, 6, 5), 19, stride=2, activation="RELU6", dtype="uint8", judge=oracles.litert),
    depthwise((1, 7, 6, 5), 2, dtype="uint8", judge=oracles.litert),
    depthwise((1, 7, 6, 20), dtype="uint8", judge=oracles.litert),
    dense((64, 3), 40, dtype="uint8", judge=oracles.litert),
    conv((2, 7, 6, 5), 9, stride=2, activation="RELU6", **HYBRID),
    conv((2, 7, 6, 5), 9, per_channel=False, **HYBRID),
    depthwise((2, 7, 6, 5), 2, **HYBRID),
    dense((5, 33), 19, per_channel=False, bias=None, **HYBRID),
    dense((5, 32), 19, activation="RELU", asymmetric_quantize_inputs=True, **HYBRID),
    conv((2, 6, 5, 7), 9, activation="RELU", **HYBRID | {"weights": "int4"}),
    conv((1, 5, 5, 3), 5, per_channel=False, **HYBRID | {"weights": "int4"}),
    dense((5, 33), 19, asymmetric_quantize_inputs=True, **HYBRID | {"weights": "int4"}),
    dense((3, 35), 7, per_channel=False, **HYBRID | {"weights": "int2"}),
    dense((3, 32), 9, asymmetric_quantize_inputs=True, **HYBRID | {"weights": "int2"}),
    Case("hybrid-zeros", hybrid_pair, oracles.litert, lambda rng: [[np.zeros((2, 16), np.float32)]]),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)
