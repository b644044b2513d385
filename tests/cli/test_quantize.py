"""`midge quantize`, and what other commands make of its models."""

import json

import numpy as np
import pytest

import midge
from demo.draw import draw
from midge.data.packed import as_metadata
from midge.formats.tflite import read_bytes, write_bytes
from midge.formats.tflite.metadata import PREPROCESSING, read_normalizations
from tests.support import needs
from tests.support.floats import assert_stock_runtimes_run, dense, normal, samples_for
from tests.support.samples import DEMO, SHAPE_NAMES, SHAPES, as_json, command, refusal, save_classes, save_wav
from tests.support.sketches import fed, model_of, op

FLOAT = DEMO / "shapes_float.tflite"
NAMES = SHAPE_NAMES.read_text("utf-8").split()
SCALING = ("--range", "0,1", "--resize", "stretch")
DENSE = model_of(lambda b: dense(b, b.input((1, 8)), 3))
ROWS = normal(40, 8)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Twice the size that the model takes."""
    rng, labels = np.random.default_rng(5), NAMES * 20
    pixels = (
        np.rint(np.array([draw(label, rng) for label in labels]) * 255)
        .astype(np.uint8)
        .repeat(2, 1)
        .repeat(2, 2)
    )
    return save_classes(tmp_path_factory.mktemp("pictures"), pixels, labels)


@pytest.fixture(scope="module")
def quantized(pictures, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shapes.tflite"
    return path, as_json("quantize", FLOAT, pictures, "-o", path, *SCALING)


def test_the_account_is_of_the_written_file(quantized):
    path, account = quantized
    assert (account["searched"]["runs"], account["held_out"]["runs"]) == (64, 16)
    assert account["held_out"]["agreement"] == 1 and account["searched"]["accuracy"] > 0.9
    assert (account["misses"], account["widened"], account["int8_share"]) == ([], [], 1)
    assert account["bytes"] == path.stat().st_size
    assert account["check"]["ram_bytes"] == midge.check(path, measure=False).ram_bytes
    assert [each["dtype"] for each in account["check"]["inputs"] + account["check"]["outputs"]] == [
        "int8"
    ] * 2
    assert_stock_runtimes_run(path.read_bytes(), samples_for(FLOAT))


def test_run_eval_and_diff_need_no_options(quantized, pictures):
    path, _ = quantized
    assert as_json("eval", path, pictures)["accuracy"] > 0.9
    picture = next((pictures / "cross").iterdir())
    (run,) = as_json("run", path, picture)["runs"]
    assert run["outputs"][0]["label"] == "cross"
    assert as_json("run", path, picture, *SCALING)["runs"] == [run]
    assert as_json("run", path, DEMO / "inputs/square.npy")["runs"][0]["outputs"][0]["label"] == "square"
    assert any("resized" in step for step in as_json("diff", FLOAT, path, pictures)["preprocessing"])


def test_the_users_options_come_before_the_packed_ones(quantized, pictures):
    steps = as_json("eval", quantized[0], pictures, "--resize", "crop", "--range", "0,0.9")["preprocessing"]
    assert {"resized to 24x24 (crop, bilinear)", "pixels 0 to 255, scaled to 0 to 0.9"} <= set(steps)


def test_other_tools_find_the_scaling_in_tflites_own_metadata():
    model = model_of(lambda b: dense(b, b.input((1, 2, 2, 3)), 3))
    pixels = np.random.default_rng(0).integers(0, 256, (40, 2, 2, 3), np.uint8)
    scaling = midge.Preprocessing(range=(-1, 1), mean=(0, 0.5, 1), std=(2,))
    found = read_normalizations(read_bytes(midge.quantize(model, pixels, preprocessing=scaling).content), 0)[
        0
    ]
    assert (found.mean, found.std) == ((127.5, 191.25, 255), (255, 255, 255))


def test_a_front_end_is_packed_and_features_go_past_it(tmp_path):
    (front_end := tmp_path / "front.tflite").write_bytes(
        model_of(op("ABS", op("MEAN", op("RESHAPE", fed((1, 32)), [4, 8]), [1])))
    )
    for number in range(30):
        save_wav(tmp_path / f"sound/{number}.wav", normal(64, seed=number, scale=0.2))
    (model := tmp_path / "float.tflite").write_bytes(DENSE)
    options, out = ("--front-end", front_end, "--hop", 32, "--sample-rate", 16000), tmp_path / "out.tflite"
    as_json("quantize", model, tmp_path / "sound", "-o", out, *options)
    expected = as_json("run", out, tmp_path / "sound/0.wav", *options)["runs"]
    front_end.unlink()
    assert as_json("run", out, tmp_path / "sound/0.wav")["runs"] == expected
    np.save(tmp_path / "features.npy", np.full((1, 8), 0.05, np.float32))
    assert as_json("run", out, tmp_path / "features.npy")["preprocessing"] == [
        "float32 values, quantized for the model"
    ]


@pytest.mark.parametrize(
    "stored", [b"{", b"[]", b'{"version": 2}', b'{"version": 1, "options": {"hop": []}}']
)
def test_damaged_options_are_named(stored, tmp_path):
    graph = read_bytes(SHAPES.read_bytes())
    graph.metadata[PREPROCESSING] = stored
    (path := tmp_path / "model.tflite").write_bytes(write_bytes(graph))
    assert "preprocessing that is packed in the model cannot be read" in refusal(
        "run", path, DEMO / "inputs/cross.npy"
    )


def test_the_packed_format_stays_as_it_is():
    options = midge.Preprocessing(range=(0, np.float32(1)), resize="crop", bits=12)
    assert json.loads(as_metadata(options)[PREPROCESSING]) == {
        "version": 1,
        "options": {"range": [0, 1], "resize": "crop"},
    }


def test_the_same_seed_gives_the_same_bytes():
    first, again, other = (
        midge.quantize(DENSE, ROWS, seed=seed, labels=["a", "b", "c"]) for seed in (3, 3, 4)
    )
    assert first.content == again.content != other.content


def test_a_missed_goal_has_status_1(pictures, tmp_path):
    result = command("quantize", FLOAT, pictures, "-o", tmp_path / "out.tflite", *SCALING, "--ram", "100")
    assert result.exit_code == 1
    assert "The goal was not met, and this model came nearest. It takes" in result.stdout


def test_an_onnx_model_is_taken(tmp_path):
    model = needs.corpus("onnx/transformer.onnx")
    np.savez(tmp_path / "data.npz", **(data := samples_for(model)))
    account = as_json("quantize", model, tmp_path / "data.npz", "-o", tmp_path / "out.tflite")
    assert (account["float_ops"], account["check"]["findings"]) == ([], [])
    assert_stock_runtimes_run((tmp_path / "out.tflite").read_bytes(), data)


def test_progress_is_told():
    stages = []
    midge.quantize(DENSE, ROWS, progress=lambda stage, done, total: stages.append((stage, done <= total)))
    assert {("Reading samples", True), ("Calibrating", True), ("Trying int8", True)} <= set(stages)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (DENSE, ROWS[:10], {}, "it gives 10 inputs. Quantizing takes at least 20"),
        (DENSE, np.tile(ROWS[:2], (20, 1)), {}, "of which only 2 differ"),
        (DENSE, np.vstack([ROWS, [[np.nan] * 8]]), {}, "sample 40 holds NaN"),
        (DENSE, np.vstack([ROWS, [[np.inf] * 8]]), {}, "sample 40 holds NaN or infinity"),
        (model_of(op("LOG", fed((1, 8)))), ROWS, {}, "has values that are NaN, infinite or huge"),
        (model_of(op("RELU", fed((1, 8)))), -abs(ROWS), {}, "gives the same outputs for all of it"),
        (SHAPES, ROWS, {}, "quantized already"),
        (DENSE, ROWS, {"stream": True}, "--stream cannot apply"),
        (DENSE, ROWS, {"keep_layout": True}, "--keep-layout is for ONNX"),
        (DENSE, ROWS, {"max_loss": 0}, "points above 0"),
        (DENSE, ROWS, {"weights": "int2"}, "must be int8 or int4"),
        (DENSE, ROWS, {"seed": -1}, "the seed must be"),
        (DENSE, ROWS, {"labels": ["a", "b"]}, "it has 2 labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_nothing_is_written(model, data, options, message, tmp_path):
    with pytest.raises(midge.InputError, match=message):
        midge.quantize(model, data, tmp_path / "out.tflite", **options)
    assert not list(tmp_path.iterdir())


def test_the_float_model_is_never_replaced(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(DENSE)
    with pytest.raises(midge.InputError, match="it is an input"):
        midge.quantize(path, ROWS, path)
    assert path.read_bytes() == DENSE
