"""The GEMM microkernel, written out for one depth: four pixels by two filters at a time, or one by eight.

Registers:  the even ones hold sums, as VMLADAVA requires; r1 weights, r3 r5 r7 r9 each pixel's inputs,
            r11 where the sums go. Those that this leaves over are named where they are used
Stack:      each pixel's output, the channels left, the zero point, a spare word; then [pixel][eight sums]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Builder, Memory, Pointer, const, variable
from midge.ir.assembly import Assembly, Line, Repeated
from midge.ir.statements import Subroutine
from midge.isa.arm import HELIUM, byte_of
from midge.kernels.mcu.helium.epilogue import RECORD_WORDS, VECTOR, WORDS, VectorEpilogue
from midge.kernels.mcu.helium.schedule import overlapped

LANES = 8  # the filters of a group, whose sums are requantized together
PIXELS = 4
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_INPUTS = ("r3", "r5", "r7", "r9")
_SAVED_BYTES = 100  # the registers that are pushed
_SPARE, _SUMS_AT = 24, 32  # in the frame
_FARTHEST_OFFSET = 128  # of a depth whose inputs one register reaches
_STEPS_A_TURN = 4


@dataclass(frozen=True)
class Microkernel:
    height: int  # pixels: 1 or PIXELS
    depth: int
    is_ragged: bool  # the channels do not come in eights
    epilogue: VectorEpilogue

    @property
    def width(self) -> int:
        return LANES // self.height

    def subroutine(self) -> Subroutine:
        height, width, depth = self.height, self.width, self.depth
        memories = [Memory("inputs", INT8), Memory("weights", INT32), Memory("output", INT8, writable=True)]
        inputs, weights, output = map(Pointer.at, memories)
        numbers = [variable(name, INDEX) for name in ("channels", "zero_point", "pixels")[: 2 + (height > 1)]]
        channels, zero_point, pixels = (*numbers, const(1, INDEX))[:3]
        filter_words = LANES * depth // 4
        biases_at, filters_at = (0, LANES) if height == 1 else (filter_words, 0)
        b = Builder()
        with b.loop("pixel", pixels) as pixel, b.loop("channel", channels) as channel:
            group = b.point("group", weights + (channel >> 3) * (filter_words + LANES + 2 * RECORD_WORDS))
            lane = b.let("lane", (channel & 1) * WORDS + (channel >> 1 & 3))
            tile = b.point("tile", group + (lane / width * (width * depth // 4) + filters_at))
            total = b.mutable("total", group[lane + biases_at])
            with b.loop("i", depth) as i:
                word = tile[(i / VECTOR * width + (lane & width - 1)) * WORDS + (i >> 2 & 3)]
                b.assign(
                    total, total + inputs[pixel * depth + i].to(INT32) * byte_of(word, (i & 3).to(INT32))
                )
            result = self.epilogue.output(total, group + (filter_words + LANES), lane, zero_point)
            b.store(output + (pixel * channels + channel), result)
        frame = 4 * LANES if height == 1 else _SUMS_AT + 4 * LANES * PIXELS
        entry = ["push {r4-r11, lr}", "vpush {d8-d15}", f"sub sp, sp, #{frame}"]
        body = (self._one_pixel if height == 1 else self._four_pixels)(frame + _SAVED_BYTES)
        lines = [*entry, *body, f"add sp, sp, #{frame}", "vpop {d8-d15}", "pop {r4-r11, pc}"]
        return Subroutine(
            f"dot_{height}x{width}_of_{depth}{'_ragged' * self.is_ragged}{self.epilogue.name}",
            f"A tile of {height} by {width} at a time: pixels by filters of {depth} weights.",
            [*memories, *numbers],
            b.body,
            Assembly(HELIUM, lines, stack_bytes=frame + _SAVED_BYTES),
        )

    def _one_pixel(self, arguments: int) -> list[Line]:
        """r5 output, r7 channels left, r9 turns left, r11 zero point. The sums start as the biases."""
        steps, sums = self.depth // VECTOR, ", ".join(_SUMS)

        def step(address: str) -> list[str]:
            lines = [f"vldrb.8 q2, {address}"]
            for column, total in enumerate(_SUMS):
                q = f"q{column % 2}"
                lines += [f"vldrb.8 {q}, [r1], #{VECTOR}", f"vmladava.s8 {total}, q2, {q}"]
            return lines

        products: list[Line]
        if self.depth <= _FARTHEST_OFFSET:
            products = [line for index in range(steps) for line in step(f"[r3, #{VECTOR * index}]")]
        else:
            products = [
                *_loop(step(f"[r3], #{VECTOR}"), steps, "r9"),
                f"movw r9, #{self.depth}",
                "sub r3, r3, r9",
            ]
        finish = [
            *("vldrw.32 q0, [sp]", f"vldrw.32 q1, [sp, #{VECTOR}]"),
            *["mov r0, #1"] * self.epilogue.is_signed,
            *self.epilogue.to_halves(0, "r1", zero_point="r11", one="r0"),
            *("vqmovnb.s16 q0, q0", f"vstrb.16 q0, [r5], #{LANES}"),
        ]
        return [
            *("mov r5, r2", "mov r7, r3", "mov r3, r0", f"ldr r11, [sp, #{arguments}]"),
            *(f"1: ldm r1!, {{{sums}}}", *products, f"stm sp, {{{sums}}}"),
            *self._within_channels("r7", overlapped(finish)),
            *(f"subs r7, r7, #{LANES}", "bgt 1b"),
        ]

    def _four_pixels(self, arguments: int) -> list[Line]:
        """A slot past the last real pixel gets that pixel's output, and is stored before it."""
        is_short = self.depth <= _FARTHEST_OFFSET
        pointers = [] if is_short else [f"add {after}, {before}, r12" for before, after in pairwise(_INPUTS)]
        places = []
        for pixel, (before, after) in enumerate(pairwise(_SUMS[:PIXELS]), 1):
            places += [
                f"cmp r10, #{pixel}",
                "ite gt",
                f"addgt {after}, {before}, r7",
                f"movle {after}, {before}",
            ]
        # Each tile moves r11 on by two sums, so the fourth takes it to the second pixel's.
        end = "r5" if is_short else "r0"
        find_end = f"add {end}, sp, #{_SUMS_AT + 4 * LANES}"
        return [
            *("mov r7, r3", "mov r3, r0", "mov r0, r2", f"ldrd r9, r10, [sp, #{arguments}]", *places),
            "stm sp, {r0, r2, r4, r6, r7, r9}",
            *([find_end] if is_short else [f"movw r12, #{self.depth}", *pointers]),
            f"1: add r11, sp, #{_SUMS_AT}",
            "2:",
            *(self._short_tile() if is_short else [*self._long_tile(), find_end]),
            *(f"cmp r11, {end}", "bne 2b"),
            "ldm sp, {r0, r2, r4, r6, r8, r10}",
            *self._within_channels("r8", overlapped(self._store_four())),
            *(f"subs r8, r8, #{LANES}", "stm sp, {r0, r2, r4, r6, r8}", "bgt 1b"),
        ]

    def _short_tile(self) -> list[str]:
        lines = []
        for index in range(self.depth // VECTOR):
            addresses = [f"[r3, #{pixel * self.depth + VECTOR * index}]" for pixel in range(PIXELS)]
            lines += _step(index, addresses, starts=not index)
        return overlapped([*lines, *_SAVE_SUMS])

    def _long_tile(self) -> list[Line]:
        """The first step starts the sums, and the last takes the inputs back to their start."""
        steps, onward = self.depth // VECTOR, [f"[{pointer}], #{VECTOR}" for pointer in _INPUTS]
        turns, left_over = divmod(steps - 2, _STEPS_A_TURN)
        first = [line for index in range(1 + left_over) for line in _step(index, onward, starts=not index)]
        turn = [line for index in range(_STEPS_A_TURN) for line in _step(index, onward)]
        return [
            *(f"str r11, [sp, #{_SPARE}]", f"movw r11, #{turns}", *overlapped(first)),
            *("3:", *overlapped(turn), "subs r11, r11, #1", "bne 3b"),
            *overlapped([f"ldr r11, [sp, #{_SPARE}]", *_step(0, onward), *_SAVE_SUMS]),
            f"movw r0, #{self.depth}",
            *(f"sub {pointer}, {pointer}, r0" for pointer in _INPUTS),
        ]

    def _store_four(self) -> list[str]:
        """r0 r2 r4 r6 outputs, r10 zero point, r12 1; q0-q3 results, q4-q6 constants, q7 sums."""
        lines = ["mov r12, #1"] * self.epilogue.is_signed
        for half in range(2):
            record = 4 * (LANES + half * RECORD_WORDS)
            lines += [
                f"vldrw.32 q{4 + n}, [r1, #{at}]"
                for n, at in enumerate((VECTOR * half, record, record + VECTOR))
            ]
            for pixel in reversed(range(PIXELS)):
                result = f"q{pixel}"
                sums = "q7" if half else result
                lines += [
                    f"vldrw.32 {sums}, [sp, #{_SUMS_AT + 4 * LANES * pixel + VECTOR * half}]",
                    f"vadd.i32 {sums}, {sums}, q4",
                    *self.epilogue.scale(sums, "q5", "q6", one="r12"),
                    f"vqmovn{'t' if half else 'b'}.s32 {result}, {sums}",
                ]
                if half:
                    lines += [f"vqadd.s16 {result}, {result}, r10", f"vqmovnb.s16 {result}, {result}"]
                    lines.append(f"vstrb.16 {result}, [{_SUMS[pixel]}], #{LANES}")
        return [*lines, f"add r1, r1, #{4 * (LANES + 2 * RECORD_WORDS)}"]

    def _within_channels(self, left: str, lines: list[str]) -> list[str]:
        """Keeps the stores of a ragged layer's last group to the channels that are left."""
        if not self.is_ragged:
            return lines
        predicated = [f"vctp.16 {left}"]
        for line in lines:
            predicated += ["vpst", line.replace("vstrb", "vstrbt")] if line.startswith("vstrb") else [line]
        return predicated


_SAVE_SUMS = [
    *(
        f"strd {_SUMS[2 * pixel]}, {_SUMS[2 * pixel + 1]}, [r11, #{4 * LANES * pixel}]"
        for pixel in range(PIXELS)
    ),
    "add r11, r11, #8",
]


def _step(index: int, addresses: Sequence[str], starts: bool = False) -> list[str]:
    """Sixteen inputs of each pixel. Steps take turns with the weights' registers, so loads can go early."""
    weights, lines = (f"q{4 + index % 2 * 2}", f"q{5 + index % 2 * 2}"), []
    for pixel, address in enumerate(addresses):
        lines.append(f"vldrw.32 q{pixel}, {address}")
        for column, q in enumerate(weights):
            lines += [f"vldrb.8 {q}, [r1], #{VECTOR}"] * (pixel == 0)
            lines.append(
                f"{'vmladav' if starts else 'vmladava'}.s8 {_SUMS[2 * pixel + column]}, q{pixel}, {q}"
            )
    return lines


def _loop(step: list[str], count: int, counter: str) -> list[Line]:
    turns, left_over = divmod(count, _STEPS_A_TURN)
    turn = ("3:", Repeated(_STEPS_A_TURN, step), f"subs {counter}, {counter}, #1", "bne 3b")
    return [*step * left_over, f"movw {counter}, #{turns}", *turn]
