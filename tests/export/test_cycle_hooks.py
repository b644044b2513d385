"""The hooks around each layer, and the ready clocks for them."""

import re

import numpy as np
import pytest

import midge
from midge.export.emulation import BOARDS
from midge.targets import device_target
from tests.support import layers
from tests.support.devices import every_core, every_target, need_tools
from tests.support.exports import DEMO_MODEL, call, run_firmware


def assembly(target, source):
    board = BOARDS[need_tools(target)]
    flags = [*board.flags.split(), "-ffreestanding", "-O2", "-S", "-o", "-"]
    return call(board.compiler.program, *flags, source)


@every_target
def test_hooks_cost_nothing_when_off(tmp_path, target):
    midge.export_c(DEMO_MODEL, tmp_path, target=target)
    source = tmp_path / "model.c"
    with_hooks = assembly(target, source)
    text, count = re.subn(r"(?m)^ +MODEL_LAYER_(BEGIN|END)\(\d+\);$", "", source.read_text())
    source.write_text(text)
    assert count >= 6
    assert assembly(target, source) == with_hooks


COUNTING_MAIN = """
    #include "board.h"
    #include "model_cycles.h"
    uint32_t model_cycles[MODEL_LAYER_COUNT];
    static uint8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));
    int main(void) {
        /* set-up */
        model_cycles_start();
        const int status = model_init(arena) | model_invoke(arena) | model_invoke(arena);
        midge_write(midge_open("out", 1), model_cycles, sizeof model_cycles);
        return status;
    }"""


def cycles(core, folder, shift, *defines, main=COUNTING_MAIN):
    midge.export_c(DEMO_MODEL, folder, target=core)
    defines = ['MODEL_HOOKS="model_cycles.h"', *defines]
    return np.frombuffer(run_firmware(device_target(core).name, folder, main, defines, shift), np.uint32)


@every_core
def test_the_ready_clock_follows_the_instruction_counts(core, tmp_path):
    counted = cycles(core, tmp_path, 5)
    if core in ("cortex-m4", "cortex-m55"):  # QEMU has no DWT, so its counter stands still
        assert not counted.any()
        counted = cycles(core, tmp_path, 5, "MODEL_CLOCK()=({ uint32_t midge_clock(void); midge_clock(); })")
    instructions = np.array([layer.instructions for layer in midge.profile(DEMO_MODEL, target=core).layers])
    np.testing.assert_allclose(counted / counted.sum(), instructions / instructions.sum(), atol=0.02)


@pytest.mark.emulated
@pytest.mark.parametrize("core", ["cortex-m0", "rv32imc"])
def test_a_layer_in_bands_gets_the_cycles_of_them_all(core, tmp_path):
    b, rng = midge.GraphBuilder(), np.random.default_rng(0)
    wide = layers.conv(b, rng, layers.feed(b, rng, (1, 16, 8, 2)), 24)
    model = b.build(layers.conv(b, rng, wide, 2, size=(1, 1)))
    shares = []
    for optimize in ("balanced", "ram"):
        midge.export_c(model, folder := tmp_path / optimize, target=core, optimize=optimize)
        assert ("    MODEL_LAYER_RESUME(0);" in (folder / "model.c").read_text()) == (optimize == "ram")
        written = run_firmware(core, folder, COUNTING_MAIN, ['MODEL_HOOKS="model_cycles.h"'], shift=5)
        shares.append(np.frombuffer(written, np.uint32))
    np.testing.assert_allclose(*shares, rtol=0.2)


@pytest.mark.emulated
def test_a_layer_too_long_for_systick_says_so(tmp_path):
    b, rng = midge.GraphBuilder(), np.random.default_rng(0)
    wide = layers.conv(b, rng, layers.feed(b, rng, (1, 16, 16, 16)), 16)
    midge.export_c(b.build(layers.pool(b, wide, "MAX_POOL_2D")), tmp_path, target="cortex-m0")
    written = run_firmware("cortex-m0", tmp_path, COUNTING_MAIN, ['MODEL_HOOKS="model_cycles.h"'], shift=10)
    long, short = np.frombuffer(written, np.uint32)
    assert long == 2**32 - 1
    assert 0 < short < 2**24


@pytest.mark.emulated
def test_a_cycle_counter_that_starts_inhibited_is_started(tmp_path):
    main = COUNTING_MAIN.replace("/* set-up */", "MODEL_WRITE_CSR(0x320, 1);")
    assert not cycles("rv32imc", tmp_path, 0, main=main.replace("model_cycles_start();", "")).any()
    assert cycles("rv32imc", tmp_path, 0, main=main).all()


# QEMU lacks Espressif's registers, so using them traps. This handler stands in for them. Once the counter is
# set to count cycles and is on, it gains 1,000 between two readings.
ESPRESSIF_COUNTER = r"""
    #include "model_cycles.h"
    uint32_t registers[32], event, mode, count;
    void trap(void);
    void emulate(const uint16_t *at);
    void emulate(const uint16_t *at) {
        const uint32_t code = at[0] | (uint32_t)at[1] << 16, csr = code >> 20;
        if (csr == 0x7E0) event = registers[code >> 15 & 31];
        if (csr == 0x7E1) mode = registers[code >> 15 & 31];
        if (csr == 0x7E2) registers[code >> 7 & 31] = count += event == 1 && mode == 1 ? 1000 : 0;
    }
    #define EACH(op) ".irp n,1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28," \
        "29,30,31\n" op " x\\n, 4*\\n(tp)\n.endr\n"
    __asm__(".text\n.balign 4\ntrap: la tp, registers\n" EACH("sw")
            ".insn i 0x73, 2, s0, x0, 0x341\n" /* mepc */
            "mv a0, s0\ncall emulate\naddi s0, s0, 4\n.insn i 0x73, 1, x0, s0, 0x341\n" EACH("lw") "mret\n");
"""


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("chip", "defines"), [("esp32c3", []), ("esp32c6", []), ("rv32imc", ["CONFIG_IDF_TARGET_ESP32C3"])]
)
def test_espressifs_cores_use_their_own_counter(tmp_path, chip, defines):
    main = ESPRESSIF_COUNTER + COUNTING_MAIN.replace("/* set-up */", "MODEL_WRITE_CSR(0x305, trap);")
    assert set(cycles(chip, tmp_path, 0, *defines, main=main)) == {1000}
