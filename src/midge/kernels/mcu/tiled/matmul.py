"""Products of two integer matrices that are known only at run time: BATCH_MATMUL.

Both are copied to scratch as int16, less their zero points: some columns of the right one, and then each row
of the left one in turn. Each class of core brings its `MatrixMultiplier`.

Scratch:  [column][depth], a row, and a sum for each column. The depth is padded to a multiple of four
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from midge.dtypes import INDEX, INT16, INT32, DType
from midge.fixedpoint.formulas import Centre, Product
from midge.ir import Builder, Expr, Memory, Pointer, const, minimum, setting, variable
from midge.ir.assembly import Assembly
from midge.ir.statements import Subroutine
from midge.isa import Target
from midge.kernels.common.loops import kept_and_reduced, nest, operands, reduction_axes
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Formula, Reduce

_COLUMN_BYTES = 1024  # of scratch, as a rule

# Applies a formula to a run of elements. It takes the output, the inputs, and a count above 0.
Apply: TypeAlias = Callable[[Pointer, Sequence[Pointer], Expr], None]
# Prepares that, given each input's type and stride.
Runs: TypeAlias = Callable[[KernelBuilder, Formula, Sequence[tuple[DType, int]]], Apply]


def scalar_runs(k: KernelBuilder, formula: Formula, inputs: Sequence[tuple[DType, int]]) -> Apply:
    strides = [1 if stride == 1 else setting("stride", stride) for _, stride in inputs]

    def apply(output: Pointer, sources: Sequence[Pointer], count: Expr) -> None:
        with k.loop("i", count) as i:
            values = (k.let("value", each[i * stride]) for each, stride in zip(sources, strides, strict=True))
            k.store(output + i, formula(*values))

    return apply


def plus_four_products(b: Builder, total: Expr, x: Pointer, y: Pointer) -> Expr:
    for i in range(4):
        total += (x[i].to(INT32) * y[i].to(INT32)).to(total.dtype)
    return total


@dataclass(frozen=True)
class MatrixMultiplier:
    name: str = "plain"
    plus_four_products: Callable[[Builder, Expr, Pointer, Pointer], Expr] = plus_four_products
    assembly: Callable[[DType], Assembly | None] = lambda accumulator: None
    runs: Runs = scalar_runs

    def matmul(self, step: Reduce, target: Target) -> Kernel | None:
        kept, reduced = kept_and_reduced(reduction_axes(step))
        if (
            not isinstance(step.term, Product)
            or step.accumulator.is_float
            or len(reduced) != 1
            or len(kept) < 2
        ):
            return None
        *batches, rows, columns = kept
        if columns.strides[:2] != (1, 0) or rows.strides[2] or not step.inputs[0].size:
            return None
        for view, zero_point in zip(step.inputs, step.term.zero_points, strict=True):
            if max(view.dtype.max - zero_point, zero_point - view.dtype.min - 1) > INT16.max:
                raise Declined("an input less its zero point does not fit an int16")
        (inner,), padded = reduced, reduced[0].extent + -reduced[0].extent % 4
        span = 2 * max(min(_COLUMN_BYTES // 4 // padded, -(-columns.extent // 2)), 1)

        k = KernelBuilder("matmul")
        pointers = operands(k, step.output, step.inputs)
        row, packed = k.scratch("row", INT16, padded), k.scratch("columns", INT16, span * padded)
        sums = k.scratch("sums", step.accumulator, span)
        runs = scalar_runs if step.is_updatable else self.runs  # a vector's instructions depend on the scales
        copy_row, copy_column = (
            runs(k, _centring(zero_point, name), [(view.dtype, stride)])
            for name, view, zero_point, stride in zip(
                ("left", "right"), step.inputs, step.term.zero_points, inner.strides[1:], strict=True
            )
        )
        finish, multiply = runs(k, step.finish, [(step.accumulator, 1)]), self._dots(step.accumulator)
        depth, stride = setting("depth", inner.extent), setting("padded_depth", padded)
        width, most = setting("width", columns.extent), setting("span", span)
        with k.loop("i", stride, depth) as i:
            k.store(row + i, const(0, INT16))
        with (
            nest(k, batches, pointers, "batch") as (output, left, right),
            k.loop("part", setting("parts", -(-columns.extent // span))) as part,
        ):
            first = k.let("first", part * most)
            count = k.let("count", minimum(width - first, most))
            with k.loop("column", count) as column:
                source = right + (first + column) * setting("column_stride", columns.strides[2])
                copy_column(packed + column * stride, [source], depth)
            with nest(k, [rows], [output + first, left, right], "y") as (to, values, _):
                copy_row(row, [values], depth)
                k.call(multiply, row, packed, sums, stride, count)
                finish(to, [sums], count)
        return k.finish()

    def _dots(self, accumulator: DType) -> Subroutine:
        memories = [Memory("row", INT16), Memory("columns", INT16), Memory("sums", accumulator, True)]
        row, columns, sums = map(Pointer.at, memories)
        depth, count, b = variable("depth", INDEX), variable("count", INDEX), Builder()
        with b.loop("column", count, step=2) as column:
            totals = [b.mutable("total", const(0, accumulator)) for _ in range(2)]
            starts = [b.point("values", columns + (column + half) * depth) for half in range(2)]
            with b.loop("i", depth, step=4) as i:
                for total, start in zip(totals, starts, strict=True):
                    b.assign(total, self.plus_four_products(b, total, row + i, start + i))
            for half, total in enumerate(totals):
                b.store(sums + (column + half), total)
        name, note = f"row_by_columns_{self.name}_{accumulator}", "Sums of products, two columns at a time."
        return Subroutine(name, note, [*memories, depth, count], b.body, self.assembly(accumulator))


def _centring(zero_point: int, name: str) -> Formula:
    return lambda x: Centre(zero_point, name)(x).to(INT16)
