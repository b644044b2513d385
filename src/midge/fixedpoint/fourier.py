"""The arithmetic of a mixed-radix FFT, with the roundings of KISS FFT, which TFLM uses.

Integers are Q15 or Q31 and wrap. Each pass divides them by its radix first, so a whole transform
is divided by its length. Floats are not divided, and are summed in KISS FFT's order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT16, INT32, INT64, Array, DType
from midge.ir import Builder, Expr, Pointer, Primitive, reverse, setting, shuffle


@Primitive
def fraction_product(a: Expr, b: Expr) -> Expr:
    """a * b for fractions, with ties rounded up."""
    return _narrowed(_wide_product(a, b), a.dtype)


def _wide_product(a: Expr, b: Expr) -> Expr:
    wide = {INT16: INT32, INT32: INT64}.get(a.dtype, a.dtype)
    return a.to(wide) * b.to(wide)


def _narrowed(product: Expr, dtype: DType) -> Expr:
    return product if dtype.is_float else (product + (1 << dtype.bits - 2) >> dtype.bits - 1).to(dtype)


def _half_sum(a: Expr, b: Expr) -> Expr:
    """(a + b) / 2 as C works it out: int16 has room for the carry, and int32 has not."""
    return (a + b) * 0.5 if a.dtype.is_float else (a.to(INT32) + b.to(INT32) >> 1).to(a.dtype)


def _half_difference(a: Expr, b: Expr) -> Expr:
    return (a - b) * 0.5 if a.dtype.is_float else (a.to(INT32) - b.to(INT32) >> 1).to(a.dtype)


@dataclass(frozen=True)
class Complex:
    re: Expr
    im: Expr

    @classmethod
    def load(cls, b: Builder, name: str, pairs: Pointer, index: Expr | int, lanes: int = 1) -> Complex:
        if lanes == 1:
            return cls(pairs[2 * index], pairs[2 * index + 1]).named(b, name)
        both = (pairs + 2 * index).load(2 * lanes)
        return cls(*(shuffle(range(part, 2 * lanes, 2), both) for part in (0, 1))).named(b, name)

    def store(self, b: Builder, pairs: Pointer, index: Expr | int) -> None:
        if self.re.lanes == 1:
            b.store(pairs + 2 * index, self.re)
            b.store(pairs + (2 * index + 1), self.im)
        else:
            order = np.arange(2 * self.re.lanes).reshape(2, -1).T.ravel()
            b.store(pairs + 2 * index, shuffle(order, self.re, self.im))

    def picked(self, lanes: Array) -> Complex:
        return Complex(shuffle(lanes, self.re), shuffle(lanes, self.im))

    def reversed(self) -> Complex:
        return Complex(reverse(self.re), reverse(self.im))

    def followed_by(self, other: Complex) -> Complex:
        lanes = range(2 * self.re.lanes)
        return Complex(shuffle(lanes, self.re, other.re), shuffle(lanes, self.im, other.im))

    def named(self, b: Builder, name: str) -> Complex:
        return Complex(b.let(f"{name}_re", self.re), b.let(f"{name}_im", self.im))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        re = _wide_product(self.re, other.re) - _wide_product(self.im, other.im)
        im = _wide_product(self.re, other.im) + _wide_product(self.im, other.re)
        return Complex(_narrowed(re, self.re.dtype), _narrowed(im, self.re.dtype))

    def scaled(self, factor: Expr | int) -> Complex:
        return Complex(fraction_product(self.re, factor), fraction_product(self.im, factor))

    def shrunk(self, divisor: int) -> Complex:
        """Make room for a sum of that many terms."""
        return self if self.re.dtype.is_float else self.scaled(self.re.dtype.max // divisor)

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def plus_and_minus_i_times(self, other: Complex) -> tuple[Complex, Complex]:
        plus = Complex(self.re - other.im, self.im + other.re)
        return plus, Complex(self.re + other.im, self.im - other.re)


def radices(points: int) -> list[int] | None:
    """The radix of each pass, last first. None if the butterflies cannot make up that many points."""
    found = []
    for radix in (4, 2, 3, 5):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return found if points == 1 else None


def places(factors: Sequence[int]) -> Array:
    """Where each point must lie before the first pass: at its index with the digits reversed."""
    return np.arange(math.prod(factors)).reshape(factors).transpose().ravel()


def unit_circle(angles: Iterable[float], dtype: DType) -> Array:
    """Pairs of cosine and sine."""
    pairs = np.array([(math.cos(angle), math.sin(angle)) for angle in angles])
    return (pairs if dtype.is_float else np.floor(0.5 + dtype.max * pairs)).astype(dtype.numpy)


def butterfly(b: Builder, x: Sequence[Complex], turns: Sequence[Complex], roots: Array) -> Sequence[Complex]:
    """The transform of a few points. All but the first have a twiddle, and `roots` are those of unity."""
    first, *rest = (point.shrunk(len(x)).named(b, f"small{j}") for j, point in enumerate(x))
    turned = [(point * turns[j]).named(b, f"turned{j + 1}") for j, point in enumerate(rest)]
    return {2: _radix_2, 3: _radix_3, 4: _radix_4, 5: _radix_5}[len(x)](b, [first, *turned], roots)


def _radix_2(b: Builder, x: Sequence[Complex], roots: Array) -> Sequence[Complex]:
    return x[0] + x[1], x[0] - x[1]


def _radix_3(b: Builder, x: Sequence[Complex], roots: Array) -> Sequence[Complex]:
    total, gap = _sum_and_difference(b, "outer", x[1], x[2])
    half = (part * 0.5 if part.dtype.is_float else part >> 1 for part in (total.re, total.im))
    middle = (x[0] - Complex(*half)).named(b, "middle")
    side = gap.scaled(_root(roots, 1, x[0].re.dtype).im).named(b, "side")
    return x[0] + total, *middle.plus_and_minus_i_times(side)


def _radix_4(b: Builder, x: Sequence[Complex], roots: Array) -> Sequence[Complex]:
    even_sum, even_gap = _sum_and_difference(b, "even", x[0], x[2])
    odd_sum, odd_gap = _sum_and_difference(b, "odd", x[1], x[3])
    plus, minus = even_gap.plus_and_minus_i_times(odd_gap)
    second, fourth = (plus, minus) if roots[1, 1] > 0 else (minus, plus)
    return even_sum + odd_sum, second, even_sum - odd_sum, fourth


def _radix_5(b: Builder, x: Sequence[Complex], roots: Array) -> Sequence[Complex]:
    outer_sum, outer_gap = _sum_and_difference(b, "outer", x[1], x[4])
    inner_sum, inner_gap = _sum_and_difference(b, "inner", x[2], x[3])
    once, twice = (_root(roots, power, x[0].re.dtype) for power in (1, 2))
    near = (x[0] + outer_sum.scaled(once.re) + inner_sum.scaled(twice.re)).named(b, "near")
    far = (x[0] + outer_sum.scaled(twice.re) + inner_sum.scaled(once.re)).named(b, "far")
    near_side = (outer_gap.scaled(once.im) + inner_gap.scaled(twice.im)).named(b, "near_side")
    far_side = (outer_gap.scaled(twice.im) - inner_gap.scaled(once.im)).named(b, "far_side")
    second, fifth = near.plus_and_minus_i_times(near_side)
    return x[0] + (outer_sum + inner_sum), second, *far.plus_and_minus_i_times(far_side), fifth


def untangled(b: Builder, low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    """Two mirrored bins of a real signal, from those of the same samples taken as complex pairs."""
    even, odd = _even_and_odd(b, low, high, twiddle)
    return (
        Complex(_half_sum(even.re, odd.re), _half_sum(even.im, odd.im)),
        Complex(_half_difference(even.re, odd.re), _half_difference(odd.im, even.im)),
    )


def tangled(b: Builder, low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    """The inverse of `untangled`, for the inverse transform."""
    even, odd = _even_and_odd(b, low, high, twiddle)
    return even + odd, (even - odd).conjugate()


def _even_and_odd(b: Builder, low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    low, high = low.shrunk(2).named(b, "low"), high.conjugate().shrunk(2).named(b, "high")
    even, gap = _sum_and_difference(b, "mirror", low, high)
    return even, (gap * twiddle).named(b, "odd")


def _sum_and_difference(b: Builder, name: str, x: Complex, y: Complex) -> tuple[Complex, Complex]:
    return (x + y).named(b, f"{name}_sum"), (x - y).named(b, f"{name}_gap")


def _root(roots: Array, power: int, dtype: DType) -> Complex:
    cosine, sine = roots[power]
    return Complex(setting(f"cosine{power}", cosine, dtype), setting(f"sine{power}", sine, dtype))
