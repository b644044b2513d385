"""The models of cycles, on code whose cost is known."""

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge.cli import main
from midge.export.emulation import Emulator
from midge.export.emulation.cycles.block_log import BEGINS, ENDS, jumps_of_visits
from midge.export.emulation.cycles.cortex_m4 import timed_cycles
from midge.export.generate import generate
from tests.support import needs
from tests.support.devices import need_tools
from tests.support.engines import prepared
from tests.support.exports import DEMO_MODEL


def logged(*runs):
    """QEMU's log of blocks, each given by its address and, the first time, its 2-byte instructions."""
    for function, address, *listing in [(BEGINS, 0, "bx lr"), *runs, (ENDS, 2, "bx lr")]:
        for place, instruction in enumerate(listing):
            yield f"0x{address + 2 * place:08x}:  0000       {instruction}\n"
        yield f"Trace 0: 0x7f00 [00000000/{address:08x}/00000000/00000000] {function}\n"


def timed(*runs):
    return list(map(timed_cycles, jumps_of_visits(logged(*runs))))


@pytest.mark.parametrize(
    ("listing", "cycles"),
    [
        (["smlad r0, r1, r2, r0", "adds r0, #1"], 2),
        (["ldr r0, [r1]", "ldr r2, [r1, #4]", "ldr r3, [r1, #8]"], 4),
        (["ldr r0, [r1]", "ldr r2, [r0]"], 4),
        (["ldm r0!, {r1, r2, r3, r4}"], 5),
        (["str r0, [r1, #4]", "str r0, [r1, r2]"], 3),
        (["str r0, [r1, #0x1c]", "str r0, [r1], #0xc"], 2),
        (["ldrd r0, r1, [r2]", "sdiv r0, r0, r1"], 10),
    ],
)
def test_cycles_follow_arms_timings(listing, cycles):
    jump_to_the_hook = 2
    assert timed(("f", 64, *listing)) == [cycles + jump_to_the_hook]


def test_only_a_taken_branch_refills_the_pipeline():
    loop = [("f", 64, "subs r0, #1", "bne #0x40"), ("f", 64), ("f", 64), ("f", 68, "b #2")]
    assert timed(*loop) == [3 * 2 + 2 * 2 + 1 + 2]


def assembly(*lines, operand=""):
    text = "\\n".join(lines)
    return f'__asm__ volatile("{text}" :: {operand} : "r4", "r5");'


def cost_of_a_turn(target, turn, measure, before=""):
    """Of a loop in C, which runs as often as the input says."""
    b = midge.GraphBuilder()
    x = b.input((1,), "int32")
    code = f"(void)output0; {before} for (int32_t i = input0[0]; i; i--) {{ {turn} }}"
    kernel = midge.VendorKernel("ADD", lambda op: code)
    export = generate(prepared(b.build(b.op("ADD", [x, x]))), target=need_tools(target), vendor=[kernel])
    with Emulator.of(export) as emulator:
        (few,), (many,) = (measure(emulator, [np.array([turns], np.int32)]) for turns in (100, 300))
    return (many - few) / 200


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("target", "lines", "cycles"),
    [
        ("cortex-m7", "smlad r4, r6, r6, r4; smlad r5, r6, r6, r5", 2),  # one multiplier
        ("cortex-m7", "smlad r4, r6, r6, r4; eor r5, r5, r6", 1),  # a pair
        ("cortex-m55", "vmul.i32 q0, q2, q2; vmul.i32 q1, q2, q2", 4),  # two beats a cycle
        ("cortex-m55", "vmul.i32 q0, q2, q2; vldrw.32 q1, [sp]", 2),  # which overlap
        ("cortex-m55", "vctp.8 r6; vmul.i32 q0, q2, q2", 2),  # QEMU ends a block at VCTP
    ],
)
def test_llvm_mca_sees_what_overlaps(target, lines, cycles):
    needs.program("llvm-mca-22")
    turn = assembly(*lines.split(";") * 30)
    assert cost_of_a_turn(target, turn, Emulator.estimate_cycles) / 30 == pytest.approx(cycles, rel=0.15)


@pytest.mark.emulated
@pytest.mark.parametrize(("lines", "misses"), [(8, 0), (9, 9)])
def test_the_flash_caches_eight_lines_of_data(lines, misses):
    table = "static const int32_t words[64] __attribute__((aligned(16))) = {1};"
    turn = assembly(*(f"ldr r4, [%0, #{4 * word}]" for word in range(4 * lines)), operand='"r"(words)')
    assert cost_of_a_turn("cortex-m4", turn, Emulator.count_flash_misses, table) == misses


@pytest.mark.emulated
@pytest.mark.parametrize(("lines", "misses"), [(60, 0), (70, 70)])
def test_the_flash_caches_sixty_four_lines_of_code(lines, misses):
    turn = assembly(*["nop.w"] * 4 * lines)
    assert cost_of_a_turn("cortex-m4", turn, Emulator.count_flash_misses) == pytest.approx(misses, rel=0.03)


@pytest.mark.emulated
def test_wait_states_add_to_each_layers_cycles():
    plain, slow = (midge.profile(DEMO_MODEL, target=need_tools("cortex-m4"), wait_states=n) for n in (0, 5))
    assert "no wait states" in plain.cycle_model and "5 flash wait states" in slow.cycle_model
    for before, after in zip(plain.layers, slow.layers, strict=True):
        waited = after.estimated_cycles - before.estimated_cycles
        assert waited % 5 == 0 and bool(waited) == bool(before.kernels)


@pytest.mark.emulated
def test_the_command_labels_its_model_or_names_the_missing_tool(monkeypatch):
    needs.program("llvm-mca-22")
    command = ["profile", str(DEMO_MODEL), "--target", need_tools("cortex-m85")]
    assert "from a model, not from a chip: llvm-mca" in CliRunner().invoke(main, command).stdout
    monkeypatch.setattr("midge.export.emulation.cycles.llvm_mca.OLDEST_VERSION", 99)
    result = CliRunner().invoke(main, command)
    assert (
        result.exit_code == 0 and "est. cycles" not in result.stdout and "install llvm-mca" in result.stdout
    )
