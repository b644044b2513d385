"""int8 depthwise convolution, four channels to a word, on the plan of `tiled.depthwise`.

It takes the layers that `paired_depthwise` leaves.

Weights:    int16 and doubled, in the order 0 2 1 3 in which SXTB16 unpacks the inputs
Registers:  r0 input, r1 weights, r2 r3 strides, r4-r7 sums, r8 r9 weights, r10 r11 inputs,
            r12 minus the zero point in each half, lr rows left
"""

from dataclasses import replace
from functools import partial

import numpy as np

from midge.dtypes import INT16
from midge.ir import Expr, Pointer
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import DSP
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.straight_requantize import fit_lines, line_output
from midge.kernels.kernel import Declined, Kernel
from midge.kernels.mcu.dsp.epilogue import along_line, fused
from midge.kernels.mcu.dsp.operands import rows_are_word_aligned
from midge.kernels.mcu.tiled.depthwise import (
    ARGUMENTS,
    DepthwiseMicrokernel,
    Taps,
    depthwise_kernel,
    depthwise_layer,
    scalar_microkernel,
)
from midge.steps import Conv

_ORDER = (0, 2, 1, 3)
_SHIFT = 3  # of the straight lines. It suits scales from about 2**-3 to 2**-13
# For each channel: what to load, and where its multiplier and offset then are. The first one's sum frees r4.
_LINE_REGISTERS = (
    ("r10, r11", "r10", "r11"),
    ("r4, r10, r11, lr", "r4", "r10"),
    ("", "r11", "lr"),
    ("r10, r11", "r10", "r11"),
)
# Below the caller's arguments are ten saved registers, and then three words of this function's own.
_SLOT = {name: f"[sp, #{52 + 4 * index}]" for index, name in enumerate(ARGUMENTS[4:])}
_RECORD_AND_OUTPUT, _PIXEL_END, _FIRST_WEIGHTS = "[sp]", "[sp, #8]", "[sp, #12]"


def depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise:
        return None
    layer, microkernel, finish = in_words(step)
    microkernel = replace(microkernel, assembly=partial(_assembly, finish))
    return replace(depthwise_kernel(step, layer, microkernel), word_aligned=step.input, reads_ahead=True)


def in_words(step: Conv) -> tuple[Convolution, DepthwiseMicrokernel, list[str]]:
    """The layer, a microkernel for it that still lacks its assembly, and the lines that end a group.

    Those store the sums at r9, by the record at r8. They leave the flags alone.
    """
    layer = depthwise_layer(step, lanes=4)
    if not rows_are_word_aligned(step.input):
        raise Declined("its input does not start on a word")
    microkernel = scalar_microkernel(layer, _ORDER, doubles_weights=True)
    microkernel = replace(microkernel, name=f"dsp{microkernel.name}", weight_type=INT16, weight_factor=2)
    totals = [f"r{4 + _ORDER.index(channel)}" for channel in range(4)]
    lines, finish = fit_lines(layer.requantization, 2, _SHIFT, np.arange(layer.outputs)), []
    if lines is None:
        for total in totals:
            spare = "r11" if layer.requantization.needs_sign else None
            finish += [
                "ldm r8!, {r10, r11, lr}",
                *fused(total, "r10", "r11", "lr", spare),
                f"strb {total}, [r9], #1",
            ]
        return layer, microkernel, finish
    for total, (load, multiplier, offset) in zip(totals, _LINE_REGISTERS, strict=True):
        finish += [f"ldm r8!, {{{load}}}"] * bool(load)
        finish += [*along_line(total, multiplier, offset, _SHIFT), f"strb {total}, [r9], #1"]
    starts = (2 * layer.bias + lines[:, 0]).reshape(-1, 4)[:, _ORDER]
    records = np.hstack([starts, lines[:, 1:].reshape(-1, 8)]).astype(np.int32)

    def output(total: Expr, record: Pointer, lane: int) -> Expr:
        return line_output(total, record[4 + 2 * _ORDER[lane]], record[5 + 2 * _ORDER[lane]], _SHIFT)

    return layer, replace(microkernel, name="dsp4_straight", records=records, finish=output), finish


def _assembly(finish: list[str], inside: Taps) -> Assembly:
    taps, columns = inside.count, inside.columns
    # The input pointer moves on after each two taps, since an address can add one stride or two.
    moves = max(taps - 2, 0) // 2
    row = []
    for tap in range(taps):
        moved = min(tap // 2, moves)
        address = ("[r0]", "[r0, r2]", "[r0, r2, lsl #1]")[tap - 2 * moved]
        row += [
            *["add r0, r0, r2, lsl #1"] * (0 < tap == 2 * moved),
            f"ldr r11, {address}",
            f"ldrd r8, r9, [r1], #{8 if tap < taps - 1 else 8 * (columns - tap)}",
            "sxtab16 r10, r12, r11",
            "sxtab16 r11, r12, r11, ror #8",
            *("smlabb r4, r10, r8, r4", "smlatt r5, r10, r8, r5"),
            *("smlabb r6, r11, r9, r6", "smlatt r7, r11, r9, r7"),
        ]
    lines = [
        "push {r1, r4-r11, lr}",
        "sub sp, sp, #12",
        *["sub r3, r3, r2, lsl #1"] * moves,
        f"ldr r12, {_SLOT['zero_point']}",
        "rsb r12, r12, #0",
        "pkhbt r12, r12, r12, lsl #16",
        f"ldr r9, {_SLOT['output']}",
        "1:",  # each pixel
        f"ldr r8, {_SLOT['records']}",
        f"ldr r4, {_SLOT['channels']}",
        f"ldr r1, {_FIRST_WEIGHTS}",
        "add r4, r4, r9",
        f"str r4, {_PIXEL_END}",
        "2:",  # each group
        "ldm r8!, {r4-r7}",
        f"strd r8, r9, {_RECORD_AND_OUTPUT}",
        f"ldr lr, {_SLOT['rows']}",
        "3:",
        *row,
        "add r0, r0, r3",
        "subs lr, lr, #1",
        "bne 3b",
        f"ldrd r8, r9, {_RECORD_AND_OUTPUT}",
        *finish,
        f"ldrd r4, r5, {_SLOT['to_next_group']}",
        f"ldr r6, {_PIXEL_END}",
        "add r0, r0, r4",
        "add r1, r1, r5, lsl #1",
        "cmp r9, r6",
        "bne 2b",
        f"ldrd r4, r5, {_SLOT['pixels']}",
        "add r0, r0, r5",
        "subs r4, r4, #1",
        f"str r4, {_SLOT['pixels']}",
        "bne 1b",
        "add sp, sp, #16",
        "pop {r4-r11, pc}",
    ]
    return Assembly(DSP, lines, stack_bytes=52)
