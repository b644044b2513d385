"""The instructions of Arm's DSP extension that work on a pair of int16 in a word."""

from midge.ir import Expr, select
from midge.ir.assembly import instruction
from midge.isa.arm import DSP, high_half, low_half


def pair(low: Expr, high: Expr) -> Expr:
    return low & 0xFFFF | high << 16


@instruction(DSP, "sadd16 %0, %1, %2")
def pair_sum(a: Expr, b: Expr) -> Expr:
    """Each half of a + b, which wraps."""
    return pair(a + b, high_half(a) + high_half(b))


@instruction(DSP, "ssub16 %0, %1, %2")
def pair_difference(a: Expr, b: Expr) -> Expr:
    """Each half of a - b, which wraps."""
    return pair(a - b, high_half(a) - high_half(b))


@instruction(DSP, "shadd16 %0, %1, %2")
def pair_mean(a: Expr, b: Expr) -> Expr:
    """Each half of (a + b) / 2, rounded down."""
    return pair(low_half(a) + low_half(b) >> 1, high_half(a) + high_half(b) >> 1)


@instruction(DSP, "shsub16 %0, %1, %2")
def pair_half_difference(a: Expr, b: Expr) -> Expr:
    """Each half of (a - b) / 2, rounded down."""
    return pair(low_half(a) - low_half(b) >> 1, high_half(a) - high_half(b) >> 1)


@instruction(DSP, "sasx %0, %1, %2")
def plus_i_times(a: Expr, b: Expr) -> Expr:
    """a + i * b, for complex numbers whose real parts are the low halves."""
    return pair(a - high_half(b), high_half(a) + b)


@instruction(DSP, "ssax %0, %1, %2")
def minus_i_times(a: Expr, b: Expr) -> Expr:
    """a - i * b, for complex numbers whose real parts are the low halves."""
    return pair(a + high_half(b), high_half(a) - b)


@instruction(DSP, "pkhbt %0, %1, %2")
def low_and_high(a: Expr, b: Expr) -> Expr:
    """The low half of `a` with the high half of `b`."""
    return pair(a, high_half(b))


@instruction(DSP, "pkhtb %0, %2, %1, asr #16")
def high_halves(a: Expr, b: Expr) -> Expr:
    """The high half of `a`, then that of `b`."""
    return pair(high_half(a), high_half(b))


@instruction(DSP, "lsl %0, %2, #1; pkhtb %0, %0, %1, asr #15", ("=&r",))
def pair_of_q30(a: Expr, b: Expr) -> Expr:
    """Two Q30 numbers as Q15, rounded down."""
    return pair(a >> 15, b >> 15)


@instruction(DSP, "smlabb %0, %2, %3, %1")
def plus_low_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus the product of the low halves."""
    return total + low_half(a) * low_half(b)


@instruction(DSP, "smlatb %0, %2, %3, %1")
def plus_high_by_low(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus the high half of `a` times the low half of `b`."""
    return total + high_half(a) * low_half(b)


@instruction(DSP, "smlad %0, %2, %3, %1")
def plus_dot_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus the products of the low halves and of the high halves."""
    return total + low_half(a) * low_half(b) + high_half(a) * high_half(b)


@instruction(DSP, "smlald %Q0, %R0, %2, %3", ("=r", "0"))
def plus_long_dot_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """An int64 total, plus the products of the low halves and of the high halves."""
    return total + (low_half(a) * low_half(b)).to(total.dtype) + (high_half(a) * high_half(b)).to(total.dtype)


@instruction(DSP, "smlsd %0, %2, %3, %1")
def plus_real_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus the real part of the complex a * b."""
    return total + low_half(a) * low_half(b) - high_half(a) * high_half(b)


@instruction(DSP, "smladx %0, %2, %3, %1")
def plus_imaginary_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """The total, plus the imaginary part of the complex a * b."""
    return total + low_half(a) * high_half(b) + high_half(a) * low_half(b)


@instruction(DSP, "ssub16 %0, %2, %1; sel %0, %0, %1", ("=&r",))
def pair_distance(a: Expr, origin: Expr) -> Expr:
    """For an origin of 0, each half's magnitude as a uint16."""
    halves = ((half(a), half(origin)) for half in (low_half, high_half))
    return pair(*(select(start >= x, start - x, x) for x, start in halves))
