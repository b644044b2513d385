import json

import numpy as np
import pytest

import midge
from midge.formats.tflite import read_bytes
from tests.formats.tflite.test_writer import packed_files
from tests.lower.test_remedies import trainable
from tests.support import control, needs
from tests.support.exports import DEMO_MODEL
from tests.support.samples import as_json, command, refusal
from tests.support.sketches import fed, model_of, op

GELU = op("GELU", fed((1, 8)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tflite"


def saved(tmp_path, sketch):
    (path := tmp_path / "model.tflite").write_bytes(model_of(sketch))
    return path


def test_it_says_what_it_did_and_how_far_the_results_moved(tmp_path, out):
    path = saved(tmp_path, GELU)
    assert "Run `midge convert`" in command("check", path, "--estimate").output
    result = command("convert", path, "-o", out)
    assert (
        result.exit_code == 0
        and "results can move" in result.output
        and "differs by at most" in result.output
    )
    assert out.read_bytes() == midge.convert(path).content
    assert not midge.load(out, engine="reference").findings


def test_the_difference_is_that_on_the_given_inputs(tmp_path, out):
    path, x = saved(tmp_path, GELU), np.linspace(-3, 3, 8, dtype=np.float32)[None]
    np.save(tmp_path / "x.npy", x)
    document = as_json("convert", path, "-o", out, "--input", tmp_path / "x.npy")
    before, after = (midge.load(each, engine="reference").run(x) for each in (path, out))
    assert (document["runs"], document["bytes"]) == (1, out.stat().st_size)
    assert document["differences"][0]["largest"] == abs(before - after).max() > 0


def test_findings_that_are_left_give_status_1_and_the_file(tmp_path, out):
    path = saved(tmp_path, op("POW", GELU, fed((1, 8))))
    result = command("convert", path, "-o", out, "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (
        result.exit_code == 1
        and read_bytes(out.read_bytes()).subgraphs[0].ops[finding["index"]].kind == "POW"
    )
    assert "(POW) is not among TFLM's ops" in command("convert", path, "-o", out).output


def test_a_sound_model_keeps_its_ops_and_results():
    result = midge.convert(DEMO_MODEL)
    assert not result.repairs and [each.largest for each in result.differences] == [0]


def test_labels_and_metadata_survive_a_repair():
    source = needs.corpus("models/coral/mobilenet_v1_0.25_128_quant.tflite").read_bytes()
    content = midge.convert(source).content
    assert packed_files(content) == packed_files(source) != {}
    assert read_bytes(content).metadata["TFLITE_METADATA"] == read_bytes(source).metadata["TFLITE_METADATA"]


def test_a_signature_and_a_shape_can_be_chosen():
    assert midge.convert(model_of(trainable)).findings
    assert not midge.convert(model_of(trainable), signature="serving_default").findings
    square = midge.load(midge.convert(control.calculator(), signature="square").content, engine="reference")
    assert square.signatures == ("square",) and square.run(np.float32([1, 2, 3])).tolist() == [1, 4, 9]
    wide = midge.load(midge.convert(model_of(GELU), input_shapes={"#0": [3, 8]}).content, engine="reference")
    assert wide.outputs[0].shape == (3, 8) and not wide.findings


def test_a_source_that_fails_on_random_inputs_is_converted_and_not_compared():
    result = midge.convert(model_of(op("GATHER", fed((2,)), fed((8,), "int32"))))
    assert (result.runs, result.differences) == (0, ()) and "not compared" in result.notes[0]


def test_it_replaces_only_another_model(tmp_path, out):
    path, content = saved(tmp_path, GELU), model_of(GELU)
    assert "it is an input" in refusal("convert", path, "-o", path) and path.read_bytes() == content
    out.write_text("notes")
    assert "will not be replaced" in refusal("convert", path, "-o", out) and out.read_text() == "notes"
    out.write_bytes(content)
    path.write_bytes(content[:60])
    assert "damaged" in refusal("convert", path, "-o", out) and out.read_bytes() == content
    assert sorted(tmp_path.iterdir()) == [path, out]


@pytest.mark.parametrize(
    ("name", "given", "call"),
    [
        ("net.pt", "net.pt", "torch.onnx.export"),
        ("net.PTH", "net.PTH", "torch.onnx.export"),
        ("net.keras", "net.keras", "from_keras_model"),
        ("it's.h5", "it's.h5", "from_keras_model"),
        ("net/saved_model.pb", "net", "from_saved_model"),
        ("net/saved_model.pb", "net/saved_model.pb", "from_saved_model"),
    ],
)
def test_a_framework_s_file_gets_the_lines_that_export_it(tmp_path, out, name, given, call):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"PK\3\4 and so on")
    for arguments in (["check"], ["convert", "-o", out]):
        _, *lines = refusal(*arguments, tmp_path / given).splitlines()
        assert call in "".join(lines)
        compile("\n".join(map(str.strip, lines)), "advice", "exec")
