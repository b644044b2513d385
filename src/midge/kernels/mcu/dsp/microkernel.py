"""The GEMM microkernel, for three pixels by two filters: 24 products in 17 instructions.

Registers:  r0 inputs, r1 weights, r2 r3 r10 a pair of inputs of each pixel, r4-r9 sums as [pixel][filter],
            r11 r12 weights, lr turns left
Stack:      each pixel's output, and the first's last; the inputs, the turns, the loop's entry and its shift
"""

from collections.abc import Sequence

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Expr, Memory, Pointer, const, select, variable
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import CHECKS_BRANCH_TARGETS, DSP
from midge.kernels.mcu.dsp.epilogue import PairEpilogue
from midge.kernels.mcu.dsp.operands import FilterPairs, Unrolled

PIXELS = 3  # with two filters that is six sums, which with the operands and pointers fills the registers
LEAST_DEPTH = 8
_UNROLL = 8  # steps of four inputs. The whole then fits a kilobyte, which is what a flash often caches
_INPUTS = ("r2", "r3", "r10")
_LEFT_OVER = ["smlad r6, r3, r12, r6", "smlad r8, r10, r12, r8"]


def three_pixels(pairs: FilterPairs, epilogue: PairEpilogue | None, target: Target) -> Subroutine:
    """With an epilogue it gives the outputs of many pairs of filters, and without, the totals of one pair."""
    memories = [
        Memory("inputs", INT32),
        Memory("weights", INT32),
        Memory("output", INT8, writable=True) if epilogue else Memory("sums", INT32, writable=True),
    ]
    numbers = [variable(name, INDEX) for name in ("words", "pairs", "second_place", "third_place")]
    (inputs, weights, output), (words, count, second, third) = map(Pointer.at, memories), numbers
    b, has_starts = Builder(), bool(epilogue and epilogue.is_straight)
    with b.loop("pair", count if epilogue else 1) as pair, b.loop("countdown", PIXELS) as countdown:
        pixel = b.let("pixel", PIXELS - 1 - countdown)
        starts = b.point("starts", weights + pair * (words + (epilogue.words if epilogue else 0)))
        stream = b.point("stream", starts + 2 * has_starts)
        totals = [b.mutable("total", starts[half] if has_starts else const(0, INT32)) for half in range(2)]
        with b.loop("word", words) as word:
            pairs.add_products(b, totals, inputs[word * PIXELS + pixel], stream[word])
        place: Expr = b.let("place", select(pixel.equals(0), 0, select(pixel.equals(1), second, third)))
        for half, result in enumerate(
            epilogue.outputs(totals[0], totals[1], stream + words) if epilogue else totals
        ):
            b.store(output + ((place + pair * 2 if epilogue else pixel * 2) + half), result)
    lines = _assembly(pairs, epilogue, in_pairs=target.issues_pairs and pairs.merged)
    return Subroutine(
        f"three_pixels{'_merged' * pairs.merged}{epilogue.name if epilogue else '_sums'}",
        "Three pixels by two filters at a time.",
        [*memories, *(numbers if epilogue else [words])],
        b.body,
        Assembly(DSP, lines, stack_bytes=68),
    )


