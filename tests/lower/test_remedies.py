"""Each remedy is applied to a model that calls for it. That leaves no finding, and TFLM then equals midge."""

import ast
import importlib
import tempfile
from pathlib import Path

import numpy as np
import pytest

import midge
from fuzz.storage import add_offline_plan, schema, stored
from midge import Quantization as Q
from midge.api.model import load_program
from midge.formats.tflite import read_bytes
from tests.formats.tflite.test_sparsity import dense_layer, pruned, with_sparse_constant
from tests.ops.control.test_control import initialized
from tests.ops.nn import test_blockwise, test_decode
from tests.ops.nn.test_detection import OPTIONS, detection
from tests.ops.nn.test_lstm import lstm
from tests.ops.nn.test_svdf import svdf
from tests.ops.signal.test_signal import signal
from tests.support import control, layers, needs, oracles
from tests.support.engines import reference
from tests.support.harness import assert_same_runs, sample_inputs
from tests.support.sketches import fed, held, model_of, ones, op

TENTH, SHARES, CHANNELS = Q(0.1), Q(1 / 256, -128), Q([0.1, 0.2], 0, 1)
FLOATS, BYTES, WORDS, INTEGERS = (
    fed((1, 2)),
    fed((1, 2), "int8", TENTH),
    fed((1, 2), "int16", TENTH),
    fed((1, 2), "int32"),
)
IMAGE = fed((1, 2, 2, 2), "int8", TENTH)
RANK_5, RANK_6 = (1, 1, 1, 1, 2), (1, 1, 1, 1, 1, 2)


def octets(*quantization, shape=(1, 2)):
    return fed(shape, "int8", Q(*quantization))


def words(*quantization, shape=(1, 2)):
    return fed(shape, "int16", Q(*quantization))


def either(make, faulty, cured):
    return make(faulty), make(cured)


def seeded(make, *args, **options):
    return lambda b: make(b, np.random.default_rng(0), *args, **options)


def layer(make, dtype, *args, **options):
    return seeded(lambda b, rng: make(b, rng, layers.feed(b, rng, (1, 3, 3, 4), dtype), *args, **options))


def dense(x=BYTES, weights=TENTH, bias=None, **options):
    return op("FULLY_CONNECTED", x, ones((2, 2), "int8", weights), bias, **options)


def real(x):
    return op("DEQUANTIZE", x, dtype="float32")


def requantized(x, *quantization):
    return op("QUANTIZE", x, quantization=Q(*quantization))


def edited(sketch, change):
    """`change` gets the schema's objects for the model, its first subgraph and the last op of that."""
    return lambda: stored(
        model_of(sketch), lambda model: change(model, main := model.subgraphs[0], main.operators[-1])
    )


def setting(holder, **fields):
    vars(holder).update(fields)


def buffered(is_variable):
    def sketch(b):
        output = b.tensor((1, 3, 2, 2), "int8", TENTH)
        output.is_variable = is_variable
        b.add_op("CUSTOM:CIRCULAR_BUFFER", [b.input((1, 1, 2, 2), "int8", TENTH)], [output], cycles_max=1)
        return output

    return sketch


def counted(is_initialized):
    def sketch(b):
        if is_initialized:
            control.call_once(b, control.initializer(b, v=np.float32([[0, 0]])))
        return control.read(b, "v", FLOATS(b))

    return sketch


def trainable(b):
    train = b.subgraph()
    train.finish({"loss": train.op("CUSTOM:FlexErf", [train.input((4,))], shape=(4,))}, "train")
    return {"y": op("NEG", FLOATS)(b)}


def composite(b):
    inner = b.subgraph()
    index = inner.finish(op("NEG", FLOATS)(inner))
    return b.op("STABLEHLO_COMPOSITE", [FLOATS(b)], shape=(1, 2), decomposition_subgraph_index=index)


