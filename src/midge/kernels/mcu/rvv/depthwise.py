"""int8 depthwise convolution on any count of channels, a pixel a call, with no work on the padding.

Weights:    [row][column][channel]
Registers:  a0 input, a1 weights, a2 records, a3 output, a4 rows, a5 columns, a6 geometry, a7 channels left,
            t0 t1 the tap's input and weights, t2 the strip's length, t3 channels, t4 the column stride,
            t5 the zero point, t6 columns left, s0 rows left, s1 s2 the row's input and weights
            v0 bytes, v4 inputs, v8 weights, v16-v23 sums
"""

import numpy as np

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, setting, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.riscv import VECTORS
from midge.kernels.common.loops import operands
from midge.kernels.common.nibbles import has_nibbles
from midge.kernels.common.window import each_pixel
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.rvv.epilogue import StripEpilogue
from midge.kernels.mcu.rvv.strip import Strip
from midge.kernels.mcu.tiled.epilogue import apply_narrow_clamp, quantized_convolution
from midge.steps import Conv

# The words of a layer's geometry. Strides are in bytes.
_GEOMETRY = ("channels", "column_stride", "row_stride", "weights_row_stride", "zero_point")
_SLOT = {name: f"{4 * index}(a6)" for index, name in enumerate(_GEOMETRY)}


def depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise:
        return None
    if has_nibbles(step):
        raise Declined("it would store its packed weights as bytes")
    layer = quantized_convolution(step)
    if layer.outputs != layer.inputs:
        raise Declined("its depth multiplier is not 1")
    epilogue, (rows, columns) = StripEpilogue(layer, layer.bias), layer.window
    strides = layer.inputs * np.array([1, columns.dilation, rows.dilation * columns.input, columns.size])
    # An update must leave the geometry alone, so there the zero point follows the records.
    zero_points = [layer.zero_point] * step.is_updatable
    geometry = table("geometry", np.append(strides, 0 if zero_points else layer.zero_point).astype(np.int32))
    records = table("records", np.append(epilogue.records, zero_points).astype(np.int32))
    weights = table("weights", layer.filters.T)

    k = KernelBuilder("depthwise")
    output, source = operands(k, step.output, [step.input])
    channels = setting("channels", layer.inputs)
    with each_pixel(k, layer.batch, layer.window) as pixel:
        y, x = pixel.rows, pixel.columns
        corner = source + pixel.cell(y.first, x.first) * channels
        taps, to = weights + (y.first * x.size + x.first) * channels, output + pixel.index * channels
        k.call(_one_pixel(epilogue, step.is_updatable), corner, taps, records, to, y.count, x.count, geometry)
    apply_narrow_clamp(k, layer, output)
    return k.finish()


def _one_pixel(epilogue: StripEpilogue, is_updatable: bool) -> Subroutine:
    memories = [Memory("input", INT8), Memory("weights", INT8), Memory("records", INT32)]
    memories.append(Memory("output", INT8, writable=True))
    source, weights, records, output = map(Pointer.at, memories)
    rows, columns, geometry = variable("rows", INDEX), variable("columns", INDEX), Memory("geometry", INT32)
    b = Builder()
    channels, column_stride, row_stride, weights_row_stride, zero_point = (
        b.let(name, Pointer.at(geometry)[index].to(INDEX)) for index, name in enumerate(_GEOMETRY)
    )
    zero_point = records[channels * len(epilogue.records)] if is_updatable else zero_point
    with b.loop("channel", channels) as channel:
        total = b.mutable("total", records[channel])
        with b.loop("row", rows) as row, b.loop("column", columns) as column:
            x = source[row * row_stride + column * column_stride + channel].to(INT32) - zero_point.to(INT32)
            w = weights[row * weights_row_stride + column * channels + channel].to(INT32)
            b.assign(total, total + x * w)
        b.store(output + channel, epilogue.output(total, records + channel, channels))
    note = "The taps of one window that lie inside the image."
    return Subroutine(
        f"depthwise_pixel{epilogue.name}",
        note,
        [*memories, rows, columns, geometry],
        b.body,
        _assembly(epilogue, is_updatable),
    )


def _assembly(epilogue: StripEpilogue, is_updatable: bool) -> Assembly:
    strip, zero_point = Strip(8), [f"lw t5, {_SLOT['zero_point']}"]
    if is_updatable:
        zero_point = ["slli t5, t3, 4", "add t5, t5, a2", "lw t5, 0(t5)"]
    lines = [
        *("addi sp, sp, -16", *(f"sw s{n}, {4 * n}(sp)" for n in range(3))),
        epilogue.set_rounding,
        *(f"lw t3, {_SLOT['channels']}", f"lw t4, {_SLOT['column_stride']}", *zero_point),
        "mv a7, t3",
        "1:",  # each strip
        strip.start("t2", "a7", 16),
        *("vle32.v v16, (a2)", "mv s0, a4", "mv s1, a0", "mv s2, a1"),
        "2:",  # each row
        *("mv t0, s1", "mv t1, s2", "mv t6, a5"),
        "3:",  # each tap
        *("vle8.v v0, (t0)", "vle8.v v2, (t1)", "vsext.vf2 v4, v0", "vsext.vf2 v8, v2", "vsub.vx v4, v4, t5"),
        *("add t0, t0, t4", "add t1, t1, t3", "addi t6, t6, -1", "vwmacc.vv v16, v4, v8", "bnez t6, 3b"),
        *(f"lw t0, {_SLOT['row_stride']}", f"lw t1, {_SLOT['weights_row_stride']}"),
        *("add s1, s1, t0", "add s2, s2, t1", "addi s0, s0, -1", "bnez s0, 2b"),
        *epilogue.narrow(strip, [16], biases="a2", channels="t3"),
        "vse8.v v16, (a3)",
        *("add a0, a0, t2", "add a1, a1, t2", "slli t0, t2, 2", "add a2, a2, t0", "add a3, a3, t2"),
        *("sub a7, a7, t2", "bnez a7, 1b"),
        *(*(f"lw s{n}, {4 * n}(sp)" for n in range(3)), "addi sp, sp, 16", "ret"),
    ]
    return Assembly(VECTORS, lines, stack_bytes=16)
