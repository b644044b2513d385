"""Pools, reductions and CUMSUM on int8: maxima as they are, and sums widened to int32 lanes."""

from midge.dtypes import INT32
from midge.ir import Expr, Pointer, const, minimum, setting
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import HELIUM
from midge.kernels.common.loops import operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.helium.formulas import VectorLoop
from midge.kernels.mcu.tiled.reduce import ByteReducer, Grid, combine_sixteen
from midge.steps import Combine, Scan, identity

_COUNT = 16
_CHUNK = 32


def _combine(k: KernelBuilder, combine: Combine, grid: Grid, to: Pointer) -> None:
    combine_sixteen(k, combine, grid, to, Assembly(HELIUM, _assembly(combine), stack_bytes=28))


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


LANES = ByteReducer(_COUNT, _combine)


def scan(step: Scan, target: Target) -> Kernel | None:
    """The running sums go through a few words of stack, and are requantized on vectors."""
    outer, length, inner = step.input.shape
    if step.accumulator is not INT32 or step.finish is identity or (length if inner == 1 else inner) < 8:
        return None
    if step.is_updatable:
        raise Declined("its instructions depend on the scales")
    k = KernelBuilder("scan")
    pointers = [*operands(k, step.output, [step.input]), k.array("sums", INT32, _CHUNK)]
    with k.loop("row", setting("outer", outer)) as row:
        start = row * setting("row_size", length * inner)
        along = _along_row if inner == 1 else _down_columns
        along(k, step, setting("length", length), pointers[0] + start, pointers[1] + start, pointers[2])
    return k.finish()


def _along_row(
    k: KernelBuilder, step: Scan, length: Expr, output: Pointer, source: Pointer, sums: Pointer
) -> None:
    total, finish = k.mutable("total", const(0, INT32)), VectorLoop(step.finish, [(INT32, 1)]).prepare(k)
    with k.loop("done", length, step=_CHUNK) as done:
        count = k.let("count", minimum(length - done, _CHUNK))
        at = k.let("at", length - done - count if step.reverse else done)
        with k.loop("i", count) as i:
            index = count - 1 - i if step.reverse else i
            following = k.let("following", total + step.term(source[at + index]))
            k.store(sums + index, total if step.exclusive else following)
            k.assign(total, following)
        finish(output + at, [sums], count)


def _down_columns(
    k: KernelBuilder, step: Scan, length: Expr, output: Pointer, source: Pointer, sums: Pointer
) -> None:
    add = VectorLoop(lambda total, x: total + step.term(x), [(INT32, 1), (step.input.dtype, 1)]).prepare(k)
    finish = VectorLoop(step.finish, [(INT32, 1)]).prepare(k)
    columns = setting("inner", step.input.shape[2])
    with k.loop("first", columns, step=_CHUNK) as first:
        count = k.let("count", minimum(columns - first, _CHUNK))
        with k.loop("column", count) as column:
            k.store(sums + column, const(0, INT32))
        with k.loop("i", length) as i:
            at = k.let("at", (length - 1 - i if step.reverse else i) * columns + first)
            for finishes in (step.exclusive, not step.exclusive):
                if finishes:
                    finish(output + at, [sums], count)
                else:
                    add(sums, [sums, source + at], count)
