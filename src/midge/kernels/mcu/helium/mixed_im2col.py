"""im2col for int8 or int16, which copies a window's rows as they are, a vector at a time."""

from midge.dtypes import INDEX, INT8, INT16, INT32
from midge.ir import Builder, Expr, Memory, Pointer, setting, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa.arm import HELIUM
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import KernelBuilder
from midge.kernels.mcu.helium.im2col import COPY_ROWS, FILL_BYTES
from midge.kernels.mcu.tiled.im2col import CopyWindow, ReceptiveField

_TO, _LENGTH = Memory("to", INT16, writable=True), variable("length", INDEX)


def vector_im2col(k: KernelBuilder, layer: Convolution, inputs: Pointer, stride: Expr) -> CopyWindow:
    """Copies windows to `inputs`, as [slot][input of the window]."""
    fill, copy = (FILL_BYTES, COPY_ROWS) if layer.dtype is INT8 else (_fill_halves(), _copy_halves())

    def im2col(slot: Expr, field: ReceptiveField) -> None:
        to, zero_point = k.point("to", inputs + slot * stride), setting("zero_point", layer.zero_point, INT32)
        field.when_padded(k, lambda: k.call(fill, to, zero_point, stride))
        with field.each_patch(k) as patch:
            sizes = (patch.length, patch.rows, patch.stride, patch.source_stride)
            k.call(copy, to + patch.offset, patch.source, *sizes)

    return im2col


def _fill_halves() -> Subroutine:
    b, value = Builder(), variable("value", INT32)
    with b.loop("i", _LENGTH) as i:
        b.store(Pointer.at(_TO) + i, value.to(INT16))
    lines = ["push {lr}", "vdup.16 q0, r1", "dlstp.16 lr, r2", "1: vstrh.16 q0, [r0], #16", "letp lr, 1b"]
    assembly = Assembly(HELIUM, [*lines, "pop {pc}"], stack_bytes=4)
    return Subroutine("fill_halves", "Like memset, for int16.", [_TO, value, _LENGTH], b.body, assembly)


def _copy_halves() -> Subroutine:
    b, source = Builder(), Memory("from", INT16)
    rows, to_stride, from_stride = (variable(name, INDEX) for name in ("rows", "to_stride", "from_stride"))
    with b.loop("row", rows) as row, b.loop("i", _LENGTH) as i:
        b.store(Pointer.at(_TO) + (row * to_stride + i), Pointer.at(source)[row * from_stride + i])
    lines = [
        *("push {r4-r7, lr}", "ldrd r6, r7, [sp, #20]"),
        *("1: mov r4, r0", "mov r5, r1", "dlstp.16 lr, r2"),
        *("2: vldrh.16 q0, [r5], #16", "vstrh.16 q0, [r4], #16", "letp lr, 2b"),
        *("add r0, r0, r6, lsl #1", "add r1, r1, r7, lsl #1", "subs r3, r3, #1", "bne 1b"),
        "pop {r4-r7, pc}",
    ]
    parameters = (_TO, source, _LENGTH, rows, to_stride, from_stride)
    assembly = Assembly(HELIUM, lines, stack_bytes=20)
    return Subroutine("copy_halves", "Rows of at least one int16.", parameters, b.body, assembly)
