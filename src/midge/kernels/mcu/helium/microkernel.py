"""The GEMM microkernel, written out for one depth.

Registers:  the even ones hold sums, as VMLADAVA requires; r1 weights, r3 r5 r7 each pixel's inputs,
            r9 turns left, r11 where the sums go
Stack:      [pixel, the last first][eight sums], the output, the channels left
"""

from dataclasses import dataclass

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, const, minimum, variable
from midge.ir.assembly import Assembly, Line, Repeated
from midge.ir.statements import Subroutine
from midge.isa.arm import HELIUM, byte_of
from midge.kernels.mcu.helium.epilogue import LANES, RECORD_WORDS, VectorEpilogue, load_eight

VECTOR = 16
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_SAVED_BYTES = 108  # the registers that are pushed
_PRODUCTS_A_TURN = 24  # instructions that multiply, in one turn of the loop


@dataclass(frozen=True)
class Microkernel:
    height: int  # pixels
    width: int  # filters
    depth: int
    is_ragged: bool  # the channels do not come in eights
    epilogue: VectorEpilogue

    def subroutine(self) -> Subroutine:
        height, width, depth = self.height, self.width, self.depth
        memories = [Memory("inputs", INT8), Memory("weights", INT32), Memory("output", INT8, writable=True)]
        inputs, weights, output = map(Pointer.at, memories)
        channels, *places = (
            variable(name, INDEX) for name in ("channels", "second_place", "third_place")[:height]
        )
        tile_words = height * width + width * depth // 4
        group_words = LANES // width * tile_words
        b = Builder()
        with b.loop("first", channels, step=LANES) as first:
            group = b.point("group", weights + first / LANES * (group_words + RECORD_WORDS))
            for pixel, place in reversed(list(enumerate([const(0, INDEX), *places]))):
                with b.loop("lane", minimum(channels - first, LANES)) as lane:
                    tile, column = b.point("tile", group + lane / width * tile_words), lane & width - 1
                    total = b.mutable("total", tile[column])
                    with b.loop("i", depth) as i:
                        word = tile[height * width + (i / VECTOR * width + column) * 4 + (i >> 2 & 3)]
                        b.assign(
                            total,
                            total + inputs[pixel * depth + i].to(INT32) * byte_of(word, (i & 3).to(INT32)),
                        )
                    b.store(
                        output + (place + first + lane),
                        self.epilogue.output(total, group + group_words, lane),
                    )
        return Subroutine(
            f"dot_{height}x{width}_of_{depth}{'_ragged' * self.is_ragged}{self.epilogue.name}",
            f"A tile of {height} by {width} at a time: pixels by filters of {depth} weights.",
            [*memories, channels, *places],
            b.body,
            self._assembly(),
        )

    def _assembly(self) -> Assembly:
        frame = 4 * LANES * self.height
        sums = ", ".join(_SUMS[: self.height * self.width])
        if self.height == 1:
            pointers, tiles = [], [f"ldm r1!, {{{sums}}}", *self._products(), f"stm sp, {{{sums}}}"]
        else:
            pointers = [
                f"movw r9, #{self.depth}",
                "add r5, r3, r9",
                "add r7, r5, r9",
                f"add r12, sp, #{4 * LANES}",
            ]
            tiles = [
                "mov r11, sp",
                f"2: ldm r1!, {{{sums}}}",
                *self._products(),
                *(
                    f"strd r0, r2, [r11, #{8 * LANES}]",
                    f"strd r4, r6, [r11, #{4 * LANES}]",
                    "strd r8, r10, [r11], #8",
                ),
                "cmp r11, r12",
                "bne 2b",
            ]
        lines = [
            "push {r4-r11, lr}",
            "vpush {d8-d15}",
            "push {r2, r3}",
            f"sub sp, sp, #{frame}",
            "mov r3, r0",
            *pointers,
            "1:",
            *tiles,
            f"ldrd r0, r2, [sp, #{frame}]",
            *self._store(arguments=frame + _SAVED_BYTES),
            f"subs r2, r2, #{LANES}",
            f"strd r0, r2, [sp, #{frame}]",
            "bgt 1b",
            f"add sp, sp, #{frame + 8}",
            "vpop {d8-d15}",
            "pop {r4-r11, pc}",
        ]
        return Assembly(HELIUM, lines, stack_bytes=frame + _SAVED_BYTES)

    def _products(self) -> list[Line]:
        steps, unroll = self.depth // VECTOR, _PRODUCTS_A_TURN // self.height // self.width
        if steps <= 8:  # an offset reaches this far
            return [line for step in range(steps) for line in self._step(f", #{VECTOR * step}]")]
        step = self._step(f"], #{VECTOR}")
        return [
            *step * (steps % unroll),
            f"movw r9, #{steps // unroll}",
            *("3:", Repeated(unroll, step), "subs r9, r9, #1", "bne 3b"),
            f"movw r9, #{self.depth}",
            *(f"sub r{3 + 2 * pixel}, r{3 + 2 * pixel}, r9" for pixel in range(self.height)),
        ]

    def _step(self, addressing: str) -> list[str]:
        """Loads go between the products, with which they overlap in time."""
        lines = []
        for pixel in range(self.height):
            lines.append(f"vldrb.8 q2, [r{3 + 2 * pixel}{addressing}")
            for column in range(self.width):
                lines += [f"vldrb.8 q{column % 2}, [r1], #{VECTOR}"] * (pixel == 0)
                lines.append(f"vmladava.s8 {_SUMS[pixel * self.width + column]}, q2, q{column % 2}")
        return lines

    def _store(self, arguments: int) -> list[str]:
        """r0 output, r2 channels left, r4 zero point, r8 r10 places. A narrowing store needs a low base."""
        lines = [*self.epilogue.load("r1", "r4"), *["vctp.16 r2"] * self.is_ragged, "mov r11, sp"]
        lines += [f"ldrd r8, r10, [sp, #{arguments}]"] * (self.height > 1)
        for place in ("r10", "r8", None)[-self.height :]:
            lines += [*load_eight(0, "r11"), *self.epilogue.narrow(0, "r4", spare=2)]
            lines += [f"add r6, r0, {place}"] if place else []
            address = "[r6]" if place else f"[r0], #{LANES}"
            lines += ["vpst", f"vstrbt.16 q0, {address}"] if self.is_ragged else [f"vstrb.16 q0, {address}"]
        return lines
