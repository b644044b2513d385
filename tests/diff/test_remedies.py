"""Each remedy for a quantized model is applied, by converting again, and must do what diff said."""

import re
from functools import cache

import numpy as np
import pytest

import midge
from midge.formats.tflite import read_file
from tests.support import needs
from tests.support.converter import converted

SAMPLES = np.random.default_rng(0).normal(size=(120, 16)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(2, 16, 16)) / 4


def dense(b, x, weights):
    return b.op("FULLY_CONNECTED", [x, b.constant(weights, "float32")])


def two_layers(first=WEIGHTS[0], second=WEIGHTS[1]):
    b = midge.GraphBuilder()
    return b.build(dense(b, dense(b, b.input((1, 16)), first), second))


def outputs_of(model, samples):
    """The real values of all the outputs, side by side, with a row for each sample."""
    loaded = midge.load(model)
    (info,), rows = loaded.inputs, []
    for sample in samples:
        sample = sample.reshape(info.shape)
        results = loaded.run(info.quantize(sample) if info.quantization else sample)
        pairs = zip(loaded.outputs, [results] if len(loaded.outputs) == 1 else results, strict=True)
        rows.append(np.concatenate([each.dequantize(values).ravel() for each, values in pairs]))
    return np.array(rows)


def assert_cured(result, name, floats, before, after, samples=SAMPLES, columns=slice(None)):
    """`after` is converted with that remedy. The errors are measured here, without diff."""
    wanted = outputs_of(floats, samples)[:, columns]
    old, new = (
        np.linalg.norm(outputs_of(model, samples)[:, columns] - wanted) / np.linalg.norm(wanted)
        for model in (before, after)
    )
    (remedy,) = (each for each in result.remedies if each.name == name)
    assert remedy.text in result.summary
    assert new < 0.8 * old and 0.5 * remedy.error < new < 1.3 * remedy.error


def names(result):
    return [remedy.name for remedy in result.remedies]


def test_calibrating_widens_ranges_that_clip():
    floats = two_layers()
    narrow = converted(floats, SAMPLES, percentile=98.5)
    result = midge.diff(floats, narrow, SAMPLES)
    assert result.worst[0].cause == "clipping" and "too narrow" in result.remedies[0].text
    assert_cured(result, "calibrate", floats, narrow, converted(floats, SAMPLES))


def with_an_outlier():
    """Its values are as small as the others', but one hidden unit adds them all up."""
    first = WEIGHTS[0].copy()
    first[0] = 1
    samples = SAMPLES - SAMPLES.mean(axis=1, keepdims=True)
    return two_layers(first), samples, np.vstack([samples, np.full((1, 16), 3, np.float32)])


def test_calibrating_narrows_ranges_that_an_outlier_stretched():
    floats, samples, with_outlier = with_an_outlier()
    wide = converted(floats, with_outlier)
    result = midge.diff(floats, wide, samples)
    assert "far wider than these samples need" in "".join(result.summary)
    assert_cured(result, "calibrate", floats, wide, converted(floats, samples), samples)


def test_the_data_that_calibrated_a_model_is_not_offered_for_calibration():
    floats, samples, with_outlier = with_an_outlier()
    for data in (samples, with_outlier):
        assert names(midge.diff(floats, converted(floats, data), data)) == ["16-bit activations"]


def test_sixteen_bits_cure_rounding_and_are_then_not_offered():
    floats = two_layers()
    before, after = converted(floats, SAMPLES), converted(floats, SAMPLES, "int16")
    assert_cured(midge.diff(floats, before, SAMPLES), "16-bit activations", floats, before, after)
    assert names(midge.diff(floats, after, SAMPLES)) == []


def test_calibrating_and_sixteen_bits_are_offered_together_where_neither_helps_alone():
    """A rare spike in a unit that counts for little: to hold it takes the steps that the others need."""
    first, second = np.eye(16), WEIGHTS[1].copy()
    first[0, 0], second[:, 0] = 100, second[:, 0] / 50
    floats, samples = two_layers(first, second), SAMPLES.copy()
    samples[1:, 0] *= 0.15
    samples[0, 0] = 3
    before = converted(floats, samples[1:])
    result = midge.diff(floats, before, samples)
    assert names(result) == ["calibrate with 16 bits"]
    assert_cured(result, names(result)[0], floats, before, converted(floats, samples, "int16"), samples)


def test_a_scale_for_each_channel_cures_unlike_channels_and_is_then_not_offered():
    gains = np.geomspace(1, 100, 16)
    floats = two_layers(WEIGHTS[0] * gains[:, None], WEIGHTS[1] / gains)
    before, after = (converted(floats, SAMPLES, "int16", per_channel=each) for each in (False, True))
    result = midge.diff(floats, before, SAMPLES)
    assert result.worst[0].cause == "weights" and "rounding of its constants" in result.summary[1]
    assert_cured(result, "per-channel", floats, before, after)
    assert names(midge.diff(floats, after, SAMPLES)) == []


def test_eight_bits_cure_four_bit_weights():
    floats = two_layers()
    before = converted(floats, SAMPLES, weights="int4")
    result = midge.diff(floats, before, SAMPLES)
    assert names(result) == ["8-bit weights"]
    assert_cured(result, "8-bit weights", floats, before, converted(floats, SAMPLES))


