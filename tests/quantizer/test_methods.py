"""Each method lowers the error that it is there for, and bits are spent only where they are needed."""

import numpy as np
import pytest

import midge
from midge.api.recipe import LoadOptions
from midge.compiler import Keep
from midge.dtypes import INT4, INT8
from midge.fixedpoint.scales import Arithmetic
from midge.formats.tflite import read_bytes, write_bytes
from midge.quantizer import search
from midge.quantizer.equalization import equalize
from midge.quantizer.extents import Extents
from midge.quantizer.layers import Layer
from midge.quantizer.moments import Moments
from midge.quantizer.runner import Runner
from midge.quantizer.weights import round_weights
from midge.tools.quantizing.source import Source
from tests.support.floats import (
    assert_stock_runtimes_run,
    convolution,
    dense,
    depthwise,
    nearest,
    normal,
    real_outputs,
    relative_error,
    samples_for,
)
from tests.support.sketches import fed, model_of, op

GAINS = np.geomspace(1, 300, 8)


def network_of(model):
    return Source.of(model, LoadOptions(), False, {}).network


def uneven(activation):
    """A depthwise layer undoes the very unlike ranges of the channels before it."""

    def sketch(b):
        x = convolution(b, b.input((1, 6, 6, 3)), 8, gains=GAINS)
        x = b.op("MUL", [x, b.op("LOGISTIC", [x])]) if activation == "swish" else b.op(activation, [x])
        return convolution(b, depthwise(b, x, "RELU", 1 / GAINS), 4, 1)

    return model_of(sketch)


def deep(b):
    x = b.input((1, 8, 8, 3))
    for seed, channels in enumerate((16, 32, 32)):
        x = convolution(b, x, channels, activation="RELU", seed=seed)
    return dense(b, b.op("MAX_POOL_2D", [x], filter_height=4, filter_width=4, stride_h=4, stride_w=4), 10)


def small_difference(b, x, y):
    large = b.op("MUL", [x, 100.0])
    return b.op("SUB", [b.op("ADD", [large, b.op("TANH", [y])], name="sum"), large])


def cancelling(b):
    """Layers that int8 suits, and then ops that it does not."""
    x = dense(b, dense(b, b.input((1, 16)), 64, "RELU"), 16)
    return small_difference(b, x, x)


@pytest.mark.parametrize("activation", ["RELU", "HARD_SWISH", "swish"])
def test_equalizing_keeps_the_function_and_lowers_the_error(activation, monkeypatch):
    model = uneven(activation)
    data = samples_for(model)
    network = network_of(model)
    runner = Runner(network, Arithmetic.TFLM, Keep.TENSORS)
    batches = []
    for x in data["input0"]:
        runner.run([x], True)
        batches.append({t: runner.tensor(t).reshape(1, *t.shape).copy() for t in network.activations})
    equalized = equalize(network, Extents(network, batches), len(batches), gates=True)
    assert equalized is not network
    assert relative_error(model, write_bytes(equalized.graph()), data) < 1e-4

    unseen, options = samples_for(model, seed=9), {"activations": "int8", "max_loss": 0.1}
    error = relative_error(model, nearest(model, data, **options).content, unseen)
    monkeypatch.setattr(search, "equalize", lambda network, *_: network)
    assert error < relative_error(model, nearest(model, data, **options).content, unseen) / 2


@pytest.mark.parametrize("dtype", [INT8, INT4])
def test_weights_are_rounded_for_the_outputs_sake(dtype):
    (layer,) = Layer.all_in(network_of(model_of(lambda b: dense(b, b.input((1, 32)), 16))))
    rows = normal(2000, 4) @ normal(4, 32) + normal(2000, 32, scale=0.1) + 1  # correlated, and off centre
    moments = Moments([layer], 1, np.random.default_rng(0))
    moments.add(rows[None])
    rounded = round_weights(layer.matrices, moments, dtype, np.zeros(16))
    assert -dtype.max - (dtype is INT4) <= rounded.integers.min() <= rounded.integers.max() <= dtype.max

    weights = layer.matrices[0]
    errors = rows @ (weights - rounded.integers * rounded.scales[:, None]).T - rounded.correction
    steps = abs(weights).max(1, keepdims=True) / dtype.max
    assert np.mean(errors**2) < np.mean((rows @ (weights - np.rint(weights / steps) * steps).T) ** 2) / 5
    assert abs(errors.mean(0)).max() < 1e-5


def test_refitting_lowers_the_error_of_4_bit_weights_on_other_samples(monkeypatch):
    model = model_of(deep)
    data, unseen = samples_for(model), samples_for(model, seed=9)
    result = nearest(model, data, weights="int4", activations="int8", task="regression")
    layers = [each for each in read_bytes(result.content).subgraphs[0].ops if each.kind == "CONV_2D"]
    assert [each.input(1).dtype for each in layers] == [INT4] * 4
    assert len(result.int4_weights) == 4 and not result.needs_export
    assert_stock_runtimes_run(result.content, data)
    monkeypatch.setattr(search, "refit", lambda calibration, *_: calibration)
    plain = nearest(model, data, weights="int4", activations="int8", task="regression")
    assert relative_error(model, result.content, unseen) < relative_error(model, plain.content, unseen)


