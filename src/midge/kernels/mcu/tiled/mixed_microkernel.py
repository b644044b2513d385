"""The microkernel of `mixed` in plain C, for any 32-bit core. Its sums stay in registers.

Inputs:  [input of the window][pixel], unsigned on cores that load such bytes more quickly
"""

from midge.dtypes import INDEX, INT8, INT32, UINT8, UINT32
from midge.ir import Builder, Expr, Memory, Pointer, const, setting, variable
from midge.ir.assembly import Assembly, settled
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.isa.arm import THUMB
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.tiled.convolution import Im2col
from midge.kernels.mcu.tiled.im2col import CopyWindow
from midge.kernels.mcu.tiled.mixed import Gemm, mixed_kernel, mixed_layer
from midge.steps import Conv


def mixed_convolution(step: Conv, target: Target) -> Kernel | None:
    layer = mixed_layer(step)
    if layer is None:
        return None
    return mixed_kernel(_ScalarGemm(layer, target.tile[0] if layer.pixels >= target.tile[0] else 1, target))


def lean_mixed_convolution(step: Conv, target: Target) -> Kernel | None:
    layer = mixed_layer(step)
    return None if layer is None else mixed_kernel(_ScalarGemm(layer, 1, target))


class _ScalarGemm(Gemm):
    width, lanes, granule = 4, 1, 4
    has_unsigned_nibbles = True

    def __init__(self, layer: Convolution, height: int, target: Target) -> None:
        super().__init__(layer, height)
        if self.is_packed and layer.dtype is INT8 and not target.loads_signed_bytes:
            self.input_offset = 128
        self._input_type = UINT8 if self.input_offset else layer.dtype

    def im2col(self, k: KernelBuilder) -> tuple[Pointer, CopyWindow]:
        inputs = k.scratch("inputs", self._input_type, self.height * self.depth)
        return inputs, Im2col(k, self.layer, inputs, self.height, self.input_offset, keeps_excess=False)

    def input_at(self, inputs: Pointer, pixel: Expr | int, i: Expr) -> Expr:
        return inputs[i * self.height + pixel].to(INT32)

    def multiply(
        self, k: KernelBuilder, inputs: Pointer, weights: Pointer, sums: Pointer, tiles: Expr
    ) -> None:
        depth = setting("part_depth", self.part_depth)
        with k.loop("tile", tiles) as tile:
            k.call(
                self._one_tile(), inputs, weights + tile * depth * self.rows, sums + tile * self.width, depth
            )

    def _one_tile(self) -> Subroutine:
        height, weight_type = self.height, UINT8 if self.is_packed else INT8
        memories = [Memory("inputs", self._input_type), Memory("weights", weight_type)]
        memories.append(Memory("sums", INT32, writable=True))
        (inputs, weights, sums), depth, b = map(Pointer.at, memories), variable("depth", INDEX), Builder()
        totals = [[b.mutable("total", const(0, UINT32)) for _ in range(height)] for _ in range(self.width)]
        with b.loop("i", depth, step=self.granule) as i:
            x, w = b.point("x", inputs + i * height), b.point("w", weights + i * self.rows)
            for turn in range(self.granule):
                values = [b.let("value", x[turn * height + slot].to(UINT32)) for slot in range(height)]
                for row in range(self.rows):
                    byte = b.let("weight", w[turn * self.rows + row].to(UINT32))
                    columns = {2 * row: byte, 2 * row + 1: byte >> 4} if self.is_packed else {row: byte}
                    for column, weight in columns.items():
                        for total, value in zip(totals[column], values, strict=True):
                            b.assign(total, settled(total + weight * value))
        for column, pixels in enumerate(totals):
            for slot, total in enumerate(pixels):
                b.store(sums + (slot * self.span + column), total.to(INT32))
        name = f"gemm_{self._input_type}_by_int{4 if self.is_packed else 8}_{height}x{self.width}"
        note = f"Sums for a tile of {height} by {self.width}: pixels by filters."
        assembly = self._thumb_assembly() if height == 1 and self._input_type is UINT8 else None
        return Subroutine(name, note, [*memories, depth], b.body, assembly)

    def _thumb_assembly(self) -> Assembly:
        """r4-r7 sums, r2 an input, r3 a weight. A byte is loaded twice, since no register is left for it."""
        loop = []
        for turn in range(self.granule):
            loop.append(f"ldrb r2, [r0, #{turn}]")
            for column in range(self.width):
                loop += [f"ldrb r3, [r1, #{2 * turn + column // 2}]", *["lsrs r3, r3, #4"] * (column % 2)]
                loop += ["muls r3, r2, r3", f"adds r{4 + column}, r3"]
        zeros = (f"movs r{total}, #0" for total in range(4, 8))
        lines = ["push {r2, r4-r7, lr}", "adds r3, r0", "mov r12, r3", *zeros, "1:", *loop]
        lines += [f"adds r1, #{2 * self.granule}", f"adds r0, #{self.granule}", "cmp r0, r12", "bne 1b"]
        return Assembly(THUMB, [*lines, "pop {r2}", "stm r2!, {r4-r7}", "pop {r4-r7, pc}"], stack_bytes=24)