def dequantized_detection():
    graph = read_bytes(detection("", dtype="uint8").model())
    (main,), b = graph.subgraphs, midge.GraphBuilder()
    *inputs, anchors = main.ops[0].inputs
    sketches = [fed(x.shape, "uint8", x.quantization) for x in inputs] + [
        held(anchors.data, "uint8", anchors.quantization)
    ]
    outputs = [b.tensor(each.shape) for each in main.outputs]
    b.add_op(main.ops[0].kind, [real(each)(b) for each in sketches], outputs, **OPTIONS)
    return b.build(outputs[-1])  # TFLM leaves the slots past this count as they were


def found_count(**changes):
    return seeded(lambda b, rng: detection("", **changes).build(b, rng)[-1])


def decoding(part):
    return test_decode.decode("", part).model()


def rfft(**options):
    return signal("Rfft", [((8,), "int16")], [((10,), "int16")], **options).model()


def sparse(densifies):
    weights = pruned((6, 16), (1, 4), "float32")
    return with_sparse_constant(dense_layer(weights, densifies), weights, (1, 4)), dense_layer(weights, False)


def converted(name):
    return (needs.ROOT / f"tests/converted/{name}.tflite").read_bytes()


def real_model(name):
    return lambda: needs.corpus(f"converted/{name}.tflite").read_bytes()


def saved_again(model):
    tools = pytest.importorskip("ai_edge_litert.tools.flatbuffer_utils")
    with tempfile.TemporaryDirectory() as folder:
        (old := Path(folder, "old.tflite")).write_bytes(model)
        tools.write_model(tools.read_model(str(old)), str(new := Path(folder, "new.tflite")))
        return new.read_bytes()


def one_convolution_a_group(b):
    halves = [b.tensor((1, 2, 2, 1), "int8", TENTH) for _ in range(2)]
    b.add_op("SPLIT", [3, IMAGE(b)], halves, num_splits=2)
    parts = [op("CONV_2D", half, ones((1, 1, 1, 1), "int8", TENTH)) for half in halves]
    return op("CONCATENATION", *parts, axis=3)(b)


def with_intermediate(shape):
    def change(model, main, last):
        last.intermediates = [len(main.tensors)]
        main.tensors.append(schema().TensorT(shape=shape))

    return edited(dense(), change)


def with_unused(type_name):
    return edited(
        dense(),
        lambda model, main, last: main.tensors.append(
            schema().TensorT([1], getattr(schema().TensorType, type_name))
        ),
    )


APPENDED = edited(dense(), lambda model, main, last: [model.buffers[main.tensors[1].buffer]])
NEGATED = op("NEG", FLOATS)

