"""int8 convolution and dense layers: each input, from a core register, times a strip of filters' weights.

Inputs:     [pixel][input of the window], copied to scratch
Weights:    [input of the window][filter]
Registers:  a0 inputs, a1 weights, a2 records, a3 output, a4 channels, a5 depth, a6 pixels, a7 channels left,
            t2 the strip's length, t0 t1 t3 t4 each pixel's next input, t5 next weights, t6 one input
            v0 weights, v4 the same in int16, v16-v31 sums
"""

from itertools import pairwise

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, const, setting, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.riscv import VECTORS
from midge.kernels.common.loops import operands
from midge.kernels.common.nibbles import has_nibbles
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.rvv.epilogue import StripEpilogue
from midge.kernels.mcu.rvv.im2col import COPY_ROWS, FILL_BYTES
from midge.kernels.mcu.rvv.strip import Strip
from midge.kernels.mcu.tiled.byte_copies import window_copiers
from midge.kernels.mcu.tiled.epilogue import apply_narrow_clamp
from midge.kernels.mcu.tiled.im2col import each_tile, im2col_convolution
from midge.steps import Conv

_PIXELS = 4
_INPUTS = ("t0", "t1", "t3", "t4")


def convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else _kernel(step, _PIXELS)


def lean_convolution(step: Conv, target: Target) -> Kernel | None:
    return None if step.is_depthwise else _kernel(step, 1)


def _kernel(step: Conv, most_pixels: int) -> Kernel:
    if has_nibbles(step) or step.has_palette:
        raise Declined("it would store its packed weights as bytes")
    layer = im2col_convolution(step)
    epilogue, height = StripEpilogue(layer, layer.folded_bias()), most_pixels if layer.pixels > 2 else 1
    multiply = _microkernel(epilogue, height, unroll=next(n for n in (4, 3, 2, 1) if layer.depth % n == 0))
    constants = table("weights", layer.filters.T), table("records", epilogue.records)

    k = KernelBuilder("convolve")
    output, source = operands(k, step.output, [step.input])
    channels, depth = setting("output_channels", layer.outputs), setting("depth", layer.depth)
    if height == 1 and layer.window.is_pointwise:
        with k.loop("pixel", layer.pixels) as pixel:
            to = output + pixel * channels
            k.call(multiply, source + pixel * depth, *constants, to, channels, depth, const(1, INDEX))
    else:
        inputs = k.scratch("inputs", INT8, height * layer.depth)
        copiers = window_copiers(k, layer, inputs, depth, FILL_BYTES, COPY_ROWS)
        with each_tile(k, layer, source, height, *copiers) as tile:
            k.call(multiply, inputs, *constants, output + tile.first * channels, channels, depth, tile.count)
    apply_narrow_clamp(k, layer, output)
    return k.finish()


def _microkernel(epilogue: StripEpilogue, height: int, unroll: int) -> Subroutine:
    memories = [Memory("inputs", INT8), Memory("weights", INT8), Memory("records", INT32)]
    memories.append(Memory("output", INT8, writable=True))
    numbers = [variable(name, INDEX) for name in ("channels", "depth", "pixels")]
    (inputs, weights, records, output), (channels, depth, pixels) = map(Pointer.at, memories), numbers
    b = Builder()
    with b.loop("pixel", pixels) as pixel, b.loop("channel", channels) as channel:
        total = b.mutable("total", records[channel])
        with b.loop("i", depth) as i:
            x, w = inputs[pixel * depth + i], weights[i * channels + channel]
            b.assign(total, total + x.to(INT32) * w.to(INT32))
        b.store(output + (pixel * channels + channel), epilogue.output(total, records + channel, channels))
    return Subroutine(
        f"multiply_{height}_by_{unroll}s{epilogue.name}",
        f"Every filter, for a tile of {height} pixels or fewer whose depth is a multiple of {unroll}.",
        [*memories, *numbers],
        b.body,
        _assembly(epilogue, height, unroll),
    )


def _assembly(epilogue: StripEpilogue, height: int, unroll: int) -> Assembly:
    strip, inputs = Strip(8 if height == 1 else 4), _INPUTS[:height]
    sums = range(16, 32, strip.registers)[:height]
    products = []
    for turn in range(unroll):
        products += ["vle8.v v0, (t5)", "add t5, t5, a4", "vsext.vf2 v4, v0"]
        for pointer, total in zip(inputs, sums, strict=True):
            products += [f"lb t6, {turn}({pointer})", f"vwmacc.vx v{total}, t6, v4"]
    stores = ["vse8.v v16, (a3)", "mv t0, a3"]
    for pixel, total in enumerate(sums[1:], 1):
        stores += [f"li t1, {pixel}", "beq a6, t1, 3f", "add t0, t0, a4", f"vse8.v v{total}, (t0)"]
    lines = [
        epilogue.set_rounding,
        "mv a7, a4",
        "1:",  # each strip
        strip.start("t2", "a7", 16),
        *(f"vle32.v v{total}, (a2)" for total in sums),
        "mv t0, a0",
        *(f"add {pointer}, {before}, a5" for before, pointer in pairwise(inputs)),
        "mv t5, a1",
        "add a0, a0, a5",  # where the first pixel's inputs end
        "2:",
        *products,
        *(f"addi {pointer}, {pointer}, {unroll}" for pointer in inputs),
        "bne t0, a0, 2b",
        "sub a0, a0, a5",
        *epilogue.narrow(strip, sums, biases="a2", channels="a4"),
        *stores,
        "3:",
        *("add a1, a1, t2", "slli t0, t2, 2", "add a2, a2, t0", "add a3, a3, t2"),
        *("sub a7, a7, t2", "bnez a7, 1b", "ret"),
    ]
    return Assembly(VECTORS, lines, stack_bytes=0)