def _assembly(pairs: FilterPairs, epilogue: PairEpilogue | None, in_pairs: bool) -> list[Line]:
    """The first four inputs start the sums, and the loop takes the rest."""
    starts = ("r8", "r9") if epilogue and epilogue.is_straight else ("", "")
    rest = Unrolled(_paired_step(0) if in_pairs else _step(pairs), _UNROLL)
    loop = rest.loop
    if in_pairs:
        steps = [line for index in range(_UNROLL) for line in _paired_step(index)]
        loop = ["2:", *steps, f"add r0, r0, #{24 * _UNROLL}", f"add r1, r1, #{8 * _UNROLL}"]
        loop += ["subs lr, lr, #1", "bne 2b", *_LEFT_OVER]
    finish = ["ldr r0, [sp]", "stm r0, {r4-r9}", "b 3f"]
    if epilogue:
        finish = [
            "ldm sp, {r0, r2, r3, r10}",
            "cmp r0, r10",
            *epilogue.assembly(),
            "stm sp, {r0, r2, r3}",
            "beq 3f",
        ]
    outputs = ["ldr r5, [sp, #36]", "ldrd r3, r4, [sp, #40]", "add r3, r3, r2", "add r4, r4, r2"]
    outputs += ["add r5, r2, r5, lsl #1", "sub r5, r5, #2"]
    return [
        *("push {r4-r11, lr}", "lsr r7, r3, #1", "sub r7, r7, #1"),
        *["rsb r10, r7, #0", f"and r10, r10, #{_UNROLL - 1}", "rsb r10, r10, #1", "lsl r10, r10, #3"]
        * in_pairs,
        *rest.prepare("r7", "r8", "r9"),
        *(outputs if epilogue else []),
        *("mov r6, r0", "push {r2-r8, r10}", "b 1f"),
        *loop,
        *finish,
        "1: ldrd r0, lr, [sp, #16]",
        *(_first_paired_step(starts) if in_pairs else _step(pairs, starts)),
        IfDefined(CHECKS_BRANCH_TARGETS, ["ldr r2, [sp, #24]", "mov pc, r2"], ["ldr pc, [sp, #24]"]),
        *("3: add sp, sp, #32", "pop {r4-r11, pc}"),
    ]


def _multiply(total: int, x: str, w: str, starts: Sequence[str] | None) -> str:
    """`starts` are the registers with each filter's first value, or blank for zero. None adds to the sum."""
    addend = f"r{total}" if starts is None else starts[total % 2]
    return f"smlad r{total}, {x}, {w}, {addend}" if addend else f"smuad r{total}, {x}, {w}"


def _step(pairs: FilterPairs, starts: Sequence[str] | None = None) -> list[str]:
    """Four inputs. A merged word serves the second filter as it is, so it can then be unpacked in place."""

    def products(half: int, w: str, starts: Sequence[str] | None) -> list[str]:
        return [_multiply(4 + 2 * pixel + half, x, w, starts) for pixel, x in enumerate(_INPUTS)]

    loaded = [*filter(None, starts or ()), *["r11", "r12"] * pairs.merged]
    lines = [f"ldm r1!, {{{', '.join(loaded)}}}"] if loaded else []
    for w, first in (("r11", starts), ("r12", None)):
        lines.append(f"ldm r0!, {{{', '.join(_INPUTS)}}}")
        if pairs.merged:
            lines += [*products(1, w, first), f"sxtb16 {w}, {w}", *products(0, w, first)]
        else:
            lines += [
                "ldr r11, [r1], #4",
                *pairs.unpack("r11"),
                *products(0, "r12", first),
                *products(1, "r11", first),
            ]
    return lines


def _paired_word(word: int, starts: Sequence[str] | None = None) -> list[str]:
    """A Cortex-M7 starts a load together with a multiply, unless the load moves its pointer.

    So the loads have offsets, and stand among the last two products of the word before.
    """
    x0, x1, x2 = (f"ldr.w {x}, [r0, #{12 * word + 4 * pixel}]" for pixel, x in enumerate(_INPUTS))
    before = _LEFT_OVER if starts is None else [f"mov {total}, {starts[0] or '#0'}" for total in ("r6", "r8")]
    return [
        *(f"ldr.w r11, [r1, #{4 * word}]", before[0], x0, before[1]),
        *(x1, _multiply(5, "r2", "r11", starts), x2, _multiply(7, "r3", "r11", starts)),
        *("sxtb16 r12, r11", _multiply(9, "r10", "r11", starts), _multiply(4, "r2", "r12", starts)),
    ]


def _paired_step(index: int) -> list[str]:
    return [*_paired_word(2 * index), *_paired_word(2 * index + 1)]


def _first_paired_step(starts: Sequence[str]) -> list[str]:
    """Then the pointers go back by the steps that the loop's first turn leaves out."""
    shift = ["ldr r2, [sp, #28]", "add r1, r1, r2", "add r2, r2, r2, lsl #1", "add r0, r0, r2"]
    return [*["ldrd r8, r9, [r1], #8"] * any(starts), *_paired_word(0, starts), *_paired_word(1), *shift]
