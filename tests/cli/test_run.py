import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import midge
from midge.cli import main
from tests.support import needs, oracles
from tests.support.samples import refusal

DEMO = needs.ROOT / "demo"
MODEL, LABELS, CIRCLE = DEMO / "shapes_int8.tflite", DEMO / "labels.txt", DEMO / "inputs" / "circle.npy"

# The classes in the order of each MLPerf Tiny model's outputs, spelt as the corpus spells them.
CLASSES = {
    ("imgc", "pretrainedResnet_quant"): "airplane car bird cat deer dog frog horse ship truck",
    ("kws", "kws_ref_model"): "down go left no off on right stop up yes silence unkown",
    ("vww", "vww_96_int8"): "no yes",
}


def run(*arguments):
    return CliRunner().invoke(main, ["run", *map(str, arguments)], catch_exceptions=False)


def outputs(*arguments):
    return [each["outputs"][0] for each in json.loads(run(*arguments, "--json").stdout)["runs"]]


@pytest.mark.parametrize("model", ["shapes_int8", "shapes_float"])
def test_the_demo_names_each_shape(model):
    files = sorted((DEMO / "inputs").glob("*.npy"))
    found = outputs(DEMO / f"{model}.tflite", *files, "--labels", LABELS)
    assert (
        [output["label"] for output in found] == [file.stem for file in files] == LABELS.read_text().split()
    )


def test_the_demo_equals_tflm():
    x = midge.load(MODEL).inputs[0].quantize(np.load(CIRCLE))
    assert outputs(MODEL, CIRCLE)[0]["raw"] == oracles.tflm(MODEL.read_bytes(), [[x]])[0][0].tolist()


def test_the_26_real_samples_are_classified_as_labelled():
    verdicts = []
    for (folder, model), classes in CLASSES.items():
        path = needs.headline(model)
        rows = [row for row in needs.corpus_table("inputs.tsv") if f"cfu-playground/{folder}/" in row["path"]]
        found = outputs(path, *(needs.corpus(row["path"]) for row in rows), "--raw-type", "int8")
        verdicts += [
            classes.split()[output["top"]] == row["label"] for output, row in zip(found, rows, strict=True)
        ]
    assert verdicts == [True] * 26


def test_text_has_raw_and_dequantized_values():
    (output,) = outputs(MODEL, CIRCLE)
    assert output["dequantized"] == [[(value + 128) / 256 for value in output["raw"][0]]]
    text = run(MODEL, CIRCLE, "--labels", LABELS).stdout
    assert "quantized for the model" in text and "dequantized" in text and "0 (circle)" in text
    assert " ".join(map(str, output["raw"][0])) in " ".join(text.split())


