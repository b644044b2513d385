"""From the sums of three pixels to int8 or int16, a pair of channels at a time.

Registers:  r0 output, r2 lr the other pixels' places in bytes, r1 records, r4-r9 sums as [pixel][channel],
            r3 r10-r12 a channel's record
Stack:      each pixel's total, the next sums, the output's end
"""

from __future__ import annotations

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.ir import Builder, Expr, Memory, Pointer, select, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa.arm import DSP
from midge.kernels.kernel import KernelBuilder
from midge.kernels.mcu.tiled.epilogue import RequantizeTable
from midge.kernels.mcu.tiled.mixed import Finisher, Gemm
from midge.kernels.mcu.tiled.wide_epilogue import WideRequantize


def in_pairs(gemm: Gemm) -> Finisher | None:
    layer, biases = gemm.layer, gemm.layer.folded_bias()
    if layer.outputs % 2 or gemm.parts > 1 or not isinstance(layer.step.epilogue, Requantize):
        return None
    formula = WideRequantize.of(layer, biases) or RequantizeTable.of(layer, biases)
    if formula is None:
        return None
    if isinstance(formula, WideRequantize):
        values, bounds = np.column_stack([formula.biases, formula.words]), formula.bounds
    else:
        values, bounds = formula.values, Clamp.full(INT8)
    records, subroutine = table("records", values), _subroutine(gemm, formula, values.shape[1])

    def finish(k: KernelBuilder, sums: Pointer, outputs: list[Pointer], first: Expr, count: Expr) -> None:
        k.call(subroutine, sums, records + first * values.shape[1], outputs[0], count, *outputs[1:])

    return Finisher(finish, bounds)


def _subroutine(gemm: Gemm, formula: WideRequantize | RequantizeTable, words: int) -> Subroutine:
    dtype, memories = gemm.layer.step.output.dtype, [Memory("sums", INT32), Memory("records", INT32)]
    outputs = [Memory(f"output{slot}", dtype, writable=True) for slot in range(gemm.height)]
    (sums, records), count, b = map(Pointer.at, memories), variable("count", INDEX), Builder()
    with b.loop("channel", count) as channel:
        record = b.point("record", records + channel * words)
        for slot in reversed(range(gemm.height)):
            first, second = (gemm.sum_of(sums, slot, channel & -2, half) for half in range(2))
            total = select((channel & 1).equals(0), first, second)
            if isinstance(formula, WideRequantize):
                result = formula.saturated(total + record[0], record + 1)
            else:
                result = formula.output(total * 2 + record[0], record[1], record[2], record[3])
            b.store(Pointer.at(outputs[slot]) + channel, result.to(dtype))
    kind = formula.name if isinstance(formula, WideRequantize) else "int8" + "_signed" * formula.is_signed
    return Subroutine(
        f"requantize_pairs_to_{kind}{'_paired' * gemm.is_packed}",
        "From a span of sums to outputs.",
        [*memories, outputs[0], count, *outputs[1:]],
        b.body,
        Assembly(DSP, _lines(gemm, formula), stack_bytes=56),
    )


def _lines(gemm: Gemm, formula: WideRequantize | RequantizeTable) -> list[str]:
    row_bytes, is_wide = 4 * gemm.span, isinstance(formula, WideRequantize)
    lines = [
        *(
            "push {r4-r11, lr}",
            "ldrd r4, r5, [sp, #36]",
            f"add r11, r2, r3{', lsl #1' * is_wide}",
            "mov r10, r0",
        ),
        *[f"add r0, r0, #{3 * row_bytes}", "ldm r0, {r7-r9}"] * gemm.is_packed,
        *("push {r7-r11}", "mov r0, r2", "sub r2, r4, r0", "sub lr, r5, r0"),
        "1: ldm sp, {r3, r10, r11, r12}" if gemm.is_packed else "1: ldr r12, [sp, #12]",
        *(f"ldrd r8, r9, [r12, #{2 * row_bytes}]", f"ldrd r6, r7, [r12, #{row_bytes}]"),
        *("ldrd r4, r5, [r12], #8", "str r12, [sp, #12]"),
    ]
    for first, total in ((4, "r3"), (6, "r10"), (8, "r11")) if gemm.is_packed else ():
        lines += [f"sub r{first}, r{first}, r{first + 1}", f"sub r{first}, r{first}, {total}, lsl #3"]
    for half in range(2):
        # An int8 record has its bias doubled, as the sum must be.
        shift = gemm.second_shift * half * gemm.is_packed - (not is_wide)
        scaling = f", asr #{shift}" if shift > 0 else ", lsl #1" * -shift
        totals = [f"r{first + half}" for first in (8, 6, 4)]
        lines.append(f"ldm r1!, {{r3, r10, r11{', r12' * (not is_wide)}}}")
        lines += [f"add {total}, r3, {total}{scaling}" for total in totals]
        for total, address in zip(totals, ("[r0, lr]", "[r0, r2]", f"[r0], #{1 + is_wide}"), strict=True):
            if isinstance(formula, WideRequantize):
                lines += [*formula.lines(total, "r10", "r11"), f"strh {total}, {address}"]
                continue
            lines += [f"add r3, r11, {total}, asr #31"] * formula.is_signed
            lines += [f"smmlar {total}, {total}, r10, {'r3' if formula.is_signed else 'r11'}"]
            lines += [f"asr {total}, {total}, r12", f"ssat {total}, #8, {total}", f"strb {total}, {address}"]
    return [*lines, "ldr r3, [sp, #16]", "cmp r0, r3", "bne 1b", "add sp, sp, #20", "pop {r4-r11, pc}"]
