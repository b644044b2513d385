"""int8 depthwise convolution on sixteen channels at a time, which adds the products of two taps in int16.

That needs the inputs as they are stored, with the zero point folded into the bias. So every tap is computed,
each from a pointer of its own, and that of a tap on the padding points to a row of zero points.

Weights:    [sixteen channels][the biases, [tap][channel], the records]
Registers:  r0-r8 the taps' pointers, r9 weights, r10 output, r11 zero point, r12 a constant,
            lr channels left. With more than nine taps, r8 serves the pointers that are on the stack
            q0-q3 sums, q4-q7 inputs, weights and products
"""

import numpy as np

from midge.dtypes import INDEX, INT8, INT32, UINT16
from midge.ir import Builder, Memory, Pointer, const, setting, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import HELIUM, byte_of
from midge.kernels.common.loops import operands
from midge.kernels.common.nibbles import has_nibbles
from midge.kernels.common.window import TapRange
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.helium.epilogue import VECTOR, WORDS, VectorEpilogue, in_lanes
from midge.kernels.mcu.helium.schedule import overlapped
from midge.kernels.mcu.tiled.depthwise import depthwise_layer
from midge.kernels.mcu.tiled.epilogue import apply_narrow_clamp
from midge.steps import Conv, Window

_MOST_TAPS, _LONGEST_SIDE = 25, 16
_POINTERS = 9
# VMULLB and VMULLT part the even bytes from the odd, and then the halves of each word are parted.
_ORDER = [4 * lane + first for first in (0, 2, 1, 3) for lane in range(WORDS)]

_MEMORIES = {"input": INT8, "weights": INT32, "output": INT8, "padding": INT8, "columns_outside": UINT16}
_NUMBERS = (
    "rows_outside",
    "corner",
    "to_next_pixel",
    "column_stride",
    "row_stride",
    "pixels",
    "channels",
    "zero_point",
)
_ARGUMENTS = (*_MEMORIES, *_NUMBERS)


def paired_depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise or step.output.shape[3] <= VECTOR // 2:
        return None
    if has_nibbles(step):
        raise Declined("it would store its packed weights as bytes")
    layer = depthwise_layer(step, lanes=WORDS)
    epilogue, (rows, columns) = VectorEpilogue(layer), layer.window
    if layer.depth > _MOST_TAPS or max(rows.size, columns.size) > _LONGEST_SIDE:
        raise Declined("its window is too large to unroll")
    if (np.maximum(layer.filters[:, :-1:2], layer.filters[:, 1::2]) == INT8.min).any():
        raise Declined("two of its products could pass int16")
    taps = np.ascontiguousarray(in_lanes(layer.filters, range(VECTOR)).swapaxes(1, 2))
    biases = in_lanes(layer.folded_bias(), _ORDER).astype(np.int32)
    weights = np.hstack([biases, taps.reshape(len(taps), -1).view("<i4"), epilogue.records(_ORDER)])
    first, count = columns.taps_inside()
    columns_outside = (1 << columns.size) - (1 << first + count) + (1 << first) - 1

    k = KernelBuilder("depthwise")
    output, source = operands(k, step.output, [step.input])
    channels, width = setting("channels", layer.outputs), setting("input_width", columns.input)
    height, pixels = setting("output_height", rows.output), setting("output_width", columns.output)
    images = layer.batch if layer.batch == 1 else setting("batch", layer.batch)
    one, is_padded = const(1, INDEX), rows.is_padded or columns.is_padded
    with k.loop("image", images) as image, k.loop("y", height) as y:
        inside = TapRange.at(k, y, rows, "y", "height")
        corner = (image * inside.extent + inside.origin) * width - setting("padding_x", columns.padding)
        k.call(
            _Row(layer.window, epilogue).subroutine(),
            source,
            table("weights", weights),
            output + (image * height + y) * pixels * channels,
            table("padding", np.full(layer.outputs if is_padded else 1, layer.zero_point, np.int8)),
            table("columns_outside", columns_outside.astype(np.uint16)),
            ((one << inside.stop) - (one << inside.first)) ^ (1 << rows.size) - 1,
            corner * channels,
            setting("stride_x", columns.stride) * channels,
            setting("dilation_x", columns.dilation) * channels,
            inside.dilation * width * channels,
            pixels,
            channels,
            setting("output_zero_point", epilogue.zero_point, INT32),
        )
    apply_narrow_clamp(k, layer, output)
    return k.finish()


