"""Each real sample of the corpus, prepared here by hand for TFLM, against `midge eval` on its file."""

import csv
import wave
from fnmatch import fnmatch
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from tests.support import needs, oracles
from tests.support.harness import FLOAT_TOLERANCE
from tests.support.samples import as_json

FRONT_END = "models/tflm/audio_preprocessor_int8.tflite"
FLOAT_MODELS = ("mlperf-tiny/ad01_fp32", "tflm/trained_lstm", "mlperf-tiny/vww_96_float")
SPEECH = f"--front-end {needs.CORPUS / FRONT_END} --hop 320 --sample-rate 16000"


def raw(dtype):
    return partial(np.fromfile, dtype=dtype)


def pixels(path):
    image = Image.open(path)
    return np.asarray(image.resize((28, 28), Image.Resampling.BILINEAR) if image.width < 28 else image)


def features(path):
    with wave.open(str(path)) as file:
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2")[:: file.getnchannels()]
    frames = [[frame[None].copy()] for frame in sliding_window_view(sound, 480)[::320]]
    return np.array(oracles.tflm(needs.corpus(FRONT_END).read_bytes(), frames)).reshape(-1, 40)


def windows(values, length, stride):
    return sliding_window_view(values.ravel(), length)[::stride]


# The files, their models, the options, and what the firmware would do to a file.
GROUPS = [
    ("tflm/*_1000ms.wav", "tflm/micro_speech_quantized", SPEECH, features),
    ("mlperf-tiny/marvin*.wav", "tflm/micro_speech_quantized", f"{SPEECH} --channel 0", features),
    (
        "mlperf-tiny/short_wav*.wav",
        "tflm/micro_speech_quantized",
        f"{SPEECH} --channel 0 --stride 10",
        lambda path: windows(features(path), 1960, 400),
    ),
    ("tflm/*.bmp", "tflm/person_detect", "--range bytes", lambda path: pixels(path).view(np.int8)),
    *(
        ("tflm/*.png", f"tflm/{name}", "--range 0,1 --resize stretch", lambda path: pixels(path) / 255)
        for name in ("trained_lstm", "trained_lstm_int8")
    ),
    ("cfu-playground/imgc/*", "mlperf-tiny/pretrainedResnet_quant", "--raw-type int8", raw("i1")),
    ("cfu-playground/kws/*", "mlperf-tiny/kws_ref_model", "--raw-type int8", raw("i1")),
    ("cfu-playground/vww/*", "mlperf-tiny/vww_96_int8", "--raw-type int8", raw("i1")),
    (
        "cfu-playground/anomd/*",
        "mlperf-tiny/ad01_int8",
        "--stride 640 --raw-type int8 --task autoencoder",
        raw("i1"),
    ),
    ("mlonmcu/aww/*.bin", "mlperf-tiny/kws_ref_model", "", raw("f4")),
    (
        "mlonmcu/resnet/*.bin",
        "mlperf-tiny/pretrainedResnet_quant",
        "--range full --raw-type uint8",
        lambda p: raw("u1")(p) * 1.0,
    ),
    *(("mlonmcu/vww/*.bin", f"mlperf-tiny/vww_96_{kind}", "", raw("f4")) for kind in ("int8", "float")),
    *(
        ("mlonmcu/toycar/*.bin", f"mlperf-tiny/ad01_{kind}", "--task autoencoder", raw("f4"))
        for kind in ("int8", "fp32")
    ),
    (
        "mlperf-tiny/normal_id*.bin",
        "mlperf-tiny/ad01_int8",
        "--stride 128 --raw-type float32 --task autoencoder",
        lambda path: windows(raw("f4")(path), 640, 128),
    ),
]


def files(pattern):
    return [
        row["path"] for row in needs.corpus_table("inputs.tsv") if fnmatch(row["path"], f"inputs/{pattern}")
    ]


