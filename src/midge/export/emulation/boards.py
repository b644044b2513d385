"""For each target: its compiler, and the machine that QEMU runs it on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

_MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Tool:
    program: str
    package: str  # Debian's


@dataclass(frozen=True)
class Region:
    start: int
    size: int


@dataclass(frozen=True)
class Machine:
    emulator: Tool
    options: str
    vectors: int  # where the core looks first
    flash: Region
    ram: Region
    loading: str = "-kernel firmware.elf"

    def without_limits(self) -> Machine:
        """This machine with room for any image, for one that is measured but not run."""
        flash = Region(self.flash.start, 1 << 30)
        return replace(self, flash=flash, ram=Region(flash.start + flash.size, 1 << 29))


@dataclass(frozen=True)
class Board:
    compiler: Tool
    flags: str
    start_up: tuple[str, ...]  # sources in harness/
    runtime: tuple[str, ...] = ()  # likewise, for the routines that the compiler may call
    machine: Machine | None = None  # None to run natively
    triple: str = ""  # by which clang knows the architecture

    def flags_under(self, flags: Sequence[str]) -> list[str]:
        """The board's flags. A build that names its core gets none, so that it is the user's own."""
        return [] if _core_of(flags) else self.flags.split()

    def machine_for(self, flags: Sequence[str]) -> Machine | None:
        if self.compiler is _ARM_GCC and (core := _core_of(flags)):
            return _ARM_MACHINES.get(core, _AN547)  # a Cortex-M55 has the instructions of all the others
        if self.compiler is _RISCV_GCC and (core := _core_of(flags)):
            return _virt(core)
        return self.machine


def _core_of(flags: Sequence[str]) -> str | None:
    named = [flag.partition("=")[2] for flag in flags if flag.startswith(("-mcpu=", "-march="))]
    return re.split(r"[+.]", named[-1])[0] if named else None


_RUNTIME = ("memory.c", "instrumentation.c")
_ARM_GCC = Tool("arm-none-eabi-gcc", "gcc-arm-none-eabi")
_RISCV_GCC = Tool("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf")
_ARM_QEMU = Tool("qemu-system-arm", "qemu-system-arm")

# A micro:bit with far more memory than the real one, since only this board has a true M0.
_MICROBIT = Machine(
    _ARM_QEMU,
    f"-M microbit -global nrf51-soc.flash-size={16 * _MEGABYTE} -global nrf51-soc.sram-size={16 * _MEGABYTE}",
    vectors=0,
    flash=Region(0x400, 16 * _MEGABYTE - 0x400),
    ram=Region(0x2000_0000, 16 * _MEGABYTE),
)
_AN386 = Machine(
    _ARM_QEMU,
    "-M mps2-an386",
    vectors=0,
    flash=Region(0x2100_0000, 16 * _MEGABYTE),
    ram=Region(0x2000_0000, 4 * _MEGABYTE),
)
_AN385 = replace(_AN386, options="-M mps2-an385")
_AN500 = replace(_AN386, options="-M mps2-an500", flash=Region(0x6000_0000, 16 * _MEGABYTE))
_AN547 = Machine(
    _ARM_QEMU,
    "-M mps3-an547",
    vectors=0,
    flash=Region(0x6000_0000, 16 * _MEGABYTE),
    ram=Region(0x6100_0000, 16 * _MEGABYTE),
)
_ARM_MACHINES = {
    **dict.fromkeys(("cortex-m0", "cortex-m0plus", "cortex-m1", "armv6-m", "armv6s-m"), _MICROBIT),
    "cortex-m3": _AN385,
    "cortex-m4": _AN386,
    "cortex-m7": _AN500,
}


def _cortex_m(flags: str, machine: Machine) -> Board:
    start_up = ("cortex_m.c", "semihosting.c")
    return Board(_ARM_GCC, f"-mthumb {flags}", start_up, _RUNTIME, machine, "arm-none-eabi")


def _virt(architecture: str) -> Machine:
    """With the vectors that a -march names: 128 bits long, unless its Zvl asks for more."""
    options = "-M virt -bios none"
    if vectors := re.search(r"_zve32|_zve64|^rv32[a-y]*v", architecture):
        bits = max([128, *map(int, re.findall(r"_zvl(\d+)b", architecture))])
        kind = "Zve32f=true,elen=32" if vectors[0] == "_zve32" else "v=true"  # QEMU 7 has no Zve32x alone
        # Lanes that the specification leaves open are filled with ones, so that relying on them shows.
        options += f" -cpu rv32,{kind},vlen={bits},vext_spec=v1.0,rvv_ta_all_1s=true"
    return Machine(
        Tool("qemu-system-riscv32", "qemu-system-misc"),
        options,
        vectors=0x8000_0000,
        flash=Region(0x8000_0400, 16 * _MEGABYTE - 0x400),
        ram=Region(0x8100_0000, 16 * _MEGABYTE),
    )


def _riscv(architecture: str, abi: str) -> Board:
    flags, start_up = f"-march={architecture} -mabi={abi}", ("riscv.c", "semihosting.c")
    return Board(_RISCV_GCC, flags, start_up, _RUNTIME, _virt(architecture), "riscv32-unknown-elf")


BOARDS = {
    "c99": Board(Tool("cc", "gcc"), "", ("host.c",)),
    "cortex-m0": _cortex_m("-mcpu=cortex-m0", _MICROBIT),
    "cortex-m3": _cortex_m("-mcpu=cortex-m3", _AN385),
    "cortex-m4": _cortex_m("-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard", _AN386),
    "cortex-m7": _cortex_m("-mcpu=cortex-m7 -mfpu=fpv5-sp-d16 -mfloat-abi=hard", _AN500),
    "cortex-m33+nodsp": _cortex_m("-mcpu=cortex-m33+nodsp+nofp", _AN547),
    "cortex-m55": _cortex_m("-mcpu=cortex-m55 -mfloat-abi=hard", _AN547),
    "cortex-m85": _cortex_m("-mcpu=cortex-m55 -mfloat-abi=hard", _AN547),  # which gcc 12 does not know
    "rv32imc": _riscv("rv32imc", "ilp32"),
    "rv32imafc": _riscv("rv32imafc", "ilp32f"),
    "rv32imc_zve32x": _riscv("rv32imc_zve32x", "ilp32"),
    "xtensa": Board(
        Tool("xtensa-lx106-elf-gcc", "gcc-xtensa-lx106"),
        "-mlongcalls -mtext-section-literals",
        ("xtensa.c",),
        (*_RUNTIME, "integer_routines.c", "float_routines.c"),
        Machine(
            Tool("qemu-system-xtensa", "qemu-system-misc"),
            "-M sim -cpu lx106 -m 64M",
            vectors=0x6000_0000,
            flash=Region(0x6000_0400, 16 * _MEGABYTE - 0x400),
            ram=Region(0x6100_0000, 16 * _MEGABYTE),
            loading="-device loader,file=firmware.elf,cpu-num=0",  # -kernel hangs on this core
        ),
        "xtensa-none-elf",
    ),
}
