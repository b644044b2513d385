"""int16 depthwise convolution, eight channels at a time, on the plan of `tiled.depthwise`.

Registers:  r0 input, r1 weights, r2 r3 strides, r4 records, r5 output, r6 channels left, r7 rows,
            r8 r9 steps to the next group, r10 pixels left, r12 one
            q0 q1 sums of the even and the odd channels, q2 inputs, q3 weights, q4 q5 products
"""

from functools import partial

from midge.dtypes import INT16
from midge.ir import Expr, Pointer
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import HELIUM
from midge.kernels.kernel import Declined, Kernel
from midge.kernels.mcu.helium.mixed_epilogue import EVEN_FIRST, LANES, MixedEpilogue
from midge.kernels.mcu.tiled.depthwise import (
    ARGUMENTS,
    DepthwiseMicrokernel,
    Taps,
    depthwise_kernel,
    depthwise_layer,
)
from midge.steps import Conv

_SAVED_BYTES = 104  # ten core registers and four vector registers
_SLOT = {name: f"[sp, #{_SAVED_BYTES + 4 * index}]" for index, name in enumerate(ARGUMENTS[4:])}


def mixed_depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise or step.input.dtype is not INT16:
        return None
    layer = depthwise_layer(step, LANES)
    epilogue = MixedEpilogue.of(layer, layer.bias)
    if epilogue is None:
        raise Declined("its scales or its sums are outside the range of 32-bit lanes")
    records = epilogue.records.copy()
    records[:, :LANES] = layer.bias.reshape(-1, LANES)  # the plan has them in their own order

    def finish(total: Expr, record: Pointer, lane: int) -> Expr:
        return epilogue.output(total, record, EVEN_FIRST.index(lane), 0)

    name, assembly = f"helium_{epilogue.name}", partial(_assembly, epilogue)
    microkernel = DepthwiseMicrokernel(
        name, range(LANES), records, finish, assembly=assembly, bounds=epilogue.bounds
    )
    return depthwise_kernel(step, layer, microkernel)


def _assembly(epilogue: MixedEpilogue, inside: Taps) -> Assembly:
    taps, columns = inside.count, inside.columns
    row = []
    for tap in range(taps):
        is_last = tap == taps - 1
        row += ["vldrh.16 q2, [r0]", f"add r0, r0, {'r3' if is_last else 'r2'}, lsl #1"]
        row += [f"vldrb.s16 q3, [r1], #{LANES}", "vmullb.s16 q4, q2, q3", "vadd.i32 q0, q0, q4"]
        row += ["vmullt.s16 q5, q2, q3", "vadd.i32 q1, q1, q5"]
    row += [f"add r1, r1, #{(columns - taps) * LANES}"] * (taps < columns)
    lines = [
        *(
            "push {r1, r4-r11, lr}",
            "vpush {d8-d15}",
            f"mov r4, #{taps - 1}",
            "mls r3, r4, r2, r3",
            "mov r12, #1",
        ),
        *(f"ldr r5, {_SLOT['output']}", f"ldrd r8, r9, {_SLOT['to_next_group']}"),
        f"ldrd r10, r11, {_SLOT['pixels']}",
        "1:",  # each pixel
        *("ldr r1, [sp, #64]", f"ldr r4, {_SLOT['records']}", f"ldrd r6, r7, {_SLOT['channels']}"),
        "2:",  # each group
        *("vld20.32 {q0, q1}, [r4]", "vld21.32 {q0, q1}, [r4]!", "dls lr, r7", "3:", *row, "le lr, 3b"),
        *(*epilogue.load("r4", first=4), *epilogue.narrow("r12"), *epilogue.store("r5")),
        *("add r0, r0, r8, lsl #1", "add r1, r1, r9", f"subs r6, r6, #{LANES}", "bne 2b"),
        *("add r0, r0, r11, lsl #1", "subs r10, r10, #1", "bne 1b"),
        *("vpop {d8-d15}", "pop {r1, r4-r11, pc}"),
    ]
    return Assembly(HELIUM, lines, stack_bytes=_SAVED_BYTES)
