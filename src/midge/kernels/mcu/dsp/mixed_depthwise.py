"""int16 depthwise convolution, four channels at a time, on the plan of `tiled.depthwise`.

Registers:  r0 input, r1 weights as int16, r2 r3 strides, r4-r7 sums, r8 r9 weights, r10 r11 inputs,
            r12 output, lr rows left
"""

from dataclasses import replace
from functools import partial

from midge.dtypes import INT16
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import DSP
from midge.kernels.kernel import Declined, Kernel
from midge.kernels.mcu.dsp.operands import rows_are_word_aligned
from midge.kernels.mcu.tiled.depthwise import ARGUMENTS, Taps, depthwise_kernel, depthwise_layer
from midge.kernels.mcu.tiled.mixed_depthwise import wide_microkernel
from midge.kernels.mcu.tiled.wide_epilogue import WideRequantize
from midge.steps import Conv

# Below the caller's arguments are ten saved registers, and then two words of this function's own.
_SLOT = {name: f"[sp, #{48 + 4 * index}]" for index, name in enumerate(ARGUMENTS[4:])}
_RECORD, _PIXEL_END, _FIRST_WEIGHTS = "[sp]", "[sp, #4]", "[sp, #8]"


def mixed_depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise or step.input.dtype is not INT16:
        return None
    layer = depthwise_layer(step, lanes=4)
    wide, plain = WideRequantize.of(layer, layer.bias), wide_microkernel(layer, 4)
    if wide is None or plain is None:
        raise Declined("its scales or its sums are outside the range of the 32-bit formula")
    if not rows_are_word_aligned(step.input):
        raise Declined("its input does not start on a word")
    microkernel = replace(
        plain, name=f"dsp{plain.name}", weight_type=INT16, assembly=partial(_assembly, wide)
    )
    return replace(depthwise_kernel(step, layer, microkernel), word_aligned=step.input)


def _assembly(wide: WideRequantize, inside: Taps) -> Assembly:
    taps, columns = inside.count, inside.columns
    row, finish = [], []
    for tap in range(taps):
        is_last = tap == taps - 1
        row += ["ldrd r10, r11, [r0]", f"ldrd r8, r9, [r1], #{8 * (columns - tap) if is_last else 8}"]
        row += ["smlabb r4, r10, r8, r4", "smlatt r5, r10, r8, r5", "smlabb r6, r11, r9, r6"]
        row += ["smlatt r7, r11, r9, r7", f"add r0, r0, {'r3' if is_last else 'r2'}, lsl #1"]
    for first in (4, 6):
        finish += ["ldm lr!, {r8-r11}", *wide.lines(f"r{first}", "r8", "r9")]
        finish += [*wide.lines(f"r{first + 1}", "r10", "r11")]
        finish += [f"strh r{total}, [r12], #2" for total in (first, first + 1)]
    lines = [
        *("push {r1, r4-r11, lr}", "sub sp, sp, #8", f"mov r4, #{taps - 1}", "mls r3, r4, r2, r3"),
        f"ldr r12, {_SLOT['output']}",
        "1:",  # each pixel
        *(f"ldr lr, {_SLOT['records']}", f"ldr r1, {_FIRST_WEIGHTS}"),
        *(f"ldr r4, {_SLOT['channels']}", "add r4, r12, r4, lsl #1", f"str r4, {_PIXEL_END}"),
        "2:",  # each group
        *("ldm lr!, {r4-r7}", f"str lr, {_RECORD}", f"ldr lr, {_SLOT['rows']}"),
        *("3:", *row, "subs lr, lr, #1", "bne 3b"),
        *(f"ldr lr, {_RECORD}", *finish),
        *(f"ldrd r4, r5, {_SLOT['to_next_group']}", f"ldr r6, {_PIXEL_END}"),
        *("add r0, r0, r4, lsl #1", "add r1, r1, r5, lsl #1", "cmp r12, r6", "bne 2b"),
        *(f"ldrd r4, r5, {_SLOT['pixels']}", "add r0, r0, r5, lsl #1"),
        *("subs r4, r4, #1", f"str r4, {_SLOT['pixels']}", "bne 1b"),
        *("add sp, sp, #12", "pop {r4-r11, pc}"),
    ]
    return Assembly(DSP, lines, stack_bytes=48)
