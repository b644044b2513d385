import json

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge import Quantization
from midge.cli import main
from midge.formats.tflite import read_file
from tests.support import needs
from tests.support.dumps import DEMO_FLOAT, DEMO_INPUTS, edited, rescaled
from tests.support.exports import DEMO_MODEL


def diff(*arguments):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)], catch_exceptions=False)


def test_the_errors_are_those_of_running_both_models():
    result = json.loads(diff(DEMO_MODEL, DEMO_FLOAT, DEMO_INPUTS, "--json").output)
    floats, quantized = (
        midge.load(path, engine="reference", preserve_tensors=True) for path in (DEMO_FLOAT, DEMO_MODEL)
    )
    float_op, op = (read_file(path).subgraphs[0].ops[5] for path in (DEMO_FLOAT, DEMO_MODEL))
    (scale,), (zero_point,) = op.outputs[0].quantization.scales, op.outputs[0].quantization.zero_points
    wanted, got = [], []
    for path in DEMO_INPUTS.iterdir():
        picture = np.load(path).reshape(1, 24, 24, 1)
        floats.run(picture), quantized.run(quantized.inputs[0].quantize(picture))
        wanted.append(floats.tensor(float_op.outputs[0].index))
        got.append((quantized.tensor(op.outputs[0].index).astype(float) - zero_point) * scale)
    layers = result["layers"]
    assert [layer["index"] for layer in layers] == [None, *range(9)]
    assert layers[6]["error"] == pytest.approx(
        np.linalg.norm(np.subtract(got, wanted)) / np.linalg.norm(wanted), rel=1e-3
    )
    assert sum(layer["share"] for layer in layers) == pytest.approx(1)
    assert layers[5]["op"] == "MAX_POOL_2D" and layers[5]["own_error"] == 0 < layers[5]["error"]
    assert (result["runs"], result["agreement"], result["warnings"]) == (4, 1, [])


@pytest.mark.parametrize(
    ("index", "factor", "cause", "words"),
    [
        (1, 60, "rounding", "op 1 (DEPTHWISE_CONV_2D)|are coarse"),
        (0, 1000, "rounding", "op 0 (CONV_2D)|are coarse"),  # which leaves nothing for the later layers
        (5, 1 / 8, "clipping", "op 5 (CONV_2D)|clipping to its range"),
    ],
)
def test_a_badly_scaled_layer_is_named(index, factor, cause, words):
    result = midge.diff(DEMO_FLOAT, rescaled(index, factor), DEMO_INPUTS)
    worst = result.worst[0]
    assert (worst.index, worst.cause, result.unpaired) == (index, cause, ())
    assert all(word in result.summary[1] for word in words.split("|"))
    assert (worst.saturated > 0.01) == (cause == "clipping")
    after = result.layers[index + 2]
    assert after.own_error < worst.own_error / 4 and after.error > 3 * after.own_error


def test_coarse_weights_are_told_from_a_coarse_scale():
    def coarsen(main):
        weights = main.ops[2].inputs[1]
        weights.data = weights.data // 32 * 32

    result = midge.diff(DEMO_FLOAT, edited(coarsen), DEMO_INPUTS)
    assert (result.worst[0].index, result.worst[0].cause) == (2, "weights")


def branching_twins(rng):
    """The quantized one has float ends, like branches in the other order, and a RELU fused into one."""
    weights = rng.uniform(-1, 1, (2, 16, 16))
    b = midge.GraphBuilder()
    x = b.input((1, 16))
    left, right = (b.op("FULLY_CONNECTED", [x, b.constant(each, "float32")]) for each in weights)
    float_model = b.build(b.op("ADD", [b.op("RELU", [left]), right]))
    twins = [x.index, x.index, right.index, right.index + 1]
    b = midge.GraphBuilder()
    x = b.op("QUANTIZE", [b.input((1, 16))], dtype="int8", quantization=Quantization(1 / 127))
    right, left = (
        b.op(
            "FULLY_CONNECTED",
            [x, b.constant(np.round(each * 127), "int8", Quantization(1 / 127))],
            quantization=Quantization(0.05),
            fused_activation_function=activation,
        )
        for each, activation in zip(weights[::-1], ["NONE", "RELU"], strict=True)
    )
    total = b.op("ADD", [right, left], quantization=Quantization(0.07))
    return float_model, b.build(b.op("DEQUANTIZE", [total], dtype="float32")), twins


def test_layers_pair_though_the_converter_reordered_fused_and_added_ops():
    rng = np.random.default_rng(0)
    float_model, quantized, twins = branching_twins(rng)
    result = midge.diff(float_model, quantized, rng.uniform(-1, 1, (100, 16)), limit=30)
    assert [layer.float_tensor for layer in result.layers[:4]] == twins
    assert (result.runs, result.unpaired, len(result.layers)) == (30, (), 6)
    assert max(layer.error for layer in result.layers) < 0.04
    assert result.layers[1].own_error > 0 == result.layers[-1].own_error


@pytest.mark.parametrize(
    ("names", "data"),
    [
        (("vww_96_float", "vww_96_int8"), "inputs/cfu-playground/vww"),
        (("pretrainedResnet", "pretrainedResnet_quant"), "inputs/cfu-playground/imgc"),
    ],
)
def test_the_corpus_pairs_work_as_they_are(names, data):
    result = midge.diff(
        *map(needs.headline, names), needs.corpus(data), preprocessing=midge.Preprocessing(raw_type="int8")
    )
    float_ops = read_file(needs.headline(names[0])).subgraphs[0].ops
    assert [layer.float_tensor for layer in result.layers[1:]] == [op.outputs[0].index for op in float_ops]
    assert result.agreement == 1 and result.output_errors[0] < 0.1
    assert not result.warnings


def test_other_weights_and_random_inputs_are_warned_of():
    def retrain(main):
        for op in main.ops:
            if len(op.inputs) == 3:
                op.inputs[1].data = np.flip(op.inputs[1].data).copy()

    random, unalike = midge.diff(edited(retrain, DEMO_FLOAT), DEMO_MODEL).warnings
    assert "random" in random and "same training run" in unalike


def test_the_table_and_the_sentences():
    output = diff(DEMO_FLOAT, DEMO_MODEL, DEMO_INPUTS).output
    assert output.split()[:6] == ["#", "op", "error", "own", "error", "share"]
    assert "Both models pick the same class in 4 of 4 runs." in output and "the error falls to" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([DEMO_MODEL], "Give FLOAT_MODEL QUANTIZED_MODEL"),
        ([DEMO_MODEL, DEMO_MODEL], "both models are quantized"),
        ([DEMO_FLOAT, DEMO_FLOAT], "neither model is quantized"),
        ([DEMO_FLOAT, DEMO_MODEL, "nowhere"], "nowhere: cannot read the data"),
        ([DEMO_FLOAT, DEMO_MODEL, DEMO_INPUTS, "--limit", "0"], "the limit must be"),
        ([DEMO_FLOAT, DEMO_MODEL, "--range", "0,1"], "--range says how to read DATA, but none was given"),
        ([DEMO_MODEL, "--dump", "log", "--limit", "5"], "--limit is for two models"),
    ],
)
def test_bad_input(arguments, message):
    result = diff(*arguments)
    assert result.exit_code == 2 and message in result.output


def test_models_with_other_inputs_are_refused():
    with pytest.raises(midge.InputError, match=r"takes \[1, 16\], but .* takes \[1, 24, 24, 1\]"):
        midge.diff(branching_twins(np.random.default_rng(0))[0], DEMO_MODEL)
