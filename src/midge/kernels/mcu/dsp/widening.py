"""im2col's copy of int8 rows into one pixel's column of pairs of int16.

Registers:  r0 to, r1 from, r2 the length, r3 rows left, r4-r7 words, r8 r9 from a row's end to the next,
            r12 a pair, lr the row's end
"""

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa.arm import ALLOWS_UNALIGNED, DSP
from midge.kernels.mcu.dsp.microkernel import PIXELS
from midge.kernels.mcu.dsp.operands import load_four


def widen_rows(words: int) -> Subroutine:
    """For rows whose length is a multiple of that many words."""
    memories = [Memory("to", INT32, writable=True), Memory("from", INT8)]
    numbers = [variable(name, INDEX) for name in ("length", "rows", "to_stride", "from_stride")]
    (to, source), (length, rows, to_stride, from_stride) = map(Pointer.at, memories), numbers
    b = Builder()
    with b.loop("row", rows) as row, b.loop("i", length, step=4) as i:
        for half, pair in enumerate(load_four(b, source + (row * from_stride + i))):
            b.store(to + (row * to_stride + ((i >> 1) + half) * PIXELS), pair)
    assembly = Assembly(DSP, _assembly(words), stack_bytes=28)
    return Subroutine(
        f"widen_{4 * words}s", "Rows of int8 as int16.", [*memories, *numbers], b.body, assembly
    )


def _assembly(words: int) -> list[Line]:
    registers, pitch = [f"r{4 + index}" for index in range(words)], 4 * PIXELS
    by_words, by_bytes, stores = [], [], []
    for word in registers:
        by_words.append(f"ldr {word}, [r1], #4")
        by_bytes.append(f"ldrb {word}, [r1], #1")
        for byte in range(1, 4):
            by_bytes += ["ldrb r12, [r1], #1", f"orr {word}, {word}, r12, lsl #{8 * byte}"]
        stores += [f"sxtb16 r12, {word}", f"sxtb16 {word}, {word}, ror #8"]
        stores += [f"str r12, [r0], #{pitch}", f"str {word}, [r0], #{pitch}"]
    return [
        *("push {r4-r9, lr}", "ldrd r8, r9, [sp, #28]", "sub r9, r9, r2"),
        *("add r12, r2, r2, lsl #1", "lsl r8, r8, #2", "sub r8, r8, r12, lsl #1"),  # a byte becomes six
        "1: add lr, r1, r2",
        "2:",
        IfDefined(ALLOWS_UNALIGNED, by_words, by_bytes),
        *(*stores, "cmp r1, lr", "bne 2b"),
        *("add r0, r0, r8", "add r1, r1, r9", "subs r3, r3, #1", "bne 1b", "pop {r4-r9, pc}"),
    ]
