"""AArch64's NEON, with and without the dot product."""

import numpy as np

from midge.dtypes import INT16, INT32, UINT8, Array, DType
from midge.ir import Expr, Intrinsic, const, shuffle, splat, split, table
from midge.isa.simd import Simd


class Neon(Simd):
    def dot_bytes(self, total: Expr, x: Expr, weights: Expr) -> Expr:
        # Two products could overflow int16, so they are widened as they are added.
        lower, upper = (
            _neon("saddlp.v4i32.v8i16", INT32, products) for products in _long_products(x, weights, INT16)
        )
        return total + _neon("addp.v4i32", INT32, lower, upper)

    def multiply_pairs(self, a: Expr, b: Expr) -> Expr:
        return _neon("addp.v4i32", INT32, *_long_products(a, b, INT32))

    def multiply_q31(self, a: Expr, b: Expr) -> Expr:
        return _neon("sqrdmulh.v4i32", INT32, a, b)

    def pack(self, a: Expr, b: Expr, dtype: DType) -> Expr:
        name = f"llvm.aarch64.neon.{'sqxtun' if dtype is UINT8 else 'sqxtn'}.v{a.lanes}i{dtype.bits}"
        return shuffle(range(2 * a.lanes), *(Intrinsic(dtype, a.lanes, (half,), name) for half in (a, b)))

    def look_up(self, values: Array, index: Expr) -> Expr:
        """Each instruction indexes four registers, and leaves the lanes whose index is past them."""
        quarters = [split(table("values", quarter).load(64), 16) for quarter in np.split(values, 4)]
        result = splat(const(0, quarters[0][0].dtype), 16)
        for number, registers in enumerate(quarters):
            result = _neon("tbx4.v16i8", result.dtype, result, *registers, index - 64 * number)
        return result

    def round(self, x: Expr) -> Expr:
        return _neon("fcvtns.v4i32.v4f32", INT32, x)


class NeonDot(Neon):
    def dot_bytes(self, total: Expr, x: Expr, weights: Expr) -> Expr:
        return _neon("sdot.v4i32.v16i8", INT32, total, weights, x)


def _neon(name: str, dtype: DType, *args: Expr) -> Expr:
    return Intrinsic(dtype, 16 // dtype.size, args, f"llvm.aarch64.neon.{name}")


def _long_products(a: Expr, b: Expr, dtype: DType) -> list[Expr]:
    """Widening multiplies: the products of the lower halves, and those of the upper halves."""
    halves = zip(*(split(value, value.lanes // 2) for value in (a, b)), strict=True)
    return [_neon(f"smull.v{a.lanes // 2}i{dtype.bits}", dtype, *pair) for pair in halves]