def test_a_mean_cures_a_global_pool():
    def averaging(kind, *axes, **options):
        b = midge.GraphBuilder()
        return b.build(b.op(kind, [b.input((1, 16, 16, 4)), *axes], **options))

    window = {"filter_height": 16, "filter_width": 16, "stride_h": 1, "stride_w": 1, "padding": "VALID"}
    floats, mean = averaging("AVERAGE_POOL_2D", **window), averaging("MEAN", [1, 2], keep_dims=True)
    samples = np.random.default_rng(0).normal(size=(40, 16, 16, 4)).astype(np.float32)
    before = converted(floats, samples)
    result = midge.diff(floats, before, samples)
    assert "calibrate" not in names(result)
    assert_cured(result, "mean", floats, before, converted(mean, samples), samples)


def detector(joins):
    """Four coordinates of 0 to 320, and four scores of 0 to 1."""
    b = midge.GraphBuilder()
    x, shares = b.input((1, 16)), np.eye(16).reshape(4, 4, 16)
    parts = [b.op("RESHAPE", [dense(b, x, each), [1, 1, 4]]) for each in (320 * shares[0], shares[1])]
    return b.build(b.op("CONCATENATION", parts, axis=2) if joins else parts)


def test_boxes_joined_with_scores_are_blamed_on_the_join_and_not_on_outliers():
    samples = np.random.default_rng(0).uniform(size=(120, 16)).astype(np.float32)
    floats = detector(joins=True)
    joined, apart = converted(floats, samples), converted(detector(joins=False), samples)
    result = midge.diff(floats, joined, samples)
    text = " ".join(result.summary)
    assert not re.search("outlier|calibrat", text)
    assert result.output_errors[0] < 0.01 and "The worst is the part of the output" in text
    assert result.worst[0].index == 2 and "steps of 1.25 are coarse" in text and "shares its scale" in text
    assert re.search(r"Op 4 \(CONCATENATION\) puts values of \S+ to 0.99\d under one scale", text)
    assert_cured(result, "separate", floats, joined, apart, samples, columns=slice(4, None))


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_no_remedy_is_offered_for_samples_that_are_scaled_otherwise(factor):
    floats = two_layers()
    result = midge.diff(floats, converted(floats, SAMPLES), SAMPLES * factor)
    assert names(result) == [] and "may not be scaled as in training" in result.warnings[-1]


def test_rounding_at_run_time_is_told_from_the_rounding_of_weights():
    """Weights of whole steps lose nothing."""
    steps, b = np.round(WEIGHTS[0] / abs(WEIGHTS[0]).max() * 127), midge.GraphBuilder()
    weights = b.constant(steps, "int8", midge.Quantization(1 / 64))
    hybrid = b.build(b.op("FULLY_CONNECTED", [b.input((1, 16)), weights]))
    b = midge.GraphBuilder()
    result = midge.diff(b.build(dense(b, b.input((1, 16)), steps / 64)), hybrid, SAMPLES)
    assert result.worst[0].cause == "arithmetic" and "8 bits at run time" in result.summary[1]
    assert names(result) == []


def test_no_remedy_is_offered_for_random_inputs():
    floats = two_layers()
    assert names(midge.diff(floats, converted(floats, SAMPLES))) == []


def real(name):
    return needs.corpus(f"converted/{name}.tflite")


@cache
def digits():
    return np.load(needs.corpus("datasets/digits_calibration.npz"))["x"] / np.float32(255)


def test_a_cnn_with_a_scale_for_each_channel_is_told_what_the_converter_bears_out():
    floats, before = real("cnn_f32"), real("cnn_i8")
    result = midge.diff(floats, before, digits())
    weights = [op.inputs[1] for op in read_file(before).subgraphs[0].ops if len(op.inputs) == 3]
    assert weights and all(each.quantization.per_channel for each in weights)
    assert names(result) == ["16-bit activations"]
    assert_cured(result, "16-bit activations", floats, before, real("cnn_i16"), digits())


def test_four_bit_weights_from_a_real_quantizer_are_cured_as_simulated():
    floats, before, samples = real("tcnn_f32"), real("aeq_tcnn_wo4"), (digits() - 0.1307) / 0.3081
    result = midge.diff(floats, before, samples.reshape(-1, 1, 28, 28))
    assert_cured(result, "8-bit weights", floats, before, real("aeq_tcnn_wo8"), samples)


def test_attention_is_blamed_where_it_loses_accuracy_and_not_where_a_tensor_is_all_but_zero():
    result = midge.diff(real("attn_f32"), real("attn_i8"), digits())
    worst = result.worst[0]
    assert (worst.index, worst.op) == (13, "SQUARED_DIFFERENCE")
    assert worst.error_without < 0.8 * result.output_errors[0]
    all_but_zero = [layer for layer in result.layers if layer.own_error > 0.9]
    assert all_but_zero and all(layer.effect < 0.001 and layer not in result.worst for layer in all_but_zero)


def test_weights_that_are_quantized_only_inside_a_loop_are_compared():
    floats, quantized = real("lstm_f32"), real("lstm_dyn")
    result = midge.diff(floats, quantized, digits())
    wanted = outputs_of(floats, digits())
    error = np.linalg.norm(outputs_of(quantized, digits()) - wanted) / np.linalg.norm(wanted)
    assert result.output_errors == (pytest.approx(error, rel=0.01),)
    assert (result.worst[0].op, result.worst[0].cause) == ("WHILE", "weights")
    assert result.worst[0].error_without < error / 100