# The start of a remedy, a model that gets it, and that model once it is followed.
REMEDIES = [
    # Types
    (
        "Convert again to int8, with",
        *either(lambda t: layer(layers.dense, t, 2, weights="int8"), "float32", "int8"),
    ),
    ("Convert again to int8, with", *either(lambda t: layer(layers.conv, t, 2), "uint8", "int8")),
    (
        "Convert again to int8, with",
        *either(lambda t: seeded(lstm, (1, 2, 3), 2, t, "int8"), "float32", "int8"),
    ),
    (
        "Convert again with int8 weights",
        *either(lambda t: layer(layers.conv, "int16", 2, weights=t), "int4", "int8"),
    ),
    (
        "Convert again with int8 weights",
        *either(lambda t: layer(layers.dense, "int8", 2, weights=t), "int2", "int8"),
    ),
    (
        "Convert again with int64 biases",
        *either(lambda t: layer(layers.depthwise, "int16", bias=t), "int32", "int64"),
    ),
    (
        "Convert again with a current converter",
        *either(lambda t: op("RELU", fed((2,), t, TENTH)), "uint8", "int8"),
    ),
    (
        "Convert again with int8 in",
        *either(lambda t: op("QUANTIZE", FLOATS, dtype=t, quantization=TENTH), "uint8", "int8"),
    ),
    (
        "Convert again without float16",
        op("ADD", FLOATS, real(ones(2, "float16"))),
        op("ADD", FLOATS, ones(2)),
    ),
    (
        "Convert again to float32 or int8 or int16",
        *either(lambda x: op("TRANSPOSE", x, [1, 0]), INTEGERS, WORDS),
    ),
    *(
        (
            "Give it one of the types that TFLM takes here: int8, uint8, int16.",
            real(ones(2, "int4", TENTH)),
            real(ones(2, t, TENTH)),
        )
        for t in ("int8", "uint8", "int16")
    ),
    (
        "Use int32 for both",
        *either(lambda t: op("ARG_MAX", FLOATS, 1, dtype=t, output_type=t.upper()), "int64", "int32"),
    ),
    ("Cast to one of these", *either(lambda t: op("CAST", BYTES, dtype=t), "int64", "int32")),
    ("Ask for an int32 shape", *either(lambda t: op("SHAPE", FLOATS, dtype=t), "int64", "int32")),
    ("Give the two one type", *either(lambda t: op("SLICE", FLOATS, [0, 0], ones(2, t)), "int64", "int32")),
    ("Compare in int8", *either(lambda x: op("GREATER", x, x, dtype="bool"), WORDS, BYTES)),
    *(
        (
            "Compare in float32",
            *either(lambda x: op("LESS", x, x, dtype="bool"), octets(scale), real(octets(scale))),
        )
        for scale in (2, 1e-3)
    ),
    ("Put a DEQUANTIZE before each", found_count(dtype="uint8"), dequantized_detection),
    ("Remove that tensor, or give it", with_unused("STRING"), with_unused("INT8")),
    # Scales and zero points
    ("Quantize it per tensor", *either(lambda q: real(fed((1, 2), "int8", q)), CHANNELS, TENTH)),
    (
        "Quantize it per tensor",
        *either(lambda q: op("QUANTIZE", FLOATS, dtype="int8", quantization=q), CHANNELS, TENTH),
    ),
    (
        "Quantize it per tensor",
        *either(lambda q: op("BATCH_MATMUL", BYTES, ones((2, 2), "int8", q)), CHANNELS, TENTH),
    ),
    (
        "Quantize it per tensor",
        *either(lambda q: op("MAXIMUM", BYTES, ones((1, 2), "int8", q)), CHANNELS, TENTH),
    ),
    (
        "Quantize it with one scale for each output channel",
        test_blockwise.dense((1, 32), 2, (1, 32)).model(),
        dense(weights=Q([0.1, 0.2])),
    ),
    (
        "Quantize it symmetrically",
        *either(lambda z: op("CONV_2D", IMAGE, ones((1, 1, 1, 2), "int8", Q(0.1, z))), 40, 0),
    ),
    ("Quantize it symmetrically", *either(lambda z: op("PAD", words(0.1, z), [[0, 0], [1, 1]]), 5, 0)),
    ("Quantize it symmetrically", *either(lambda z: op("CONCATENATION", words(0.1, z), words(0.1, z)), 5, 0)),
    ("Quantize it symmetrically", *either(lambda z: seeded(svdf, "int8", "int8", centre=z), 5, 0)),
    ("Quantize int16 symmetrically", *either(lambda z: op("RELU", words(0.1, z)), 3, 0)),
    ("Quantize the model again", *either(lambda s: dense(bias=ones(2, "int32", Q(s))), 1, 0.01)),
    ("Quantize the model again", *either(lambda z: op("ADD", BYTES, octets(0.1, z)), 300, 3)),
    (
        "Quantize the two alike",
        *either(lambda q: op("PADV2", BYTES, [[0, 0], [1, 1]], ones((), "int8", q)), Q(1), TENTH),
    ),
    ("Quantize again with more", *either(lambda s: op("ADD", BYTES, BYTES, quantization=Q(s)), 1e-7, 0.2)),
    ("Quantize again with more", *either(lambda s: op("SOFTMAX", octets(s), quantization=SHARES), 1e-9, 0.1)),
    (
        "Give them the same",
        op("PACK", BYTES, octets(0.01), values_count=2),
        op("PACK", BYTES, requantized(octets(0.01), 0.1), values_count=2),
    ),
    (
        "Give them the same",
        op("MAX_POOL_2D", IMAGE, filter_height=2, filter_width=2, quantization=Q(0.2)),
        requantized(op("MAX_POOL_2D", IMAGE, filter_height=2, filter_width=2), 0.2),
    ),
    (
        "Put a QUANTIZE before each",
        *either(lambda x: op("CONCATENATION", BYTES, x), octets(0.2), requantized(octets(0.2), 0.1)),
    ),
    ("Give its output a larger scale", *either(lambda s: requantized(WORDS, s), 1e-7, 0.01)),
    (
        "Give its weights a larger scale",
        *either(
            lambda s: dense(weights=Q(s), bias=held([round(0.21474836 / s / 0.1)] * 2, "int32", Q(0.1 * s))),
            1e-9,
            0.01,
        ),
    ),
    (
        "Give the output scale 1/128 and zero point 0",
        *either(lambda s: op("TANH", BYTES, quantization=Q(s)), 0.1, 1 / 128),
    ),
    (
        "Give the output scale 1/256 and zero point -128",
        *either(lambda s: op("SOFTMAX", BYTES, quantization=Q(s, -128)), 0.003906, 1 / 256),
    ),
    ("Give the input a zero point of 0", *either(lambda z: op("CUMSUM", octets(0.1, z), 1), 10, 0)),
    ("Clip the input's range", *either(lambda s: op("LOGISTIC", octets(s), quantization=SHARES), 8, 0.1)),
    ("Clip the input's range", *either(lambda s: op("TANH", words(s), quantization=Q(2**-15)), 6, 0.001)),
    (
        "Remove the scale",
        *either(lambda q: op("ADD", fed((2,), "int32", q), ones(2, "int32", q)), TENTH, None),
    ),
    ("Quantize it with one scale", *either(lambda axis: dense(weights=Q([0.1, 0.2], 0, axis)), 1, 0)),
    # Other ops in an op's place
    (
        "Make it an op of its own",
        op("ADD", FLOATS, FLOATS, fused_activation_function="TANH"),
        op("TANH", op("ADD", FLOATS, FLOATS)),
    ),
    (
        "Make it an op of its own",
        seeded(svdf, "int8", "int16", fused_activation_function="RELU"),
        op("RELU", seeded(svdf, "int8", "int16")),
    ),
    (
        "Use MAXIMUM and MINIMUM",
        op("ADD", INTEGERS, 1, fused_activation_function="RELU6"),
        op("MINIMUM", op("MAXIMUM", op("ADD", INTEGERS, 1), 0), 6),
    ),
    (
        "Keep this op in float32",
        *either(lambda x: op("CUMSUM", x, 0), octets(1, shape=(40,)), real(octets(1, shape=(40,)))),
    ),
    (
        "Keep this op in float32",
        op("SOFTMAX", words(0.001, shape=(1, 300)), quantization=Q(2**-15)),
        op("SOFTMAX", real(words(0.001, shape=(1, 300)))),
    ),
    (
        "Keep this op in float32",
        *either(
            lambda x: op("RESIZE_BILINEAR", x, [1, 600]),
            octets(1, shape=(1, 1, 500, 1)),
            real(octets(1, shape=(1, 1, 500, 1))),
        ),
    ),
    (
        "Leave the op out, or keep it",
        op("SOFTMAX", octets(1, shape=(1, 512)), quantization=SHARES),
        op("SOFTMAX", real(octets(1, shape=(1, 512)))),
    ),
    (
        "Divide in float32",
        op("DIV", BYTES, ones(2, "int8", TENTH), quantization=Q(500)),
        op("DIV", real(BYTES), [0.1, 0.1]),
    ),
    (
        "Use a constant instead",
        *either(
            lambda zeros: op("ADD", BYTES, zeros),
            op("ZEROS_LIKE", octets(0.1, 7)),
            held([7, 7], "int8", Q(0.1, 7)),
        ),
    ),
    (
        "Use a constant instead",
        *either(
            lambda x: op("ADD", BYTES, x),
            op("TANH", octets(1e-9), quantization=Q(2**-7)),
            held([0, 0], "int8", Q(2**-7)),
        ),
    ),
    ("Remove the op", op("NEG", op("ADD_N", FLOATS)), NEGATED),
    (
        "Reduce in two stages",
        op("MEAN", words(1, shape=(300, 300)), [0, 1]),
        op("MEAN", op("MEAN", words(1, shape=(300, 300)), [1]), [0]),
    ),
    ("Keep this op in float32", *either(lambda x: op("RESIZE_BILINEAR", x, [1, 3000]), IMAGE, real(IMAGE))),
    (
        "Count each from the start",
        op("STRIDED_SLICE", fed((4,)), [1], [2], [1], offset=True),
        op("STRIDED_SLICE", fed((4,)), [1], [3], [1]),
    ),
    (
        "Join 10 or fewer",
        op("CONCATENATION", *[FLOATS] * 11),
        op("CONCATENATION", op("CONCATENATION", *[FLOATS] * 10), FLOATS),
    ),
    (
        "Reverse one axis at a time",
        op("REVERSE_V2", IMAGE, [1, 3]),
        op("REVERSE_V2", op("REVERSE_V2", IMAGE, [1]), [3]),
    ),
    ("Build it from other ops", op("RELU_N1_TO_1", FLOATS), op("MINIMUM", op("MAXIMUM", FLOATS, -1.0), 1.0)),
    ("Use a concatenation", op("TILE", FLOATS, [2, 1]), op("BROADCAST_TO", FLOATS, [2, 2])),
    (
        "Gather rows of an identity",
        op("ONE_HOT", held([2, 0], "int32"), 3, 1.0, 0.0, dtype="float32", axis=-1),
        op("GATHER", np.eye(3, dtype=np.float32), held([2, 0], "int32")),
    ),
    ("Export the model without marking composites", composite, NEGATED),
    (
        "Use a convolution for each group",
        op("CONV_2D", IMAGE, ones((2, 1, 1, 1), "int8", TENTH)),
        one_convolution_a_group,
    ),
    (
        "Use tanh",
        *either(lambda f: seeded(lstm, (1, 2, 3), 2, "float32", fused_activation_function=f), "RELU", "TANH"),
    ),
    (
        "Give it a bias of zeros",
        *either(lambda has: seeded(svdf, "float32", "float32", bias=has), False, True),
    ),
    # Shapes and options
    ("Reshape it to rank 4.", *either(lambda shape: op("L2_NORMALIZATION", fed(shape)), RANK_5, RANK_5[1:])),
    ("Reshape it to rank 4.", *either(lambda shape: op("PRELU", fed(shape), fed(shape)), RANK_5, RANK_5[1:])),
    (
        "Reshape it to rank 5 or less",
        *either(lambda shape: op("BROADCAST_TO", FLOATS, shape), RANK_6, RANK_5),
    ),
    (
        "Reshape it to rank 5 or less",
        *either(lambda shape: op("TRANSPOSE", fed(shape), list(range(len(shape)))), RANK_6, RANK_5),
    ),
    (
        "Reshape it to NHWC",
        op("SPACE_TO_BATCH_ND", fed((1, 4)), [2], [[0, 0]]),
        op("SPACE_TO_BATCH_ND", fed((1, 4, 1, 1)), [2, 1], [[0, 0], [0, 0]]),
    ),
    (
        "Merge its batch dimensions",
        *either(lambda shape: op("BATCH_MATMUL", fed(shape), ones((2, 2))), RANK_6, (1, 1, 2)),
    ),
    ("Give it rank 1", *either(lambda axis: op("REVERSE_V2", FLOATS, axis), 1, [1])),
    ("Count axes from 0", *either(lambda axis: op("TRANSPOSE", FLOATS, [axis, 0]), -1, 1)),
    (
        "Write out each axis",
        op("STRIDED_SLICE", FLOATS, [0], [1], [1]),
        op("STRIDED_SLICE", FLOATS, [0, 0], [1, 2], [1, 1]),
    ),
    (
        "Make that stride 1",
        *either(lambda stride: op("STRIDED_SLICE", fed((4,)), [2], [3], [stride], shrink_axis_mask=1), -1, 1),
    ),
    (
        "Convert again with fixed shapes.",
        *either(lambda order: op("TRANSPOSE", FLOATS, order, shape=(2, 1)), op("ADD", [1, 0], 0), [1, 0]),
    ),
    (
        "Convert again with fixed shapes, which",
        *either(lambda x: op("ADD", INTEGERS, x), op("RANK", FLOATS, dtype="int32"), 2),
    ),
    (
        "Convert again with a fixed batch size.",
        converted("dilated_conv1d_open_batch_int8"),
        converted("dilated_conv1d_int8"),
    ),
    (
        "Convert again with a fixed batch size, so",
        converted("dilated_conv1d_open_batch_int8"),
        converted("dilated_conv1d_int8"),
    ),
    ("Give the recurrent layer unroll=True", converted("gru_sequences_float"), real_model("gruun_i8")),
    (
        "Convert the model again",
        *either(
            lambda n: op("DEPTHWISE_CONV_2D", IMAGE, ones((1, 1, 1, 4), "int8", TENTH), depth_multiplier=n),
            1,
            2,
        ),
    ),
    ("Convert only the signature in use", trainable, NEGATED),
    ("Give the variable an initial value", *either(counted, False, True)),
    ("Mark the output as one", *either(buffered, False, True)),
    ("Give each anchor an area", found_count(size=0), found_count()),
    ("Give them shapes [1, 6, 4], [1, 6], [1, 6] and [1]", found_count(shaped=False), found_count()),
    ("Set max_classes_per_detection to 1", found_count(max_classes_per_detection=2), found_count()),
    ("Set it to 7", rfft(T=2, fft_length=8), rfft(T=7, fft_length=8)),
    ("Give it exactly these: T, fft_length", rfft(T=7, axis=1, fft_length=8), rfft(T=7, fft_length=8)),
    # Storage
    ("Convert again without Optimize.EXPERIMENTAL_SPARSITY", *sparse(densifies=True)),
    ("Convert again without Optimize.EXPERIMENTAL_SPARSITY", *sparse(densifies=False)),
    (
        "Leave that tensor uncompressed",
        decoding(test_decode.indexed("int8", 3, 1)),
        op("RELU", ones((3, 7, 5), "int8", TENTH)),
    ),
    (
        "Compress it per channel along axis 0",
        decoding(test_decode.indexed("int8", 3, scales=0)),
        decoding(test_decode.indexed("int8", 3, 0)),
    ),
    (
        "Compress it per tensor",
        decoding(test_decode.indexed("float32", 3, 2, scales=None)),
        decoding(test_decode.indexed("float32", 3)),
    ),
    ("Save it again with read_model and write_model", APPENDED, lambda: saved_again(APPENDED())),
    (
        "Store a zero point of 0",
        edited(dense(), lambda model, main, last: setting(main.tensors[1].quantization, zeroPoint=None)),
        dense(),
    ),
    (
        "Store no data for inputs",
        edited(
            op("ADD", FLOATS, ones(2)),
            lambda model, main, last: setting(main.tensors[0], buffer=main.tensors[1].buffer),
        ),
        op("ADD", FLOATS, ones(2)),
    ),
    ("Give them the shape [0]", with_intermediate([3]), with_intermediate([0])),
    ("List exactly 1", op("TANH", FLOATS, None), op("TANH", FLOATS)),
    (
        "Remove the metadata",
        edited(dense(), lambda model, main, last: add_offline_plan(model, [0, -1, 0])),
        dense(),
    ),
    ("Remove the metadata", edited(dense(), lambda model, main, last: add_offline_plan(model, [0])), dense()),
]
# As above, with the options for loading the first model.
WITH_OPTIONS = [
    (
        "Use NOT_EQUAL with 0",
        op("CAST", FLOATS, dtype="bool"),
        op("NOT_EQUAL", FLOATS, 0.0, dtype="bool"),
        {"arithmetic": "tflm-legacy"},
    ),
    (
        "Reshape to merge some",
        op("MEAN", fed((2,) * 5), list(range(5))),
        op("MEAN", fed((32,)), [0]),
        {"arithmetic": "tflm-legacy"},
    ),
    (
        "Convert again with these shapes",
        NEGATED,
        op("NEG", fed((3, 2))),
        {"input_shapes": {"input0": (3, 2)}},
    ),
    (
        "Convert this signature into a file",
        control.calculator(),
        op("MUL", fed((3,)), fed((3,))),
        {"signature": "square"},
    ),
]
ROWS = [(*row, {}) for row in REMEDIES] + WITH_OPTIONS
NEW_INTERPRETER = "Make a new MicroInterpreter instead of calling Reset()."
WHOLE_SEQUENCES = "Give it a whole sequence at a time and reset between them"


