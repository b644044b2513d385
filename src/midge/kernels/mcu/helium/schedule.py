"""Orders straight-line assembly so that its instructions overlap.

A Cortex-M55 starts one instruction a cycle, in order, and a vector instruction keeps its unit for two.
There are three units: for memory, for multiplies, and for other arithmetic. So neighbours should differ.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_REGISTER = re.compile(r"\b(?:[qr]\d+|lr)\b")
_MULTIPLIES = ("vmul", "vmla", "vqdm", "vqrdm")


@dataclass(eq=False)
class _Instruction:
    text: str
    unit: str
    latency: int  # cycles until another can use its result
    reads: set[str]
    writes: set[str]
    waits: dict["_Instruction", int] = field(default_factory=dict)  # cycles after the start of each

    @classmethod
    def of(cls, text: str) -> "_Instruction":
        name, (values, _, address) = text.split()[0], text.partition("[")
        registers, is_store = _REGISTER.findall(values), "str" in name
        writes = {"memory"} if is_store else set(registers[: 2 if name == "ldrd" else 1])
        if re.search(r"\](!|,)", address):
            writes |= set(_REGISTER.findall(address))
        unit = "memory" if address else "multiply" if name.startswith(_MULTIPLIES) else "arithmetic"
        latency = 3 if name.startswith("vqmovn") else 2 if unit == "multiply" else 1
        return cls(text, unit if name[0] == "v" else "", latency, set(_REGISTER.findall(text)), writes)


def overlapped(lines: Sequence[str]) -> list[str]:
    """The lines must use no flags, predicates or lists of registers, and load nothing after storing it.

    Stores keep their order.
    """
    waiting = list(map(_Instruction.of, lines))
    _find_dependencies(waiting)
    started: dict[_Instruction, int] = {}
    free: dict[str, int] = {}
    now = 0
    while waiting:
        ready = {
            each: max([now, free.get(each.unit, 0), *(started[on] + gap for on, gap in each.waits.items())])
            for each in waiting
            if each.waits.keys() <= started.keys()
        }
        chosen = min(ready, key=ready.__getitem__)  # the first, of those that can start soonest
        waiting.remove(chosen)
        started[chosen], now = ready[chosen], ready[chosen] + 1
        free[chosen.unit] = now + bool(chosen.unit)
    return [each.text for each in started]


def _find_dependencies(instructions: Sequence[_Instruction]) -> None:
    writer: dict[str, _Instruction] = {}
    readers: dict[str, list[_Instruction]] = {}
    for each in instructions:
        for register in each.writes:
            each.waits |= dict.fromkeys(readers.pop(register, []), 1)
        for register in sorted((each.reads | each.writes) & writer.keys()):
            each.waits[writer[register]] = writer[register].latency
        for register in each.reads - each.writes:
            readers.setdefault(register, []).append(each)
        writer |= dict.fromkeys(each.writes, each)
