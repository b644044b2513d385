"""AVX2, AVX-VNNI and AVX-512."""

import operator
from functools import reduce

import numpy as np

from midge.dtypes import INT8, INT16, INT32, INT64, UINT8, Array, DType
from midge.ir import Expr, Intrinsic, const, select, shuffle, splat, table
from midge.isa.simd import SECTION_BYTES, Simd

_EVERY_LANE, _THREADS_ROUNDING = const(-1, INT16), const(4, INT32)  # which is to the nearest


class X86(Simd):
    def dot_bytes(self, total: Expr, x: Expr, weights: Expr) -> Expr:
        # At 256 bits this is also AVX-VNNI's instruction.
        return Intrinsic(INT32, self.lanes, (total, x, weights), f"llvm.x86.avx512.vpdpbusd.{8 * self.bytes}")

    def multiply_pairs(self, a: Expr, b: Expr) -> Expr:
        name = "llvm.x86.avx512.pmaddw.d.512" if self.bytes == 64 else "llvm.x86.avx2.pmadd.wd"
        return Intrinsic(INT32, self.lanes, (a, b), name)

    def multiply_byte_pairs(self, x: Expr, weights: Expr) -> Expr:
        name = "llvm.x86.avx512.pmaddubs.w.512" if self.bytes == 64 else "llvm.x86.avx2.pmadd.ub.sw"
        return Intrinsic(INT16, 2 * self.lanes, (x, weights), name)

    def pack(self, a: Expr, b: Expr, dtype: DType) -> Expr:
        instruction = {INT16: "packssdw", INT8: "packsswb", UINT8: "packuswb"}[dtype]
        return Intrinsic(dtype, 2 * a.lanes, (a, b), self._name(instruction))

    def look_up(self, values: Array, index: Expr) -> Expr:
        lower, upper = (
            self._permute(half, index) if self.has_byte_permute else self._shuffle_sections(half, index & 127)
            for half in np.split(values, 2)
        )
        return select(index < 128, lower, upper)

    def round(self, x: Expr) -> Expr:
        if self.bytes == 32:
            return Intrinsic(INT32, 8, (x,), "llvm.x86.avx.cvt.ps2dq.256")
        args = (x, splat(const(0, INT32), 16), _EVERY_LANE, _THREADS_ROUNDING)
        return Intrinsic(INT32, 16, args, "llvm.x86.avx512.mask.cvtps2dq.512")

    def _name(self, instruction: str) -> str:
        return f"llvm.x86.avx512.{instruction}.512" if self.bytes == 64 else f"llvm.x86.avx2.{instruction}"

    def _permute(self, values: Array, index: Expr) -> Expr:
        """Index 128 bytes, held in two registers."""
        a, b = (table("values", half).load(64) for half in np.split(values, 2))
        return Intrinsic(a.dtype, 64, (a, index, b), self._name("vpermi2var.qi"))

    def _shuffle_sections(self, values: Array, index: Expr) -> Expr:
        """Index 128 bytes, 16 at a time.

        A negative index gives zero, so each byte meets the rows up to its own. Each row holds how it differs
        from the one before, and those differences add up to the byte's own row.
        """
        rows = values.reshape(-1, SECTION_BYTES)
        differences = rows ^ np.pad(rows[:-1], [(1, 0), (0, 0)])
        repeated = table("values", np.tile(differences, self.bytes // SECTION_BYTES))
        terms = []
        for row in range(len(rows)):
            args = ((repeated + row * self.bytes).load(self.bytes), index - row * SECTION_BYTES)
            terms.append(Intrinsic(args[0].dtype, self.bytes, args, self._name("pshuf.b")))
        return reduce(operator.xor, terms)


def upper_halves(even: Expr, odd: Expr) -> Expr:
    """The upper 32 bits of the 64-bit results for even and for odd lanes, back in lane order."""
    lanes = 2 * even.lanes
    indices = [lane + (lanes if lane % 2 else 1) for lane in range(lanes)]
    return shuffle(indices, even.bits_as(INT32), odd.bits_as(INT32))


def multiply_q31_in_place(a: Expr, b: Expr) -> Expr | None:
    """x86 multiplies the even int32 lanes where they lie, which saves widening and narrowing."""
    if a.lanes % 4:
        return None
    a, b = a.bits_as(INT64), b.bits_as(INT64)
    products = ((a << 32 >> 32) * (b << 32 >> 32), (a >> 32) * (b >> 32))
    return upper_halves(*((product + (1 << 30)) << 1 for product in products))
