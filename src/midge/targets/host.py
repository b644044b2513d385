"""The instruction sets of desktop CPUs, and which of them this one has."""

from functools import cache, partial

import llvmlite.binding as llvm

from midge.dtypes import INT8, UINT8
from midge.errors import InputError
from midge.fixedpoint.rounding import multiply_q31
from midge.isa import Backend, Simd, Target
from midge.isa.neon import Neon, NeonDot
from midge.isa.x86 import X86, multiply_q31_in_place
from midge.kernels.cpu.simd import SIMD_KERNELS
from midge.kernels.cpu.vector import VECTOR_KERNELS

_desktop = partial(Target, backend=Backend.LLVM, kernel_families=(SIMD_KERNELS, VECTOR_KERNELS), alignment=64)
_x86 = partial(_desktop, replacements={multiply_q31: multiply_q31_in_place})
_ymm, _zmm = partial(X86, bytes=32, registers=16), partial(X86, bytes=64, registers=32)
_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_VNNI = (*_AVX512, "avx512vnni")

AVX512_VNNI_VBMI = _x86(
    "avx512vnni", features=(*_VNNI, "avx512vbmi"), simd=_zmm(byte_operand=UINT8, has_byte_permute=True)
)
AVX512_VNNI = _x86("avx512vnni", features=_VNNI, simd=_zmm(byte_operand=UINT8))
AVX_VNNI = _x86("avxvnni", features=(*_AVX2, "avxvnni"), simd=_ymm(byte_operand=UINT8))
AVX512 = _x86("avx512", features=_AVX512, simd=_zmm())
AVX2 = _x86("avx2", features=_AVX2, simd=_ymm())
NEON_DOT = _desktop(
    "neondot", features=("neon", "dotprod"), simd=NeonDot(16, 32, INT8, has_q31_multiply=True)
)
NEON = _desktop("neon", features=("neon",), simd=Neon(16, 32, INT8, has_q31_multiply=True))
# Every 64-bit desktop CPU has 16-byte vectors, and LLVM makes scalar code of them on any other.
GENERIC = _desktop("generic", kernel_families=(VECTOR_KERNELS,), simd=Simd(bytes=16, registers=16))

# The best first.
HOST_TARGETS = (AVX512_VNNI_VBMI, AVX512_VNNI, AVX_VNNI, AVX512, AVX2, NEON_DOT, NEON, GENERIC)


@cache
def runnable_targets() -> tuple[Target, ...]:
    features = _host_features()
    return tuple(target for target in HOST_TARGETS if features.issuperset(target.features))


def _host_features() -> set[str]:
    triple = llvm.get_process_triple()
    try:
        features = {name for name, is_there in llvm.get_host_cpu_features().items() if is_there}
    except RuntimeError:  # LLVM cannot ask every system
        features = set()
    if triple.startswith(("aarch64", "arm64")):
        # Every AArch64 CPU has NEON, and every Mac with one has the dot product.
        return features | {"neon"} | ({"dotprod"} if "-apple-" in triple else set())
    return features if triple.startswith("x86_64") else set()


def supported_isas() -> list[str]:
    """The values of `isa` that this CPU can run, the fastest first."""
    return list(dict.fromkeys(target.name for target in runnable_targets()))


def host_target(isa: str | None = None) -> Target:
    for target in runnable_targets():
        if isa in (None, target.name):
            return target
    cause = "this CPU lacks" if any(target.name == isa for target in HOST_TARGETS) else "midge does not know"
    raise InputError(f"{cause} the instruction set {isa!r}. Use one of: {', '.join(supported_isas())}.")
