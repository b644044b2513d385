"""Convolution and dense layers in plain C: im2col, then a GEMM microkernel whose sums stay in registers.

Inputs:   [input of the window][pixel], copied to scratch
Weights:  [tile of filters][input][filter]

Cortex-M0 and Xtensa load unsigned bytes more quickly than signed ones, so there each byte has 128 added.
The bias takes back the inputs' share of that, and each pixel's own sum takes back the weights'.
"""

from itertools import product

import numpy as np

from midge.dtypes import INDEX, INT8, INT32, UINT8, UINT32, DType
from midge.ir import Builder, Expr, Memory, Pointer, const, minimum, setting, table, variable
from midge.ir.assembly import Assembly, settled
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import THUMB, THUMB2
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.tiled.epilogue import ScalarEpilogue
from midge.kernels.mcu.tiled.im2col import ReceptiveField, each_tile, im2col_convolution
from midge.steps import Conv

_UNROLL = 4


def convolution(step: Conv, target: Target) -> Kernel | None:
    if step.is_depthwise:
        return None
    layer = im2col_convolution(step)
    height, width = target.tile if layer.pixels >= target.tile[0] else (1, target.tile[1])
    input_offset = 128 if layer.dtype is INT8 and not target.loads_signed_bytes else 0
    types = (UINT8, UINT8) if input_offset else (layer.dtype, INT8)
    filters = np.pad(
        layer.filters.astype(int) + input_offset, [(0, -layer.outputs % width), (0, -layer.depth % _UNROLL)]
    )
    by_tile = filters.reshape(-1, width, filters.shape[1]).swapaxes(1, 2)
    weights, epilogue = table("weights", by_tile.astype(types[1].numpy)), ScalarEpilogue(layer, input_offset)

    k = KernelBuilder("convolve")
    output, source = operands(k, step.output, [step.input])
    im2col = Im2col(k, layer, k.scratch("inputs", types[0], height * filters.shape[1]), height, input_offset)
    sums = k.array("sums", INT32, width * height)
    channels, depth = setting("output_channels", layer.outputs), setting("padded_depth", filters.shape[1])
    with each_tile(k, layer, source, height, im2col) as tile:
        places = [
            k.point("place", output + (tile.first + tile.place(slot)) * channels) for slot in range(height)
        ]
        with k.loop("first_channel", channels, step=width) as first:
            k.call(
                gemm_microkernel(height, width, *types), im2col.inputs, weights + first * depth, sums, depth
            )
            with k.loop("channel", minimum(first + width, channels), first) as channel:
                finish = epilogue.for_channel(k, channel)
                for slot in reversed(range(height)):
                    total = sums[(channel - first) * height + slot]
                    k.store(
                        places[slot] + channel, finish(total - im2col.excess[slot] if input_offset else total)
                    )
    return k.finish()


class Im2col:
    """Copies windows to `inputs`, as [input of the window][slot]."""

    def __init__(
        self,
        k: KernelBuilder,
        layer: Convolution,
        inputs: Pointer,
        height: int,
        input_offset: int,
        keeps_excess: bool = True,
    ) -> None:
        self._k, self._layer, self._height, self._input_offset = k, layer, height, input_offset
        self.inputs, self._keeps_excess = inputs, keeps_excess and input_offset
        if self._keeps_excess:
            self.excess = k.array("excess", INT32, height)
            for slot in range(height):
                k.store(self.excess + slot, const(0, INT32))

    def __call__(self, slot: Expr, field: ReceptiveField) -> None:
        k, layer, dtype = self._k, self._layer, self.inputs.memory.dtype
        depth, padding = (
            setting("depth", layer.depth),
            setting("padding", layer.zero_point + self._input_offset, INT32),
        )

        def fill() -> None:
            with k.loop("i", depth) as i:
                k.store(self.inputs + (i * self._height + slot), padding.to(dtype))

        field.when_padded(k, fill)
        total = k.mutable("total", depth.to(INT32) * padding) if self._keeps_excess else None
        with field.each_row(k) as row:
            to = k.point("to", self.inputs + (row.offset * self._height + slot))
            with k.loop("i", row.length) as i:
                value = k.let(
                    "value", row.source[i].to(UINT8) ^ 0x80 if self._input_offset else row.source[i]
                )
                k.store(to + i * self._height, value)
                if total is not None:
                    k.assign(total, total + value.to(INT32) - padding)
        if total is not None:
            k.store(self.excess + slot, total * self._input_offset)