def judged(model, values):
    """The real inputs and outputs of each run, from a fresh interpreter."""
    interpreter = oracles.tflm_interpreter(model)
    taken, given = interpreter.get_input_details(0), interpreter.get_output_details(0)

    def parameters(details):
        found = details["quantization_parameters"]
        return (found["scales"][0], int(found["zero_points"][0])) if details["dtype"] == np.int8 else (1, 0)

    def reals(integers, details):
        scale, zero_point = parameters(details)
        return ((np.array(integers, float) - zero_point) * scale).astype("f").reshape(len(integers), -1)

    if values.dtype.kind == "f" and taken["dtype"] == np.int8:
        scale, zero_point = parameters(taken)
        steps = (values.astype("f") / scale).astype(float)
        values = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero_point, -128, 127)
    inputs = values.astype(taken["dtype"]).reshape(-1, *taken["shape"])
    return reals(inputs, taken).astype(float), reals(
        oracles.tflm(model, [[x] for x in inputs]), given
    ).astype(float)


def compare(model, data, options, samples, tmp_path):
    path = needs.corpus(f"models/{model}.tflite")
    result = as_json("eval", path, data, *options.split(), "--predictions", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    assert rows and not result["warnings"]
    tolerance = FLOAT_TOLERANCE if model in FLOAT_MODELS else 0
    for row, values in zip(rows, samples, strict=True):
        inputs, outputs = judged(path.read_bytes(), values)
        if result["task"] == "autoencoder":
            assert float(row[2]) == pytest.approx(np.mean((inputs - outputs) ** 2), rel=tolerance or 1e-12)
        else:
            np.testing.assert_allclose(np.array(row[4:], float), outputs.mean(0), rtol=0, atol=tolerance)
            assert int(row[2]) == outputs.mean(0).argmax()
    return result


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: f"{group[0]}-{group[1].split('/')[1]}")
def test_scores_equal_tflm(group, tmp_path):
    pattern, model, options, prepare = group
    paths = [needs.corpus(name) for name in files(pattern)]
    (tmp_path / "t.csv").write_text("\n".join(["file", *map(str, paths)]))
    compare(model, tmp_path / "t.csv", options, map(prepare, paths), tmp_path)


def test_the_npz_of_features_equals_tflm(tmp_path):
    path = needs.corpus("inputs/mlperf-tiny/calibration_samples.npz")
    assert (
        compare("mlperf-tiny/str_ww_ref_model", path, "", np.load(path)["specs"], tmp_path)["samples"] == 45
    )


def test_no_sample_is_left_out():
    needs.corpus()
    covered = {name for pattern, *_ in GROUPS for name in files(pattern)}
    left = {name.split("/")[-1] for name in files("*") if name not in covered and not name.endswith(".csv")}
    assert left == {"yes_30ms.wav", "no_30ms.wav", "sww_short_test.json", "calibration_samples.npz"}


def test_one_frame_of_sound_gives_tflm_s_features():
    paths = [needs.corpus(f"inputs/tflm/{word}_30ms.wav") for word in ("yes", "no")]
    for path in paths:
        (run,) = as_json("run", needs.corpus(FRONT_END), path, "--sample-rate", 16000)["runs"]
        assert [run["outputs"][0]["raw"]] == features(path).tolist()


def test_a_word_is_heard_where_tflm_hears_it(tmp_path):
    words = [needs.corpus(f"inputs/tflm/{word}_1000ms.wav").read_bytes()[44:] for word in ("silence", "yes")]
    with wave.open(str(path := tmp_path / "long.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((words[0] * 4 + words[1]) * 2 + words[0])
    model = needs.corpus("models/tflm/micro_speech_quantized.tflite")
    _, scores = judged(model.read_bytes(), windows(features(path), 1960, 40))
    (above,) = np.nonzero(scores[:, 2] >= 0.9)
    wanted = [((run + 48) * 320 + 480) / 16000 for run in above[np.diff(above, prepend=-99) > 50]]
    (tmp_path / "t.csv").write_text("file,label,start,end\nlong.wav,2,4,5\nlong.wav,2,9,10\n")
    result = as_json(
        "eval", model, tmp_path / "t.csv", *f"{SPEECH} --stride 1 --detect 2 --threshold 0.9".split()
    )
    assert [each["seconds"] for each in result["detections"]] == wanted
    assert (result["hits"], result["false_accepts"]) == (2, 0)
