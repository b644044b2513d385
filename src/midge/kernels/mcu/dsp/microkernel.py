"""The GEMM microkernel, for three pixels by two filters: twelve multiplies in nine instructions.

Registers:  r0 inputs, r1 weights, r2 r3 r10 a pair of inputs of each pixel, r4-r9 sums as [pixel][filter],
            r11 r12 weights, lr turns left
"""

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Expr, Memory, Pointer, const, select, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa.arm import CHECKS_BRANCH_TARGETS, DSP
from midge.kernels.mcu.dsp.operands import FilterPairs, Unrolled
from midge.kernels.mcu.tiled.epilogue import RequantizeTable

PIXELS = 3  # with two filters that is six sums, which with the operands and pointers fills the registers
_UNROLL = 16


def three_pixels(pairs: FilterPairs, records: RequantizeTable | None) -> Subroutine:
    """The microkernel. With `records` it requantizes many pairs of filters, and without, sums one pair."""
    memories = [
        Memory("inputs", INT32),
        Memory("weights", INT32),
        Memory("output", INT8, writable=True) if records else Memory("sums", INT32, writable=True),
    ]
    numbers = [variable(name, INDEX) for name in ("words", "pairs", "second_place", "third_place")]
    (inputs, weights, output), (words, count, second, third) = map(Pointer.at, memories), numbers
    b = Builder()
    with b.loop("pair", count if records else 1) as pair, b.loop("countdown", PIXELS) as countdown:
        pixel, stream = (
            b.let("pixel", PIXELS - 1 - countdown),
            b.point("stream", weights + pair * (words + 8)),
        )
        totals = [b.mutable("total", const(0, INT32)) for _ in range(2)]
        with b.loop("word", words) as word:
            pairs.add_products(b, totals, inputs[word * PIXELS + pixel], stream[word])
        place: Expr = b.let("place", select(pixel.equals(0), 0, select(pixel.equals(1), second, third)))
        for half, total in enumerate(pairs.sums(*totals) if records else totals):
            if records:
                bias, *constants = (stream[words + (4 * half + field)] for field in range(4))
                b.store(
                    output + (place + pair * 2 + half), records.output(total * 2 + bias, *constants).to(INT8)
                )
            else:
                b.store(output + (pixel * 2 + half), total)
    ending = ("_signed" if records.is_signed else "") if records else "_sums"
    return Subroutine(
        f"three_pixels{'_merged' * pairs.merged}{ending}",
        "Three pixels by two filters at a time.",
        [*memories, *(numbers if records else [words])],
        b.body,
        Assembly(DSP, _assembly(pairs, records), stack_bytes=64),
    )


def _assembly(pairs: FilterPairs, records: RequantizeTable | None) -> list[Line]:
    def step(starts: bool) -> list[str]:
        lines = ["ldm r0!, {r2, r3, r10}", "ldr r11, [r1], #4", *pairs.unpack("r11")]
        for pixel, x in enumerate(("r2", "r3", "r10")):
            for total, w in ((f"r{4 + 2 * pixel}", "r12"), (f"r{5 + 2 * pixel}", "r11")):
                lines.append(f"smuad {total}, {x}, {w}" if starts else f"smlad {total}, {x}, {w}, {total}")
        return lines

    rest = Unrolled(step(starts=False), _UNROLL)
    return [
        "push {r4-r11, lr}",
        "sub r7, r3, #1",  # the first word starts the sums
        *rest.prepare("r7", "r8", "r9"),
        *(["ldr r5, [sp, #36]", "ldrd r3, r4, [sp, #40]", "add r5, r2, r5, lsl #1"] if records else []),
        "mov r6, r0",
        "push {r2-r8}",  # the output, two places and its end; the inputs, the turns and the entry
        "1: ldrd r0, lr, [sp, #16]",
        *step(starts=True),
        IfDefined(CHECKS_BRANCH_TARGETS, ["ldr r12, [sp, #24]", "mov pc, r12"], ["ldr pc, [sp, #24]"]),
        *rest.loop,
        *(_store_outputs(pairs, records) if records else ["ldr r0, [sp]", "stm r0, {r4-r9}"]),
        "add sp, sp, #28",
        "pop {r4-r11, pc}",
    ]


def _store_outputs(pairs: FilterPairs, records: RequantizeTable) -> list[str]:
    """r0 output, r2 lr the other pixels' places, r3 bias, r10 factor, r11 offset, r12 shift."""
    lines = ["ldm sp, {r0, r2, lr}", *[f"sub r{n + 1}, r{n + 1}, r{n}" for n in (4, 6, 8) if pairs.merged]]
    for half in range(2):
        totals = [f"r{4 + 2 * pixel + half}" for pixel in reversed(range(PIXELS))]
        doubling = "asr #7" if half and pairs.merged else "lsl #1"
        lines += ["ldm r1!, {r3, r10, r11, r12}", *(f"add {t}, r3, {t}, {doubling}" for t in totals)]
        for total, address in zip(totals, ("[r0, lr]", "[r0, r2]", "[r0], #1"), strict=True):
            lines += [
                *[f"add r3, r11, {total}, asr #31"] * records.is_signed,
                f"smmlar {total}, {total}, r10, {'r3' if records.is_signed else 'r11'}",
                f"asr {total}, {total}, r12",
                f"ssat {total}, #8, {total}",
                f"strb {total}, {address}",
            ]
    return [*lines, "ldr r2, [sp, #12]", "str r0, [sp]", "cmp r0, r2", "bne 1b"]