def gemm_microkernel(height: int, width: int, input_type: DType, weight_type: DType) -> Subroutine:
    memories = [Memory("inputs", input_type), Memory("weights", weight_type), Memory("sums", INT32, True)]
    (inputs, weights, sums), depth = map(Pointer.at, memories), variable("depth", INDEX)
    b = Builder()
    totals = [[b.mutable("total", const(0, UINT32)) for _ in range(height)] for _ in range(width)]
    with b.loop("i", depth, step=_UNROLL) as i:
        x, w = b.point("x", inputs + i * height), b.point("w", weights + i * width)
        for turn in range(_UNROLL):
            values = [b.let("value", x[turn * height + slot].to(UINT32)) for slot in range(height)]
            for index, row in enumerate(totals):
                weight = b.let("weight", w[turn * width + index].to(UINT32))
                for total, value in zip(row, values, strict=True):
                    b.assign(total, settled(total + weight * value))
    for index, total in enumerate(total for row in totals for total in row):
        b.store(sums + index, total.to(INT32))
    note = f"Sums for a tile of {height} by {width}: pixels by filters."
    assembly = {(1, 4, UINT8): _thumb_assembly, (2, 4, INT8): _thumb2_assembly}.get(
        (height, width, input_type)
    )
    name = f"gemm_{input_type}_{height}x{width}"
    return Subroutine(name, note, [*memories, depth], b.body, assembly() if assembly else None)


def _thumb_assembly() -> Assembly:
    """The Cortex-M0 loop, where gcc adds a move to each product. r4-r7 sums, r2 an input, r3 a weight."""
    loop = []
    for turn in range(_UNROLL):
        loop.append(f"ldrb r2, [r0, #{turn}]")
        for index in range(4):
            loop += [f"ldrb r3, [r1, #{4 * turn + index}]", "muls r3, r2, r3", f"adds r{4 + index}, r3"]
    lines = [
        *("push {r2, r4-r7, lr}", "adds r3, r0", "mov r12, r3"),
        *(f"movs r{total}, #0" for total in range(4, 8)),
        *("1:", *loop, f"adds r1, #{4 * _UNROLL}", f"adds r0, #{_UNROLL}", "cmp r0, r12", "bne 1b"),
        *("pop {r2}", "stm r2!, {r4-r7}", "pop {r4-r7, pc}"),
    ]
    return Assembly(THUMB, lines, stack_bytes=24)


def _thumb2_assembly() -> Assembly:
    """The Cortex-M3 loop, which gcc would spill. r4-r11 sums, r2 r3 inputs, r12 lr weights.

    Loads stand together, since each one after the first takes a single cycle.
    """
    loop = []
    for _ in range(_UNROLL):
        loop += ["ldrsb r2, [r0], #1", "ldrsb r3, [r0], #1"]
        for first in (4, 8):
            loop += ["ldrsb r12, [r1], #1", "ldrsb lr, [r1], #1"]
            for total, (w, x) in enumerate(product(("r12", "lr"), ("r2", "r3")), first):
                loop.append(f"mla r{total}, {w}, {x}, r{total}")
    lines = [
        *("add r3, r0, r3, lsl #1", "push {r2-r11, lr}"),
        *(f"movs r{total}, #0" for total in range(4, 12)),
        *("1:", *loop, "ldr r2, [sp, #4]", "cmp r0, r2", "bne 1b"),
        *("pop {r2, r3}", "stm r2, {r4-r11}", "pop {r4-r11, pc}"),
    ]
    return Assembly(THUMB2, lines, stack_bytes=44)
