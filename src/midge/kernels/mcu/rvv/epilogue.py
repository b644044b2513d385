"""From a strip of sums to int8, by the fused formula of `common.requantize`.

Records:    [bias, multiplier, offset, shift][channel]
Registers:  v0 signs, v8 one of the constants at a time
"""

from collections.abc import Sequence

import numpy as np

from midge.dtypes import INT8, INT32, INT64, Array
from midge.ir import Expr, Pointer, clamp
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined
from midge.kernels.mcu.rvv.strip import Strip
from midge.kernels.mcu.tiled.epilogue import is_all_int8

_LARGEST_SUM, _LARGEST_SHIFT = 2**30, 22  # so that adding the offset cannot wrap
_ROUND_HALF_UP, _ROUND_DOWN = 0, 2  # the modes of VSMUL, in vxrm


class StripEpilogue:
    def __init__(self, layer: Convolution, biases: Array) -> None:
        channels = layer.requantization
        if not is_all_int8(layer):
            raise Declined("it takes int8 and gives int8")
        fits = (channels.shift >= 1) & (channels.shift <= _LARGEST_SHIFT) & (channels.largest <= _LARGEST_SUM)
        if (
            layer.step.takes_any_scales
            or not (fits & (channels.multiplier >= 0) | channels.is_constant).all()
        ):
            raise Declined("its scales or its sums are outside the range of the fused formula")
        self._rounds_once, self._is_signed = channels.rounds_once, channels.needs_sign
        self.name = "_once" * self._rounds_once + "_signed" * self._is_signed
        self.records: Array = np.stack([biases, *channels.fused]).astype(np.int32)

    def output(self, total: Expr, record: Pointer, channels: Expr) -> Expr:
        multiplier, offset, shift = (record[channels * row] for row in (1, 2, 3))
        product = total.to(INT64) * multiplier.to(INT64)
        high = ((product if self._rounds_once else product + 2**30) >> 31).to(INT32)
        high = high + (high >> 31) if self._is_signed else high
        return clamp((high + offset) >> shift, INT8.min, INT8.max).to(INT8)

    @property
    def set_rounding(self) -> str:
        """CSRWI to vxrm, which no function need keep. It is spelt so that it assembles without Zicsr."""
        return f".insn i 0x73, 5, x0, x{_ROUND_DOWN if self._rounds_once else _ROUND_HALF_UP}, 0x00A"

    def narrow(self, strip: Strip, sums: Sequence[int], biases: str, channels: str) -> list[str]:
        """Leaves the outputs where the sums were. It uses t0 and t1."""

        def apply(operation: str, previous: str) -> list[str]:
            load = [f"add t0, {previous}, t1", "vle32.v v8, (t0)"]
            return [*load, *(f"{operation}.vv v{n}, v{n}, v8" for n in sums)]

        signs = [line for n in sums for line in (f"vsra.vi v0, v{n}, 31", f"vadd.vv v{n}, v{n}, v0")]
        return [
            strip.switch(32),
            f"slli t1, {channels}, 2",
            *apply("vsmul", biases),
            *signs * self._is_signed,
            *apply("vadd", "t0"),
            *apply("vsra", "t0"),
            *strip.narrow(sums),
        ]
