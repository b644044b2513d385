"""Exported C on each emulated core, with the same interface as an oracle."""

from functools import partial

import pytest

from midge.export.emulation import BOARDS, Emulator
from midge.export.emulation.toolchain import tools_of
from midge.export.generate import generate
from tests.support import needs
from tests.support.engines import prepared

# The tests of every core take these. The others share most of their code, and get a sample.
CORES = ["cortex-m0", "cortex-m4", "cortex-m55", "rv32imc", "xtensa"]
OTHER_CORES = [target for target, board in BOARDS.items() if board.machine and target not in CORES]
VECTOR_CORE = "rv32imc_zve32x"


def need_tools(target):
    for tool in tools_of(BOARDS[target]):
        needs.program(tool.program)
    return target


def emulated(target, model, runs, **options):
    with Emulator.of(generate(prepared(model, **options), target=need_tools(target))) as emulator:
        return emulator.run(runs).outputs


DEVICES = {core: partial(emulated, core) for core in CORES}


every_target = pytest.mark.parametrize(
    "target", ["c99", *(pytest.param(core, marks=pytest.mark.emulated) for core in CORES)]
)


def every_core(test):
    """Marks a `test(core)`, which gets each target's name."""
    return pytest.mark.emulated(pytest.mark.parametrize("core", CORES)(test))


def every_device(test):
    """Marks a `test(engine)`."""
    return pytest.mark.emulated(pytest.mark.parametrize("engine", DEVICES.values(), ids=DEVICES)(test))
