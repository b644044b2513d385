"""Counts the reads that a flash's caches miss, with a plugin for QEMU, whose log has no addresses of data."""

import re
from pathlib import Path

from midge.errors import InputError
from midge.export.emulation.boards import BOARDS, Machine
from midge.export.emulation.toolchain import HARNESS, Toolchain, call_tool, require_tools


def misses_of_visits(toolchain: Toolchain, machine: Machine, folder: Path, timeout: float) -> list[int]:
    """For each run of a layer, in the firmware that is linked already."""
    compiler = BOARDS["c99"].compiler
    require_tools([compiler])
    version = re.search(r"version (\d+)", call_tool([machine.emulator.program, "--version"]).stdout)
    defines = {
        "PLUGIN_VERSION": 2 if version and int(version[1]) >= 9 else 1,
        "FLASH_START": machine.flash.start,
        "FLASH_BYTES": machine.flash.size,
    }
    flags = ["-O2", "-shared", "-fPIC", *(f"-D{name}={value}u" for name, value in defines.items())]
    result = call_tool([compiler.program, *flags, str(HARNESS / "flash_plugin.c"), "-o", "flash.so"], folder)
    if not result.returncode:
        result = toolchain.run(timeout, plugin="./flash.so")
    if result.returncode:
        raise InputError(
            f"cannot model wait states, which takes a QEMU that loads plugins: {result.stderr.strip()[:500]}"
        )
    return [int(count) for count in re.findall(r"^misses (\d+)$", result.stderr, re.MULTILINE)]
