"""The usual dense layer in one call for each row: int8, merged weights, and whole eights and fours.

Weights:    [four filters][[four inputs][pair of inputs][pair of filters], the biases, each one's constants].
            Constants that all filters share are stored once, before the first
Registers:  r0 inputs, r1 weights, r2 r3 pairs of inputs, r4-r7 sums, r8-r11 weights,
            r12 the next four inputs, lr turns left
Stack:      the shared constants; the output and its end; the inputs, the turns, the entry and its shift
"""

from dataclasses import dataclass, replace

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, const, setting, table, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import CHECKS_BRANCH_TARGETS, DSP
from midge.kernels.common.loops import operands
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.dsp.epilogue import fused
from midge.kernels.mcu.dsp.operands import FilterPairs, Unrolled, load_four, rows_are_word_aligned
from midge.kernels.mcu.tiled.epilogue import RequantizeTable, apply_narrow_clamp
from midge.kernels.mcu.tiled.im2col import im2col_convolution
from midge.steps import Conv

_UNROLL = 4
_CONSTANTS = 3  # the multiplier, the offset and the shift


def whole_rows(step: Conv, target: Target) -> Kernel | None:
    if step.shares_weights:  # its biases would lie among them
        return None
    layer = im2col_convolution(step)
    if not (layer.window.is_pointwise and rows_are_word_aligned(step.input)):
        return None
    if (
        layer.depth % 8
        or layer.outputs % 4
        or not (records := RequantizeTable.of(layer, layer.folded_bias()))
    ):
        return None
    if not (pairs := FilterPairs.of(layer.filters, layer)).merged:
        return None
    groups, (biases, constants) = layer.outputs // 4, np.hsplit(records.values, [1])
    shared = bool((constants == constants[0]).all())
    words = pairs.words.reshape(groups, 2, -1).swapaxes(1, 2)
    stream = np.hstack([part.reshape(groups, -1) for part in (words, biases, *[constants] * (not shared))])
    weights = table("weights", np.append(constants[0], stream))

    k = KernelBuilder("dense")
    output, source = operands(k, step.output, [step.input])
    depth, outputs = setting("inputs", layer.depth), setting("outputs", layer.outputs)
    multiply = _Microkernel(pairs, records, shared, target.issues_pairs).subroutine()
    with k.loop("row", layer.pixels) as row:
        k.call(multiply, source + row * depth, weights, output + row * outputs, depth, outputs)
    apply_narrow_clamp(k, layer, output)
    return replace(k.finish(), word_aligned=step.input)


