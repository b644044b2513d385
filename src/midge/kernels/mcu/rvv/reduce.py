"""Pools and reductions on int8: maxima as they are, and sums widened to int32 lanes.

Registers:  a0 results, a1 input, a2 columns, a3 their stride, a4 rows, a5 their stride, a6 lanes left,
            t0 the strip's length, t1 t2 rows and columns left, t3 t4 the row and the place in it
"""

from midge.ir import Pointer
from midge.ir.assembly import Assembly
from midge.isa.riscv import VECTORS
from midge.kernels.kernel import KernelBuilder
from midge.kernels.mcu.rvv.strip import Strip
from midge.kernels.mcu.tiled.reduce import ByteReducer, Grid, combine_sixteen
from midge.steps import Combine

_COUNT = 16


def _combine(k: KernelBuilder, combine: Combine, grid: Grid, to: Pointer) -> None:
    if combine is Combine.SUM:
        size, start, step = 4, "vmv.v.i v8, 0", ["vsext.vf4 v4, v0", "vadd.vv v8, v8, v4"]
    else:
        size, start, step = 1, "vle8.v v8, (a1)", [f"v{combine.name.lower()}.vv v8, v8, v0"]
    lines = [
        f"li a6, {_COUNT}",
        *("1:", Strip(4).start("t0", "a6", 8 * size), start, "mv t1, a4", "mv t3, a1"),
        *("2: mv t2, a2", "mv t4, t3"),
        *("3: vle8.v v0, (t4)", *step, "add t4, t4, a3", "addi t2, t2, -1", "bnez t2, 3b"),
        *("add t3, t3, a5", "addi t1, t1, -1", "bnez t1, 2b"),
        *(f"vse{8 * size}.v v8, (a0)", f"slli t1, t0, {size // 2}", "add a0, a0, t1", "add a1, a1, t0"),
        *("sub a6, a6, t0", "bnez a6, 1b", "ret"),
    ]
    combine_sixteen(k, combine, grid, to, Assembly(VECTORS, lines, stack_bytes=0))


LANES = ByteReducer(_COUNT, _combine)
