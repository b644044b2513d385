"""The product of two matrices that are known only at run time, as in attention.

Both are first copied to scratch as words: one float32, or two int16 without their zero point. Then a
tile of rows by vectors of columns is summed in registers, in TFLM's order.

Left:       [row][word]
Right:      [word][column]
Registers:  rows * vectors sums, one for each vector of the right, and two to work in
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midge.dtypes import FLOAT32, INT16, INT32, DType
from midge.fixedpoint.formulas import Product
from midge.ir import Expr, Pointer, const, minimum, part, shuffle, splat, table, vector
from midge.isa import Simd, Target
from midge.kernels.common.loops import merged_axes, nest, operands, tiles
from midge.kernels.cpu.simd.dot import DotProduct
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Conv, Reduce

_FEWEST_ROWS = 4  # that repay the copying
_MOST_ROWS, _MOST_VECTORS = 8, 4


@dataclass(frozen=True)
class _Matrix:
    start: Pointer
    zero_point: int
    lines: int  # the rows of the left one, or the columns of the right one
    depth: int
    is_depth_first: bool = False  # in memory

    def load(self, at: Expr, lanes: int, operand: DType) -> Expr:
        x = (self.start + at).load(lanes)
        return x if operand.is_float else x.to(operand) - self.zero_point


def matrices(step: Reduce, target: Target) -> Kernel | None:
    """Over [batch..., row, column, depth], or with the last two swapped."""
    if not isinstance(step.term, Product) or step.inputs[0].size == 0:
        return None
    dot = _dot(target.simd, step.inputs[0].dtype, step.term.zero_points)
    is_depth_first = step.axes[0] < len(step.shape) - 1
    rows, columns, depth = (step.shape[axis] for axis in ((-3, -1, -2) if is_depth_first else (-3, -2, -1)))
    if rows < _FEWEST_ROWS:
        raise Declined(f"it needs {_FEWEST_ROWS} rows")
    if step.inputs[0].strides[-3] != depth:
        raise Declined("its left matrix is transposed")
    right_strides = (columns, 1) if is_depth_first else (depth, 1)
    if step.inputs[0].strides[step.axes[0]] != 1 or step.inputs[1].strides[-2:] != right_strides:
        raise Declined("a matrix is not dense")
    if step.output.strides[-3] != columns:
        raise Declined("its output is not dense")

    k = KernelBuilder("matrices", is_tuned=True)
    batch = merged_axes(step.shape[:-3], [step.output, *step.inputs])
    with nest(k, batch, operands(k, step.output, step.inputs)) as (output, a, b):
        left = _Matrix(a, step.term.zero_points[0], rows, depth)
        right = _Matrix(b, step.term.zero_points[1], columns, depth, is_depth_first)
        _multiply(k, dot, left, right, output, lambda total, _: step.finish(total))
    return k.finish()


def dense_at_run_time(step: Conv, target: Target) -> Kernel | None:
    """A dense layer whose weights are computed."""
    if step.weights.constant is not None or step.groups > 1 or not step.window.is_pointwise:
        return None
    if step.weights.dtype is not step.input.dtype or not step.weights.is_dense:
        raise Declined("it takes dense weights of the input's type")
    zero_points = (step.input_zero_point, step.weights_zero_point)
    dot = _dot(target.simd, step.input.dtype, zero_points)
    columns, depth = step.output.shape[3], step.group_inputs

    k = KernelBuilder("dense_at_run_time", is_tuned=True)
    output, a, b = operands(k, step.output, [step.input, step.weights])
    bias = k.read("bias", step.bias) if step.bias else None

    def finish(total: Expr, column: Expr) -> Expr:
        biased = total + (bias + column).load(total.lanes) if bias else total
        return step.epilogue(biased, lambda name, values: (table(name, values) + column).load(total.lanes))

    left = _Matrix(a, step.input_zero_point, step.input.size // depth, depth)
    _multiply(k, dot, left, _Matrix(b, step.weights_zero_point, columns, depth), output, finish)
    return k.finish()


def _dot(simd: Simd, dtype: DType, zero_points: tuple[int, int]) -> DotProduct:
    if dtype is FLOAT32:
        return DotProduct(simd, dtype, 0, simd.lanes, may_reorder=False)
    if dtype.bits != 8 or not all(dtype.min <= zero_point <= dtype.max for zero_point in zero_points):
        raise Declined("it takes float32, or bytes with zero points of their type")
    return DotProduct(simd, INT16, 0, simd.lanes, may_reorder=True)


def _multiply(
    k: KernelBuilder,
    dot: DotProduct,
    left: _Matrix,
    right: _Matrix,
    output: Pointer,
    finish: Callable[[Expr, Expr], Expr],
) -> None:
    """`finish` takes a vector of sums and its first column."""
    words, pitch = -(-left.depth // dot.depth), max(right.lines, dot.lanes)
    lefts, rights = _by_line(k, dot, left, words), _by_word(k, dot, right, words, pitch)
    lanes = min(right.lines, dot.lanes)
    vectors = min(
        range(1, min(right.lines // lanes, _MOST_VECTORS) + 1),
        key=lambda n: -(-right.lines // (n * lanes)) * (n + 0.5),
    )
    height = min(left.lines, _MOST_ROWS, (dot.simd.registers - 2) // vectors - 1)
    zero = splat(const(0, FLOAT32 if dot.operand.is_float else INT32), dot.lanes)
    with (
        tiles(k, "column", right.lines, vectors * lanes) as column,
        tiles(k, "row", left.lines, height) as row,
    ):
        sums = [[k.mutable("sum", zero) for _ in range(vectors)] for _ in range(height)]
        with k.loop("word", words) as word:
            starts = [rights + (word * pitch + column + v * lanes) * dot.depth for v in range(vectors)]
            weights = [k.let("weights", start.load(dot.size)) for start in starts]
            for y, totals in enumerate(sums):
                value = (lefts + ((row + y) * words + word) * dot.depth).load(1, zero.dtype)
                x = k.let("x", splat(value, dot.lanes).bits_as(dot.operand))
                for total, each in zip(totals, weights, strict=True):
                    k.assign(total, dot.add(total, x, each))
        for y, totals in enumerate(sums):
            for v, total in enumerate(totals):
                at = column + v * lanes
                k.store(output + ((row + y) * right.lines + at), finish(part(total, 0, lanes), at))


def _by_line(k: KernelBuilder, dot: DotProduct, matrix: _Matrix, words: int) -> Pointer:
    if dot.operand.is_float:
        return matrix.start
    length, lanes = words * dot.depth, min(matrix.depth, dot.size)
    packed = k.scratch("lines", dot.operand, matrix.lines * length)
    with k.loop("line", matrix.lines) as line:
        k.store(packed + (line * length + length - 1), const(0, dot.operand))  # for an odd depth
        with tiles(k, "at", matrix.depth, lanes) as at:
            k.store(packed + (line * length + at), matrix.load(line * matrix.depth + at, lanes, dot.operand))
    return packed


def _by_word(k: KernelBuilder, dot: DotProduct, matrix: _Matrix, words: int, pitch: int) -> Pointer:
    """Past an odd depth it may hold anything, since the left has zeros there."""
    depth, lanes = dot.depth, min(matrix.lines, dot.lanes)
    packed = k.scratch("words", dot.operand, words * pitch * depth)
    lines = None if matrix.is_depth_first else _by_line(k, dot, matrix, words)
    with tiles(k, "line", matrix.lines, lanes) as line, k.loop("word", words) as word:
        if lines:
            places = (line * words + word) * depth + vector(np.arange(lanes) * words * depth).to(line.dtype)
            values = (lines + places).load(lanes, FLOAT32 if depth == 1 else INT32).bits_as(dot.operand)
        else:
            rows = (minimum(word * depth + i, matrix.depth - 1) for i in range(depth))
            halves = [matrix.load(row * matrix.lines + line, lanes, dot.operand) for row in rows]
            values = shuffle(np.arange(depth * lanes).reshape(depth, -1).T.ravel(), *halves)
        k.store(packed + (word * pitch + line) * depth, values)
    return packed