SAVERS = {
    "float.bin": lambda path, reals, _: reals.tofile(path),
    "int8.DAT": lambda path, _, integers: integers.tofile(path),
    "int8.npy": lambda path, _, integers: np.save(path, integers),
    "int64.npy": lambda path, _, integers: np.save(path, integers.astype(int)),
    "float64.npy": lambda path, reals, _: np.save(path, reals.astype(float)),
    "big-endian.npy": lambda path, reals, _: np.save(path, reals.astype(">f4")),
    "squeezed.npy": lambda path, reals, _: np.save(path, np.asfortranarray(reals.squeeze())),
    "flat.npy": lambda path, reals, _: np.save(path, reals.ravel()),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_way_of_saving_a_sample_gives_the_same_result(name, tmp_path):
    reals = np.load(CIRCLE) * 0.3  # faint, so that the scores are not saturated
    np.save(tmp_path / "plain.npy", reals)
    SAVERS[name](tmp_path / name, reals, midge.load(MODEL, engine="reference").inputs[0].quantize(reals))
    reading = ["--raw-type", "int8"] * (name == "int8.DAT")
    plain = outputs(MODEL, tmp_path / "plain.npy", "--engine", "reference")
    assert outputs(MODEL, tmp_path / name, *reading, "--engine", "reference") == plain


def test_files_go_to_the_inputs_in_order_and_json_stays_valid(tmp_path):
    b = midge.GraphBuilder()
    (tmp_path / "m.tflite").write_bytes(b.build(b.op("ADD", [b.input((2,)), b.input((1,))])))
    np.save(tmp_path / "a.npy", [1.0, np.nan])
    np.save(tmp_path / "b.npy", [2.0])
    assert outputs(*(tmp_path / name for name in ("m.tflite", "a.npy", "b.npy")))[0]["raw"] == [3, None]
    assert "takes 2 for each run" in run(tmp_path / "m.tflite", tmp_path / "a.npy").stderr


def test_files_are_independent_unless_they_are_one_stream():
    model = needs.corpus("models/tflm/trained_lstm_int8.tflite")
    files = [needs.corpus(f"inputs/tflm/sample{digit}.png") for digit in range(10)]
    assert [output["top"] for output in outputs(model, *files)] == list(range(10))
    (info,) = midge.load(model, engine="reference").inputs
    pictures = [[info.quantize(np.asarray(Image.open(file))[None] / 255)] for file in files]
    carried = [output.tolist() for (output,) in oracles.tflm(model.read_bytes(), pictures)]
    assert [output["raw"] for output in outputs(model, *files, "--stream")] == carried


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--stream", "it has no state"),
        ("--range 0,1", "--range cannot apply"),
        ("--encoding cp1252", "is for the file of --labels"),
        ("--engine reference --isa generic", "is for the native engine"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, cause):
    assert cause in refusal("run", MODEL, CIRCLE, *options.split())


def test_kernels_are_shown():
    assert "generic.direct_convolution" in run(MODEL, "--kernels", "--isa", "generic").stdout
    assert json.loads(run(MODEL, "--kernels", "--json").stdout)["kernels"][0]["op"] == "CONV_2D"


BAD_INPUTS = {
    "absent.npy": (lambda path: None, "cannot read the input"),
    "short.bin": (lambda path: path.write_bytes(bytes(575)), "575 bytes, but the input 'picture'"),
    "cut.npy": (lambda path: path.write_bytes(CIRCLE.read_bytes()[:300]), "not a whole .npy"),
    "empty.npy": (lambda path: path.touch(), "not a whole .npy"),
    "pickle.npy": (lambda path: np.save(path, np.array([{}])), "not a whole .npy"),
    "shape.npy": (lambda path: np.save(path, np.zeros((12, 48), np.int8)), "has shape [12, 48]"),
    "uint8.npy": (lambda path: np.save(path, np.zeros((24, 24), np.uint8)), "holds uint8"),
    "range.npy": (lambda path: np.save(path, np.full((24, 24), 200)), "holds int64"),
    "nan.npy": (lambda path: np.save(path, np.full((24, 24), np.nan)), "holds NaN"),
    "picture.PNG": (lambda path: path.write_bytes(bytes(576)), "it is no image"),
    "numbers.csv": (lambda path: path.write_bytes(bytes(576)), "does not decode"),
}


@pytest.mark.parametrize("name", BAD_INPUTS)
def test_a_bad_input_file_is_named_with_the_cause(name, tmp_path):
    save, cause = BAD_INPUTS[name]
    save(tmp_path / name)
    result = run(MODEL, CIRCLE, tmp_path / name, "--engine", "reference")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{name}: " in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    "text", ["\ufeffcircle\r\ncross\r\nsquare\r\ntriangle", "\ncircle \n\ncross\nsquare\ntriangle\n\n"]
)
def test_labels_may_have_a_bom_other_line_ends_and_blank_lines(text, tmp_path):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert outputs(MODEL, CIRCLE, "--labels", tmp_path / "labels.txt")[0]["label"] == "circle"


def test_labels_with_a_title_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("Shapes\n" + LABELS.read_text())
    assert "it has 5 labels" in run(MODEL, CIRCLE, "--labels", tmp_path / "labels.txt").stderr


def test_a_bad_model_exits_2_without_a_traceback(tmp_path):
    (tmp_path / "cut.tflite").write_bytes(MODEL.read_bytes()[:1000])
    result = subprocess.run(
        [sys.executable, "-m", "midge", "run", tmp_path / "cut.tflite", CIRCLE],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1 and "cut.tflite: the file is truncated" in result.stderr