def file_of(model):
    """Those that need a wheel or the corpus are made late, by a function with no arguments."""
    return model() if callable(model) and not model.__code__.co_argcount else model_of(model)


def remedies(model, **options):
    return [finding.remedy for finding in load_program(model, **options).findings]


@pytest.mark.parametrize(("remedy", "faulty", "cured", "options"), ROWS, ids=[row[0] for row in ROWS])
def test_following_it_cures_the_model(remedy, faulty, cured, options):
    assert any(each.startswith(remedy) for each in remedies(file_of(faulty), **options))
    cured = file_of(cured)
    left = remedies(cured, arithmetic=options.get("arithmetic", "tflm"))
    assert [each for each in left if not each.startswith(WHOLE_SEQUENCES)] == []
    runs = sample_inputs(cured, np.random.default_rng(0), count=2)[:2]
    assert_same_runs(reference(cured, runs), oracles.tflm(cured, runs))


def test_a_new_interpreter_has_the_first_values_that_a_reset_loses():
    model, x = initialized("", np.int8([-128, 5]), Q(0.1, -128)).model(), np.int8([-120, -110])
    assert remedies(model) == [NEW_INTERPRETER]
    interpreter = oracles.tflm_interpreter(model)
    for _ in range(2):
        interpreter.set_input(x, 0)
        interpreter.invoke()
        after_reset = interpreter.get_output(0).tolist()
        interpreter.reset()
    assert oracles.tflm(model, [[x]])[0][0].tolist() == reference(model, [[x]])[0][0].tolist() != after_reset


