import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge import Quantization
from midge.cli import main
from tests.ops.control.test_control import assign, read
from tests.support import layers, needs, oracles
from tests.support.dumps import DEMO_FLOAT, DEMO_INPUTS, activations, dump_runs, edited, log_lines
from tests.support.exports import DEMO_MODEL, call

SAMPLE = DEMO_INPUTS / "cross.npy"
REALS = np.load(SAMPLE).reshape(1, 24, 24, 1)
INFO = midge.load(DEMO_MODEL, engine="reference").inputs[0]
PICTURE = INFO.quantize(REALS)
INPUT, *RESULTS = activations(DEMO_MODEL)
CLEAN = dump_runs(DEMO_MODEL, [PICTURE])


def causes(result):
    return [(each.cause, each.reproduced) for each in result.explanations]


def diff(path, *arguments):
    arguments = ["diff", DEMO_MODEL, "--dump", path, *arguments]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def log_of(dump):
    return [line for index, values in dump.items() for line in log_lines(f"tensor {index}", values)]


def test_a_dump_from_tflm_equals_the_desktop(tmp_path):
    interpreter = oracles.tflm_interpreter(DEMO_MODEL.read_bytes(), preserve=True)
    interpreter.set_input(PICTURE, 0)
    interpreter.invoke()
    dump = {str(i): interpreter.GetTensor(i, 0)["tensor_data"] for i in range(max(RESULTS) + 1)}
    np.savez(tmp_path / "dump.npz", **dump)
    result = diff(tmp_path / "dump.npz", SAMPLE)
    assert result.exit_code == 0 and "All 10 tensors equal the desktop's." in result.output


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_a_dump_from_litert_differs_only_in_rounding():
    interpreter = oracles.litert_module().Interpreter(str(DEMO_MODEL), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(INPUT, PICTURE)
    interpreter.invoke()
    dump = {index: interpreter.get_tensor(index) for index in range(max(RESULTS) + 1)}
    result = midge.diff_dump(DEMO_MODEL, dump, SAMPLE)
    assert not result.equal and max(layer.own_largest or 0 for layer in result.layers) == 1
    assert {each.cause for each in result.explanations} <= {"arithmetic", "rounding", "kernel"}


def test_a_single_rounding_device_is_named():
    dump = dump_runs(DEMO_MODEL, [PICTURE], arithmetic="tflm-single-rounding")
    result = midge.diff_dump(DEMO_MODEL, dump)
    assert causes(result) == [("arithmetic", True)]
    assert "--arithmetic tflm-single-rounding" in result.explanations[0].text
    assert result.first.largest == 1
    assert midge.diff_dump(DEMO_MODEL, dump, arithmetic="tflm-single-rounding").equal


def wrong_depthwise(main):
    """As a kernel that walks its filter backwards."""
    weights = main.ops[1].inputs[1]
    weights.data = weights.data[:, ::-1].copy()


def test_one_wrong_kernel_is_named():
    dump, path = dump_runs(edited(wrong_depthwise), [PICTURE]), needs.ROOT / "demo" / "faulty_device.log"
    assert path.read_text().splitlines()[1:] == log_of(dump)
    run = diff(path, SAMPLE, "--json")
    result = json.loads(run.output)
    distances = abs(dump[RESULTS[1]].astype(int) - CLEAN[RESULTS[1]])
    assert run.exit_code == 1
    assert [result["first"][key] for key in ("index", "differing", "largest")] == [
        1,
        np.count_nonzero(distances),
        distances.max(),
    ]
    assert [layer["index"] for layer in result["layers"] if layer["own_differing"]] == [1]
    assert sum(layer["differing"] > 0 for layer in result["layers"]) > 5
    (explanation,) = result["explanations"]
    assert explanation["cause"] == "kernel" and "op 1 (DEPTHWISE_CONV_2D)" in explanation["text"]


def test_a_wrong_kernel_is_found_behind_another_arithmetic():
    dump = dump_runs(edited(wrong_depthwise), [PICTURE], arithmetic="tflm-single-rounding")
    arithmetic, kernel = midge.diff_dump(DEMO_MODEL, dump).explanations
    assert arithmetic.cause == "arithmetic" and kernel.text.startswith("One kernel is wrong")
    assert "op 1 (" in kernel.text


def test_a_sparse_dump_gives_the_ops_to_look_between():
    dump = dump_runs(edited(wrong_depthwise), [PICTURE])
    sparse = {index: dump[index] for index in (INPUT, RESULTS[0], RESULTS[3], RESULTS[-1])}
    (explanation,) = midge.diff_dump(DEMO_MODEL, sparse).explanations
    assert explanation.cause == "unknown" and "in ops 1 to 3:" in explanation.text


def cut_short(length, filler):
    values = np.resize(filler, PICTURE.size).astype(np.int8)
    values[:length] = PICTURE.ravel()[:length]
    return values.reshape(PICTURE.shape)


WRONG_INPUTS = {
    "offset": (PICTURE.astype(int) + 128).astype(np.uint8).view(np.int8),
    "truncated": (REALS / np.float32(INFO.quantization.scales[0]) - 128).astype(np.int8),
    "short": cut_short(PICTURE.size // 4, 0),
}


@pytest.mark.parametrize("cause", WRONG_INPUTS)
def test_a_wrong_input_is_named_whether_it_was_dumped_or_not(cause):
    dump = dump_runs(DEMO_MODEL, [WRONG_INPUTS[cause]])
    result = midge.diff_dump(DEMO_MODEL, dump, SAMPLE)
    assert causes(result) == [(cause, True)] and result.first.op == "input"
    late = {index: dump[index] for index in RESULTS[-3:]}
    assert causes(midge.diff_dump(DEMO_MODEL, late, REALS[0])) == [(cause, True)]


@pytest.mark.parametrize(
    ("fed", "cause", "words"),
    [
        (cut_short(300, [50, 70, 60]), ("short", True), "first 300 of its 576 bytes"),
        (WRONG_INPUTS["truncated"], ("truncated", False), "off by one step"),
        (PICTURE.transpose(0, 2, 1, 3), ("input", False), "Check the preprocessing"),
    ],
)
def test_a_dumped_input_is_compared_with_the_integers_that_were_meant(fed, cause, words):
    result = midge.diff_dump(DEMO_MODEL, dump_runs(DEMO_MODEL, [fed]), PICTURE)
    assert causes(result) == [cause] and words in result.explanations[0].text


def test_two_mistakes_at_once():
    dump = dump_runs(DEMO_MODEL, [WRONG_INPUTS["offset"]], arithmetic="tflm-single-rounding")
    del dump[INPUT]
    assert causes(midge.diff_dump(DEMO_MODEL, dump, SAMPLE)) == [("arithmetic", True), ("offset", True)]


def streaming_model():
    rng, b = np.random.default_rng(0), midge.GraphBuilder()
    x = b.input((1, 16), "int8", Quantization(0.05))
    total = b.op("ADD", [x, read(b, "memory", x)])
    assign(b, "memory", total)
    return b.build(layers.dense(b, rng, total, 8)), rng.integers(-15, 15, (5, 1, 16), np.int8)


@pytest.mark.parametrize(
    ("earlier", "resets", "cause", "words"),
    [
        ([0, 0], False, ("state", True), "already run 2 times on the same input"),
        ([0, 1, 2], False, ("state", True), "through these inputs once"),
        ([4, 3], False, ("state", False), "probably not reset"),
        ([], True, ("state", True), "resets the state before each run"),
    ],
)
def test_a_state_that_was_not_reset_is_named(earlier, resets, cause, words):
    model, samples = streaming_model()
    result = midge.diff_dump(model, dump_runs(model, samples[[*earlier, 0, 1, 2]], len(earlier), resets))
    assert causes(result) == [cause] and words in result.explanations[0].text
    assert (result.runs, result.run, result.first.op) == (3, int(resets), "READ_VARIABLE")


def test_state_lasts_through_the_runs_of_a_log(tmp_path):
    model, samples = streaming_model()
    outputs = midge.load(model).run_batch(samples, stream=True)
    pairs = (
        log_lines("input 0", x, 5) + log_lines("output 0", y) for x, y in zip(samples, outputs, strict=True)
    )
    (tmp_path / "log").write_text("\n".join(line for lines in pairs for line in lines))
    result = midge.diff_dump(model, tmp_path / "log")
    assert (result.equal, result.runs) == (True, 5)


def test_floats_may_differ_in_their_last_digits_only():
    dump = dump_runs(DEMO_FLOAT, [REALS])
    last = activations(DEMO_FLOAT)[-1]
    assert midge.diff_dump(DEMO_FLOAT, dump | {last: dump[last] * np.float32(1.00001)}).equal
    assert midge.diff_dump(DEMO_FLOAT, dump | {last: dump[last] * np.float32(1.001)}).first.op == "SOFTMAX"
    assert midge.diff_dump(DEMO_FLOAT, dump | {last: dump[last] * np.float32("nan")}).first.largest is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_as_a_serial_monitor_saves_it(tmp_path, encoding):
    lines = [f"12:00:01.5 -> \x1b[0;32mI (312) app: {line.upper()}\x1b[0m" for line in log_of(CLEAN)]
    text = "\r\n\r\n".join(["boot \xff", *lines[:40], "wifi up", *lines[40:], lines[0]])
    (tmp_path / "log.txt").write_text(text, encoding)
    result = diff(tmp_path / "log.txt")
    assert result.exit_code == 0 and "All 10 tensors equal" in result.output
    assert "ends in the middle of tensor 0" in result.output


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log", "\n".join(log_of(CLEAN)[1:]), "from line 1, tensor 0 has 544 bytes, but"),
        ("log", "midge tensor 999 00", "line 1 has tensor 999, which the model lacks"),
        ("log", "hello", "it has none of the model's inputs or results"),
        ("log", "midge output 0 00000000", "the dump lacks the input 'picture'"),
        ("log", "\n".join(log_lines("input 0", PICTURE)), "the dump has only inputs"),
        ("dump.npz", "hello", "not a whole .npz"),
        ("dump.npz", {"scores": np.zeros(4)}, "'scores' is float64[4], but"),
        ("absent", None, "cannot read the dump"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_dumps(tmp_path, name, content, message):
    if isinstance(content, dict):
        np.savez(tmp_path / name, **content)
    elif content:
        (tmp_path / name).write_text(content)
    result = diff(tmp_path / name)
    assert result.exit_code == 2 and message in result.output


def test_the_guides_c_prints_a_dump(tmp_path):
    (function,) = re.findall(r"```c\n(.*?)```", (needs.ROOT / "docs" / "diff.md").read_text(), re.DOTALL)
    midge.export_c(DEMO_MODEL, tmp_path)
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include <string.h>
        #include "model.h"
        {function}
        static uint64_t arena[MODEL_ARENA_BYTES / 8 + 1];
        static const int8_t picture[] = {{{", ".join(map(str, PICTURE.ravel()))}}};
        int main(void) {{
            model_init(arena);
            dump("input", 0, memcpy(model_input(arena, 0), picture, sizeof picture), sizeof picture);
            model_invoke(arena);
            dump("output", 0, model_output(arena, 0), MODEL_OUTPUT0_BYTES);
        }}""")
    call("gcc", *tmp_path.glob("*.c"), cwd=tmp_path)
    (tmp_path / "log").write_text(call(tmp_path / "a.out"))
    assert "All 2 tensors equal" in diff(tmp_path / "log", SAMPLE).output
