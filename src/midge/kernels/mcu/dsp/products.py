"""Sums of products whose factors are both known only at run time, on SMLAD: BATCH_MATMUL and SVDF."""

from dataclasses import replace
from functools import partial

from midge.dtypes import INT8, INT16, INT32, UINT32
from midge.fixedpoint.formulas import Product
from midge.ir import Builder, Expr, Pointer, const, setting
from midge.isa import Target, halves
from midge.kernels.common.loops import kept_and_reduced, nest, operands, reduction_axes
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.dsp.operands import load_four
from midge.kernels.mcu.tiled.matmul import MatrixMultiplier, Runs, scalar_runs
from midge.steps import Reduce, Routine


def _plus_four_products(b: Builder, total: Expr, x: Pointer, y: Pointer, offset: Expr | None = None) -> Expr:
    """`offset` is a pair that is added to each pair of `x`."""
    add = halves.plus_dot_product if total.dtype is INT32 else halves.plus_long_dot_product
    for first, second in zip(load_four(b, x), load_four(b, y), strict=True):
        total = add(total, first if offset is None else halves.pair_sum(first, offset), second)
    return total


MATRICES = MatrixMultiplier("dsp", _plus_four_products)


def dot_products(step: Reduce, target: Target) -> Kernel | None:
    """Each row of one input by the same row of the other."""
    term, (kept, reduced) = step.term, kept_and_reduced(reduction_axes(step))
    if not isinstance(term, Product) or [axis.strides for axis in reduced] != [(0, 1, 1)]:
        return None
    (zero_point, other), dtype = term.zero_points, step.inputs[0].dtype
    if dtype not in (INT8, INT16) or step.inputs[1].dtype is not dtype or reduced[0].extent < 4:
        return None
    has_offset = bool(zero_point) or (step.is_updatable and dtype is INT8)
    if other or (zero_point and (dtype is INT16 or not INT8.min <= zero_point <= INT8.max)):
        return None
    k = KernelBuilder("dot_products")
    length = setting("length", reduced[0].extent)
    offset = halves.pair(*[setting("input_offset", -zero_point, INT32)] * 2) if has_offset else None
    with nest(k, kept, operands(k, step.output, step.inputs)) as (output, x, y):
        total = k.mutable("total", const(0, step.accumulator))
        with k.loop("i", length & -4, step=4) as i:
            k.assign(total, _plus_four_products(k, total, x + i, y + i, offset))
        if reduced[0].extent % 4:
            with k.loop("rest", length, length & -4) as i:
                k.assign(total, total + term(x[i], y[i]))
        k.store(output, step.finish(total))
    return k.finish()


def move_back_in_words(step: Routine, runs: Runs) -> Kernel | None:
    """SVDF's state, by one element. Its last element is written afterwards."""
    view = step.views["state"] if step.name == "move_back" else None
    if (
        view is None
        or view.dtype.size > 2
        or view.size < 8
        or (view.size | view.offset) * view.dtype.size % 4
    ):
        return None
    k, bits = KernelBuilder("move_back"), view.dtype.bits
    words, last = k.words("state", view), setting("last_word", view.size * view.dtype.size // 4 - 1)
    join = partial(_joined, bits)
    runs(k, join, [(INT32, 1)] * 2)(words, [words, words + 1], last)
    k.store(words + last, words[last] >> bits)
    return replace(k.finish(), word_aligned=view)


def _joined(bits: int, word: Expr, following: Expr) -> Expr:
    return (word.to(UINT32) >> bits | following.to(UINT32) << 32 - bits).to(INT32)


def move_back(step: Routine, target: Target) -> Kernel | None:
    return move_back_in_words(step, scalar_runs)
