"""Float models give what ONNX Runtime does, in few ops."""

import math

import numpy as np
import pytest

import midge
from midge.formats.onnx import activations, read_onnx, run_source
from midge.formats.tflite import write_bytes
from tests.support import needs, onnx_networks
from tests.support.onnx_models import Builder, check, kinds_in, on_runtime, sample_inputs

CNNS = ["causal_conv1d", "mobilenetv2_100", "mobilenetv3_small_100"]


@pytest.mark.parametrize("name", [*CNNS, "bilstm", "transformer", "unet"])
def test_the_corpus(name):
    reading = check(needs.corpus(f"onnx/{name}.onnx"))
    assert not reading.is_quantized
    assert name not in CNNS or "TRANSPOSE" not in kinds_in(reading)


def test_the_transformer_runs_in_tflm_with_its_gelu_left_in_pieces(monkeypatch):
    monkeypatch.setattr(activations, "_ACTIVATIONS", [])
    assert "GELU" not in kinds_in(check(needs.corpus("onnx/transformer.onnx")))


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(seed):
    check(onnx_networks.chain(seed), keep_layout=seed % 4 == 0)


@pytest.mark.parametrize("layer", onnx_networks.ON_IMAGES)
def test_random_windows(layer):
    for seed in range(15):
        check(onnx_networks.chain(seed, [layer], length=1))


@pytest.mark.parametrize(("extent", "scale"), [(10, 2.4), (9, 5 / 3), (10, 0.7), (16, 1 / 3)])
def test_a_nearest_resize_breaks_ties_as_onnx_runtime_does(extent, scale):
    b, options = Builder(), {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    reading = read_onnx(
        model := b.build(b.Resize(b.input(1, 1, 2, extent), None, [1, 1, 1, scale], **options))
    )
    inputs = sample_inputs(reading)
    found = midge.load(write_bytes(reading.graph), engine="reference").run(**inputs)
    assert np.array_equal(found, *on_runtime(model, reading, inputs))


@pytest.mark.parametrize("exponent", [2.0, 5.0, -2.0, 0.0, [0.0, 1, 2, 3, -1, -2]])
def test_powers_of_either_sign(exponent):
    b = Builder()
    check(b.build(b.Pow(b.input(4, 6), exponent)))


@pytest.mark.parametrize("exponent", [0.5, 0.3, [0.0, 1, 2.5]])
def test_powers_of_zero(exponent):
    b = Builder()
    check(b.build(b.Pow(b.Relu(b.input(8, 3)), exponent)))


def test_a_plain_cnn_has_no_transpose_and_no_batch_norm():
    reading = check(onnx_networks.plain_cnn())
    ops = reading.graph.subgraphs[0].ops
    assert not {"TRANSPOSE", "RELU", "RELU6", "DIV"} & set(kinds_in(reading))
    assert [op.kind for op in ops[2:6]] == ["PAD", "CONV_2D", "PAD", "MAX_POOL_2D"]
    assert (reading.channels_last_inputs, reading.channels_last_outputs) == (("x0",), ())
    assert reading.graph.subgraphs[0].inputs[0].shape == (1, 12, 12, 3)


@pytest.mark.parametrize("keep_layout", [False, True])
def test_images_become_nhwc_unless_the_layout_is_kept(keep_layout):
    b = Builder()
    y = b.Sigmoid(b.Conv(b.input(1, 3, 5, 6), b.weights(2, 3, 1, 1)))
    reading = check(b.build(y), keep_layout=keep_layout)
    (signature,) = reading.graph.signatures
    assert signature.inputs["x0"].shape == ((1, 3, 5, 6) if keep_layout else (1, 5, 6, 3))
    assert signature.outputs[y].shape == ((1, 2, 5, 6) if keep_layout else (1, 5, 6, 2))
    assert reading.channels_last_outputs == (() if keep_layout else (y,))
    assert kinds_in(reading)["TRANSPOSE"] == 2 * keep_layout


def test_the_transposes_of_a_model_from_tensorflow_cancel():
    b = Builder(15)
    x = b.Conv(b.Transpose(b.input(1, 5, 6, 3), perm=[0, 3, 1, 2]), b.weights(2, 3, 3, 3))
    mean = b.GlobalAveragePool(b.input(1, 4, 3))  # over the features of a sequence
    reading = check(b.build(b.Transpose(b.Relu(x), perm=[0, 2, 3, 1]), mean))
    assert kinds_in(reading) == {"CONV_2D": 1, "MEAN": 1}
    assert reading.channels_last_inputs == reading.channels_last_outputs == ()


def test_a_transpose_of_more_axes_than_tflm_has():
    b = Builder()
    x = b.Reshape(b.input(6, 48), [2, 3, 2, 2, 3, 2, 2])
    check(b.build(b.Flatten(b.Transpose(x, perm=[5, 3, 1, 6, 4, 2, 0]))))


def test_outputs_that_no_op_of_their_own_writes():
    b = Builder()
    x = b.input(2, 3)
    y = b.Relu(x)
    reading = check(b.build(b.Identity(x), y, b.Identity(y), b.Neg(b.weights(2))))
    assert len(set(reading.graph.subgraphs[0].outputs)) == 4


def test_more_inputs_to_a_join_than_tflm_takes():
    b = Builder()
    x = b.input(2, 3)
    check(b.build(b.Concat(*(b.Add(x, float(n)) for n in range(23)), axis=1)))


def _tanh_gelu(b, x):
    inner = b.Mul(math.sqrt(2 / math.pi), b.Add(x, b.Mul(0.044715, b.Pow(x, 3.0))))
    return b.Mul(x, b.Mul(0.5, b.Add(1.0, b.Tanh(inner))))


PIECES = [
    ("HARD_SWISH", lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6))),
    ("HARD_SWISH", lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, 6.0)), 6.0)),
    ("HARD_SWISH", lambda b, x: b.Mul(b.Mul(b.Min(b.Relu(b.Add(3.0, x)), 6.0), 1 / 6), x)),
    ("RELU6", lambda b, x: b.Max(b.Min(x, 6.0), 0.0)),
    ("GELU", lambda b, x: b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, math.sqrt(2))), 1.0)), 0.5)),
    ("GELU", _tanh_gelu),
]


