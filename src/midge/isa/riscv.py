"""The extensions of RISC-V that exported C has assembly for."""

from midge.ir.assembly import Extension

# Zve32x is the least of the vector extensions: integers of up to 32 bits. Every other one includes it.
VECTORS = Extension(
    "VECTORS",
    "defined(__GNUC__) && defined(__ELF__) && defined(__riscv_v_elen) && __riscv_xlen == 32",
    "Build with clang 14 or gcc 12 or later and -march=rv32imc_zve32x, or export for rv32imc",
)