class _Row:
    """The subroutine for a row of outputs. Masks have a bit for each row or column on the padding."""

    def __init__(self, window: Window, epilogue: VectorEpilogue) -> None:
        self._rows, self._columns, self._epilogue = window.rows.size, window.columns.size, epilogue
        self._taps = self._rows * self._columns
        self._in_registers = _POINTERS - (self._taps > _POINTERS)
        self._frame = 4 * max(self._taps - self._in_registers, 0)
        # Above the frame are four vector registers and nine core ones, and then all the arguments.
        self._slot = {
            name: f"[sp, #{self._frame + 100 + 4 * index}]" for index, name in enumerate(_ARGUMENTS)
        }

    def subroutine(self) -> Subroutine:
        memories = [Memory(name, dtype, writable=name == "output") for name, dtype in _MEMORIES.items()]
        source, weights, output, _, columns_outside = map(Pointer.at, memories)
        numbers = [variable(name, INDEX) for name in _NUMBERS]
        rows_outside, corner, to_next_pixel, column_stride, row_stride, pixels, channels, zero_point = numbers
        b, tap_words = Builder(), self._taps * WORDS
        with b.loop("pixel", pixels) as pixel, b.loop("channel", channels) as channel:
            group = b.point("group", weights + (channel >> 4) * (3 * VECTOR + tap_words))
            lane = b.let("lane", (channel & 1) * 8 + (channel & 2) * 2 + (channel >> 2 & 3))
            total = b.mutable("total", group[lane])
            with b.loop("row", self._rows) as row, b.loop("column", self._columns) as column:
                x = b.mutable("x", Pointer.at(memories[3])[0])
                with b.when(
                    ((rows_outside >> row | columns_outside[pixel].to(INDEX) >> column) & 1).equals(0)
                ):
                    at = corner + pixel * to_next_pixel + row * row_stride + column * column_stride
                    b.assign(x, source[at + channel])
                word = group[(row * self._columns + column) * WORDS + (channel >> 2 & 3) + VECTOR]
                b.assign(total, total + x.to(INT32) * byte_of(word, (channel & 3).to(INT32)))
            result = self._epilogue.output(total, group + (VECTOR + tap_words), lane, zero_point)
            b.store(output + (pixel * channels + channel), result)
        name = f"depthwise_{self._rows}x{self._columns}{self._epilogue.name}"
        return Subroutine(name, "A row of outputs.", [*memories, *numbers], b.body, self._assembly())

    def _assembly(self) -> Assembly:
        slot = self._slot
        lines = [
            *("push {r0-r3}", "push {r4-r11, lr}", "vpush {d8-d15}", f"sub sp, sp, #{self._frame}"),
            *(f"ldr r4, {slot['corner']}", "add r0, r0, r4", f"str r0, {slot['corner']}"),
            "1:",  # each pixel
            *self._point_at_taps(),
            *self._point_at_padding(),
            *(f"ldrd r9, r10, {slot['weights']}", f"ldrd r12, r11, {slot['channels']}"),
            *("add lr, r10, r12", f"str lr, {slot['output']}", "dlstp.8 lr, r12"),
            *("2:", *overlapped(self._group()), "letp lr, 2b"),
            *(f"ldr r0, {slot['pixels']}", "subs r0, r0, #1", f"str r0, {slot['pixels']}", "bne 1b"),
            *(f"add sp, sp, #{self._frame}", "vpop {d8-d15}", "pop {r4-r11, lr}", "add sp, sp, #16", "bx lr"),
        ]
        return Assembly(HELIUM, lines, stack_bytes=self._frame + 116)

    def _stacked(self, tap: int) -> str | None:
        """Where a tap's pointer is, if it has no register."""
        return f"[sp, #{4 * (tap - self._in_registers)}]" if tap >= self._in_registers else None

    def _point_at_taps(self) -> list[str]:
        """r9 the start of a row of the window, r10 r11 the strides."""
        slot = self._slot
        lines = [f"ldrd r0, r10, {slot['corner']}", "add r10, r10, r0", f"str r10, {slot['corner']}"]
        lines.append(f"ldrd r10, r11, {slot['column_stride']}")
        start = previous = "r0"
        for tap in range(1, self._taps):
            starts_row, stacked = tap % self._columns == 0, self._stacked(tap)
            pointer = f"r{tap}" if not stacked else "r9" if starts_row else "r8"
            lines.append(f"add {pointer}, {start}, r11" if starts_row else f"add {pointer}, {previous}, r10")
            lines += [f"str {pointer}, {stacked}"] if stacked else []
            start, previous = pointer if starts_row else start, pointer
        return lines

    def _point_at_padding(self) -> list[str]:
        """r9 r10 the masks of the columns and the rows, r11 the zero points."""
        slot, taps = self._slot, np.arange(self._taps).reshape(self._rows, self._columns)
        lines = [
            f"ldrd r11, r10, {slot['padding']}",
            "ldrh r9, [r10], #2",
            f"str r10, {slot['columns_outside']}",
        ]
        lines.append(f"ldr r10, {slot['rows_outside']}")
        for mask, sides in (("r9", taps.T), ("r10", taps)):
            lines += [f"cmp {mask}, #0", "beq 4f"]
            for bit, side in enumerate(sides):
                lines += [f"tst {mask}, #{1 << bit}", "beq 3f"]
                lines += [
                    f"str r11, {at}" if (at := self._stacked(tap)) else f"mov r{tap}, r11" for tap in side
                ]
                lines.append("3:")
            lines.append("4:")
        return lines

    def _group(self) -> list[str]:
        lines = ["mov r12, #0x8000", *(f"vldrw.32 q{n}, [r9], #{VECTOR}" for n in range(4))]
        x, w, even, spare = "q4", "q5", "q6", "q7"
        for tap in range(0, self._taps, 2):
            lines += [*self._load(x, tap), f"vldrb.8 {w}, [r9], #{VECTOR}"]
            lines += [f"vmullb.s8 {even}, {x}, {w}", f"vmullt.s8 {x}, {x}, {w}"]
            if tap + 1 < self._taps:  # no register is left for a product, so the weights are loaded twice
                lines += self._load(w, tap + 1)
                for half, products, address in (("b", even, "[r9]"), ("t", x, f"[r9], #{VECTOR}")):
                    lines += [f"vldrb.8 {spare}, {address}", f"vmull{half}.s8 {spare}, {w}, {spare}"]
                    lines.append(f"vadd.i16 {products}, {products}, {spare}")
            for low, products in ((0, even), (2, x)):
                lines += [
                    f"vqdmlah.s32 q{low + 1}, {products}, r12",  # adds the upper halves, as that is 2**-16
                    f"vmovlb.s16 {products}, {products}",
                    f"vadd.i32 q{low}, q{low}, {products}",
                ]
            x, w, even, spare = w, spare, even, x
        lines += ["mov r12, #1"] * self._epilogue.is_signed
        for first in (0, 2):
            lines += self._epilogue.to_halves(first, "r9", zero_point="r11", one="r12")
        return [*lines, "vqmovnb.s16 q0, q0", "vqmovnt.s16 q0, q2", f"vstrb.8 q0, [r10], #{VECTOR}"]

    def _load(self, q: str, tap: int) -> list[str]:
        if stacked := self._stacked(tap):
            return [f"ldr r8, {stacked}", f"vldrb.8 {q}, [r8], #{VECTOR}", f"str r8, {stacked}"]
        return [f"vldrb.8 {q}, [r{tap}], #{VECTOR}"]