def test_a_range_leaves_out_what_its_reader_cannot_see():
    model = model_of(op("LOGISTIC", op("MUL", fed((1, 64)), 30.0, name="wide")))
    tensors = read_bytes(midge.quantize(model, samples_for(model)).content).subgraphs[0].tensors
    (scale,) = next(tensor for tensor in tensors if tensor.name == "wide").quantization.scales
    assert 10 < 255 * scale < 14


def test_a_rare_outlier_is_clipped():
    model = model_of(lambda b: dense(b, b.op("MUL", [x := b.input((1, 8, 512)), x], name="square"), 4))
    data = samples_for(model)
    tensors = read_bytes(nearest(model, data, activations="int8").content).subgraphs[0].tensors
    (scale,) = next(tensor for tensor in tensors if tensor.name == "square").quantization.scales
    assert 9 < 255 * scale < (data["input0"] ** 2).max()


def test_only_the_tensors_that_need_it_get_16_bits():
    model = model_of(cancelling)
    data = samples_for(model, 200)
    result = midge.quantize(model, data, task="regression")
    assert result.widened[0].tensor == "sum"
    assert result.int8_loss > 10 > 1 > result.held_out.loss
    assert result.int8_share == 1
    assert relative_error(model, result.content, samples_for(model, seed=9)) < 0.1
    assert_stock_runtimes_run(result.content, data)
    assert not midge.quantize(model, data, task="regression", max_loss=5 * result.int8_loss).widened


def test_a_variance_that_rounds_to_nothing_is_widened_first():
    def normalized(b):
        x = b.input((1, 16))
        variance = b.op("ADD", [b.op("MEAN", [b.op("SQUARE", [x]), [1]], keep_dims=True), 1e-6])
        return b.op("MUL", [x, b.op("RSQRT", [variance])])

    loud_and_quiet = normal(100, 16) * np.geomspace(1, 20, 100, dtype=np.float32)[:, None]
    result = nearest(model_of(normalized), loud_and_quiet)
    assert result.widened and all(0 <= each.error_share <= 1 for each in result.widened)
    assert result.searched.loss < result.int8_loss / 5


def test_a_collapsed_model_is_no_success(tmp_path):
    model = model_of(cancelling)
    with pytest.raises(midge.GoalError, match=r"loses [0-9.]+ points, where --max-loss allows 1\.") as raised:
        midge.quantize(model, samples_for(model), tmp_path / "nearest.tflite", activations="int8")
    assert (tmp_path / "nearest.tflite").read_bytes() == raised.value.nearest.content


def test_changed_answers_count_however_unsure_the_model_is():
    model = model_of(op("SOFTMAX", op("MUL", fed((1, 50)), 0.01)))  # int8 rounds all its scores alike
    with pytest.raises(midge.GoalError):
        midge.quantize(model, samples_for(model))


def test_boxes_and_scores_get_a_scale_each():
    def detector(b):
        x = b.input((1, 5, 8))
        boxes, scores = b.op("MUL", [dense(b, x, 4), 200.0]), b.op("LOGISTIC", [dense(b, x, 2)])
        return {"found": b.op("TRANSPOSE", [b.op("CONCATENATION", [boxes, scores], axis=2), [0, 2, 1]])}

    model = model_of(detector)
    data = samples_for(model)
    result = midge.quantize(model, data)
    assert [(info.name, info.shape) for info in result.check.outputs] == [
        ("found_0", (1, 4, 5)),
        ("found_1", (1, 2, 5)),
    ]
    assert "'found'" in result.notes[0]
    (exact,), (_, scores) = real_outputs(model, data), real_outputs(result.content, data)
    assert abs(exact[:, :, 4:] - scores).max() < 0.03


def test_a_budget_of_flash_is_met_with_as_few_4_bit_layers_as_it_takes():
    model = model_of(deep)
    data, options = samples_for(model), {"max_loss": 30, "task": "regression"}
    roomy = midge.quantize(model, data, flash="1M", **options)
    tight = midge.quantize(
        model, data, flash=roomy.check.flash_bytes + roomy.check.flash_error_bytes - 1500, **options
    )
    assert not roomy.int4_weights and 0 < len(tight.int4_weights) < 4
    assert tight.check.fits
    with pytest.raises(midge.GoalError, match="bytes more flash than the 2,048 allowed"):
        midge.quantize(model, data, flash="2K", **options)


def test_a_budget_of_ram_keeps_large_tensors_narrow():
    """With one input, the whole model would become one table."""
    model = model_of(lambda b: small_difference(b, b.input((1, 2048)), b.input((1, 2048))))
    data = samples_for(model)
    wide = midge.quantize(model, data, max_loss=2)
    held = nearest(model, data, max_loss=2, ram=wide.check.ram_bytes - 3000)
    assert wide.widened and held.check.fits and "points" in held.misses[0]
