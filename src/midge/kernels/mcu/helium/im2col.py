"""The copies of im2col, sixteen bytes at a time. A predicated last turn touches no byte too many."""

from midge.ir.assembly import Assembly
from midge.isa.arm import HELIUM
from midge.kernels.mcu.tiled.byte_copies import copy_rows, fill_bytes

_FILL = [
    *("push {lr}", "vdup.8 q0, r1"),
    *("dlstp.8 lr, r2", "1: vstrb.8 q0, [r0], #16", "letp lr, 1b"),
    "pop {pc}",
]
_COPY = [
    *("push {r4-r7, lr}", "ldrd r6, r7, [sp, #20]"),
    *("1: mov r4, r0", "mov r5, r1"),
    *("dlstp.8 lr, r2", "2: vldrb.8 q0, [r5], #16", "vstrb.8 q0, [r4], #16", "letp lr, 2b"),
    *("add r0, r0, r6", "add r1, r1, r7", "subs r3, r3, #1", "bne 1b"),
    "pop {r4-r7, pc}",
]

FILL_BYTES = fill_bytes(Assembly(HELIUM, _FILL, stack_bytes=4))
COPY_ROWS = copy_rows(Assembly(HELIUM, _COPY, stack_bytes=20))
