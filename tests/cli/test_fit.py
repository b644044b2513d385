"""`check` and `export` give one verdict on whether a model fits, and it holds."""

import json
import os
import re
import shutil

import pytest
from click.testing import CliRunner

import midge
from midge.cli import main
from midge.export.emulation import BOARDS
from midge.export.emulation.toolchain import HARNESS
from tests.support import needs
from tests.support.devices import every_core, need_tools
from tests.support.exports import DEMO_MODEL, call

FRONT_END = (
    "models/tflm/audio_preprocessor_float.tflite"  # floats, for which most cores need the compiler's routines
)


def command(name, model, *arguments):
    return CliRunner().invoke(main, [name, str(model), *map(str, arguments)], catch_exceptions=False)


def check(*arguments):
    return command("check", DEMO_MODEL, *arguments)


@pytest.mark.parametrize(
    ("model", "ram"),
    [
        *((lambda: DEMO_MODEL, ram) for ram in (2000, 4000, "8K")),
        (lambda: needs.headline("ad01_int8"), "1K"),
        (lambda: needs.corpus("converted/unet_i8.tflite"), 13_000),
    ],
)
def test_check_and_export_agree(model, ram, tmp_path):
    options = ["--target", "cortex-m4", "--ram", ram, "--json"]
    checked = command("check", model(), "--estimate", *options)
    exported = command("export", model(), "-o", tmp_path, *options)
    assert checked.exit_code == exported.exit_code
    needed = json.loads(checked.stdout)["ram_bytes"]
    if exported.exit_code:
        assert f"{needed:,} bytes" in exported.output
    else:
        header = (tmp_path / "model.h").read_text()
        assert sum(map(int, re.findall(r"define MODEL_(?:ARENA|STACK)_BYTES (\d+)", header))) == needed


def test_one_byte_of_ram_decides(tmp_path):
    least = midge.check(DEMO_MODEL, ram=0, measure=False).ram_bytes
    within, over = (check("--estimate", "--ram", budget) for budget in (least, least - 1))
    assert (within.exit_code, over.exit_code) == (0, 1)
    assert "It fits" in within.output and "needs 1 bytes more RAM" in over.output
    midge.export_c(DEMO_MODEL, tmp_path, target="cortex-m4", ram=least)
    with pytest.raises(midge.BudgetError):
        midge.export_c(DEMO_MODEL, tmp_path, target="cortex-m4", ram=least - 1)


def test_one_byte_of_measured_flash_decides():
    size = midge.check(DEMO_MODEL, target=need_tools("cortex-m4")).flash_bytes
    within, over = (check("--flash", budget) for budget in (size, size - 1))
    assert (within.exit_code, over.exit_code) == (0, 1) and "needs 1 bytes more flash" in over.output


def test_an_estimate_fits_only_with_its_error():
    result = midge.check(DEMO_MODEL, measure=False)
    most, least = (result.flash_bytes + sign * result.flash_error_bytes for sign in (1, -1))
    for budget, status, words in [(most, 0, "It fits"), (most - 1, 1, "may not"), (least - 1, 1, "does not")]:
        verdict = check("--estimate", "--flash", budget)
        assert verdict.exit_code == status and words in verdict.output


def test_without_a_compiler_the_figures_are_marked_as_estimates(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    output = check().output
    assert re.search(r"code +~[0-9,]+ +estimated", output) and "arm-none-eabi-gcc" in output
    assert "measured" not in output


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for a compiler is a shell script")
def test_a_compiler_that_fails_is_not_called_missing(monkeypatch, tmp_path):
    (compiler := tmp_path / "arm-none-eabi-gcc").write_text("#!/bin/sh\necho 'cc1: no licence' >&2\nexit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    model, options = needs.corpus(FRONT_END), ["--target", "cortex-m0", "--flash", "9K"]
    result = command("check", model, *options)
    assert result.exit_code == 2 and "cc1: no licence" in result.output and "PATH" not in result.output
    assert command("check", model, *options, "--estimate").exit_code == 1


def test_without_qemu_the_flash_is_still_measured(monkeypatch):
    run = midge.check(DEMO_MODEL, target=need_tools("cortex-m4"))
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name.startswith("qemu") else which(name))
    built = midge.check(DEMO_MODEL)
    assert (run.stack_method, built.stack_method, built.measured_stack_bytes) == ("run", "estimated", None)
    assert (built.flash_method, built.flash_bytes) == ("linked", run.flash_bytes)
    assert run.measured_stack_bytes <= run.stack_bytes == built.stack_bytes


def test_a_model_too_large_for_the_emulated_board_is_still_measured():
    b = midge.GraphBuilder()
    model = b.build(b.op("ADD", [b.input((2 << 20,)), [1.0]]))
    result = midge.check(model, target=need_tools("cortex-m4"), ram="1M")
    assert (result.fits, result.flash_method, result.measured_stack_bytes) == (False, "linked", None)


@every_core
def test_measured_bytes_equal_an_image_linked_from_the_export(core, tmp_path):
    """With the toolchain's own linker script, and read by its own `size`."""
    board = BOARDS[need_tools(core)]
    verified = midge.export_c(DEMO_MODEL, tmp_path, target=core, verify=True).verification
    flags = "-std=c99 -O2 -ffunction-sections -fdata-sections -ffreestanding -fbuiltin -nostdlib"
    roots = "-Wl,--gc-sections,--entry=model_invoke,-umodel_init,-umodel_input,-umodel_output"
    place = f"-Wl,-Ttext={board.machine.flash.start:#x}"  # RISC-V has shorter code for low addresses
    options = [*board.flags_under(()), *flags.split(), "-idirafter", HARNESS / "libc"]
    runtime = [HARNESS / name for name in board.runtime]
    call(board.compiler.program, *options, "-fno-tree-loop-distribute-patterns", "-c", *runtime, cwd=tmp_path)
    sources = [*sorted(tmp_path.glob("*.c")), *(path.with_suffix(".o").name for path in runtime)]
    call(board.compiler.program, *options, roots, place, *sources, "-lgcc", "-o", "image", cwd=tmp_path)
    listing = call(board.compiler.program.replace("gcc", "size"), "-A", tmp_path / "image")
    sections = {name: int(size) for name, size in re.findall(r"^\.(\w+) +(\d+)", listing, re.MULTILINE)}
    result = midge.check(DEMO_MODEL, target=core)
    assert result.code_bytes == sections["text"]
    assert result.constant_bytes == sections["rodata"] + sections.get("sdata", 0)
    assert result.measured_stack_bytes == verified.stack_bytes


@every_core
@pytest.mark.parametrize("name", ["models/mlperf-tiny/kws_ref_model.tflite", FRONT_END])
def test_the_estimate_is_within_its_error_of_the_measurement(core, name):
    model = needs.corpus(name)
    measured = midge.check(model, target=need_tools(core))
    estimated = midge.check(model, target=core, measure=False)
    assert abs(estimated.flash_bytes - measured.flash_bytes) <= estimated.flash_error_bytes
    assert estimated.flash_error_bytes < measured.code_bytes
    assert measured.measured_stack_bytes <= measured.stack_bytes
