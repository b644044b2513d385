"""int8 depthwise convolution on int16 lanes, eight or sixteen channels at a time, as `tiled.depthwise` plans.

It takes the layers that `paired_depthwise` leaves.

Registers:  r0 input, r1 weights, r2 r3 strides, r4 records, r5 output, r6 channels left, r7 rows,
            r8 r9 steps to the next group, r10 pixels left, r11 r12 zero points
            q0-q3 sums, q4 inputs, q5 weights, q6 q7 products
"""

from functools import partial

import numpy as np

from midge.ir import Expr, Pointer
from midge.ir.assembly import Assembly
from midge.isa import Target
from midge.isa.arm import HELIUM
from midge.kernels.kernel import Kernel
from midge.kernels.mcu.helium.epilogue import EVENS_FIRST, VectorEpilogue
from midge.kernels.mcu.helium.microkernel import LANES
from midge.kernels.mcu.helium.schedule import overlapped
from midge.kernels.mcu.tiled.depthwise import (
    ARGUMENTS,
    DepthwiseMicrokernel,
    Taps,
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
    order = [half * LANES + channel for half in range(halves) for channel in EVENS_FIRST]
    biases = layer.bias.astype(np.int32).reshape(-1, lanes)
    zero_points = np.full((len(biases), 1), epilogue.zero_point, np.int32)
    records = np.hstack([biases, zero_points, epilogue.records(order)])

    def finish(total: Expr, record: Pointer, lane: int) -> Expr:
        return epilogue.output(total, record + (lanes + 1), order.index(lane), record[lanes])

    name, assembly = f"helium{lanes}{epilogue.name}", partial(_assembly, epilogue, halves)
    microkernel = DepthwiseMicrokernel(name, range(lanes), records, finish, assembly=assembly)
    return depthwise_kernel(step, layer, microkernel)


def _load_eight(first: int, pointer: str) -> list[str]:
    """Eight words, dealt out to two registers."""
    registers = f"{{q{first}, q{first + 1}}}"
    return [f"vld20.32 {registers}, [{pointer}]", f"vld21.32 {registers}, [{pointer}]!"]


def _assembly(epilogue: VectorEpilogue, halves: int, inside: Taps) -> Assembly:
    taps, columns = inside.count, inside.columns
    row, finish = [], ["ldr r12, [r4], #4", *["mov lr, #1"] * epilogue.is_signed]
    for tap in range(taps):
        for half in range(halves):
            row += [
                f"vldrb.s16 q4, [r0, #{LANES * half}]",
                "vsub.i16 q4, q4, r11",
                f"vldrb.s16 q5, [r1], #{LANES}",
                "vmullb.s16 q6, q4, q5",
                f"vadd.i32 q{2 * half}, q{2 * half}, q6",
                "vmullt.s16 q7, q4, q5",
                f"vadd.i32 q{2 * half + 1}, q{2 * half + 1}, q7",
            ]
        row.append(f"add r0, r0, {'r2' if tap < taps - 1 else 'r3'}")
    if taps < columns:
        row.append(f"add r1, r1, #{(columns - taps) * halves * LANES}")
    for half in range(halves):
        finish += [
            *epilogue.to_halves(2 * half, "r4", zero_point="r12", one="lr"),
            f"vqmovnb.s16 q{2 * half}, q{2 * half}",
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
        *(line for half in range(halves) for line in _load_eight(2 * half, "r4")),
        "dls lr, r7",
        "3:",
        *overlapped(row),
        "le lr, 3b",
        *overlapped(finish),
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
