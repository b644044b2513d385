"""The microkernel of `tiled.dense`, for one pixel by four filters.

Weights:    [four filters][row][four inputs][pair of filters][pair of inputs], as `operands` packs them
Registers:  r0 inputs, r1 weights, r2 r3 four inputs, r4-r7 sums, r8-r12 weights, lr turns left
"""

from dataclasses import replace
from functools import partial

from midge.dtypes import INDEX, INT8, INT32, Array, DType
from midge.ir import Builder, Expr, Memory, Pointer, const, table, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import ALLOWS_UNALIGNED, CHECKS_BRANCH_TARGETS, DSP
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.dsp.microkernel import PIXELS
from midge.kernels.mcu.dsp.operands import FilterPairs, Unrolled, load_four, rows_are_word_aligned
from midge.kernels.mcu.dsp.whole_rows import whole_rows
from midge.kernels.mcu.tiled.dense import RowSums, in_fours
from midge.steps import Conv

_UNROLL = 8


def dense(step: Conv, target: Target) -> Kernel | None:
    """A layer with too few pixels for the convolution's microkernel."""
    if step.is_depthwise or step.output.size >= PIXELS * step.output.shape[3]:
        return None
    return whole_rows(step, target) or lean_convolution(step, target)


def lean_convolution(step: Conv, target: Target) -> Kernel | None:
    if step.is_depthwise:
        return None
    is_aligned = rows_are_word_aligned(step.input)
    kernel = in_fours(step, partial(_in_pairs, is_aligned))
    return replace(kernel, word_aligned=step.input) if is_aligned else kernel


def _in_pairs(is_aligned: bool, layer: Convolution, filters: Array) -> RowSums:
    pairs = FilterPairs.of(filters, layer)
    weights = table("weights", pairs.words.reshape(len(filters) // 4, 2, -1, 2).swapaxes(1, 2))

    def row_sums(k: KernelBuilder, x: Pointer, tile: Expr, count: Expr) -> list[Expr]:
        sums = k.array("sums", INT32, 4)
        k.call(_four_filters(pairs, layer.dtype, is_aligned), x, weights + tile * 4, sums, count)
        return [*pairs.sums(sums[0], sums[1]), *pairs.sums(sums[2], sums[3])]

    return row_sums


def _four_filters(pairs: FilterPairs, dtype: DType, is_aligned: bool) -> Subroutine:
    memories = [Memory("inputs", dtype), Memory("weights", INT32), Memory("sums", INT32, writable=True)]
    (inputs, weights, sums), fours = map(Pointer.at, memories), variable("fours", INDEX)
    b = Builder()
    with b.loop("pair", 2) as pair:
        totals = [b.mutable("total", const(0, INT32)) for _ in range(2)]
        with b.loop("i", fours) as i:
            for half, x in enumerate(load_four(b, inputs + i * 4)):
                pairs.add_products(b, totals, x, weights[i * 4 + pair * 2 + half])
        for index, total in enumerate(totals):
            b.store(sums + (pair * 2 + index), total)
    lines = _assembly(pairs, _load_words(dtype))
    if not is_aligned:
        lines = [IfDefined(ALLOWS_UNALIGNED, lines, _assembly(pairs, _load_elements(dtype)))]
    name = f"four_filters_{dtype}{'_merged' * pairs.merged}{'_unaligned' * (not is_aligned)}"
    note = "Sums for one pixel and four filters."
    return Subroutine(name, note, [*memories, fours], b.body, Assembly(DSP, lines, stack_bytes=40))


def _load_words(dtype: DType) -> list[str]:
    if dtype is INT8:
        return ["ldr r3, [r0], #4", "sxtb16 r2, r3", "sxtb16 r3, r3, ror #8"]
    return ["ldr r2, [r0], #4", "ldr r3, [r0], #4"]  # LDRD always faults on an unaligned address


def _load_elements(dtype: DType) -> list[str]:
    """Assembly that loads four inputs into r2 and r3 one by one, with no unaligned load."""
    load, order = ("ldrsb", (0, 2, 1, 3)) if dtype is INT8 else ("ldrh", (0, 1, 2, 3))
    lines = [f"add.w r0, r0, #{4 * dtype.size}"]
    for pair, indices in (("r2", order[:2]), ("r3", order[2:])):
        low, high = ((index - 4) * dtype.size for index in indices)
        lines += [f"{load} {pair}, [r0, #{low}]", f"{load} r12, [r0, #{high}]"]
        lines.append(f"pkhbt {pair}, {pair}, r12, lsl #16")
    return lines


def _assembly(pairs: FilterPairs, load_inputs: list[str]) -> list[Line]:
    step = ["ldm r1!, {r8-r11}", *load_inputs]
    for index, w in enumerate(("r8", "r9", "r10", "r11")):
        x, first, second = f"r{2 + index % 2}", f"r{4 + index // 2 * 2}", f"r{5 + index // 2 * 2}"
        step += [*pairs.unpack(w), f"smlad {first}, {x}, r12, {first}", f"smlad {second}, {x}, {w}, {second}"]
    steps = Unrolled(step, _UNROLL)
    return [
        "push {r2, r4-r11, lr}",
        *steps.prepare("r3", "r2", "r4"),
        "mov lr, r3",
        *(f"movs r{total}, #0" for total in range(4, 8)),
        IfDefined(CHECKS_BRANCH_TARGETS, ["mov pc, r2"], ["bx r2"]),
        *steps.loop,
        "pop {r2}",
        "stm r2!, {r4-r7}",
        "pop {r4-r11, pc}",
    ]
