"""The microkernel of `tiled.mixed`, on VMLADAVA, written out for one depth.

Inputs:     [pixel][input of the window], padded to whole vectors
Registers:  the even ones hold sums, as VMLADAVA requires; r1 weights, r3 r5 r7 each pixel's inputs,
            r9 turns left, r11 where the sums go, r12 (r5 for one pixel) tiles left
            q0 q1 weights, q2 q3 inputs
"""

from collections.abc import Callable
from typing import TypeAlias

from midge.dtypes import INDEX, INT8, INT32
from midge.ir import Expr, Pointer, const, setting
from midge.ir.assembly import Assembly, Line, Repeated
from midge.isa import Target
from midge.isa.arm import HELIUM, load_constant
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.helium.mixed_epilogue import MixedEpilogue
from midge.kernels.mcu.helium.mixed_im2col import vector_im2col
from midge.kernels.mcu.tiled.im2col import CopyWindow
from midge.kernels.mcu.tiled.mixed import Finisher, Gemm, mixed_kernel, mixed_layer
from midge.steps import Conv

_VECTOR = 16
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_MOST_UNROLLED = 8  # steps. An offset reaches this far

# Given the end of an input's address, and `a` unless the step starts the sums.
_Step: TypeAlias = Callable[[str, str], list[str]]


def mixed_convolution(step: Conv, target: Target) -> Kernel | None:
    layer = mixed_layer(step, takes_int8=step.shares_weights)
    return None if layer is None else mixed_kernel(_VectorGemm(layer, 3 if layer.pixels >= 3 else 1))


def lean_mixed_convolution(step: Conv, target: Target) -> Kernel | None:
    layer = mixed_layer(step, takes_int8=step.shares_weights)
    return None if layer is None else mixed_kernel(_VectorGemm(layer, 1))


class _VectorGemm(Gemm):
    def __init__(self, layer: Convolution, height: int) -> None:
        super().__init__(layer, height)
        self.width, self.span = (2, 64) if height > 1 else (8, 32)
        self.lanes = self.granule = _VECTOR // layer.dtype.size
        self._bits = layer.dtype.bits
        self._load = "vldrb.8" if layer.dtype is INT8 else "vldrh.16"
        self._pixels = ("r3", "r5", "r7")[:height]

    @property
    def part_stride(self) -> int:
        return self.part_depth

    def im2col(self, k: KernelBuilder) -> tuple[Pointer, CopyWindow]:
        inputs = k.scratch("inputs", self.layer.dtype, self.height * self.depth)
        return inputs, vector_im2col(k, self.layer, inputs, setting("padded_depth", self.depth))

    def input_at(self, inputs: Pointer, pixel: Expr | int, i: Expr) -> Expr:
        return inputs[i + pixel * self.depth].to(INT32)

    def finisher(self) -> Finisher:
        epilogue = MixedEpilogue.of(self.layer, self.layer.folded_bias()) if self.parts == 1 else None
        return epilogue.finisher(self.height, self.span, self.is_packed) if epilogue else super().finisher()

    def add_inputs(self, k: KernelBuilder, inputs: Pointer, totals: Pointer) -> None:
        def step(addressing: str, accumulates: str) -> list[str]:
            return [
                line
                for total, pixel in zip(_SUMS, self._pixels, strict=False)
                for line in (
                    f"{self._load} q2, [{pixel}{addressing}",
                    f"vaddv{accumulates}.s{self._bits} {total}, q2",
                )
            ]

        lines = ["push {r4, r5, r7, r9, lr}", *self._pointers(), *self._steps(step, unroll=2)]
        lines += [f"str {total}, [r1, #{4 * slot}]" for slot, total in enumerate(_SUMS[: self.height])]
        assembly = Assembly(HELIUM, [*lines, "pop {r4, r5, r7, r9, pc}"], stack_bytes=20)
        name, depth = f"totals_{self._shape}", const(self.part_depth, INDEX)
        k.call(self.totals_subroutine(name, self.layer.dtype, assembly, depth), inputs, totals)

    def multiply(
        self, k: KernelBuilder, inputs: Pointer, weights: Pointer, sums: Pointer, tiles: Expr
    ) -> None:
        left, stores = "r5", [f"stm r11!, {{{', '.join(_SUMS)}}}"]
        if self.height > 1:
            later = (f"strd r8, r10, [r11, #{8 * self.span}]", f"strd r4, r6, [r11, #{4 * self.span}]")
            left, stores = "r12", [*later, "strd r0, r2, [r11], #8"]
        lines = [
            *("push {r4-r11, lr}", "mov r11, r2", f"mov {left}, r3", *self._pointers()),
            *("1:", *self._steps(self._products, unroll=4 if self.height > 1 else 2), *stores),
            *(f"subs {left}, {left}, #1", "bne 1b", "pop {r4-r11, pc}"),
        ]
        name, depth = f"dot_{self._shape}_by_int{4 if self.is_packed else 8}", const(self.part_depth, INDEX)
        subroutine = self.sums_subroutine(name, self.layer.dtype, Assembly(HELIUM, lines, 36), depth)
        k.call(subroutine, inputs, weights, sums, tiles)

    @property
    def _shape(self) -> str:
        whole = f"_in_{self.depth}" * (self.parts > 1)
        return f"{self.layer.dtype}_{self.height}_of_{self.part_depth}{whole}"

    def _pointers(self) -> list[str]:
        later = [*load_constant("r9", self.depth * self.layer.dtype.size), "add r5, r3, r9", "add r7, r5, r9"]
        return ["mov r3, r0", *later * (self.height > 1)]

    def _steps(self, step: _Step, unroll: int) -> list[Line]:
        """All of a part's steps, which leave the inputs' pointers where they were."""
        count = self.part_depth // self.lanes
        if count <= _MOST_UNROLLED:
            return [line for at in range(count) for line in step(f", #{_VECTOR * at}]", "a" * (at > 0))]
        onward = f"], #{_VECTOR}"
        turns, left_over = divmod(count - 1, unroll)
        return [
            *step(onward, ""),
            *step(onward, "a") * left_over,
            *load_constant("r9", turns),
            *("3:", Repeated(unroll, step(onward, "a")), "subs r9, r9, #1", "bne 3b"),
            *load_constant("r9", count * _VECTOR),
            *(f"sub {pixel}, {pixel}, r9" for pixel in self._pixels),
        ]

    def _products(self, addressing: str, accumulates: str) -> list[str]:
        """A load or a shift stands before most products, since it overlaps the product before it in time."""
        load_weights = "vldrb.8" if self.layer.dtype is INT8 else "vldrb.s16"
        lines = [f"{self._load} q2, [r3{addressing}"]
        for slot in range(self.height):
            for column in range(self.width):
                weights = f"q{column % 2}"
                if slot == 0 and self.is_packed and column % 2:
                    lines.append(f"vshr.s{self._bits} q1, q0, #4")
                elif slot == 0:
                    lines.append(f"{load_weights} {weights}, [r1], #{self.lanes}")
                elif slot + column == 1 or (slot, column) == (1, 1):
                    lines.append(f"{self._load} q{3 - column}, [{self._pixels[1 + column]}{addressing}")
                total = _SUMS[slot * self.width + column]
                lines.append(f"vmladav{accumulates}.s{self._bits} {total}, q{2 + slot % 2}, {weights}")
        return lines
