"""Each repair leaves no finding, moves results no more than it says, and gives a model that TFLM runs."""

from itertools import chain

import numpy as np
import pytest

import midge
from midge import Quantization as Q
from midge.formats.tflite import read_bytes, write_bytes
from midge.rewrite import REWRITES, repair
from tests.lower import test_remedies as faulty
from tests.lower.test_remedies import file_of, layer, seeded
from tests.ops.nn.test_detection import detection
from tests.support import control, layers, needs, oracles
from tests.support.engines import reference
from tests.support.harness import assert_same_runs, sample_inputs
from tests.support.sketches import fed, held, op

RNG = np.random.default_rng(0)
REALS, INTEGERS = fed((2, 3, 5)), op("CAST", fed((2, 3, 5), "int8"), dtype="int32")
FLAGS, BYTES = fed((2, 3, 5), "bool"), fed((2, 3, 5), "int8", Q(0.05, 7))
POSITIVE = op("ABS", REALS)


def weights(shape, quantization, dtype="int8", low=-127, high=127):
    return held(RNG.integers(low, high, shape, endpoint=True), dtype, quantization)


def per_column(left, right, dtype="int8", **options):
    axis = len(right) - 1 - options.get("adj_y", False)
    scales = Q(np.linspace(0.004, 0.01, right[axis]), 0, axis)
    x = fed(left, dtype, Q(0.05, 3 * (dtype == "int8")))
    return op("BATCH_MATMUL", x, weights(right, scales), quantization=Q(0.2), **options)


def around_convolution(shape, blocks, paddings, crops, size, kind="CONV_2D"):
    def sketch(b):
        x = b.op("SPACE_TO_BATCH_ND", [b.input(shape, "int8", Q(0.05, 9)), blocks, paddings])
        image = x if len(shape) == 4 else b.op("EXPAND_DIMS", [x, 1 + (size[0] > 1)])
        filters = weights((4 if kind == "CONV_2D" else 1, *size, 4), Q(0.01))(b)
        y = b.op(
            kind,
            [image, filters, b.constant([5] * 4, "int32", Q(5e-4))],
            padding="VALID",
            quantization=Q(0.2),
        )
        y = y if len(shape) == 4 else b.op("RESHAPE", [y, [x.shape[0], -1, 4]])
        return b.op("BATCH_TO_SPACE_ND", [y, blocks, crops])

    return sketch


def legacy_convolution(zero_point, low, high):
    filters, bias = (
        weights((4, 3, 3, 2), Q(0.01, zero_point), "uint8", low, high),
        held([900] * 4, "int32", Q(2e-4)),
    )
    y = op("CONV_2D", fed((1, 5, 5, 2), "uint8", Q(0.02, 120)), filters, bias, quantization=Q(0.1, 130))
    return op("MAX_POOL_2D", op("RESHAPE", y, [1, 25, 1, 4]), filter_height=2, filter_width=1)


def grouped(b):
    scales = np.arange(1, 7) / 900
    bias = held([500] * 6, "int32", Q(scales / 100))
    return op("CONV_2D", fed((1, 2, 2, 6), "int8", Q(0.01)), weights((6, 1, 1, 2), Q(scales)), bias)(b)


def nested_composites(b):
    def call(outer, index, x):
        return outer.op("STABLEHLO_COMPOSITE", [x], shape=x.shape, decomposition_subgraph_index=index)

    inner, middle = b.subgraph(), b.subgraph()
    gelu = inner.finish(op("GELU", REALS)(inner))
    twice = middle.finish(call(middle, gelu, call(middle, gelu, REALS(middle))))
    (y,) = control.loop(b, [call(b, twice, REALS(b))], 2, lambda body, x: [body.op("NEG", [x])])[-1:]
    return y


def magnitudes(b):
    spectra = b.op("RFFT2D", [b.input((3, 1, 20)), [1, 16]], dtype="complex64")
    return [b.op(kind, [spectra], dtype="float32") for kind in ("COMPLEX_ABS", "REAL", "IMAG")]


def counted_rows(b):
    x = REALS(b)
    count = b.op(
        "REDUCE_PROD", [b.op("GATHER", [b.op("SHAPE", [x], dtype="int32"), [0, 1]]), [0]], keep_dims=True
    )
    return [b.op("RESHAPE", [x, b.op("CONCATENATION", [count, [5]])], shape=(6, 5)), count]


def joined(count, scales=(0.1,), dtype="int8"):
    parts = [fed((2, 1 + i % 2), dtype, Q(scales[i % len(scales)], 3)) for i in range(count)]
    return op("CONCATENATION", *parts, axis=-1, quantization=Q(max(scales), 3))


