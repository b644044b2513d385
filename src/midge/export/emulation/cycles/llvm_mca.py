"""Cycles by LLVM's models of a pipeline: what `llvm-mca` gives for each basic block, times its runs.

A block is timed as if it followed itself, so a taken branch costs no more than any instruction.
"""

import re
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from midge.errors import InputError
from midge.export.emulation.cycles.block_log import Jumps
from midge.export.emulation.toolchain import call_tool

MODELLED_CORES = {"cortex-m7": "thumbv7em", "cortex-m55": "thumbv8.1m.main", "cortex-m85": "thumbv8.1m.main"}
OLDEST_VERSION = 19  # the first with all of these cores and of the options below
_NEWEST_VERSION = 40
_ITERATIONS = 20

_LINE = re.compile(r"^ *([0-9a-f]+): +\t(\S+)\t?([^@<\n]*)", re.MULTILINE)
_CONDITION = "(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_BRANCH = re.compile(rf"(b|bl|bx|blx|cbn?z|tb[bh]|le|letp|wls|wlstp){_CONDITION}(\.\w+)? .*|.*pc}}|\S+ pc,.*")


@dataclass(frozen=True)
class Tools:
    mca: str
    objdump: str
    version: int


def find_llvm_mca() -> Tools | None:
    """The newest on the PATH. Debian puts the version in a tool's name."""
    for suffix in (*(f"-{version}" for version in range(_NEWEST_VERSION, OLDEST_VERSION - 1, -1)), ""):
        mca, objdump = (shutil.which(f"llvm-{tool}{suffix}") for tool in ("mca", "objdump"))
        if mca and objdump:
            version = re.search(r"version (\d+)", call_tool([mca, "--version"]).stdout)
            if version and int(version[1]) >= OLDEST_VERSION:
                return Tools(mca, objdump, int(version[1]))
    return None


def modelled_cycles(visits: Sequence[Jumps], firmware: Path, core: str) -> list[int]:
    tools = find_llvm_mca()
    assert tools is not None
    blocks = BasicBlocks(_ask(tools.objdump, "-d", "--no-show-raw-insn", f"--mcpu={core}", str(firmware)))
    runs = [_runs_of_blocks(jumps, blocks) for jumps in visits]
    starts = sorted({start for counts in runs for start in counts})
    timed = time_blocks([list(blocks[start].values()) for start in starts], core, tools, firmware.parent)
    cycles = dict(zip(starts, timed, strict=True))
    return [round(sum(cycles[start] * count for start, count in counts.items())) for counts in runs]


class BasicBlocks:
    """Gives the instructions from any address up to the next branch, by their addresses."""

    def __init__(self, disassembly: str) -> None:
        self._lines = [
            (int(at, 16), f"{name} {rest.strip()}") for at, name, rest in _LINE.findall(disassembly)
        ]
        self._indices = {address: index for index, (address, _) in enumerate(self._lines)}

    def __getitem__(self, start: int) -> dict[int, str]:
        first = last = self._indices[start]
        while not _BRANCH.fullmatch(self._lines[last][1]):
            last += 1
        return dict(self._lines[first : last + 1])


def _runs_of_blocks(jumps: Jumps, blocks: BasicBlocks) -> Counter[int]:
    """QEMU also ends a block at some instructions that are no branches. What follows is no new run."""
    runs: Counter[int] = Counter()
    for (block, to), count in jumps.items():
        runs[block.start] += count
        if to >= block.end and to in blocks[block.start]:
            runs[to] -= count
    return +runs


def time_blocks(blocks: Sequence[Sequence[str]], core: str, tools: Tools, folder: Path) -> list[float]:
    if not blocks:
        return []
    lines = ["here:"]
    for block in blocks:
        lines += [
            "# LLVM-MCA-BEGIN",
            *block[:-1],
            re.sub(r"(?<!#)0x\w+$", "here", block[-1]),
            "# LLVM-MCA-END",
        ]
    (source := folder / "blocks.s").write_text("\n".join([*lines, ""]))
    report = _ask(
        tools.mca,
        *(f"-mtriple={MODELLED_CORES[core]}-none-eabi", f"-mcpu={core}", f"-iterations={_ITERATIONS}"),
        *("-call-latency=1", "-skip-unsupported-instructions=lack-sched"),
        *("-instruction-info=false", "-resource-pressure=false", str(source)),
    )
    return [int(total) / _ITERATIONS for total in re.findall(r"Total Cycles: +(\d+)", report)]


def _ask(*command: str) -> str:
    result = call_tool(command)
    if result.returncode:
        raise InputError(f"{command[0]} could not model the firmware: {result.stderr[:500]}")
    return result.stdout
