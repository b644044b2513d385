"""ONNX models in `midge convert`, and given directly to everything else."""

import pickle
import sys

import numpy as np
import pytest

import midge
from tests.support import needs, oracles
from tests.support.harness import assert_same_runs
from tests.support.samples import as_json, command, refusal

onnx = pytest.importorskip("onnx")

from tests.support import onnx_networks  # noqa: E402
from tests.support.onnx_models import Builder, assert_close, on_runtime  # noqa: E402

IMAGE = np.random.default_rng(0).standard_normal((1, 6, 5, 3), np.float32)


def small_cnn(*shape, seed=0):
    b = Builder(20, seed)
    return b.model(b.Gelu(b.Conv(b.input(*shape or (1, 3, 6, 5)), b.weights(4, 3, 3, 3))))


@pytest.fixture
def path(tmp_path):
    onnx.save(small_cnn(), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_it_says_which_ports_became_nhwc_unless_the_layout_is_kept(path, tmp_path):
    out = tmp_path / "out.tflite"
    assert "Input 'x0' is now NHWC, not NCHW: [1, 6, 5, 3]" in command("convert", path, "-o", out).output
    moved = midge.load(out, engine="reference").run(IMAGE)
    document = as_json("convert", path, "-o", out, "--keep-layout")
    assert document["channels_last_inputs"] == document["notes"] == []
    assert 0 < document["differences"][0]["largest"] < 1e-5
    kept = midge.load(out, engine="reference").run(IMAGE.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(kept.transpose(0, 2, 3, 1), moved)


@pytest.mark.parametrize("name", ["transformer", "unet", "causal_conv1d"])
def test_a_real_model_equals_onnx_runtime_in_tflm_and_litert(name):
    path = needs.corpus(f"onnx/{name}.onnx")
    result = midge.convert(path)
    (info,) = midge.load(result.content, engine="reference").inputs
    x = np.random.default_rng(1).standard_normal(info.shape, np.float32)
    assert not result.findings
    for oracle in (oracles.tflm, oracles.litert):
        assert_close(oracle(result.content, [[x]])[0], on_runtime(path, result, {info.name: x}), name)


def test_a_quantized_model_s_distance_is_in_steps(tmp_path):
    model, x = onnx_networks.trained_with_quantization(), IMAGE[:, :, [0, 1, 2, 3, 4, 0]]
    np.save(tmp_path / "x.npy", x)
    result = midge.convert(model, inputs=[tmp_path / "x.npy"])
    ours = midge.load(model, engine="reference").run(x)
    steps = abs(ours - on_runtime(model, result, {"x0": x})[0]).max() / 0.05
    assert result.differences[0].steps == pytest.approx(steps, abs=1e-3)
    assert "TFLM's arithmetic" in result.notes[-1]
    assert_same_runs(oracles.tflm(result.content, [[x]]), [[ours]])


def test_a_label_that_became_an_index_is_not_compared():
    result = midge.convert(onnx_networks.classifier(classlabels_strings=["a", "b", "c"]))
    assert [each.largest < 1e-6 for each in result.differences] == [True]


def test_an_open_shape_is_given_in_onnx_s_order(tmp_path):
    onnx.save(small_cnn(1, 3, "height", "width"), path := tmp_path / "open.onnx")
    assert "--input-shape" in refusal("check", path)
    assert as_json("check", path, "--estimate", "--input-shape", "x0=1,3,6,5")["inputs"][0]["shape"] == [
        1,
        6,
        5,
        3,
    ]
    model = midge.load(path, engine="reference", input_shapes={"x0": [1, 3, 6, 5]})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(IMAGE), model.run(IMAGE))


def test_loading_it_directly_is_converting_it_first(path, tmp_path):
    content = midge.convert(path).content
    (unnamed := tmp_path / "net.bin").write_bytes(path.read_bytes())
    for given in (path, str(path), unnamed, path.read_bytes(), bytearray(path.read_bytes())):
        assert midge.load(given, engine="reference")._recipe.content == content


def test_every_command_takes_it(path, tmp_path):
    np.save(x := tmp_path / "x.npy", IMAGE)
    for name, *arguments in (
        ["run", x],
        ["check", "--estimate"],
        ["profile"],
        ["export", "-o", tmp_path / "c"],
        ["report", "--estimate", "-o", tmp_path / "report.html"],
    ):
        assert command(name, path, *arguments).exit_code == 0, name


def test_the_cache_and_a_pickle_follow_the_external_weights(tmp_path, monkeypatch):
    def save(seed):
        weights.unlink(missing_ok=True)
        onnx.save(
            small_cnn(seed=seed), path, save_as_external_data=True, location=weights.name, size_threshold=0
        )
        return path.read_bytes(), midge.load(small_cnn(seed=seed).SerializeToString(), engine="reference")

    monkeypatch.setenv("MIDGE_CACHE_DIR", str(tmp_path / "cache"))
    path, weights = tmp_path / "net.onnx", tmp_path / "net.data"
    first_file, first = save(1)
    stored = pickle.dumps(midge.load(path))
    second_file, second = save(2)
    assert first_file == second_file
    np.testing.assert_allclose(midge.load(path).run(IMAGE), second.run(IMAGE), atol=1e-5)
    weights.unlink()
    monkeypatch.setitem(sys.modules, "midge.formats.onnx", None)  # a pickle needs neither
    np.testing.assert_allclose(pickle.loads(stored).run(IMAGE), first.run(IMAGE), atol=1e-5)


def test_a_damaged_file_is_named_and_nothing_is_written(path, tmp_path):
    path.write_bytes(path.read_bytes()[:100])
    assert "net.onnx: not an ONNX model" in refusal("convert", path, "-o", tmp_path / "out.tflite")
    assert list(tmp_path.iterdir()) == [path]
