"""int8 depthwise convolution on int16 lanes, eight or sixteen channels at a time, as `tiled.depthwise` plans.

Registers:  r0 input, r1 weights, r2 r3 strides, r4 records, r5 output, r6 channels left, r7 rows,
            r8 r9 steps to the next group, r10 pixels left, r11 r12 zero points
            q0-q3 sums, q4 inputs, q5 weights, q6 products
"""

from functools import partial

import numpy as np

from midge.ir import Expr, Pointer
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import HELIUM
from midge.kernels.kernel import Kernel
from midge.kernels.mcu.helium.epilogue import LANES, RECORD_WORDS, VectorEpilogue, load_eight
from midge.kernels.mcu.tiled.depthwise import (
    ARGUMENTS,
    DepthwiseMicrokernel,
    depthwise_kernel,
    depthwise_layer,
)
from midge.steps import Conv

# Below the caller's arguments are ten saved core registers and four vector registers.
_SLOT = {name: f"[sp, #{104 + 4 * index}]" for index, name in enumerate(ARGUMENTS[4:])}
_FIRST_WEIGHTS = "[sp, #64]"


def depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise:
        return None
    layer = depthwise_layer(step, LANES)
    epilogue, halves = VectorEpilogue(layer), 1 if layer.outputs % (2 * LANES) else 2
    lanes = halves * LANES
    biases = layer.bias.astype(np.int32).reshape(-1, lanes)
    records = np.hstack([biases, epilogue.records.reshape(len(biases), -1)])

    def finish(total: Expr, record: Pointer, lane: int) -> Expr:
        return epilogue.output(total, record + (lanes + lane // LANES * RECORD_WORDS), lane % LANES)

    name, assembly = f"helium{lanes}{epilogue.name}", partial(_assembly, epilogue, halves)
    microkernel = DepthwiseMicrokernel(name, range(lanes), records, finish, assembly=assembly)
    return depthwise_kernel(step, layer, microkernel)


def _assembly(epilogue: VectorEpilogue, halves: int, taps: int, columns: int) -> Assembly:
    row, finish = [], []
    for tap in range(taps):
        for half in range(halves):
            row += [
                f"vldrb.s16 q4, [r0, #{LANES * half}]",
                "vsub.i16 q4, q4, r11",
                f"vldrb.s16 q5, [r1], #{LANES}",
                "vmullb.s16 q6, q4, q5",
                f"vadd.i32 q{2 * half}, q{2 * half}, q6",
                "vmullt.s16 q6, q4, q5",
                f"vadd.i32 q{2 * half + 1}, q{2 * half + 1}, q6",
            ]
        row.append(f"add r0, r0, {'r2' if tap < taps - 1 else 'r3'}")
    if taps < columns:
        row.append(f"add r1, r1, #{(columns - taps) * halves * LANES}")
    for half in range(halves):
        finish += [
            *epilogue.load("r4", "r12"),
            *epilogue.narrow(2 * half, "r12", spare=4),
            f"vstrb.16 q{2 * half}, [r5], #{LANES}",
        ]
    lines = [
        "push {r1, r4-r11, lr}",
        "vpush {d8-d15}",
        f"mov r4, #{taps - 1}",
        "mls r3, r4, r2, r3",
        f"ldr r5, {_SLOT['output']}",
        f"ldrd r8, r9, {_SLOT['to_next_group']}",
        f"ldr r10, {_SLOT['pixels']}",
        f"ldr r11, {_SLOT['zero_point']}",
        "1:",  # each pixel
        f"ldr r1, {_FIRST_WEIGHTS}",
        f"ldr r4, {_SLOT['records']}",
        f"ldrd r6, r7, {_SLOT['channels']}",
        "2:",  # each group
        *(line for half in range(halves) for line in load_eight(2 * half, "r4")),
        "dls lr, r7",
        "3:",
        *row,
        "le lr, 3b",
        *finish,
        "add r0, r0, r8",
        "add r1, r1, r9",
        f"subs r6, r6, #{halves * LANES}",
        "bne 2b",
        f"ldr r4, {_SLOT['to_next_pixel']}",
        "add r0, r0, r4",
        "subs r10, r10, #1",
        "bne 1b",
        "vpop {d8-d15}",
        "pop {r1, r4-r11, pc}",
    ]
    return Assembly(HELIUM, lines, stack_bytes=104)
