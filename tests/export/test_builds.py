"""Under any compiler, flags and link order, an export gives the same bits, or its build stops by name."""

import re
import subprocess

import numpy as np
import pytest

import midge
from midge.export.emulation import Build, Emulator
from midge.export.generate import generate
from tests.support import builds, needs
from tests.support.devices import CORES, VECTOR_CORE, need_tools
from tests.support.engines import prepared, reference
from tests.support.exports import DEMO_MODEL, call, run_firmware
from tests.support.harness import assert_same_runs, sample_inputs

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize(
    ("target", "build"),
    [(target, build) for target in ("c99", *CORES) for build in builds.covering_builds(target)],
    ids=str,
)
def test_a_covering_sample_of_the_matrix(target, build):
    for name in builds.CASES:
        builds.check(name, target, build)


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m4", "rv32imc", VECTOR_CORE])
def test_the_matrix_reaches_every_tuned_kernel(target):
    exports = [builds.exported(name, target)[0] for name in builds.CASES]
    chosen = {choice.name for export in exports for choice in export.compiled.choices.values()}
    family = exports[0].compiled.target.kernel_families[0]
    assert {
        f"{family.name}.{each.__name__}" for form in family.candidates.values() for each in form
    } <= chosen


def test_floats_at_the_smallest_level_on_thumb_1():
    """gcc's -fipa-ra is unsound there, and a `#pragma GCC optimize` turns it on."""
    builds.check_exact("float", "cortex-m0", Build(("-Os",)))


@pytest.mark.parametrize("level", ["-O0 -ffunction-sections", "-Og", "-O1", "-Os"])
@pytest.mark.parametrize("first", ["", "void board_init(void) {}"], ids=["alone", "after a function"])
def test_the_walk_through_sees_a_circle(tmp_path, level, first):
    midge.export_c(DEMO_MODEL, tmp_path, target=need_tools("cortex-m4"), name="shapes")
    (tmp_path / "board.c").write_text(first)
    sources = [*sorted(tmp_path.glob("*.c")), *(needs.ROOT / "demo" / "firmware").glob("*.c")]
    flags = f"-mcpu=cortex-m4 {level} --specs=rdimon.specs -Wl,--section-start=.vectors=0 -I. -o demo.elf"
    call("arm-none-eabi-gcc", *flags.split(), *sources, cwd=tmp_path)
    machine = "-M mps2-an386 -display none -nic none -semihosting -kernel demo.elf"
    assert "circle (0.98)" in call("qemu-system-arm", *machine.split(), cwd=tmp_path)


def run(model, target, flags, *compiler, **options):
    model = model.read_bytes()
    runs = sample_inputs(model, np.random.default_rng(0))[:2]
    export = generate(prepared(model), target=need_tools(target), **options)
    with Emulator.of(
        export, build=Build(tuple(flags.split()), tuple(map(needs.program, compiler)), 2)
    ) as emulator:
        assert_same_runs(emulator.run(runs).outputs, reference(model, runs), exact=True)


@pytest.mark.parametrize(
    ("name", "target", "flags"),
    [
        *((name, "cortex-m4", "-O0 -ffunction-sections") for name in needs.HEADLINE_MODELS[:3]),
        *(
            ("kws_ref_model", core, "-O2 -fstack-protector-all")
            for core in ("cortex-m0", "cortex-m4", "cortex-m55")
        ),
        ("kws_ref_model", "cortex-m4", "-Os -DKERNEL -finstrument-functions"),
        ("kws_ref_model", "cortex-m0", "-O1 -Wcast-align=strict --coverage"),
        ("kws_ref_model", "cortex-m4", "-Ofast -mcpu=cortex-m33"),
        ("kws_ref_model", "cortex-m4", "-O2 -mcpu=cortex-m33+nodsp -DMODEL_PORTABLE"),
        ("kws_ref_model", "cortex-m55", "-O2 -mcpu=cortex-m55 -DMODEL_WITHOUT_HELIUM"),
        ("kws_ref_model_float32", "cortex-m4", "-Ofast -fno-fast-math"),
    ],
)
def test_real_models_under_real_flags(name, target, flags):
    run(needs.headline(name), target, flags)