# The repairs that it takes, the model, and how far results may move: integers, or a share of the largest.
# With 0, the repairs must call themselves exact.
ROWS = [
    ("storage", faulty.APPENDED, 0),
    ("shapes uint8", seeded(lambda b, rng: detection("", dtype="uint8", shaped=False).build(b, rng)[-1]), 0),
    ("composites compose", nested_composites, 1e-6),
    ("shape-ops", counted_rows, 0),
    ("constants", op("ADD", REALS, faulty.real(held(RNG.normal(size=5), "float16"))), 0),
    ("constants", op("ADD", REALS, faulty.real(weights((3, 5), Q([0.1, 0.2, 0.3])))), 0),
    ("dilation", around_convolution((1, 7, 6, 4), [2, 3], [[2, 3], [3, 3]], [[0, 1], [0, 0]], (3, 3)), 0),
    ("dilation", around_convolution((2, 9, 4), [2], [[0, 1]], [[1, 1]], (1, 3)), 0),
    ("dilation", around_convolution((1, 9, 4), [3], [[4, 2]], [[0, 1]], (2, 1), "DEPTHWISE_CONV_2D"), 0),
    ("spectra", magnitudes, 1e-6),
    ("operands", op("FULLY_CONNECTED", BYTES, weights((2, 5), Q([0.1, 0.2]), "int4", -8, 7), None), 0),
    ("operands", op("PAD", REALS, held([[0, 1]] * 3, "int64")), 0),
    ("int64", op("ARG_MAX", REALS, 1, dtype="int64", output_type="INT64"), 0.1),
    ("uint8", legacy_convolution(100, 0, 227), 0),
    ("uint8", legacy_convolution(60, 0, 255), 2),
    ("uint8", op("CAST", fed((4,), "uint8"), dtype="float32"), 0),
    ("uint8", joined(13, dtype="uint8"), 0),
    ("uint8", layer(layers.dense, "uint8", 3), 1),
    ("hybrid", op("FULLY_CONNECTED", REALS, weights((4, 5), Q([0.1, 0.2, 0.3, 0.4])), None), 0.02),
    ("matmul", per_column((2, 3, 8), (8, 4)), 0),
    ("matmul", per_column((8, 3), (1, 4, 8), adj_x=True, adj_y=True), 0),
    ("matmul", per_column((4, 1, 2, 8), (3, 8, 4)), 0),
    ("matmul", per_column((2, 3, 8), (2, 8, 4), "int16"), 0),
    (
        "groups",
        grouped,
        0,
    ),
    ("joins", joined(111), 0),
    ("scales", joined(3, (0.1, 0.07)), 1),
    ("joins", joined(12, (0.1, 0.07)), 1),
    ("table", op("GELU", BYTES, quantization=Q(0.03, -100)), 0),
    ("compose", op("GELU", op("MUL", fed((4000,)), 3.0)), 2e-7),
    ("compose", op("GELU", REALS, approximate=True), 1e-6),
    *(("compose", op("POW", REALS, power), 1e-6) for power in (3.0, -2.0, 6.0)),
    *(("compose", op("POW", POSITIVE, power), 1e-6) for power in (0.5, 1.7)),
    ("compose", op("POW", 2.0, REALS), 1e-6),
    *(("compose", op(kind, INTEGERS, [7, -7, 1, -2, 48]), 0) for kind in ("FLOOR_DIV", "FLOOR_MOD")),
    *(("compose", op(kind, INTEGERS), 0) for kind in ("ABS", "NEG", "SIGN")),
    *(("compose", op(kind, REALS), 0) for kind in ("RELU_0_TO_1", "RELU_N1_TO_1")),
    ("compose", op("TILE", BYTES, [2, 1, 3]), 0),
    ("compose", op("TRANSPOSE", fed((2, 3, 5), "int32"), [2, 0, 1]), 0),
    ("compose", op("TRANSPOSE", FLAGS, [2, 0, 1]), 0),
    ("compose", op("ONE_HOT", INTEGERS, 100, 2.0, -1.0, axis=1, dtype="float32"), 0),
    ("compose", op("SELECT", fed((2,), "bool"), REALS, REALS, dtype="float32"), 0),
    ("compose", op("SELECT_V2", FLAGS, INTEGERS, INTEGERS, dtype="int32"), 0),
    ("compose", op("REDUCE_ANY", FLAGS, [0]), 0),
    ("compose", op("REDUCE_PROD", REALS, [-1, 1]), 1e-6),
    *(("compose", op("SPACE_TO_BATCH_ND", x, [2], [[0, 1]]), 0) for x in (BYTES, REALS)),
    ("float", op("GATHER", fed((4, 2), "int16", Q(0.37)), [3, 0, 0]), 0),
    ("float", op("SOFTMAX", fed((1, 600), "int8", Q(0.3)), beta=1.0, quantization=Q(1 / 256, -128)), 1),
    ("gather", op("TRANSPOSE", fed((2, 1, 2, 3, 2, 2)), [5, 3, 1, 0, 2, 4]), 0),
]
CORPUS_SAMPLE = {"aeq_attn_a8": 1, "bilstm_f32": 0, "tcn_i8": 0, "attn_f32": 1e-5}


