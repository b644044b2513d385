"""Cortex-M4's cycles, by the timings of Arm's Technical Reference Manual for memory with no wait states.

Where it gives a range, for a pipeline refill or a division, the middle is taken. Stalls are left out.
"""

import re

from midge.export.emulation.cycles.block_log import Block, Jumps

_REFILL = 2
_LONG = {"sdiv": 7, "udiv": 7, "vdiv": 14, "vsqrt": 14, "ldrd": 3, "strd": 3, "tbb": 2, "tbh": 2}
_LONG |= dict.fromkeys(("vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"), 3)
_MULTIPLE = ("ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop")
_SINGLE = ("ldr", "str", "vldr", "vstr")


def timed_cycles(jumps: Jumps) -> int:
    return sum((_cycles(block) + _REFILL * (to != block.end)) * count for (block, to), count in jumps.items())


def _cycles(block: Block) -> int:
    cycles, loading = 0, None
    for name, operands in block.listing:
        loaded, loading = loading, None  # the register that the instruction before loaded, if it loaded one
        if long := next((cycles for prefix, cycles in _LONG.items() if name.startswith(prefix)), None):
            cycles += long
        elif name.startswith(_MULTIPLE):
            registers = re.findall(r"\w+", operands.partition("{")[2])
            cycles += 1 + sum(2 if register.startswith("d") else 1 for register in registers)
        elif name.startswith(_SINGLE):
            register, _, address = operands.partition(",")
            used = re.findall(r"\b[a-z]\w*", address)
            follows_a_load = loaded is not None and loaded not in used
            is_buffered = "str" in name and len(used) == 1  # a store with an immediate offset
            cycles += 1 if follows_a_load or is_buffered else 2
            loading = register if "ldr" in name else None
        else:
            cycles += 1
    return cycles
