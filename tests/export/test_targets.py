"""A sample for the targets that `every_core` leaves out. `python -m fuzz.builds` takes them all."""

import pytest

import midge
from midge.export.emulation import BOARDS, Build, Emulator
from midge.export.generate import generate
from midge.targets import DEVICES, device_target
from tests.support import builds, layers, needs
from tests.support.devices import OTHER_CORES, VECTOR_CORE, need_tools
from tests.support.engines import prepared, reference
from tests.support.exports import DEMO_MODEL
from tests.support.harness import Case, assert_same_runs

emulated = pytest.mark.emulated


def test_each_target_has_a_board():
    assert list(DEVICES) == list(BOARDS)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, "tiled") for name in ("cortex-m3", "Cortex-M33+nodsp", "rp2350-riscv", "ESP32P4")),
        *((name, "dsp") for name in ("cortex-m7", "cortex-m33", "rp2350")),
        *((name, "helium") for name in ("cortex-m52", "cortex-m85")),
        ("rvv", "rvv"),
    ],
)
def test_a_chip_gets_the_kernels_of_its_core(name, family):
    assert device_target(name).kernel_families[0].name == family


@emulated
@pytest.mark.parametrize("core", OTHER_CORES)
def test_a_release_build_is_exact_and_its_size_is_foreseen(core):
    if not DEVICES[core].variant_of:
        for name in builds.CASES:
            builds.check(name, core, Build())
    measured = midge.check(DEMO_MODEL, target=need_tools(core))
    estimated = midge.check(DEMO_MODEL, target=core, measure=False)
    assert abs(estimated.flash_bytes - measured.flash_bytes) <= estimated.flash_error_bytes
    assert measured.measured_stack_bytes <= measured.stack_bytes


@emulated
@pytest.mark.parametrize(
    ("target", "compiler", "level", "group"),
    [
        ("cortex-m3", "gcc", "-O0", "instrumented"),
        ("cortex-m3", "clang", "-Os", "aligned"),
        ("cortex-m7", "clang", "-O2", "warnings"),
        (VECTOR_CORE, "gcc", "-Os", "lto"),
        (VECTOR_CORE, "clang", "-O0", "instrumented"),
        (VECTOR_CORE, builds.NEWEST_CLANG, "-O3", "c++"),
    ],
)
def test_their_assembly_under_other_builds(target, compiler, level, group):
    builds.check("integer", target, builds.build_of(target, compiler, level, group, shift=2))


@emulated
@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [
        ("rp2350", "gcc", "-mcpu=cortex-m33 -march=armv8-m.main+fp+dsp -mfloat-abi=softfp"),
        ("rp2350-riscv", "gcc", "-march=rv32imac_zicsr_zifencei_zba_zbb_zbs -mabi=ilp32"),
        ("esp32p4", "gcc", "-march=rv32imafc_zicsr_zifencei -mabi=ilp32f"),
        ("cortex-m33+nodsp", "gcc", "-mcpu=cortex-m33+nodsp -mfloat-abi=hard"),
        ("cortex-m52", builds.NEWEST_CLANG, "-mcpu=cortex-m52 -mfloat-abi=hard"),
        ("rvv", "clang", "-march=rv32imafdcv -mabi=ilp32d"),
    ],
)
def test_a_chip_verifies_under_its_own_flags(target, compiler, flags, tmp_path):
    cc = None if compiler == "gcc" else needs.program(compiler)
    need_tools(device_target(target).name)
    midge.export_c(DEMO_MODEL, tmp_path, target=target, verify=True, cc=cc, cflags=f"-O2 {flags}")


@emulated
@pytest.mark.parametrize(
    ("target", "flags", "remedy"),
    [
        ("cortex-m3", "-mcpu=cortex-m0", "export for cortex-m0"),
        ("rvv", "-march=rv32imc -mabi=ilp32", "zve32x"),
    ],
)
def test_a_build_without_their_instructions_stops(target, flags, remedy, tmp_path):
    need_tools(device_target(target).name)
    with pytest.raises(midge.InputError, match=f"#error .*{remedy}"):
        midge.export_c(DEMO_MODEL, tmp_path, target=target, verify=True, cflags=flags)


def with_vectors(bits, compiler="clang"):
    flags = ("-O2", f"-march=rv32imc_zve32x_zvl{bits}b", "-mabi=ilp32")
    return Build(flags, (needs.program(compiler),))


@emulated
@pytest.mark.parametrize("bits", [128, 256, 1024])
def test_vectors_of_each_length_are_exact(bits):
    builds.check("integer", VECTOR_CORE, with_vectors(bits))


@emulated
def test_longer_vectors_take_fewer_instructions():
    """Which shows that the emulator has the length that the flags name."""
    case = Case("wide", lambda b, rng: [layers.dense(b, rng, layers.feed(b, rng, (7, 90)), 125)])
    export, (inputs, *_) = (
        generate(prepared(case.model()), target=need_tools(VECTOR_CORE)),
        case.runs(case.model()),
    )
    counts = []
    for bits in (128, 512):
        with Emulator.of(export, build=with_vectors(bits)) as emulator:
            assert_same_runs(emulator.run([inputs]).outputs, reference(case.model(), [inputs]))
            counts += emulator.count_instructions(inputs)
    assert counts[0] > 3 * counts[1]
