"""What the GEMM microkernel does with its six sums, and the words around a pair of filters that this takes.

Registers:  r0 r2 r3 each pixel's output, r4-r9 sums as [pixel][filter], r10-r12 lr constants
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT8, Array
from midge.ir import Expr, Pointer
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.straight_requantize import fit_lines, line_output
from midge.kernels.mcu.dsp.operands import FilterPairs
from midge.kernels.mcu.tiled.epilogue import RequantizeTable

_SHIFT = 4  # of the straight lines. It suits scales from about 2**-5 to 2**-14
_OUTPUTS = ("r0", "r2", "r3")


@dataclass(frozen=True)
class PairEpilogue:
    """By the fused formula, or where the layer allows by straight lines, for two instructions fewer."""

    before: Array  # [pair][the sums' first values], if it has any
    after: Array  # [pair][each filter's constants]
    records: RequantizeTable
    merged: bool

    @classmethod
    def of(cls, layer: Convolution, pairs: FilterPairs, order: Array) -> PairEpilogue | None:
        """`order` has the channel of each filter."""
        biases, count = layer.folded_bias(), len(order) // 2
        if (records := RequantizeTable.of(layer, biases)) is None:
            return None
        extra_bits = np.tile([0, 8 * pairs.merged], count)
        lines = fit_lines(layer.requantization, 1 << extra_bits, _SHIFT + extra_bits, order)
        if lines is None:
            return cls(
                np.zeros((count, 0), np.int32), records.values[order].reshape(count, 8), records, pairs.merged
            )
        starts = ((biases[order] << extra_bits) + lines[:, 0]).reshape(count, 2)
        starts[:, 1] += starts[:, 0] * pairs.merged
        return cls(
            starts.astype(np.int32), lines[:, 1:].reshape(count, 4).astype(np.int32), records, pairs.merged
        )

    @property
    def is_straight(self) -> bool:
        return bool(self.before.size)

    @property
    def words(self) -> int:
        return int(self.before.shape[1] + self.after.shape[1])

    @property
    def name(self) -> str:
        return "_straight" * self.is_straight + "_signed" * self.records.is_signed

    def outputs(self, first: Expr, second: Expr, after: Pointer) -> list[Expr]:
        """From a loop's totals."""
        results = []
        for half, total in enumerate((first, second - first if self.merged else second)):
            extra_bits = 8 * half * self.merged
            if self.is_straight:
                results.append(line_output(total, after[2 * half], after[2 * half + 1], _SHIFT + extra_bits))
            else:
                bias, *constants = (after[4 * half + field] for field in range(4))
                results.append(self.records.output((total >> extra_bits) * 2 + bias, *constants))
        return [result.to(INT8) for result in results]

    def assembly(self) -> list[str]:
        """It leaves the flags alone. The last pixel goes first, since it may stand in for one before it."""
        lines = [f"sub r{n + 1}, r{n + 1}, r{n}" for n in (4, 6, 8) if self.merged]
        for half in range(2):
            extra_bits = 8 * half * self.merged
            lines += ["ldm r1!, {r10-r12, lr}"] * (not (self.is_straight and half))
            totals = [f"r{4 + 2 * pixel + half}" for pixel in range(len(_OUTPUTS))]
            if not self.is_straight:
                lines += [f"add {t}, r10, {t}, {'asr #7' if extra_bits else 'lsl #1'}" for t in totals]
            for total, output in reversed(list(zip(totals, _OUTPUTS, strict=True))):
                if self.is_straight:
                    lines += along_line(
                        total, *(("r12", "lr") if half else ("r10", "r11")), _SHIFT + extra_bits
                    )
                else:
                    lines += fused(total, "r11", "r12", "lr", spare="r10" if self.records.is_signed else None)
                lines.append(f"strb {total}, [{output}], #1")
        return lines


def along_line(total: str, multiplier: str, offset: str, shift: int) -> list[str]:
    return [f"smmla {total}, {total}, {multiplier}, {offset}", f"ssat {total}, #8, {total}, asr #{shift}"]


def fused(doubled: str, multiplier: str, offset: str, shift: str, spare: str | None) -> list[str]:
    """Where the sign plays a part, it takes a spare register, which may be the offset's."""
    return [
        *([f"add {spare}, {offset}, {doubled}, asr #31"] if spare else []),
        f"smmlar {doubled}, {doubled}, {multiplier}, {spare or offset}",
        f"asr {doubled}, {doubled}, {shift}",
        f"ssat {doubled}, #8, {doubled}",
    ]
