import json
import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge.cli import main
from tests.support import layers
from tests.support.devices import every_core, need_tools
from tests.support.exports import DEMO_MODEL, call, contents
from tests.support.harness import Case
from tests.support.networks import network_case

CIRCLE = DEMO_MODEL.parent / "inputs" / "circle.npy"


def export(*arguments, model=DEMO_MODEL):
    return CliRunner().invoke(main, ["export", str(model), *map(str, arguments)], catch_exceptions=False)


def test_it_writes_a_header_and_c_files_that_are_the_whole_build(tmp_path):
    result = export("--target", "RP2040", "--name", "shapes", "-o", tmp_path, "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["target"], document["verification"]) == (0, "cortex-m0", None)
    assert sorted(document["files"]) == sorted(map(str, tmp_path.iterdir()))
    assert f"#define SHAPES_ARENA_BYTES {document['arena_bytes']}\n" in (tmp_path / "shapes.h").read_text()
    call(
        "gcc",
        "-DSHAPES_PORTABLE",
        "-shared",
        "-fPIC",
        "-Wl,--no-undefined",
        *tmp_path.glob("*.c"),
        "-o",
        tmp_path / "all.so",
    )


def test_the_output_is_the_same_in_every_process(tmp_path):
    (tmp_path / "net.tflite").write_bytes(network_case(5).model())
    for seed in "12":
        arguments = [
            "export",
            tmp_path / "net.tflite",
            "--self-test",
            "--package",
            "zephyr",
            "-o",
            tmp_path / seed,
        ]
        call(sys.executable, "-m", "midge", *arguments, env=os.environ | {"PYTHONHASHSEED": seed})
    assert contents(tmp_path / "1") == contents(tmp_path / "2") != {}


def test_importing_midge_does_without_what_only_export_needs():
    modules = call(sys.executable, "-c", "import midge, sys; print(*sys.modules)").split()
    assert not {"jinja2", "elftools", "rich", "click"} & set(modules)


@every_core
def test_verify_passes_with_every_option_on(core, tmp_path):
    options = (
        "--keep-input --self-test --weights-section .model_data --code-section .fast_code --verify --json"
    )
    result = export("--target", need_tools(core), "-o", tmp_path, *options.split())
    found = json.loads(result.stdout)["verification"]
    assert (result.exit_code, found["failure"], found["self_test"], found["runs"]) == (0, None, True, 4)
    assert min(found["stack_bytes"], found["code_bytes"], found["constant_bytes"]) > 50
    assert (tmp_path / "model.c").exists()


def test_verify_takes_input_files(tmp_path):
    need_tools("c99")
    result = export("-o", tmp_path, "--verify", "--input", CIRCLE, "--input", CIRCLE)
    assert result.exit_code == 0
    assert "2 runs equal the desktop's" in result.stdout


def test_a_signature_and_an_input_shape_reach_the_header(tmp_path):
    need_tools("c99")
    name = midge.load(DEMO_MODEL, engine="reference").inputs[0].name
    shape = midge.load(DEMO_MODEL, engine="reference").inputs[0].shape[1:]
    options = ["--signature", "serving_default", "--input-shape", f"{name}=2,{','.join(map(str, shape))}"]
    assert export("-o", tmp_path, "--verify", *options).exit_code == 0
    assert "#define MODEL_OUTPUT0_SHAPE {2, 4}" in (tmp_path / "model.h").read_text()


@pytest.fixture
def with_vendor(tmp_path):
    """Exports a model whose middle layer is the user's C, which is wrong by ERROR at one index."""

    def build(b, rng):
        x = layers.dense(b, rng, layers.feed(b, rng, (1, 8)), 6)
        return [x, b.op("ADD", [b.op("MUL", [b.input((6,), "int32"), 3]), 5])]

    files = {
        "net.tflite": Case("vendor", build).model(),
        "include/triple.h": b"#include <stdint.h>\nvoid triple(const int32_t *in, int32_t *out);\n",
        "triple.c": b"""#include "triple.h"
            void triple(const int32_t *in, int32_t *out) {
                for (int i = 0; i < 6; i++) out[i] = 3 * in[i] + (i == 4 ? ERROR : 0);
            }""",
        "kernels.py": b"import midge\n"
        b"KERNELS = [midge.VendorKernel('MUL', lambda _: 'triple(input0, output0);', "
        b"headers=['triple.h'])]\n",
    }
    (tmp_path / "include").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    options = [
        "--vendor",
        tmp_path / "kernels.py",
        "-I",
        tmp_path / "include",
        "-o",
        tmp_path / "out",
        "--verify",
    ]
    return lambda *more: export(*options, *more, model=tmp_path / "net.tflite")


@pytest.mark.parametrize("target", ["c99", pytest.param("cortex-m4", marks=pytest.mark.emulated)])
def test_verify_names_the_output_and_the_layer_that_differ(tmp_path, with_vendor, target):
    options = ["--target", need_tools(target), "--source", tmp_path / "triple.c"]
    assert with_vendor(*options, "-DERROR=0").exit_code == 0
    before = contents(tmp_path / "out")

    result = with_vendor(*options, "-DERROR=1", "--self-test", "--json")
    document = json.loads(result.stdout)
    found = document["verification"]
    assert (result.exit_code, document["files"]) == (1, [])
    assert (found["run"], found["output"], found["layer"], found["self_test"]) == (0, 1, 1, False)
    assert "1 of 6 values, first at index 4" in result.stderr
    assert "The first layer that differs is op 1 (MUL)" in result.stderr
    assert contents(tmp_path / "out") == before


def test_a_failed_self_test_fails_verify_though_the_outputs_agree(tmp_path, with_vendor):
    need_tools("c99")
    np.save(tmp_path / "x.npy", np.zeros((1, 8), np.int8))
    np.save(tmp_path / "y.npy", np.zeros(6, np.int32))
    inputs = ["--input", tmp_path / "x.npy", "--input", tmp_path / "y.npy"]
    result = with_vendor("--source", tmp_path / "triple.c", "-DERROR=in[i]", "--self-test", *inputs)
    assert result.exit_code == 1
    assert "the self-test failed at op 1 (MUL)" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_crash_fails_verify(tmp_path, with_vendor):
    need_tools("c99")
    result = with_vendor("--source", tmp_path / "triple.c", "-DERROR=(__builtin_trap(), 0)")
    assert (result.exit_code, "crashed" in result.stderr) == (1, True)


def test_missing_vendor_code_is_bad_input(with_vendor):
    need_tools("c99")
    result = with_vendor()
    assert result.exit_code == 2
    assert "Give the sources" in result.stderr
    assert "undefined reference to `triple'" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            (["--name", name], repr(name))
            for name in ("", "9lives", "my-model", "../up", "int", "é", "stdint")
        ),
        (["--name", "n" * 300], "cannot write"),
        (["--target", "z80"], "no target 'z80'"),
        (["--package", "rpm"], "no package format 'rpm'"),
        (["--package", "arduino", "--name", "_x"], "cannot be named '_x'"),
        (["--weights-section", 'a"))) oops'], "linker section"),
        (["--vendor", "acme"], "acme"),
        (["--arithmetic", "new"], "'new'"),
        (["--signature", "other"], "'other'"),
        (["--input-shape", "1,2,3"], "not an input's name and a shape"),
        (["--input-shape", "nothing=1,2"], "'nothing'"),
        (["--input", CIRCLE], "Add --verify"),
        (["--verify", "--input", "missing.npy"], "missing.npy"),
        (["--verify", "--input", DEMO_MODEL], "bytes"),
        (["--verify", "--source", "missing.c"], "missing.c"),
        (["--verify", "-I", "missing"], "no such include folder"),
        (["--verify", "-D", "1=2"], "not a define"),
        (["--verify", "--timeout", "nan"], "timeout"),
    ],
)
def test_bad_input_is_refused_by_name_and_nothing_is_written(tmp_path, options, message):
    if "--verify" in options:
        need_tools("c99")
    result = export("-o", tmp_path / "out", *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert contents(tmp_path) == {}


def test_an_op_that_cannot_be_exported_is_named(tmp_path):
    b = midge.GraphBuilder()
    (tmp_path / "net.tflite").write_bytes(b.build(b.op("CUSTOM:Mystery", [b.input((3,))], shape=(3,))))
    result = export("-o", tmp_path / "out", model=tmp_path / "net.tflite")
    assert (result.exit_code, "Mystery" in result.stderr, (tmp_path / "out").exists()) == (2, True, False)


def test_a_missing_tool_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = export("-o", tmp_path / "out", "--target", "cortex-m4", "--verify")
    assert (result.exit_code, contents(tmp_path)) == (2, {})
    assert "sudo apt-get install gcc-arm-none-eabi qemu-system-arm" in result.stderr


def test_the_users_file_is_not_overwritten(tmp_path):
    (tmp_path / "model.c").write_text("mine")
    result = export("-o", tmp_path)
    assert (result.exit_code, contents(tmp_path)) == (2, {"model.c": b"mine"})
