"""Sixteen bytes to a vector: maxima as they are, and sums widened to four vectors of int32."""

from midge.dtypes import INDEX, INT8
from midge.ir import Builder, Memory, Pointer, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.kernels.kernel import KernelBuilder
from midge.kernels.tiled.reduce import Grid, Lanes
from midge.steps import Combine
from midge.targets.arm import HELIUM

_COUNT = 16


def _combine(k: KernelBuilder, combine: Combine, grid: Grid, to: Pointer) -> None:
    dtype = to.memory.dtype
    memories = [Memory("results", dtype, writable=True), Memory("input", INT8)]
    numbers = [variable(name, INDEX) for name in ("columns", "column_stride", "rows", "row_stride")]
    b, (results, source) = Builder(), map(Pointer.at, memories)
    with b.loop("lane", _COUNT) as lane:
        total = b.mutable("total", combine.start(dtype))
        with Grid(source, *numbers).each(b) as values:
            b.assign(total, combine(total, values[lane].to(dtype)))
        b.store(results + lane, total)
    name = f"{combine.name.lower()}_of_sixteen"
    assembly = Assembly(HELIUM, _assembly(combine), stack_bytes=28)
    loop = Subroutine(name, "For sixteen columns.", [*memories, *numbers], b.body, assembly)
    k.call(loop, to, grid.source, grid.columns, grid.column_stride, grid.rows, grid.row_stride)


def _assembly(combine: Combine) -> list[str]:
    """r0 results, r1 input, r2 columns, r3 their stride, r4 rows left, r5 from a row's end to the next."""
    if combine is Combine.SUM:
        start = ["vpush {d8-d9}", *(f"vmov.i32 q{n}, #0" for n in range(4))]
        step = [
            line for n in range(4) for line in (f"vldrb.s32 q4, [r1, #{4 * n}]", f"vadd.i32 q{n}, q{n}, q4")
        ]
        end = [*(f"vstrw.32 q{n}, [r0, #{16 * n}]" for n in range(4)), "vpop {d8-d9}"]
    else:
        start, end = ["vldrb.8 q0, [r1]"], ["vstrb.8 q0, [r0]"]
        step = ["vldrb.8 q1, [r1]", f"v{combine.name.lower()}.s8 q0, q0, q1"]
    return [
        *("push {r4, r5, lr}", "ldrd r4, r5, [sp, #12]", "mls r5, r2, r3, r5", *start),
        *("1: dls lr, r2", "2:", *step, "add r1, r1, r3", "le lr, 2b"),
        *("add r1, r1, r5", "subs r4, r4, #1", "bne 1b"),
        *(*end, "pop {r4, r5, pc}"),
    ]


LANES = Lanes(_COUNT, _combine)
