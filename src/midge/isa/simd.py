"""The vector instructions that the SIMD kernels use, each written as what it means.

A family of CPUs overrides them with its own. As it stands the class runs on any CPU, which is how the
kernels are tested for registers that this one lacks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import BOOL, INT16, INT32, UINT8, Array, DType
from midge.fixedpoint.rounding import multiply_q31
from midge.ir import Expr, Intrinsic, clamp, select, shuffle, table

SECTION_BYTES = 16  # packing and unpacking work within each section of a register


@dataclass(frozen=True)
class Simd:
    bytes: int
    registers: int
    byte_operand: DType | None = None  # what `dot_bytes` takes, if the CPU has it
    has_byte_permute: bool = False
    has_q31_multiply: bool = False

    @property
    def lanes(self) -> int:
        """The int32 lanes in a vector."""
        return self.bytes // 4

    def dot_bytes(self, total: Expr, x: Expr, weights: Expr) -> Expr:
        """Add to each int32 lane the products of the four bytes and int8 weights that lie in it."""
        even, odd = (
            self.multiply_pairs(_bytes_of(x, half), _bytes_of(weights, half)) for half in ("even", "odd")
        )
        return total + even + odd

    def multiply_pairs(self, a: Expr, b: Expr) -> Expr:
        """a[2i] * b[2i] + a[2i+1] * b[2i+1], from int16 to int32."""
        a, b = a.bits_as(INT32), b.bits_as(INT32)
        return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)

    def multiply_byte_pairs(self, x: Expr, weights: Expr) -> Expr:
        """a[2i] * b[2i] + a[2i+1] * b[2i+1], from uint8 and int8 to int16, saturating."""
        even, odd = ((_bytes_of(x, half) * _bytes_of(weights, half)).to(INT32) for half in ("even", "odd"))
        return clamp(even + odd, INT16.min, INT16.max).to(INT16)

    def multiply_q31(self, a: Expr, b: Expr) -> Expr:
        """a * b / 2**31, where `b` is not negative. It is quick only with `has_q31_multiply`."""
        return multiply_q31(a, b)

    def pack(self, a: Expr, b: Expr, dtype: DType) -> Expr:
        """Saturate two signed vectors to `dtype`, which is half as wide. Lanes come in `pack_order`."""
        lanes = np.arange(a.lanes)
        a, b = (clamp(value, dtype.min, dtype.max).to(dtype) for value in (a, b))
        return shuffle(self.pack_order(lanes, lanes + len(lanes)), a, b)

    def pack_low_halves(self, a: Expr, b: Expr) -> Expr:
        """The low 16 bits of each int32 lane of two vectors, in `pack_order`."""
        halves = 2 * np.arange(a.lanes)
        return shuffle(self.pack_order(halves, halves + 2 * a.lanes), a.bits_as(INT16), b.bits_as(INT16))

    def pack_order(self, a: Array, b: Array) -> Array:
        """Labels for the lanes of two vectors, in the order that `pack` leaves them."""
        sections = self.bytes // SECTION_BYTES
        return np.hstack([a.reshape(sections, -1), b.reshape(sections, -1)]).ravel()

    def unpack_indices(self, lanes: int, unit: int) -> tuple[Array, Array]:
        """Shuffles that take turns between two vectors, `unit` lanes at a time, at one cycle each.

        The first takes the lower half of each section, and the second the upper.
        """
        pairs = np.arange(2 * lanes).reshape(2, self.bytes // SECTION_BYTES, 2, -1, unit)
        lower, upper = pairs.transpose(2, 1, 3, 0, 4).reshape(2, lanes)
        return lower, upper

    def look_up(self, values: Array, index: Expr) -> Expr:
        """Index 256 bytes with each uint8."""
        return table("values", values)[index]

    def fused_multiply_add(self, a: Expr, b: Expr, c: Expr) -> Expr:
        """a * b + c in float32, rounded once."""
        return Intrinsic(a.dtype, a.lanes, (a, b, c), f"llvm.fma.v{a.lanes}f32")

    def round(self, x: Expr) -> Expr:
        """The nearest int32 to each float32. What has none saturates, or gives the lowest or 0."""
        whole = Intrinsic(x.dtype, x.lanes, (x,), f"llvm.roundeven.v{x.lanes}f32")
        return select((whole > INT32.min) & (whole < -INT32.min), whole, INT32.min).to(INT32)

    def any(self, conditions: Expr) -> Expr:
        return Intrinsic(BOOL, 1, (conditions,), f"llvm.vector.reduce.or.v{conditions.lanes}i1")


def _bytes_of(value: Expr, half: str) -> Expr:
    """Every other byte, as int16."""
    upper = value.bits_as(INT16) << (8 if half == "even" else 0)
    return (upper >> 8) & 0xFF if value.dtype is UINT8 else upper >> 8
