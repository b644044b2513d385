"""Real models on data that invites a wrong figure: each gives the right one, or stops and names why."""

import tarfile

import numpy as np
import pytest
import soundfile

from tests.support import needs
from tests.support.samples import DEMO, SHAPE_NAMES, SHAPES, as_json, refusal, save_classes, save_wav


def converted(name):
    return needs.corpus(f"converted/{name}.tflite")


def accuracy(*arguments):
    result = as_json("eval", *arguments)
    assert not result["warnings"]
    return result["accuracy"]


@pytest.fixture(scope="module")
def digits():
    arrays = np.load(needs.corpus("datasets/digits_test.npz"))
    return arrays["x"], arrays["y"]


@pytest.fixture(scope="module")
def pictures(digits, tmp_path_factory):
    return save_classes(tmp_path_factory.mktemp("digits"), *digits)


def test_twelve_numbered_folders(tmp_path):
    with tarfile.open(needs.corpus("datasets/digits_in_twelve_folders.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    arguments = converted("twelve_i8"), tmp_path / "img12"
    assert "--label-kind name" in refusal("eval", *arguments)
    assert accuracy(*arguments, "--label-kind", "name") == 0.951  # as in TFLM


def test_a_lone_logit(digits, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits[0] / 255, y=digits[1] >= 5)
    assert accuracy(converted("logit_i8"), tmp_path / "d.npz") > 0.85


def test_a_mask_is_not_taken_for_a_reconstruction(pictures):
    assert "--task" in refusal("eval", converted("unet_i8"), pictures)


def test_a_calibration_that_saw_no_white(digits, tmp_path):
    save_classes(tmp_path, np.rint(20 + digits[0] * (100 / 255)).astype(np.uint8), digits[1])
    assert "--range" in refusal("eval", converted("dim_i8"), tmp_path)
    assert accuracy(converted("dim_i8"), tmp_path, "--range", "0,1") == 0.941


def test_a_model_of_minus_one_to_one(digits, pictures, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits[0] / 255, y=digits[1])
    assert "--trust-scaling" in refusal("eval", converted("pm1_i8"), tmp_path / "d.npz")
    assert accuracy(converted("pm1_i8"), pictures) == pytest.approx(0.94, abs=0.005)


@pytest.mark.parametrize("model", ["tcnn_pt2e", "aeq_tcnn_a16"])
def test_a_mean_and_a_std_that_were_forgotten(model):
    arguments = converted(model), needs.corpus("datasets/digits_test.npz"), "--range", "0,1"
    assert "do not fit" in refusal("eval", *arguments)
    assert accuracy(*arguments, "--mean", 0.1307, "--std", 0.3081) > 0.9


@pytest.mark.parametrize("model", ["pcm_i8", "pcm_i8f"])
def test_a_model_of_unscaled_pcm(model, tmp_path):
    for number, word in enumerate(("no", "silence", "yes")):
        sound, _ = soundfile.read(needs.corpus(f"inputs/tflm/{word}_1000ms.wav"), dtype="int16")
        save_wav(tmp_path / f"{number}/a.wav", sound[6000:10000])
    arguments = converted(model), tmp_path, "--sample-rate", 16000
    assert "--range -32768,32768" in refusal("eval", *arguments)
    assert "do not fit" in refusal("eval", *arguments, "--range", "-1,1")
    assert accuracy(*arguments, "--range", "-32768,32768") == 1


def test_12_bit_pixels_in_16(digits, tmp_path):
    x, y = digits[0][::10], digits[1][::10]
    arguments = converted("cnn_i8"), save_classes(tmp_path / "deep", x * np.uint16(16), y)
    assert "--bits 12" in refusal("eval", *arguments)
    assert accuracy(*arguments, "--bits", 12) == accuracy(
        arguments[0], save_classes(tmp_path / "plain", x, y)
    )


def save_shapes(folder, name, save):
    for path in (DEMO / "inputs").glob("*.npy"):
        (folder / path.stem).mkdir()
        save(np.rint(np.load(path) * 255).astype(np.uint8), folder / path.stem / name)
    return SHAPES, folder, "--labels", SHAPE_NAMES


def test_raw_uint8_pixels(tmp_path):
    arguments = save_shapes(tmp_path, "a.bin", np.ndarray.tofile)
    assert "--raw-type" in refusal("eval", *arguments)
    assert "--range" in refusal("eval", *arguments, "--raw-type", "uint8")
    assert accuracy(*arguments, "--raw-type", "uint8", "--range", "0,1") == 1


def test_raw_int8_with_a_range(tmp_path):
    arguments = save_shapes(tmp_path, "a.bin", lambda pixels, path: (pixels ^ 128).tofile(path))
    assert "--raw-type" in refusal("eval", *arguments, "--range", "0,1")
    assert "--range cannot apply" in refusal("eval", *arguments, "--range", "0,1", "--raw-type", "int8")
    assert accuracy(*arguments, "--raw-type", "int8") == 1


@pytest.mark.parametrize("name", ["a.npy", "a.bin"])
def test_a_color_order_for_stored_pixels(name, tmp_path):
    is_raw = name == "a.bin"
    arguments = save_shapes(tmp_path, name, lambda x, path: x.tofile(path) if is_raw else np.save(path, x))
    reading = "--range", "0,1", *["--raw-type", "uint8"] * is_raw
    assert "--color cannot apply" in refusal("eval", *arguments, *reading, "--color", "bgr")


@pytest.mark.parametrize("model", ["mlperf-tiny/kws_ref_model", "tflm/micro_speech_quantized"])
def test_sound_for_a_model_of_features(model):
    files = needs.corpus(f"models/{model}.tflite"), needs.corpus("inputs/tflm/yes_1000ms.wav")
    for options in ((), ("--sample-rate", 16000, "--stride", 490)):
        assert "it takes features" in refusal("eval", *files, *options)
