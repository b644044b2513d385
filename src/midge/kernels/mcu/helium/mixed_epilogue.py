"""From eight int32 sums to eight int8 or int16, with the even channels in q0 and the odd ones in q1.

Record:     eight biases, eight mantissas and eight bytes of shifts, each with the even channels first
Registers:  q0 q1 sums, q2 q3 biases, q4 q5 mantissas, q6 q7 shifts, r11 the zero point, r12 one
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import INDEX, INT8, INT16, INT32, INT64, Array, DType
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.fixedpoint.rounding import multiply_by_quantized_multiplier, multiply_by_quantized_multiplier_once
from midge.ir import Builder, Expr, Memory, Pointer, clamp, select, setting, table, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa.arm import HELIUM, byte_of
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import KernelBuilder
from midge.kernels.mcu.tiled.mixed import Finisher
from midge.kernels.mcu.tiled.wide_epilogue import saturation_of

LANES = 8
RECORD_WORDS = 2 * LANES + 2
EVEN_FIRST = [0, 2, 4, 6, 1, 3, 5, 7]


@dataclass(frozen=True)
class MixedEpilogue:
    layer: Convolution
    records: Array  # [eight channels][word]
    rounds_once: bool
    is_signed: bool

    @classmethod
    def of(cls, layer: Convolution, biases: Array) -> MixedEpilogue | None:
        """None if 32-bit lanes might not give TFLM's result."""
        formula = layer.step.epilogue
        if not isinstance(formula, Requantize) or formula.clamp.dtype not in (INT8, INT16):
            return None
        channels, is_long = layer.requantization, layer.step.accumulator is INT64
        mantissas, shifts = channels.multiplier, channels.shift
        if ((shifts < 1) & (mantissas != 0) | (mantissas < 0)).any() or layer.step.takes_any_scales:
            return None
        if (is_long and channels.largest.max() > INT32.max) or abs(formula.zero_point) > INT16.max:
            return None
        if formula.clamp.dtype is INT16 and formula.zero_point:  # it is added after the sums saturate
            return None
        mantissas = channels.short_multiplier << 16 if is_long else mantissas
        biases, mantissas, shifts = (
            np.pad(values, (0, -layer.outputs % LANES)).reshape(-1, LANES)[:, EVEN_FIRST]
            for values in (biases, mantissas, -shifts)
        )
        records = np.hstack([biases, mantissas, np.ascontiguousarray(shifts, np.int8).view("<i4")])
        rounds_once = is_long or channels.rounds_once
        return cls(layer, records.astype(np.int32), rounds_once, channels.needs_sign and not rounds_once)

    @property
    def dtype(self) -> DType:
        return self.layer.step.output.dtype

    @property
    def name(self) -> str:
        return (
            f"{self.dtype}{'_once' * self.rounds_once}{'_signed' * self.is_signed}{'_relu' * self._is_relu}"
        )

    @property
    def bounds(self) -> Clamp:
        return saturation_of(self.layer.requantization.formula.clamp)

    @property
    def _is_relu(self) -> bool:
        return self.bounds.low == 0

    def output(self, total: Expr, record: Pointer, place: Expr | int, zero_point: Expr | int) -> Expr:
        """The twin of `narrow`, for a sum with its bias. `place` is the channel's within the record."""
        scale = (
            multiply_by_quantized_multiplier_once if self.rounds_once else multiply_by_quantized_multiplier
        )
        byte = place & 3 if isinstance(place, int) else (place & 3).to(INT32)
        scaled = scale(total, record[LANES + place], byte_of(record[2 * LANES + (place >> 2)], byte))
        return clamp(scaled + zero_point, self.bounds.low, self.bounds.high).to(self.dtype)

    def load(self, record: str, first: int = 2) -> list[str]:
        """Loads the record from register `first` on. Its pointer must be in r0 to r7."""
        words = [f"vldrw.32 q{number}, [{record}], #16" for number in range(first, 6)]
        return [*words, *(f"vldrb.s32 q{number}, [{record}], #4" for number in (6, 7))]

    def narrow(self, one: str, zero_point: str = "") -> list[str]:
        """From biased sums in q0 and q1 to outputs in the int16 lanes of q0."""
        lines = []
        for half in range(2):
            q = f"q{half}"
            lines.append(f"{'vqdmulh' if self.rounds_once else 'vqrdmulh'}.s32 {q}, {q}, q{4 + half}")
            lines += [f"vpt.s32 lt, {q}, zr", f"vsubt.i32 {q}, {q}, {one}"] * self.is_signed
            lines.append(f"vrshl.s32 {q}, {q}, q{6 + half}")
        if self._is_relu:
            return [
                *lines,
                "vqmovnb.s32 q0, q0",
                "vqmovnt.s32 q0, q1",
                "vmov.i32 q1, #0",
                "vmax.s16 q0, q0, q1",
            ]
        lines += ["vqmovnb.s32 q0, q0", "vqmovnt.s32 q0, q1"]
        return lines + [f"vqadd.s16 q0, q0, {zero_point}", "vqmovnb.s16 q0, q0"] * (self.dtype is INT8)

    def store(self, output: str, left: str | None = None) -> list[str]:
        """If the channels do not come in eights, `left` holds how many are still to be stored."""
        name, operands = (
            "vstrb" if self.dtype is INT8 else "vstrh",
            f"q0, [{output}], #{LANES * self.dtype.size}",
        )
        return [f"vctp.16 {left}", "vpst", f"{name}t.16 {operands}"] if left else [f"{name}.16 {operands}"]

    def finisher(self, height: int, span: int, is_packed: bool) -> Finisher:
        records, subroutine = table("records", self.records), self._subroutine(height, span, is_packed)
        zero_point = setting("output_zero_point", self.layer.requantization.formula.zero_point, INT32)

        def finish(k: KernelBuilder, sums: Pointer, outputs: list[Pointer], first: Expr, count: Expr) -> None:
            record = records + (first >> 3) * RECORD_WORDS
            k.call(subroutine, sums, record, outputs[0], count, zero_point, *outputs[1:])

        return Finisher(finish, self.bounds)

    def _subroutine(self, height: int, span: int, is_packed: bool) -> Subroutine:
        sums, records = Memory("sums", INT32), Memory("records", INT32)
        outputs = [Memory(f"output{slot}", self.dtype, writable=True) for slot in range(height)]
        count, zero_point, b = variable("count", INDEX), variable("zero_point", INT32), Builder()
        with b.loop("channel", count) as channel:
            record = b.point("record", Pointer.at(records) + (channel >> 3) * RECORD_WORDS)
            place = b.let("place", (channel & 1) * 4 + (channel >> 1 & 3))
            for slot in reversed(range(height)):
                own = Pointer.at(sums) + slot * span
                total = own[channel]
                if is_packed:
                    first = total - own[channel | 1] * 16 - Pointer.at(sums)[height * span + slot] * 8
                    total = select((channel & 1).equals(0), first, total)
                result = self.output(total + record[place], record, place, zero_point)
                b.store(Pointer.at(outputs[slot]) + channel, result)
        is_ragged = self.layer.outputs % LANES != 0
        return Subroutine(
            f"requantize_{height}_to_{self.name}{'_paired' * is_packed}{'_ragged' * is_ragged}",
            "From a span of sums to outputs.",
            [sums, records, outputs[0], count, zero_point, *outputs[1:]],
            b.body,
            Assembly(HELIUM, self._lines(height, span, is_packed, is_ragged), stack_bytes=100),
        )

    def _lines(self, height: int, span: int, is_packed: bool, is_ragged: bool) -> list[str]:
        """r1 records, r3 channels left, lr -16. Each pixel has its sums, its outputs and 8 * its total."""
        pixels = [("r0", "r2", "r8"), ("r4", "r6", "r9"), ("r5", "r7", "r10")][:height]
        lines = ["push {r4-r11, lr}", "vpush {d8-d15}", "ldr r11, [sp, #100]"]
        lines += ["mov r12, #1"] * self.is_signed + ["mvn lr, #15"] * is_packed
        lines += ["ldrd r6, r7, [sp, #104]", f"add r4, r0, #{4 * span}", f"add r5, r0, #{8 * span}"] * (
            height > 1
        )
        for slot, (_, _, excess) in enumerate(pixels if is_packed else ()):
            lines += [f"ldr {excess}, [r0, #{4 * (height * span + slot)}]", f"lsl {excess}, {excess}, #3"]
        lines += ["1:", *self.load("r1")]
        for sums, output, excess in reversed(pixels):
            lines += [f"vld20.32 {{q0, q1}}, [{sums}]", f"vld21.32 {{q0, q1}}, [{sums}]!"]
            lines += [f"vsub.i32 q0, q0, {excess}", "vmla.s32 q0, q1, lr"] * is_packed
            lines += ["vadd.i32 q0, q0, q2", "vadd.i32 q1, q1, q3", *self.narrow("r12", "r11")]
            lines += self.store(output, "r3" if is_ragged else None)
        return [*lines, f"subs r3, r3, #{LANES}", "bgt 1b", "vpop {d8-d15}", "pop {r4-r11, pc}"]
