"""The microkernels of `tiled.mixed`, on SMLAD: three pixels by two filters, or one pixel by four.

Inputs:     int16 as [pair of inputs][pixel], or one pixel's as they are
Registers:  r0 inputs, r1 weights, r2 r3 (r10) pairs of inputs, r4 upwards sums, (r8-)r11 words of weights,
            r12 a pair of weights, lr turns left
"""

from midge.dtypes import INT8, INT32, Array
from midge.fixedpoint.formulas import Requantize
from midge.ir import Expr, Pointer, select, setting
from midge.ir.assembly import Assembly, IfDefined, Line
from midge.isa import Target
from midge.isa.arm import CHECKS_BRANCH_TARGETS, DSP, high_half, load_constant, low_half
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.nibbles import has_nibbles
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.dsp.convolution import WideningIm2col
from midge.kernels.mcu.dsp.mixed_epilogue import in_pairs
from midge.kernels.mcu.dsp.operands import Unrolled, rows_are_word_aligned
from midge.kernels.mcu.tiled.convolution import Im2col
from midge.kernels.mcu.tiled.im2col import CopyWindow
from midge.kernels.mcu.tiled.mixed import Finisher, Gemm, mixed_kernel, mixed_layer
from midge.steps import Conv

_UNROLL = 8
_WITHOUT_LOW_NIBBLES = "bic r12, r12, #0x000F000F"


def mixed_convolution(step: Conv, target: Target) -> Kernel | None:
    layer = _layer(step)
    return (
        None
        if layer is None
        else mixed_kernel(_ThreePixels(layer, 3) if layer.pixels >= 3 else _OnePixel(layer, 1))
    )


def lean_mixed_convolution(step: Conv, target: Target) -> Kernel | None:
    layer = _layer(step)
    return None if layer is None else mixed_kernel(_OnePixel(layer, 1))


def _layer(step: Conv) -> Convolution | None:
    """The int8 kernels can requantize to int16 too, and their merged weights save an instruction.

    But they store their scales among their weights, which then cannot be shared.
    """
    if step.has_palette or step.shares_weights:
        return mixed_layer(step, takes_int8=True)
    is_theirs = step.input.dtype is INT8 and isinstance(step.epilogue, Requantize) and not has_nibbles(step)
    return None if is_theirs else mixed_layer(step)


class _DspGemm(Gemm):
    granule, second_shift = 4, 4

    def reordered(self, rows: Array) -> Array:
        """SXTB16 pairs bytes 0 and 2, and then 1 and 3. It does so to int8 inputs, and to a row's word."""
        if (self.layer.dtype is INT8) == (self.lanes == 4):
            return rows
        return rows.reshape(len(rows), -1, 2, 2).swapaxes(2, 3).reshape(rows.shape)

    def multiply(
        self, k: KernelBuilder, inputs: Pointer, weights: Pointer, sums: Pointer, tiles: Expr
    ) -> None:
        dtype, bits = inputs.memory.dtype, 4 if self.is_packed else 8
        name = f"smlad_{f'{dtype}_' * (self.height == 1)}by_int{bits}_{self.height}x{self.width}"
        subroutine = self.sums_subroutine(name, dtype, Assembly(DSP, self._lines(), stack_bytes=56), None)
        k.call(subroutine, inputs, weights, sums, tiles, setting("part_depth", self.part_depth))

    def step(self) -> list[str]:
        """The products of four inputs. Each instruction takes four bytes."""
        raise NotImplementedError

    def _lines(self) -> list[Line]:
        steps, first, started = Unrolled(self.step(), _UNROLL), [], set()
        for line in steps.step:  # the first step starts the sums
            total = line.split()[1]
            starts = line.startswith("smlad") and total not in started
            first.append(line.replace("smlad", "smuad").rpartition(",")[0] if starts else line)
            started |= {total} if starts else set()
        stores = [
            f"strd r{4 + 2 * pixel}, r{5 + 2 * pixel}, [r0, #{4 * self.span * pixel}]" for pixel in (1, 2)
        ]
        return [
            *("push {r4-r11, lr}", "ldr r5, [sp, #36]", "lsr r5, r5, #2"),
            *steps.prepare("r5", "r6", "r7"),
            f"add r6, r6, #{4 * len(steps.step)}",
            f"add r3, r2, r3, lsl #{(4 * self.width).bit_length() - 1}",
            "mov r4, r0",
            "push {r2-r6}",  # the sums and their end; the inputs, the turns and the entry
            "1: ldrd r0, lr, [sp, #8]",
            *first,
            IfDefined(CHECKS_BRANCH_TARGETS, ["ldr r12, [sp, #16]", "mov pc, r12"], ["ldr pc, [sp, #16]"]),
            *steps.loop,
            "ldrd r0, r2, [sp]",
            *([*stores, "stm r0!, {r4, r5}"] if self.height > 1 else ["stm r0!, {r4-r7}"]),
            *("str r0, [sp]", "cmp r0, r2", "bne 1b"),
            *("add sp, sp, #20", "pop {r4-r11, pc}"),
        ]


