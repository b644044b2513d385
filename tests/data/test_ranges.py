"""Samples against the range that an input was calibrated for, whether it is of integers or of floats."""

import numpy as np
import pytest

import midge
from midge import InputError, Preprocessing, Quantization
from tests.support.samples import passing, read, save_classes, save_wav

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8)
UNIT = PIXELS / 255


def calibrated_for(low, high, input_type):
    b, scale = midge.GraphBuilder(), (high - low) / 255
    steps = Quantization(scale, round(-128 - low / scale))
    x = b.input((1, 8, 8), input_type, *[steps] * (input_type == "int8"))
    x = b.op("RESHAPE", [x], shape=(1, 64))
    return b.build(x if input_type == "int8" else b.op("QUANTIZE", [x], dtype="int8", quantization=steps))


@pytest.fixture(params=["int8", "float32"])
def input_type(request):
    return request.param


def warnings(model, data, **options):
    preprocessing = Preprocessing(**options)
    return midge.evaluate(
        model, data, task="classifier", preprocessing=preprocessing, engine="reference"
    ).warnings


@pytest.mark.parametrize("ends", [(0, 1), (-1, 1), (0, 255), (-128, 127)])
def test_pixels_need_no_range_where_calibration_saw_black_and_white(ends, input_type, tmp_path):
    model = calibrated_for(*ends, input_type)
    values, _ = read(save_classes(tmp_path, PIXELS[:1], [0]), model)
    reals = midge.load(model, engine="reference").inputs[0].dequantize(values[0, 0])
    np.testing.assert_allclose(reals, ends[0] + UNIT[0] * np.ptp(ends), atol=np.ptp(ends) / 255)


@pytest.mark.parametrize("ends", [(0, 0.47), (0, 0.95), (-0.42, 2.82), (0, 120)])
def test_any_other_calibration_needs_a_range(ends, input_type, tmp_path):
    with pytest.raises(InputError, match=r"does not tell what black and white were.*--range"):
        read(save_classes(tmp_path, PIXELS[:1], [0]), calibrated_for(*ends, input_type))


@pytest.mark.parametrize(
    ("ends", "data", "cause"),
    [
        ((0, 1), UNIT * 255, "saturate"),
        ((0, 1), UNIT * 2 - 1, "saturate"),
        ((0, 1), UNIT / 16, "of the range"),
        ((0, 255), UNIT[:5], "of the range"),
        ((-1, 1), UNIT, "is below 0"),
    ],
)
def test_samples_that_do_not_fit_stop_the_score_unless_trusted(ends, data, cause, input_type):
    model = calibrated_for(*ends, input_type)
    with pytest.raises(InputError, match=f"{cause}.*--trust-scaling"):
        warnings(model, data)
    assert cause in warnings(model, data, trust_scaling=True)[0]


@pytest.mark.parametrize(
    ("ends", "data"),
    [
        ((0, 1), UNIT),
        ((0, 1), UNIT[:1] / 16),  # one dark picture
        ((0, 1), UNIT * 1.005),
        ((-1, 1), np.where(UNIT > 0.8, 1.0, -1)),  # all at the limits, as in line art
    ],
)
def test_samples_that_fit_draw_no_alarm(ends, data, input_type):
    assert not warnings(calibrated_for(*ends, input_type), data)


def test_a_quiet_recording_draws_no_alarm(tmp_path):
    path = save_wav(tmp_path / "a.wav", (UNIT.ravel() - 0.5) / 20)
    model = passing((1, 64), "int8", Quantization(1 / 128))
    assert not warnings(model, path, sample_rate=16000, stride=64)


def test_a_range_that_cannot_reach_what_calibration_saw_stops_even_one_picture(input_type):
    model, scaling = calibrated_for(-0.42, 2.82, input_type), {"range": (0, 1)}
    with pytest.raises(InputError, match=r"span 0 to 1 at most, but .* spans -0\.4"):
        warnings(model, PIXELS[:1], **scaling)
    assert not warnings(model, PIXELS, **scaling, mean=[0.13], std=[0.31])
