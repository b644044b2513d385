"""The copies of im2col, a strip of bytes at a time."""

from midge.ir.assembly import Assembly
from midge.isa.riscv import VECTORS
from midge.kernels.mcu.tiled.byte_copies import copy_rows, fill_bytes

_FILL = [
    *("1: vsetvli t0, a2, e8, m4, ta, ma", "vmv.v.x v0, a1", "vse8.v v0, (a0)"),
    *("add a0, a0, t0", "sub a2, a2, t0", "bnez a2, 1b", "ret"),
]
_COPY = [
    *("sub a4, a4, a2", "sub a5, a5, a2"),  # from the end of a row to the start of the next
    "1: mv t1, a2",
    *("2: vsetvli t0, t1, e8, m4, ta, ma", "vle8.v v0, (a1)", "vse8.v v0, (a0)"),
    *("add a0, a0, t0", "add a1, a1, t0", "sub t1, t1, t0", "bnez t1, 2b"),
    *("add a0, a0, a4", "add a1, a1, a5", "addi a3, a3, -1", "bnez a3, 1b", "ret"),
]

FILL_BYTES = fill_bytes(Assembly(VECTORS, _FILL, stack_bytes=0))
COPY_ROWS = copy_rows(Assembly(VECTORS, _COPY, stack_bytes=0))