class _ThreePixels(_DspGemm):
    width, span = 2, 32

    def __init__(self, layer: Convolution, height: int) -> None:
        super().__init__(layer, height)
        self.lanes = 4 if self.is_packed else 1

    @property
    def part_stride(self) -> int:
        return self.part_depth * self.height // 2

    def im2col(self, k: KernelBuilder) -> tuple[Pointer, CopyWindow]:
        im2col = WideningIm2col(k, self.layer, self.depth)
        return im2col.widened, im2col

    def input_at(self, inputs: Pointer, pixel: Expr | int, i: Expr) -> Expr:
        pair, half = ((i >> 2) * 2 + (i & 1), i & 2) if self.is_packed else (i >> 1, i & 1)
        word = inputs[pair * self.height + pixel]
        return select(half.equals(0), low_half(word), high_half(word))

    def finisher(self) -> Finisher:
        return in_pairs(self) or super().finisher()

    def add_inputs(self, k: KernelBuilder, inputs: Pointer, totals: Pointer) -> None:
        pair = ["ldm r0!, {r3, r7, lr}"]
        pair += [f"smlad r{4 + pixel}, {x}, r12, r{4 + pixel}" for pixel, x in enumerate(("r3", "r7", "lr"))]
        lines = ["push {r4-r7, lr}", *load_constant("r12", 0x10001), *(f"movs r{n}, #0" for n in (4, 5, 6))]
        lines += ["1:", *pair * 2, "subs r2, r2, #4", "bne 1b", "stm r1!, {r4-r6}", "pop {r4-r7, pc}"]
        subroutine = self.totals_subroutine("smlad_totals", INT32, Assembly(DSP, lines, stack_bytes=20), None)
        k.call(subroutine, inputs, totals, setting("part_depth", self.part_depth))

    def step(self) -> list[str]:
        def products(column: int) -> list[str]:
            totals = {x: f"r{4 + 2 * pixel + column}" for pixel, x in enumerate(("r2", "r3", "r10"))}
            return [f"smlad {total}, {x}, r12, {total}" for x, total in totals.items()]

        even, odd, lines = "sxtb16 r12, r11", "sxtb16 r12, r11, ror #8", []
        for half in range(2):
            first, second = ((even, odd)[half], _WITHOUT_LOW_NIBBLES) if self.is_packed else (even, odd)
            lines += ["ldm r0!, {r2, r3, r10}", *["ldr r11, [r1], #4"] * (not half or not self.is_packed)]
            lines += [first, *products(0), second, *products(1)]
        return lines


class _OnePixel(_DspGemm):
    width, lanes = 4, 4

    @property
    def reads_in_place(self) -> bool:
        return super().reads_in_place and rows_are_word_aligned(self.layer.step.input)

    def im2col(self, k: KernelBuilder) -> tuple[Pointer, CopyWindow]:
        inputs = k.scratch("inputs", self.layer.dtype, self.depth)
        return inputs, Im2col(k, self.layer, inputs, height=1, input_offset=0)

    def input_at(self, inputs: Pointer, pixel: Expr | int, i: Expr) -> Expr:
        return inputs[i if self.layer.dtype is INT8 else i & -4 | (i & 1) << 1 | i >> 1 & 1].to(INT32)

    def step(self) -> list[str]:
        words = ("r8", "r9", "r10", "r11")[: self.rows]
        lines = [f"ldm r1!, {{{', '.join(words)}}}"]
        if self.layer.dtype is INT8:
            lines += ["ldr r3, [r0], #4", "sxtb16 r2, r3", "sxtb16 r3, r3, ror #8"]
        else:
            lines.append("ldrd r2, r3, [r0], #8")
        for row, word in enumerate(words):
            for x, rotation in (("r2", ""), ("r3", ", ror #8")):
                first = 4 + row * (1 + self.is_packed)
                lines += [f"sxtb16 r12, {word}{rotation}", f"smlad r{first}, {x}, r12, r{first}"]
                lines += [
                    _WITHOUT_LOW_NIBBLES,
                    f"smlad r{first + 1}, {x}, r12, r{first + 1}",
                ] * self.is_packed
        return lines
