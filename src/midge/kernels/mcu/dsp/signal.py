"""The int16 FFT and the search for a frame's peak, on words that each hold a complex number or two samples.

The arithmetic is that of `fixedpoint.fourier`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from midge.dtypes import INDEX, INT16, INT32
from midge.ir import Builder, Expr, Pointer, const, leading_zeros, maximum, select, setting
from midge.ir.assembly import settled
from midge.isa import Target, halves
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.dsp.operands import load_word
from midge.steps import Routine, View


def takes(step: Routine, *names: str) -> bool:
    """Whether it is one of those routines, on int16."""
    return step.name in names and any(view.dtype is INT16 for view in step.reads)


def in_words(k: KernelBuilder, bins: View) -> Kernel:
    if not bins.size or bins.offset % 2:
        raise Declined("its bins do not start on a word")
    return replace(k.finish(), word_aligned=bins)


def fft_pass(step: Routine, target: Target) -> Kernel | None:
    if not takes(step, "fft_radix2", "fft_radix4"):
        return None
    k, facts, view = KernelBuilder(step.name), step.facts, step.views["data"]
    data, radix, is_first = k.words("data", view), facts["radix"], facts["span"] == 1
    twiddles = None if is_first else k.read("twiddles", step.views["twiddles"])
    span, groups = 1 if is_first else setting("span", facts["span"]), setting("groups", facts["groups"])
    fractions = _Fractions(k, radix)
    with _each_row(k, data, view) as row, k.loop("k", span) as place:
        # The first twiddle is so near to 1 that it changes no shrunk point.
        turns = [k.let("turn", _load(k, twiddles, j * place * groups)) for j in range(1, radix) if twiddles]
        with k.loop("group", groups) as group:
            at = k.point("at", row + (group * radix * span + place))
            x = [fractions.shrunk(k.let("x", at[j * span])) for j in range(radix)]
            x[1 : 1 + len(turns)] = map(fractions.product, x[1:], turns)
            for j, point in enumerate(_butterfly(k, x, facts["direction"])):
                k.store(at + j * span, point)
    return in_words(k, view)


def _butterfly(b: Builder, x: list[Expr], direction: int) -> list[Expr]:
    def sum_and_gap(first: Expr, second: Expr) -> list[Expr]:
        return [
            b.let("sum", halves.pair_sum(first, second)),
            b.let("gap", halves.pair_difference(first, second)),
        ]

    if len(x) == 2:
        return sum_and_gap(*x)
    (even_sum, even_gap), (odd_sum, odd_gap) = sum_and_gap(x[0], x[2]), sum_and_gap(x[1], x[3])
    first, third = sum_and_gap(even_sum, odd_sum)
    second, fourth = [halves.plus_i_times(even_gap, odd_gap), halves.minus_i_times(even_gap, odd_gap)][
        ::direction
    ]
    return [first, second, third, fourth]


def rfft_scatter(step: Routine, target: Target) -> Kernel | None:
    if not takes(step, "rfft_scatter") or step.views["input"].shape[-1] % 2:
        return None
    k, (bins, signal, places) = KernelBuilder(step.name), step.views.values()
    output, source, order = k.words("output", bins), k.read("input", signal), k.read("places", places)
    given = setting("given", signal.shape[-1])
    with k.loop("row", setting("rows", signal.size // signal.shape[-1])) as row:
        to, pairs = (
            k.point("to", output + row * (bins.shape[-1] // 2)),
            k.point("pairs", source + row * given),
        )
        with k.loop("i", given >> 1) as i:
            k.store(to + order[i].to(INDEX), _load(k, pairs, i))
    return in_words(k, bins)


def rfft_untangle(step: Routine, target: Target) -> Kernel | None:
    if not takes(step, "rfft_untangle"):
        return None
    k, view = KernelBuilder(step.name), step.views["data"]
    data, twiddles = k.words("data", view), k.read("twiddles", step.views["twiddles"])
    points, fractions = setting("points", view.shape[-1] // 2 - 1), _Fractions(k, 2)
    with _each_row(k, data, view) as row, k.loop("k", (points >> 1) + 1, 1) as place:
        low, high = k.let("low", row[place]), k.let("high", row[points - place])
        low, high = (
            fractions.shrunk(low),
            fractions.shrunk(high, halves.pair_difference(const(0, INT32), high)),
        )
        even = k.let("even", halves.pair_sum(low, high))
        odd = fractions.product(halves.pair_difference(low, high), _load(k, twiddles, place - 1))
        k.store(row + place, halves.pair_mean(even, odd))
        gaps = halves.pair_half_difference(even, odd), halves.pair_half_difference(odd, even)
        k.store(row + (points - place), halves.low_and_high(*gaps))
    return in_words(k, view)


def headroom(step: Routine, target: Target) -> Kernel | None:
    """The peak's highest bit is that of all magnitudes together. A sample of -32768 takes the slow way."""
    if step.name != "headroom" or step.views["input"].size < 8:
        return None
    k, view = KernelBuilder(step.name), step.views["input"]
    bits, source = k.write("bits", step.views["bits"]), k.read("input", view)
    seen, count = k.mutable("seen", const(0, INT32)), setting("samples", view.size)

    def note_eight(start: Pointer) -> None:
        for index in range(4):
            k.assign(seen, seen | halves.pair_distance(_load(k, start, index), 0))

    with k.loop("i", count - 8, step=8) as i:
        note_eight(source + i)
    note_eight(source + (count - 8))
    peak = k.let("peak", (seen | seen >> 16) & 0xFFFF)
    with k.when(peak <= INT16.max):
        k.store(bits, select(peak > 0, leading_zeros(maximum(peak, 1)) - 17, 0))
    with k.otherwise():
        step.body(k, bits=bits, input=source)
    return k.finish()


class _Fractions:
    def __init__(self, b: Builder, radix: int) -> None:
        """The factor is doubled, so that its products are rounded in their high halves."""
        self._b, self._factor = b, b.let("factor", settled(const(2 * (INT16.max // radix), INT32)))

    def shrunk(self, real: Expr, imaginary: Expr | None = None) -> Expr:
        """Each part is taken from its own half of its word."""
        half, imaginary = const(1 << 15, INT32), real if imaginary is None else imaginary
        parts = (
            halves.plus_low_product(half, real, self._factor),
            halves.plus_high_by_low(half, imaginary, self._factor),
        )
        return self._b.let("small", halves.high_halves(*parts))

    def product(self, point: Expr, turn: Expr) -> Expr:
        half, point, turn = const(1 << 14, INT32), self._b.let("point", point), self._b.let("turn", turn)
        parts = halves.plus_real_product(half, point, turn), halves.plus_imaginary_product(half, point, turn)
        return self._b.let("turned", halves.pair_of_q30(*parts))


@contextmanager
def _each_row(b: Builder, data: Pointer, view: View) -> Iterator[Pointer]:
    with b.loop("row", setting("rows", view.size // view.shape[-1])) as row:
        yield b.point("bins", data + row * setting("row_length", view.shape[-1] // 2))


def _load(b: Builder, pairs: Pointer, index: Expr | int) -> Expr:
    return load_word(b.point("pair", pairs + 2 * index))