@dataclass(frozen=True)
class _Microkernel:
    pairs: FilterPairs
    records: RequantizeTable
    shares_constants: bool
    in_pairs: bool  # for a core that starts two instructions at once

    def subroutine(self) -> Subroutine:
        memories = [Memory("inputs", INT8), Memory("weights", INT32), Memory("output", INT8, writable=True)]
        numbers = [variable(name, INDEX) for name in ("depth", "outputs")]
        (inputs, weights, output), (depth, outputs) = map(Pointer.at, memories), numbers
        b, record_words = Builder(), 4 if self.shares_constants else 4 + 4 * _CONSTANTS
        with b.loop("first", outputs, step=2) as first:
            group = b.point("group", weights + ((first >> 2) * (depth + record_words) + _CONSTANTS))
            totals = [b.mutable("total", const(0, INT32)) for _ in range(2)]
            with b.loop("i", depth, step=4) as i:
                for half, x in enumerate(load_four(b, inputs + i)):
                    self.pairs.add_products(b, totals, x, group[i + (first >> 1 & 1) + 2 * half])
            for half, total in enumerate(self.pairs.sums(*totals)):
                lane = b.let("lane", (first & 2) + half)
                own = weights if self.shares_constants else group + (depth + 4 + lane * _CONSTANTS)
                result = self.records.output(total * 2 + group[depth + lane], own[0], own[1], own[2])
                b.store(output + (first + half), result.to(INT8))
        name = f"dense_row{'_shared' * self.shares_constants}{'_signed' * self.records.is_signed}"
        assembly = Assembly(DSP, self._assembly(), stack_bytes=72)
        return Subroutine(name, "One row, four filters at a time.", [*memories, *numbers], b.body, assembly)

    def _assembly(self) -> list[Line]:
        steps = Unrolled(_paired_step(0) if self.in_pairs else _step(), _UNROLL)
        loop, shift = steps.loop, []
        if self.in_pairs:  # the pointers go back by the steps that the first turn leaves out
            shift = ["ldr r2, [sp, #32]", "sub r0, r0, r2, lsl #3", "sub r1, r1, r2, lsl #5"]
            loop = ["2:", *(line for index in range(_UNROLL) for line in _paired_step(index))]
            loop += [
                f"add r0, r0, #{8 * _UNROLL}",
                f"add r1, r1, #{32 * _UNROLL}",
                "subs lr, lr, #1",
                "bne 2b",
            ]
        return [
            *("push {r4-r11, lr}", "ldr r8, [sp, #36]", "ldm r1!, {r4-r6}", "mov r7, r2", "add r8, r8, r2"),
            *("mov r9, r0", "lsr r10, r3, #3", "rsb r12, r10, #0", f"and r12, r12, #{_UNROLL - 1}"),
            *(*steps.prepare("r10", "r11", "r2"), "push {r4-r12}", "b 1f"),
            *loop,
            *self._store(),
            *("1: ldrd r0, lr, [sp, #20]", *shift, *(f"movs r{total}, #0" for total in range(4, 8))),
            IfDefined(CHECKS_BRANCH_TARGETS, ["ldr r2, [sp, #28]", "mov pc, r2"], ["ldr pc, [sp, #28]"]),
            *("3: add sp, sp, #36", "pop {r4-r11, pc}"),
        ]

    def _store(self) -> list[str]:
        """r8-r10 the constants, r11 the output, r12 its end."""
        lines = ["ldm r1!, {r8-r11}"]
        for first in (4, 6):
            lines.append(f"sub r{first + 1}, r{first + 1}, r{first}")
            lines += [
                f"add r{first + n}, r{first + n + 4}, r{first + n}, {by}" for n, by in enumerate(_DOUBLINGS)
            ]
        lines.append("ldm sp, {r8-r12}" if self.shares_constants else "ldrd r11, r12, [sp, #12]")
        for total in ("r4", "r5", "r6", "r7"):
            lines += [
                *["ldm r1!, {r8-r10}"] * (not self.shares_constants),
                *fused(total, "r8", "r9", "r10", spare="r3" if self.records.is_signed else None),
                f"strb {total}, [r11], #1",
            ]
        return [*lines, "str r11, [sp, #12]", "cmp r11, r12", "beq 3f"]


_DOUBLINGS = ("lsl #1", "asr #7")  # of a pair's first sum, and of 256 times its second


def _products(x: str, w: str, first: int) -> list[str]:
    """The second filter takes the merged word as it is."""
    second = f"smlad r{first + 1}, {x}, {w}, r{first + 1}"
    return [second, f"sxtb16 {w}, {w}", f"smlad r{first}, {x}, {w}, r{first}"]


def _step() -> list[str]:
    """Eight inputs."""
    lines = ["ldrd r3, r12, [r0], #8"]
    for word in ("r3", "r12"):
        lines += ["ldm r1!, {r8-r11}", f"sxtb16 r2, {word}", f"sxtb16 r3, {word}, ror #8"]
        for index in range(4):
            lines += _products(f"r{2 + index // 2}", f"r{8 + index}", first=4 + index % 2 * 2)
    return lines


def _paired_step(step: int) -> list[str]:
    """Loads that leave their pointers alone, and unpacking, stand between the multiplies."""
    lines = []
    for four in (2 * step, 2 * step + 1):
        load = [f"ldr.w r{8 + index}, [r1, #{16 * four + 4 * index}]" for index in range(4)]
        a, b, c, d = (_products(f"r{2 + n // 2}", f"r{8 + n}", first=4 + n % 2 * 2) for n in range(4))
        lines += [f"ldr.w r3, [r0, #{4 * four}]", load[0], load[1], load[2], "sxtb16 r2, r3", load[3]]
        lines += [
            a[0],
            a[1],
            b[0],
            b[1],
            a[2],
            "sxtb16 r3, r3, ror #8",
            b[2],
            c[0],
            c[1],
            d[0],
            d[1],
            c[2],
            d[2],
        ]
    return lines
