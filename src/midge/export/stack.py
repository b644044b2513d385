"""The most stack that an export takes, worked out without a compiler so that the header can state it.

Assembly declares its frame. A C function's frame is bounded from its census, with rates that lie above
every frame that gcc and clang gave for the corpus. `python -m benchmarks.estimate` checks them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import accumulate

from midge.compiler import Compiled
from midge.export.census import Census, Operation, Routine, assembly_for
from midge.ir import Function
from midge.ir import statements as s
from midge.ir.expr import Const
from midge.isa import Target

_WORD = 4
_ARGUMENTS_IN_REGISTERS = 4
# An optimised frame: bytes in any case, for saved registers and spills, and bytes for each variable.
_FRAME_RATES = {
    "cortex-m0": (104, 8),
    "cortex-m3": (176, 2),
    "cortex-m4": (176, 2),
    "cortex-m55": (192, 3),
    "rv32imc": (144, 4),
    "rv32imafc": (192, 4),
    "rv32imc_zve32x": (144, 4),
    "xtensa": (112, 6),
}
_ANY_CORE = (512, 16)  # which may have 64-bit words and wide vectors
_ENTRY_BYTES = 136  # the API's functions, down to the one that calls the kernels
_CONTEXT_BYTES = 48  # for the further functions of an API with a context
_DEEP_ROUTINES = {Routine.DOUBLES, Routine.DOUBLE_DIVISION, Routine.LONG_DIVISION}


@dataclass(frozen=True)
class StackBound:
    optimized: int  # at -O1, -O2, -Os or -Oz
    any_level: int


def stack_bound(compiled: Compiled) -> StackBound:
    target, entries = compiled.target, (compiled.reset, compiled.invoke)
    calls = (call for entry in entries for call in s.statements(entry.body) if isinstance(call, s.Call))
    kernels = [Census(call.function.body, target) for call in calls]
    optimized, unoptimized = (
        max((_depth(kernel, target, frame) for kernel in kernels), default=0)
        for frame in (optimized_frame, unoptimized_frame)
    )
    optimized += max(entry_frame(entry, target) for entry in entries)
    unoptimized += _ENTRY_BYTES + max(
        unoptimized_frame(Census(each.body, target), target) for each in entries
    )
    if compiled.options.has_context:  # on the stack of the plain API, and again as pointers in the functions
        program = compiled.program
        words = len(compiled.invoke.parameters) + len(program.inputs + program.outputs)
        more = _CONTEXT_BYTES + 3 * _word_bytes(target) * words
        optimized, unoptimized = optimized + more, unoptimized + more
    return StackBound(*(size + -size % 8 for size in (optimized, max(optimized, unoptimized))))


def optimized_frame(census: Census, target: Target) -> int:
    base, per_variable = _FRAME_RATES.get(target.base_name, _ANY_CORE)
    return base + per_variable * census.variables + 2 * _double_words(census) + _declared_bytes(census)


def unoptimized_frame(census: Census, target: Target) -> int:
    """At -O0 each intermediate value may get a slot of its own, and at -O3 unrolled loops spill."""
    base, _ = _FRAME_RATES.get(target.base_name, _ANY_CORE)
    slots = 2 * census.variables + census.operations.total() + 2 * _double_words(census)
    return 2 * base + _word_bytes(target) * slots + _declared_bytes(census)


def entry_frame(entry: Function, target: Target) -> int:
    """A compiler may keep an address that two calls share, from the first of them to the last."""
    spans: dict[Hashable, tuple[int, int]] = {}
    for now, statement in enumerate(s.statements(entry.body)):
        for pointer in s.pointers(statement):
            key = (pointer.memory, pointer.offset.value if isinstance(pointer.offset, Const) else None)
            spans[key] = (spans.get(key, (now,))[0], now)
    changes = Counter(first for first, _ in spans.values())
    changes.subtract(last for _, last in spans.values())
    kept = max(accumulate(changes[now] for now in sorted(changes)), default=0)
    return _ENTRY_BYTES + _word_bytes(target) * kept + _declared_bytes(Census(entry.body, target))


def _depth(census: Census, target: Target, frame: Callable[[Census, Target], int]) -> int:
    """A function's frame, and below it the deepest of what it calls."""
    below = [160 if census.routines & _DEEP_ROUTINES else 64 if census.routines else 32]  # or memcpy
    for subroutine in census.subroutines.values():
        assembly = assembly_for(subroutine, target)
        below.append(
            assembly.stack_bytes if assembly else _depth(Census(subroutine.body, target), target, frame)
        )
    return frame(census, target) + max(below)


def _word_bytes(target: Target) -> int:
    return _WORD if target.base_name in _FRAME_RATES else 2 * _WORD


def _double_words(census: Census) -> int:
    return census.operations[Operation.LONG] + census.operations[Operation.DOUBLE]


def _declared_bytes(census: Census) -> int:
    return census.array_bytes + _WORD * max(census.most_arguments - _ARGUMENTS_IN_REGISTERS, 0)
