"""int8 depthwise convolution with SMLAD on two taps of a channel, for windows small enough to unroll whole.

Weights:    int16 and doubled. Each two columns of a row are interleaved, and an odd last one stands alone
Registers:  r0 input, r1 weights, r2 r3 strides, r4-r7 sums, r8 r9 weights, r10 r11 lr inputs,
            r12 minus the zero point in each half
Stack:      the next record, the output, its pixel's last group, the step to the next group, the first weights
"""

from dataclasses import replace
from functools import partial

from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import DSP
from midge.kernels.kernel import Declined, Kernel
from midge.kernels.mcu.dsp.depthwise import in_words
from midge.kernels.mcu.tiled.depthwise import ARGUMENTS, Taps, depthwise_kernel, variants
from midge.steps import Conv

_MOST_UNROLLED = 48  # taps, over all of a layer's subroutines
_TAP_BYTES = 8
_SLOT = {name: f"[sp, #{56 + 4 * index}]" for index, name in enumerate(ARGUMENTS[4:])}


def paired_depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise:
        return None
    layer, microkernel, finish = in_words(step)
    unrolled = sum(taps.count * (taps.rows or 0) for taps in variants(layer.window, in_pairs=True))
    if max(unrolled, layer.depth) > _MOST_UNROLLED or layer.window.columns.size < 2:
        raise Declined("its window has no two columns, or is too large to unroll")
    assembly = partial(_assembly, finish)
    microkernel = replace(microkernel, name=f"{microkernel.name}_paired", in_pairs=True, assembly=assembly)
    return replace(depthwise_kernel(step, layer, microkernel), word_aligned=step.input, reads_ahead=True)


def _assembly(finish: list[str], taps: Taps) -> Assembly:
    assert taps.rows is not None
    products, moved = [], 0
    for row in range(taps.rows):
        lines, moved = _row(taps, weights=_TAP_BYTES * row * taps.columns)
        products += [*["add r0, r0, r3"] * (row > 0), *lines]
    lines = [
        *("push {r1, r4-r11, lr}", "sub sp, sp, #16"),
        *[f"mov r4, #{moved}", "mls r3, r4, r2, r3"] * (moved > 0),  # from a row's last tap to the next row
        *(f"ldr r4, {_SLOT['to_next_group']}", "add r4, r4, r3", "str r4, [sp, #12]"),
        *(f"ldr r12, {_SLOT['zero_point']}", "rsb r12, r12, #0", "pkhbt r12, r12, r12, lsl #16"),
        f"ldr r9, {_SLOT['output']}",
        "1:",  # each pixel
        *(f"ldr r8, {_SLOT['records']}", f"ldr r4, {_SLOT['channels']}", "ldr r1, [sp, #16]"),
        *("add r4, r4, r9", "sub r4, r4, #4", "str r4, [sp, #8]"),
        "2:",  # each group
        *("ldm r8!, {r4-r7}", "str r8, [sp]", "str r9, [sp, #4]"),
        *products,
        *(
            "ldm sp, {r8-r11}",
            "add r0, r0, r11",
            f"add r1, r1, #{_TAP_BYTES * taps.window_rows * taps.columns}",
        ),
        *("cmp r9, r10", *finish, "bne 2b"),
        *(
            f"ldrd r4, r5, {_SLOT['pixels']}",
            "add r0, r0, r5",
            "subs r4, r4, #1",
            f"str r4, {_SLOT['pixels']}",
        ),
        *("bne 1b", "add sp, sp, #20", "pop {r4-r11, pc}"),
    ]
    return Assembly(DSP, lines, stack_bytes=56)


def _row(taps: Taps, weights: int) -> tuple[list[str], int]:
    """Its lines, and the columns by which they move r0. An address can add one stride or two."""
    lines: list[str] = []
    moved, inside = 0, range(taps.first, taps.first + taps.count)
    for even in range(taps.first & -2, inside.stop, 2):
        columns = [column for column in (even, even + 1) if column in inside]
        if columns[-1] - taps.first - moved > 2:
            step = columns[0] - taps.first - moved
            lines += [f"add r0, r0, r2{', lsl #1' * (step > 1)}", *["add r0, r0, r2"] * (step > 2)]
            moved += step
        first, *second = (("[r0]", "[r0, r2]", "[r0, r2, lsl #1]")[c - taps.first - moved] for c in columns)
        at = weights + _TAP_BYTES * even
        if second:
            lines += _two_taps(first, second[0], at)
        else:
            lines += _one_tap(first, at, None if even + 1 == taps.columns else "bt"[columns[0] - even])
    return lines, moved


def _two_taps(first: str, second: str, weights: int) -> list[str]:
    """r10 gets channels 0 and 1 of both taps, and r11 channels 2 and 3."""
    lines = [
        f"ldr lr, {first}",
        f"ldr r11, {second}",
        f"ldr r8, [r1, #{weights}]",
        f"ldr r9, [r1, #{weights + 4}]",
    ]
    lines += ["pkhbt r10, lr, r11, lsl #16", "pkhtb r11, r11, lr, asr #16"]
    for total, rotation in ((4, ""), (6, ", ror #8")):
        lines += [f"ldrd r8, r9, [r1, #{weights + 8}]"] * (total == 6)
        lines += [f"sxtab16 lr, r12, r10{rotation}", f"smlad r{total}, lr, r8, r{total}"]
        lines += [f"sxtab16 lr, r12, r11{rotation}", f"smlad r{total + 1}, lr, r9, r{total + 1}"]
    return lines


def _one_tap(address: str, weights: int, half: str | None) -> list[str]:
    """`half` of each word has its weights, if it is paired with a tap on the padding."""
    lines = [f"ldr r11, {address}", f"ldr r8, [r1, #{weights}]", f"ldr r9, [r1, #{weights + 4}]"]
    lines += ["sxtab16 r10, r12, r11", "sxtab16 r11, r12, r11, ror #8"]
    if half is None:
        return [
            *lines,
            "smlabb r4, r10, r8, r4",
            "smlatt r5, r10, r8, r5",
            "smlabb r6, r11, r9, r6",
            "smlatt r7, r11, r9, r7",
        ]
    return [
        *(
            *lines,
            f"smlab{half} r4, r10, r8, r4",
            f"smlat{half} r5, r10, r9, r5",
            f"ldrd r8, r9, [r1, #{weights + 8}]",
        ),
        *(f"smlab{half} r6, r11, r8, r6", f"smlat{half} r7, r11, r9, r7"),
    ]
