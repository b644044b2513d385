"""From eight sums to eight int8, with the even channels in one register and the odd ones in the next.

Record:     eight mantissas, eight shifts, the zero point
Registers:  q4 q5 mantissas, q6 q7 shifts
"""

import numpy as np

from midge.dtypes import INT8, Array
from midge.fixedpoint.rounding import multiply_by_quantized_multiplier, multiply_by_quantized_multiplier_once
from midge.ir import Expr, Pointer, clamp
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined
from midge.kernels.mcu.tiled.epilogue import is_all_int8

LANES = 8
RECORD_WORDS = 2 * LANES + 1


class VectorEpilogue:
    def __init__(self, layer: Convolution) -> None:
        channels, spare = layer.requantization, (0, -layer.outputs % LANES)
        mantissas, shifts = np.pad(channels.multiplier, spare), np.pad(channels.shift, spare)
        if not is_all_int8(layer):
            raise Declined("it takes int8 and gives int8")
        if ((shifts < 1) & (mantissas != 0) | (mantissas < 0)).any():
            raise Declined("a channel scales its sum by one half or more")
        self._rounds_once, self._is_signed = channels.rounds_once, channels.needs_sign
        self.name = "_once" * self._rounds_once + "_signed" * self._is_signed
        zero_points = np.full((len(shifts) // LANES, 1), channels.formula.zero_point)
        parts = [mantissas.reshape(-1, LANES), -shifts.reshape(-1, LANES), zero_points]
        self.records: Array = np.hstack(parts).astype(np.int32)

    def output(self, total: Expr, record: Pointer, lane: Expr | int) -> Expr:
        scaled = (
            multiply_by_quantized_multiplier_once if self._rounds_once else multiply_by_quantized_multiplier
        )(total, record[lane], record[LANES + lane])
        return clamp(scaled + record[2 * LANES], INT8.min, INT8.max).to(INT8)

    def load(self, record: str, zero_point: str) -> list[str]:
        return [*load_eight(4, record), *load_eight(6, record), f"ldr {zero_point}, [{record}], #4"]

    def narrow(self, first: int, zero_point: str, spare: int) -> list[str]:
        """Leaves the outputs in the low bytes of the first register's int16 lanes.

        The spare register may be q4 if the record is used only once.
        """
        lines = []
        for half in range(2):
            q = f"q{first + half}"
            lines += [
                f"{'vqdmulh' if self._rounds_once else 'vqrdmulh'}.s32 {q}, {q}, q{4 + half}",
                *[f"vshr.s32 q{spare}, {q}, #31", f"vadd.i32 {q}, {q}, q{spare}"] * self._is_signed,
                f"vrshl.s32 {q}, {q}, q{6 + half}",
            ]
        q = f"q{first}"
        return [
            *lines,
            f"vqmovnb.s32 {q}, {q}",
            f"vqmovnt.s32 {q}, q{first + 1}",
            f"vqadd.s16 {q}, {q}, {zero_point}",
            f"vqmovnb.s16 {q}, {q}",
        ]


def load_eight(first: int, pointer: str) -> list[str]:
    """Eight words, dealt out to two registers."""
    registers = f"{{q{first}, q{first + 1}}}"
    return [f"vld20.32 {registers}, [{pointer}]", f"vld21.32 {registers}, [{pointer}]!"]