def check(model, result, bound):
    runs = sample_inputs(model, np.random.default_rng(0), count=2)[:2]
    actual = reference(result.content, runs)
    assert not result.findings
    assert all(each.exact for each in result.repairs) == (bound == 0)
    for ours, theirs in zip(chain(*actual), chain(*reference(model, runs)), strict=True):
        unit = abs(theirs).max() if theirs.dtype.kind == "f" else 1
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=bound * unit)
    assert_same_runs(oracles.tflm(result.content, runs), actual)
    if not any(each.name == "spectra" for each in result.repairs):
        oracles.litert(result.content, runs[:1], "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@pytest.mark.parametrize(("names", "sketch", "bound"), ROWS, ids=[row[0] for row in ROWS])
def test_a_repair(names, sketch, bound):
    model = file_of(sketch)
    result = midge.convert(model)
    assert [each.name for each in result.repairs] == names.split()
    assert {each.repair for each in midge.load(model, engine="reference").findings} <= set(names.split())
    check(model, result, bound)


@pytest.mark.parametrize(("name", "bound"), CORPUS_SAMPLE.items())
def test_a_real_model(name, bound):
    model = needs.corpus(f"converted/{name}.tflite").read_bytes()
    check(model, midge.convert(model), bound)


@pytest.mark.parametrize(
    ("name", "sketch", "meaning"),
    [
        ("scales", op("MAXIMUM", BYTES, fed((5,), "int8", Q(0.02, -30))), np.maximum),
        ("scales", op("TRANSPOSE", BYTES, [2, 1, 0], quantization=Q(0.08)), np.transpose),
        ("float", op("TANH", fed((64,), "int16", Q(6.0)), quantization=Q(2**-15)), np.tanh),
        (
            "weights",
            op("FULLY_CONNECTED", BYTES, held([[30] * 5], "int8", Q(0.01, 20)), held([4], "int32", Q(0.5))),
            lambda x: 0.1 * x.reshape(-1, 5).sum(1, keepdims=True) + 2,
        ),
    ],
)
def test_where_midge_shares_a_fault_the_repair_gives_what_the_scales_mean(name, sketch, meaning):
    result = midge.convert(file_of(sketch))
    model = midge.load(result.content, engine="reference")
    (inputs,), (output,) = sample_inputs(result.content, np.random.default_rng(0), 1)[:1], model.outputs
    expected = meaning(*(info.dequantize(x) for info, x in zip(model.inputs, inputs, strict=True)))
    assert [(each.name, each.exact) for each in result.repairs] == [(name, False)] and not result.findings
    assert abs(model.run(*inputs).astype(int) - output.quantize(expected)).max() <= 1
    assert_same_runs(oracles.tflm(result.content, [inputs]), [[model.run(*inputs)]])


def test_every_rewrite_is_tried_here_and_documented():
    names = {rewrite.name for rewrite in REWRITES}
    assert names - {name for row in ROWS for name in row[0].split()} == {"splices", "weights"}  # tried above
    assert all(f"| `{name}` |" in (needs.ROOT / "docs/convert.md").read_text() for name in names)


def test_a_run_of_uint8_ops_converts_only_at_its_ends():
    (main,) = read_bytes(midge.convert(file_of(legacy_convolution(128, 1, 255))).content).subgraphs
    assert [each.kind for each in main.ops] == ["QUANTIZE", "CONV_2D", "RESHAPE", "MAX_POOL_2D", "QUANTIZE"]


def test_the_given_graph_stays_as_it_is():
    graph = read_bytes(file_of(nested_composites))
    model = write_bytes(graph)
    assert len(repair(graph).graph.subgraphs) == 3  # the loop's are left
    assert write_bytes(graph) == model


def test_a_finding_that_no_rewrite_cures_does_not_name_the_command():
    model = file_of(op("POW", REALS, REALS))
    (finding,) = midge.load(model, engine="reference").findings
    assert finding.repair is None and "midge convert" not in finding.remedy
    assert midge.convert(model).findings == (finding,)
