"""The RAM and flash of an export: measured with whatever tools are installed, and else estimated."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from midge.errors import RunError
from midge.export.emulation import BOARDS, Emulator, TooLarge
from midge.export.estimate import Estimate
from midge.export.generate import Export
from midge.tools.trial_inputs import trial_inputs

_TIMEOUT = 60  # seconds


@dataclass(frozen=True)
class Footprint:
    code_bytes: int
    constant_bytes: int
    flash_error_bytes: int  # how far their sum may be from that of a linked image
    flash_method: Literal["linked", "estimated"]
    measured_stack_bytes: int | None

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + self.constant_bytes


def footprint(export: Export, measure: bool = True) -> Footprint:
    """Raises InputError if the compiler is there and fails."""
    if measure and not export.calls_users_code and has_compiler(export.compiled.target.name):
        with Emulator.of(export, timeout=_TIMEOUT, builds_only=True) as emulator:
            sizes = emulator.sizes()
            return Footprint(sizes.code, sizes.constants, 0, "linked", _stack_in_a_run(emulator))
    estimate = Estimate(export.compiled)
    return Footprint(estimate.code_bytes, estimate.constant_bytes, estimate.error_bytes, "estimated", None)


def has_compiler(target: str) -> bool:
    return bool(shutil.which(BOARDS[target].compiler.program))


def instruction_counts(export: Export) -> list[int] | None:
    """The instructions that each op takes on random inputs. It needs the cross compiler and QEMU."""
    with suppress(TooLarge, RunError), Emulator.of(export, timeout=_TIMEOUT) as emulator:
        return emulator.count_instructions(*trial_inputs(export.compiled.program, (), 1))
    return None


def _stack_in_a_run(emulator: Emulator) -> int | None:
    """None without QEMU, or if the model overflows the board or fails on random inputs."""
    compiled = emulator.export.compiled
    machine = BOARDS[compiled.target.name].machine
    if machine and shutil.which(machine.emulator.program):
        with suppress(TooLarge, RunError):
            return emulator.run(trial_inputs(compiled.program, (), 1)).stack_bytes
    return None
