"""im2col for cores with vectors, which copy a window's rows as they are. Each brings its own assembly."""

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Expr, Memory, Pointer, setting, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import KernelBuilder
from midge.kernels.mcu.tiled.im2col import CopyPixels, CopyWindow, ReceptiveField

_TO, _FROM = Memory("to", INT8, writable=True), Memory("from", INT8)
_LENGTH = variable("length", INDEX)


def fill_bytes(assembly: Assembly) -> Subroutine:
    b, value = Builder(), variable("value", INT32)
    with b.loop("i", _LENGTH) as i:
        b.store(Pointer.at(_TO) + i, value.to(INT8))
    return Subroutine("fill_bytes", "Like memset.", [_TO, value, _LENGTH], b.body, assembly)


def copy_rows(assembly: Assembly) -> Subroutine:
    b = Builder()
    rows, to_stride, from_stride = (variable(name, INDEX) for name in ("rows", "to_stride", "from_stride"))
    with b.loop("row", rows) as row, b.loop("i", _LENGTH) as i:
        b.store(Pointer.at(_TO) + (row * to_stride + i), Pointer.at(_FROM)[row * from_stride + i])
    parameters = (_TO, _FROM, _LENGTH, rows, to_stride, from_stride)
    return Subroutine("copy_rows", "At least one byte.", parameters, b.body, assembly)


def window_copiers(
    k: KernelBuilder, layer: Convolution, inputs: Pointer, stride: Expr, fill: Subroutine, copy: Subroutine
) -> tuple[CopyWindow, CopyPixels]:
    """They lay `inputs` out as [slot][input of the window], with `stride` bytes for each slot."""

    def im2col(slot: Expr, field: ReceptiveField) -> None:
        to, zero_point = k.point("to", inputs + slot * stride), setting("zero_point", layer.zero_point, INT32)
        field.when_padded(k, lambda: k.call(fill, to, zero_point, stride))
        with field.each_patch(k) as patch:
            strides = (patch.stride, patch.source_stride)
            k.call(copy, to + patch.offset, patch.source, patch.length, patch.rows, *strides)

    def copy_pixels(source: Pointer, channels: Expr, count: Expr) -> None:
        k.call(copy, inputs, source, channels, count, stride, channels)

    return im2col, copy_pixels
