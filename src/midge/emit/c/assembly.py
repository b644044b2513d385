"""Prints a function that is written in assembly.

A compiler may add code to any function that it knows of, even a naked one: a stack canary, a profiler's
call. So it is only told that this function exists. The text stands in a carrier, which is never called, and
is assembled after the carrier's end. Unlike assembly at file scope, it then has the carrier's section and
instruction set, with link-time optimisation too. `MIDGE_BEGIN` and `MIDGE_END` in the C file do that.
"""

from collections.abc import Sequence

from midge.emit.c.spelling import call_lines, guarded, indent, string
from midge.ir.assembly import Assembly, IfDefined, Line, Repeated


def assembly_function(name: str, symbol: str, parameters: Sequence[str], assembly: Assembly) -> list[str]:
    """C calls it by `name`. The linker knows it as `symbol`, which no other export has."""
    text = [f'MIDGE_BEGIN("{symbol}")', *_strings(assembly.lines), f'MIDGE_END("{symbol}")']
    return [
        *call_lines(f"void {name}", parameters),
        f'    __asm__("{symbol}") __attribute__((visibility("hidden")));',
        f"MIDGE_KERNEL __attribute__((used)) void carrier_of_{name}(void)",
        "{",
        *indent(["__asm__(", *indent(text), ");"]),
        "}",
    ]


def _strings(lines: Sequence[Line]) -> list[str]:
    strings = []
    for line in lines:
        match line:
            case Repeated():
                strings += _strings([f".rept {line.times}", *line.lines, ".endr"])
            case IfDefined():
                strings += guarded(f"defined({line.macro})", _strings(line.lines), _strings(line.otherwise))
            case _:
                strings.append(string(line)[:-1] + '\\n"')
    return strings
