import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import midge
from tests.support.samples import DEMO, SHAPE_NAMES, SHAPES, as_json, command, passing, refusal, save_wav


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    runpy.run_path(DEMO / "draw.py")["write_test_set"](folder, 25)
    (folder / "circle/000.png").rename(folder / "square/misfiled.png")
    return folder


def words(result):
    return " ".join(result.stdout.split())


def test_the_demo_s_table_and_json(shapes):
    arguments = "eval", SHAPES, shapes, "--labels", SHAPE_NAMES, "--range", "0,1"
    result, text = as_json(*arguments), words(command(*arguments))
    assert result["accuracy"] > 0.95 and result["worst"][0]["sample"] == "square/misfiled.png"
    assert f"Accuracy {result['accuracy']:.2%}" in text and "square/misfiled.png square circle" in text
    assert " ".join(["square", *(str(count or ".") for count in result["confusion"][2])]) in text
    assert "Preprocessing: images in gray; pixels 0 to 255, scaled to 0 to 1." in text


@pytest.mark.parametrize(("ends", "cause"), [("0,255", "of the values saturate"), ("0,0.1", "of the range")])
def test_a_wrong_range_gives_no_score_unless_the_user_insists(ends, cause, shapes, tmp_path):
    arguments = "eval", SHAPES, shapes, "--labels", SHAPE_NAMES, "--range", ends
    assert cause in refusal(*arguments, "--predictions", tmp_path / "p.csv") and not any(tmp_path.iterdir())
    assert cause in as_json(*arguments, "--trust-scaling")["warnings"][0]


def test_an_autoencoder_s_table(tmp_path):
    (tmp_path / "m.tflite").write_bytes(passing((1, 2)))
    np.savez(tmp_path / "d.npz", x=np.eye(2), y=[0, 1])
    text = words(command("eval", tmp_path / "m.tflite", tmp_path / "d.npz", "--keys", "x,y", "--normal", 0))
    assert "Mean squared error 0 on 2 samples. AUC 0.5000." in text


def test_a_stream_s_table(tmp_path):
    (tmp_path / "m.tflite").write_bytes(passing((1, 2)))
    sound = np.zeros(3600)
    sound[[101, 1801]] = 0.9
    save_wav(tmp_path / "a.wav", sound, rate=100)
    (tmp_path / "t.csv").write_text("file,label,start,end\na.wav,1,1,2\na.wav,1,5,6\n")
    options = "--detect", 1, "--sample-rate", 100, "--stride", 2
    text = words(command("eval", tmp_path / "m.tflite", tmp_path / "t.csv", *options))
    assert "Detected 1 of 2 events: 50.0%. False accepts: 1, or 100.00 an hour, in 36.0 s" in text
    assert "a.wav 1 false accept 18.02 0.900" in text and "a.wav 1 5.00 6.00" in text


def test_many_classes_are_listed_as_pairs_and_names_stay_text(tmp_path):
    (tmp_path / "m.tflite").write_bytes(passing((1, 30)))
    (tmp_path / "names.txt").write_text("\n".join(["[red]a\x1b[2J", *map("c{}".format, range(1, 30))]))
    np.savez(tmp_path / "d.npz", x=np.eye(30), y=[1, *range(1, 30)])
    result = command("eval", tmp_path / "m.tflite", tmp_path / "d.npz", "--labels", tmp_path / "names.txt")
    assert "Most confused: label predicted samples c1 [red]a\\x1b[2J 1" in words(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--range 0-1", "not numbers with commas"),
        ("--range 0,1,2", "must be two numbers"),
        ("--threshold 0.9", "Add --detect"),
        ("--detect 1 --smooth 0", "smooth must be"),
        ("--task autoencoder", "it is no autoencoder"),
        ("--keys x", "are for arrays"),
        ("--sample-rate 16000", "--sample-rate cannot apply to images"),
        ("--raw-type uint8", "--raw-type cannot apply to images"),
        ("--pad", "--pad cannot apply to images"),
        ("--bits 12", "--bits is for 16-bit images"),
        ("--interpolation box", "Add --resize"),
        ("--encoding cp1252", "none is read"),
        ("--worst -1", "worst must be"),
    ],
)
def test_bad_options_exit_2(options, cause, shapes):
    result = command("eval", SHAPES, shapes, *options.split())
    assert (result.exit_code, result.stdout) == (2, "") and cause in result.stderr


def test_progress_stays_out_of_the_results_and_an_ascii_terminal_gets_escapes(shapes, tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\nc\ncarré", "utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "midge", "eval", SHAPES, shapes / "cross", "--labels", tmp_path / "names.txt"],
        capture_output=True,
        text=True,
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "PYTHONIOENCODING": "ascii"},
    )
    assert "25/25" in result.stderr and "25/25" not in result.stdout and "carr\\xe9" in result.stdout


def test_run_takes_a_picture(shapes, tmp_path):
    Image.open(shapes / "cross/000.png").convert("RGB").resize((96, 96)).save(tmp_path / "big.jpg")
    result = as_json("run", SHAPES, tmp_path / "big.jpg", "--resize", "stretch", "--labels", SHAPE_NAMES)
    assert result["runs"][0]["outputs"][0]["label"] == "cross"
    assert "resized to 24x24 (stretch, bilinear)" in result["preprocessing"]


def test_run_steps_through_a_recording_with_another_input_shape(tmp_path):
    b = midge.GraphBuilder()
    (tmp_path / "m.tflite").write_bytes(b.build(b.op("MUL", [b.input((1, 2)), [2.0]])))
    save_wav(tmp_path / "a.wav", np.arange(7) / 8, rate=10)
    options = "--sample-rate", 10, "--stride", 3, "--input-shape", "input0=1,4"
    runs = as_json("run", tmp_path / "m.tflite", tmp_path / "a.wav", *options)["runs"]
    assert [(run["inputs"][0]["seconds"], run["outputs"][0]["raw"]) for run in runs] == [
        (0.4, [[0, 0.25, 0.5, 0.75]]),
        (0.7, [[0.75, 1, 1.25, 1.5]]),
    ]