@pytest.mark.parametrize(
    ("name", "target", "flags", "remedy"),
    [
        ("kws_ref_model", "cortex-m55", "-O2 -mcpu=cortex-m55", "-mfloat-abi=hard"),
        ("kws_ref_model", "cortex-m33", "-O2 -mcpu=cortex-m33+nodsp", r"without \+nodsp"),
        ("kws_ref_model", "cortex-m4", "-O2 -mcpu=cortex-m0", "export for cortex-m3, .* or cortex-m0"),
        ("kws_ref_model_float32", "cortex-m4", "-O2 -mcpu=cortex-m4", "-mfloat-abi=hard"),
        ("kws_ref_model_float32", "cortex-m4", "-Ofast", "-fno-fast-math"),
        ("kws_ref_model_float32", "rv32imc", "-O2 -ffinite-math-only", "-fno-fast-math"),
    ],
)
def test_a_build_that_would_be_slow_or_wrong_stops_and_names_the_remedy(
    tmp_path, name, target, flags, remedy
):
    need_tools("cortex-m4"), need_tools("rv32imc")
    with pytest.raises(midge.InputError, match=f"#error .*{remedy}"):
        midge.export_c(needs.headline(name), tmp_path, target=target, verify=True, cflags=flags)


@pytest.mark.parametrize("compiler", ["gcc", "clang", builds.NEWEST_CLANG])
@pytest.mark.parametrize(
    "flag", ["-funsafe-math-optimizations", "-freciprocal-math", "-fno-signed-zeros", "-ffp-contract=fast"]
)
def test_no_part_of_fast_maths_changes_a_float(compiler, flag):
    build = Build(("-O2", flag), () if compiler == "gcc" else (compiler,))
    try:
        builds.check_exact("float", "cortex-m4", build)
    except midge.InputError as error:
        assert "Add -fno-fast-math" in str(error)


def test_kernels_in_a_section_of_their_own_take_their_assembly_along(tmp_path):
    midge.export_c(DEMO_MODEL, tmp_path, target=need_tools("cortex-m4"), code_section=".fast")
    call("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-O2", "-c", "model.c", cwd=tmp_path)
    symbols = call("arm-none-eabi-objdump", "-t", tmp_path / "model.o")
    assert set(re.findall(r"F (\S+)\t\w+ \.hidden", symbols)) == {".fast"}


def test_a_core_with_a_16_bit_int_stops(tmp_path):
    midge.export_c(DEMO_MODEL, tmp_path)
    command = [needs.program("clang"), "--target=avr", "-mmcu=atmega1284p", "-ffreestanding", "-fsyntax-only"]
    result = subprocess.run([*command, tmp_path / "model.c"], capture_output=True, text=True)
    assert result.returncode and "needs an int of 32 bits" in result.stderr


@pytest.mark.parametrize("target", ["c99", "cortex-m4"])
@pytest.mark.parametrize("compiler", [(), ("clang",)], ids=["gcc", "clang"])
def test_fast_maths_leaves_the_quantize_helper_alone(tmp_path, target, compiler):
    path = needs.headline("vww_96_int8")
    b = midge.GraphBuilder()
    info = midge.load(path, engine="reference").inputs[0]
    x = b.input((1,), "int8", info.quantization)
    midge.export_c(b.build(b.op("RESHAPE", [x, [1, 1]], shape=(1, 1))), tmp_path, target=target)
    (reals := np.arange(511, dtype=np.float32) / np.float32(510)).tofile(tmp_path / "in")
    main = """
        #include "board.h"
        #include "model.h"
        static float reals[511];
        static model_input0_t steps[511];
        int main(void) {
            midge_read(midge_open("in", 0), reals, sizeof reals);
            for (int i = 0; i < 511; i++) steps[i] = model_quantize_input0(reals[i]);
            midge_write(midge_open("out", 1), steps, sizeof steps);
            return 0;
        }"""
    build = Build(("-O3", "-ffast-math"), tuple(map(needs.program, compiler)))
    assert run_firmware(target, tmp_path, main, build=build) == info.quantize(reals).tobytes()


def test_verify_builds_several_ways_or_the_users_way(tmp_path):
    def built(**options):
        result = midge.export_c(DEMO_MODEL, tmp_path, target=need_tools("cortex-m4"), verify=True, **options)
        return result.verification.builds

    assert built() == ("-O2", "-Os, linked 2 bytes later", "-O0, linked 6 bytes later")
    needs.program("clang")
    assert built(cc="clang", cflags="-Oz -fshort-enums")[0] == "clang -Oz -fshort-enums"
    with pytest.raises(midge.InputError, match="cannot find the compiler no-such-cc"):
        built(cc="no-such-cc")
    with pytest.raises(midge.InputError, match="-fno-such-flag"):
        built(cflags="-fno-such-flag")
