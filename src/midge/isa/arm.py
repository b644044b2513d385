"""The instructions of Cortex-M that compilers do not find unaided, and the extensions that have them."""

from collections.abc import Callable

from midge.dtypes import INT8, INT16, INT32, UINT32
from midge.fixedpoint.floats import widen_half
from midge.ir import Expr, Primitive, clamp, const, maximum, minimum, select
from midge.ir.assembly import Extension, Instruction, instruction

_GNU_THUMB = "defined(__GNUC__) && defined(__ELF__) && defined(__thumb__) && defined(__ARMEL__)"
_FLOAT_ABI = "-mfloat-abi=hard (or softfp)"

THUMB = Extension(
    "THUMB", _GNU_THUMB, "Build with gcc or clang and -mcpu=cortex-m0 -mthumb, or export for c99"
)
THUMB2 = Extension(
    "THUMB2",
    f"{_GNU_THUMB} && defined(__thumb2__)",
    "Build with gcc or clang and -mcpu=cortex-m3 -mthumb (or cortex-m33), or export for cortex-m0",
)
DSP = Extension(
    "DSP",
    f"{THUMB2.condition} && defined(__ARM_FEATURE_DSP)",
    "Build with gcc or clang and -mcpu=cortex-m4 -mthumb (or cortex-m7, or cortex-m33 without +nodsp), "
    "or export for cortex-m3, cortex-m33+nodsp or cortex-m0",
)
FPU = Extension(
    "FPU",
    "defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)",
    f"Build with gcc or clang and {_FLOAT_ABI}",
)
HELIUM = Extension(
    "HELIUM",
    f"{_GNU_THUMB} && defined(__ARM_FEATURE_MVE)",
    f"Build with gcc or clang and -mcpu=cortex-m55 {_FLOAT_ABI}, or export for cortex-m4",
)
HELIUM_FLOATS = Extension(
    "HELIUM_FLOATS",
    f"{HELIUM.condition} && (__ARM_FEATURE_MVE & 2)",
    f"Build with gcc or clang and -mcpu=cortex-m55 {_FLOAT_ABI}, without +nomve.fp",
)

# The compiler defines these unless firmware traps unaligned loads, and where it checks branch targets.
ALLOWS_UNALIGNED, CHECKS_BRANCH_TARGETS = "__ARM_FEATURE_UNALIGNED", "__ARM_FEATURE_BTI_DEFAULT"


def load_constant(register: str, value: int) -> list[str]:
    low, high = value & 0xFFFF, value >> 16 & 0xFFFF
    return [f"movw {register}, #{low}", *[f"movt {register}, #{high}"] * (high != 0)]


def low_half(pair: Expr) -> Expr:
    return pair.to(INT16).to(INT32)


def high_half(pair: Expr) -> Expr:
    return pair >> 16


def _pair(low: Expr, high: Expr) -> Expr:
    return low & 0xFFFF | high << 16


def byte_of(word: Expr, index: Expr | int) -> Expr:
    return (word >> 8 * index).to(INT8).to(INT32)


@instruction(DSP, "sxtb16 %0, %1")
def even_bytes(word: Expr) -> Expr:
    """Bytes 0 and 2, as a pair of int16."""
    return _pair(byte_of(word, 0), byte_of(word, 2))


@instruction(DSP, "sxtb16 %0, %1, ror #8")
def odd_bytes(word: Expr) -> Expr:
    """Bytes 1 and 3, as a pair of int16."""
    return _pair(byte_of(word, 1), byte_of(word, 3))


@instruction(DSP, "sxtab16 %0, %1, %2")
def plus_even_bytes(pair: Expr, word: Expr) -> Expr:
    """A pair of int16, plus bytes 0 and 2."""
    return _pair(low_half(pair) + byte_of(word, 0), high_half(pair) + byte_of(word, 2))


@instruction(DSP, "sxtab16 %0, %1, %2, ror #8")
def plus_odd_bytes(pair: Expr, word: Expr) -> Expr:
    """A pair of int16, plus bytes 1 and 3."""
    return _pair(low_half(pair) + byte_of(word, 1), high_half(pair) + byte_of(word, 3))


def _each_byte(pick: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    first, second, third, fourth = (pick(byte_of(a, i), byte_of(b, i)) & 0xFF for i in range(4))
    return first | second << 8 | third << 16 | fourth << 24


@instruction(DSP, "ssub8 %0, %1, %2; sel %0, %1, %2", ("=&r",))
def larger_bytes(a: Expr, b: Expr) -> Expr:
    """The larger of each two int8."""
    return _each_byte(maximum, a, b)


@instruction(DSP, "ssub8 %0, %1, %2; sel %0, %2, %1", ("=&r",))
def smaller_bytes(a: Expr, b: Expr) -> Expr:
    """The smaller of each two int8."""
    return _each_byte(minimum, a, b)


@instruction(DSP, "clz %0, %1")
def zeros_above(word: Expr) -> Expr:
    """The zero bits above the highest one bit of a uint32, by halving."""
    zeros = const(0, UINT32)
    for bits in (16, 8, 4, 2, 1):
        skipped = select((word >> 32 - bits).equals(0), const(bits, UINT32), 0)
        word, zeros = word << skipped, zeros + skipped
    return zeros + word.equals(0).to(UINT32)


def _saturation(name: str, template: str, low: int, high: int) -> Instruction:
    def saturate(x: Expr) -> Expr:
        return maximum(minimum(x, high), low)

    saturate.__name__, saturate.__doc__ = f"saturate_to_{name}", f"Within {low} to {high}."
    return Instruction(saturate, DSP, template, ("=r",))


# By their bounds. Within a loop, gcc takes six instructions for one of these.
SATURATIONS = {
    (low, high): _saturation(name, f"{mnemonic} %0, #{bits}, %1", low, high)
    for name, mnemonic, bits, low, high in (
        ("int8", "ssat", 8, INT8.min, INT8.max),
        ("int16", "ssat", 16, INT16.min, INT16.max),
        ("uint15", "usat", 15, 0, INT16.max),
    )
}


@Primitive
def leading_zeros_by_words(x: Expr) -> Expr:
    """The zero bits above the highest one bit."""
    if x.dtype.bits <= 32:
        return (zeros_above(x.to(UINT32)) - (32 - x.dtype.bits)).to(x.dtype)
    upper = (x >> 32).to(UINT32)
    return select(upper.equals(0), zeros_above(x.to(UINT32)) + 32, zeros_above(upper)).to(x.dtype)


@instruction(FPU, "vcvtb.f32.f16 %0, %1", ("=t", "t"))
def float_of_half(bits: Expr) -> Expr:
    """The float32 equal to the float16 with these bits, though a NaN may get another payload."""
    return widen_half.expand(bits)


def half_to_float(bits: Expr) -> Expr:
    return float_of_half(bits.to(INT32))


@instruction(FPU, "vcvt.s32.f32 %0, %1", ("=t", "t"))
def truncate(x: Expr) -> Expr:
    """Towards zero, where NaN is zero and what does not fit saturates."""
    fitting = clamp(select(x.equals(x), x, 0), INT32.min, 2**31 - 128).to(INT32)
    return select(x >= 2**31, INT32.max, fitting)