@pytest.mark.parametrize(("kind", "pieces"), PIECES)
def test_an_activation_in_pieces_is_one_op(kind, pieces):
    b = Builder()
    x = b.Neg(b.Mul(b.input(4, 50), 4.0))
    assert kinds_in(check(b.build(pieces(b, x)))) == {"MUL": 1, "NEG": 1, kind: 1}


@pytest.mark.parametrize(
    "pieces",
    [
        lambda b, x: b.Max(x, 1e-12),
        lambda b, x: b.Clip(x, 0.0, 1e9),
        lambda b, x: b.Mul(x, b.HardSigmoid(x)),
    ],
)
def test_what_is_only_near_an_activation_is_kept(pieces):
    b = Builder()
    assert set(kinds_in(check(b.build(pieces(b, b.input(9)))))) not in ({"RELU"}, {"HARD_SWISH"})


def test_the_gelu_that_tf2onnx_writes_with_an_op_of_its_own():
    b = Builder(15)
    x = b.input(9)
    model = b.build(b.Mul(b.Mul(0.5, x), b.Erfc(b.Mul(b.Neg(x), math.sqrt(0.5)))))
    assert kinds_in(read_onnx(model)) == {"GELU": 1}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attributes"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]
)
def test_recurrent_layers(kind, attributes, direction):
    check(onnx_networks.recurrent(kind, direction, **attributes))


def test_functions_branches_and_loops_are_written_out():
    assert kinds_in(check(onnx_networks.with_control_flow()))["TANH"] == 1


def test_the_turns_of_a_loop_share_its_weights():
    b, body = Builder(), Builder(prefix="l")
    _, goes_on, state = body.input(dtype="int64"), body.input(dtype="bool"), body.input(1, 3)
    graph = body.graph(body.Identity(goes_on), body.MatMul(state, body.weights(3, 3)))
    ops = check(b.build(b.Loop(4, True, b.input(1, 3), body=graph))).graph.subgraphs[0].ops
    assert (len(ops), len({op.inputs[1] for op in ops})) == (4, 1)


@pytest.mark.parametrize("sizes", [None, 2, [4, 1]])
def test_a_split_by_way_of_a_sequence(sizes):
    b = Builder()
    parts = b.SplitToSequence(b.input(2, 5, 3), sizes, axis=1, keepdims=int(sizes is not None))
    check(b.build(b.SequenceAt(parts, 0), b.SequenceAt(parts, -1)))


def test_a_classifier_from_scikit_learn():
    check(onnx_networks.classifier())


def test_string_labels_become_indices_and_a_map_an_array():
    reading = read_onnx(onnx_networks.classifier(classlabels_strings=["a", "b", "c"]))
    inputs = sample_inputs(reading)
    label, scores = midge.load(write_bytes(reading.graph), engine="reference").run(**inputs)
    wanted_label, wanted_scores = run_source(reading, inputs).values()
    assert "abc"[label.item()] == wanted_label.item()
    np.testing.assert_allclose(scores, wanted_scores, 1e-5)
    assert any("['a', 'b', 'c']" in note for note in reading.notes)


def test_the_native_engine_runs_a_conversion():
    reading = read_onnx(onnx_networks.plain_cnn())
    inputs = sample_inputs(reading)
    (wanted,) = run_source(reading, inputs).values()
    np.testing.assert_allclose(midge.load(write_bytes(reading.graph)).run(**inputs), wanted, 1e-4)