def test_whole_sequences_with_a_reset_need_no_state_from_the_inference_before():
    steps, whole = (model_of(seeded(lstm, (1, length, 4), 5)) for length in (1, 3))
    assert remedies(steps)[0].startswith(WHOLE_SEQUENCES)
    x = np.random.default_rng(0).integers(-128, 128, (1, 3, 4), np.int8)
    carried = np.hstack([outputs[0] for outputs in oracles.tflm(steps, [[x[:, [i]]] for i in range(3)])])
    forgotten = np.hstack([oracles.tflm(steps, [[x[:, [i]]]])[0][0] for i in range(3)])
    assert oracles.tflm(whole, [[x]])[0][0].tolist() == carried.tolist() != forgotten.tolist()


def remedies_in_the_source():
    """The fixed parts of their text."""
    root = Path(midge.__file__).parent
    for path in [*(root / "ops").rglob("*.py"), *(root / "lower").glob("*.py")]:
        parts = path.relative_to(root.parent).with_suffix("").parts
        names = vars(importlib.import_module(".".join(parts).removesuffix(".__init__")))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case (
                    ast.Call(ast.Attribute(attr="tflm"), [_, _, text, *_])
                    | ast.Call(ast.Name("Finding"), [_, _, _, text, *_])
                    | ast.Call(ast.Name("note_absence"), [_, text])
                    | ast.Assign([ast.Name("remedy")], text)
                ) if path.stem != "program" or not isinstance(node, ast.Assign):  # those are of errors
                    parts = (
                        names.get(each.id) if isinstance(each, ast.Name) else getattr(each, "value", None)
                        for each in ast.walk(text)
                    )
                    yield from (part for part in parts if isinstance(part, str) and " " in part)


def test_no_remedy_is_left_out():
    printed = [each for _, faulty, _, options in ROWS for each in remedies(file_of(faulty), **options)]
    tested = [each for each in printed if each.startswith(tuple(row[0] for row in ROWS))]
    text = "\n".join([*tested, NEW_INTERPRETER])
    parts = set(remedies_in_the_source())
    assert len(parts) > 60
    assert [part for part in parts if part not in text and not part.startswith(WHOLE_SEQUENCES)] == []
