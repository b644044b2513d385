"""BATCH_MATMUL on the plan of `tiled.matmul`, and the move of SVDF's state.

Registers:  r0 the row, r1 r8 two columns, r2 sums, r3 the depth, r4-r7 two sums of one word or two,
            r9 columns left, r12 the row's next inputs
"""

from collections.abc import Sequence

from midge.dtypes import INT32, DType
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import HELIUM
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.dsp.products import move_back_in_words
from midge.kernels.mcu.helium.formulas import VectorLoop
from midge.kernels.mcu.tiled.matmul import Apply, MatrixMultiplier, scalar_runs
from midge.steps import Formula, Routine


def _vector_runs(k: KernelBuilder, formula: Formula, inputs: Sequence[tuple[DType, int]]) -> Apply:
    try:
        return VectorLoop(formula, inputs).prepare(k)
    except Declined:
        return scalar_runs(k, formula, inputs)


def _assembly(accumulator: DType) -> Assembly:
    if accumulator is INT32:
        sums, first, second = ["r4", "r6"], "vmladava.s16 r4", "vmladava.s16 r6"
    else:
        sums, first, second = ["r4", "r5", "r6", "r7"], "vmlaldava.s16 r4, r5", "vmlaldava.s16 r6, r7"
    lines = [
        *("push {r4-r10, lr}", "ldr r9, [sp, #32]"),
        *("1: mov r12, r0", "add r8, r1, r3, lsl #1", "add r10, r1, r3, lsl #2"),
        *(*(f"movs {total}, #0" for total in sums), "dlstp.16 lr, r3"),
        *("2: vldrh.16 q0, [r12], #16", "vldrh.16 q1, [r1], #16", f"{first}, q0, q1"),
        *("vldrh.16 q2, [r8], #16", f"{second}, q0, q2", "letp lr, 2b"),
        *(f"stm r2!, {{{', '.join(sums)}}}", "mov r1, r10", "subs r9, r9, #2", "bgt 1b", "pop {r4-r10, pc}"),
    ]
    return Assembly(HELIUM, lines, stack_bytes=32)


MATRICES = MatrixMultiplier("helium", assembly=_assembly, runs=_vector_runs)


def move_back(step: Routine, target: Target) -> Kernel | None:
    return move_back_in_words(step, _vector_runs)
