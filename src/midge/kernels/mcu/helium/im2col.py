"""The copies of im2col, sixteen bytes at a time. A predicated last turn touches no byte too many."""

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa.arm import HELIUM

_TO, _FROM = Memory("to", INT8, writable=True), Memory("from", INT8)
_LENGTH = variable("length", INDEX)


def _fill_bytes() -> Subroutine:
    b, value = Builder(), variable("value", INT32)
    with b.loop("i", _LENGTH) as i:
        b.store(Pointer.at(_TO) + i, value.to(INT8))
    lines = [
        *("push {lr}", "vdup.8 q0, r1"),
        *("dlstp.8 lr, r2", "1: vstrb.8 q0, [r0], #16", "letp lr, 1b"),
        "pop {pc}",
    ]
    assembly = Assembly(HELIUM, lines, stack_bytes=4)
    return Subroutine("fill_bytes", "Like memset.", [_TO, value, _LENGTH], b.body, assembly)


def _copy_rows() -> Subroutine:
    b = Builder()
    rows, to_stride, from_stride = (variable(name, INDEX) for name in ("rows", "to_stride", "from_stride"))
    with b.loop("row", rows) as row, b.loop("i", _LENGTH) as i:
        b.store(Pointer.at(_TO) + (row * to_stride + i), Pointer.at(_FROM)[row * from_stride + i])
    lines = [
        *("push {r4-r7, lr}", "ldrd r6, r7, [sp, #20]"),
        *("1: mov r4, r0", "mov r5, r1"),
        *("dlstp.8 lr, r2", "2: vldrb.8 q0, [r5], #16", "vstrb.8 q0, [r4], #16", "letp lr, 2b"),
        *("add r0, r0, r6", "add r1, r1, r7", "subs r3, r3, #1", "bne 1b"),
        "pop {r4-r7, pc}",
    ]
    parameters = (_TO, _FROM, _LENGTH, rows, to_stride, from_stride)
    assembly = Assembly(HELIUM, lines, stack_bytes=20)
    return Subroutine("copy_rows", "At least one byte.", parameters, b.body, assembly)


FILL_BYTES, COPY_ROWS = _fill_bytes(), _copy_rows()
