"""Four bytes to a word: sums in pairs of int16, and maxima with SSUB8 and SEL."""

from midge.dtypes import INT32
from midge.ir import Pointer, const
from midge.isa import arm
from midge.kernels.kernel import KernelBuilder
from midge.kernels.mcu.dsp.operands import load_word, store_word
from midge.kernels.mcu.tiled.reduce import ByteReducer, Grid
from midge.steps import Combine

_EXTREMES = {
    Combine.MAX: (arm.larger_bytes, 0x80808080 - 2**32),
    Combine.MIN: (arm.smaller_bytes, 0x7F7F7F7F),
}


def _combine(k: KernelBuilder, combine: Combine, grid: Grid, to: Pointer) -> None:
    if combine in _EXTREMES:
        pick, start = _EXTREMES[combine]
        best = k.mutable("best", const(start, INT32))
        with grid.each(k) as values:
            k.assign(best, pick(best, load_word(values)))
        store_word(k, to, best)
        return
    even, odd = (k.mutable(name, const(0, INT32)) for name in ("even", "odd"))
    with grid.each(k) as values:
        word = k.let("word", load_word(values))
        k.assign(even, arm.plus_even_bytes(even, word))
        k.assign(odd, arm.plus_odd_bytes(odd, word))
    for lane, total in enumerate([*map(arm.low_half, (even, odd)), *map(arm.high_half, (even, odd))]):
        k.store(to + lane, total)


LANES = ByteReducer(4, _combine, longest_sum=256)
