"""Sums a run of int8 with the dot instruction, as a product with ones."""

from functools import reduce

import numpy as np

from midge.dtypes import INT8
from midge.ir import Expr, const, splat, split, vector
from midge.isa import Target
from midge.kernels.common.loops import kept_and_reduced, nest, operands, reduction_axes
from midge.kernels.cpu.vector.reduce import sums_bytes
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Reduce

_TOTALS = 8  # to hide the instruction's latency


def byte_sum(step: Reduce, target: Target) -> Kernel | None:
    simd = target.simd
    axes, size = reduction_axes(step), simd.bytes
    kept, reduced = kept_and_reduced(axes)
    if not (simd.byte_operand and sums_bytes(step) and step.inputs[0].dtype is INT8):
        return None
    if (
        len(reduced) != 1
        or axes[-1] is not reduced[0]
        or axes[-1].strides != (0, 1)
        or axes[-1].extent < size
    ):
        return None
    length = reduced[0].extent
    count = min(length // size, _TOTALS)
    looped = length - length % (count * size)
    ones = splat(const(1, simd.byte_operand), size)

    k = KernelBuilder("byte_sum")
    with nest(k, kept, operands(k, step.output, step.inputs)) as (output, source):
        totals = [k.mutable("total", splat(const(0, step.accumulator), simd.lanes)) for _ in range(count)]
        with k.loop("at", looped, step=count * size) as at:
            for index, total in enumerate(totals):
                k.assign(total, simd.dot_bytes(total, ones, (source + (at + index * size)).load(size)))
        for total, start in zip(totals, range(looped, length, size), strict=False):
            # The last load is moved back, and the bytes that it shares with the one before count for nothing.
            moved = min(start, length - size)
            fresh = vector((np.arange(moved, moved + size) >= start).astype(ones.dtype.numpy))
            k.assign(total, simd.dot_bytes(total, fresh, (source + moved).load(size)))
        whole = reduce(step.combine, list[Expr](totals))
        while whole.lanes > 1:
            whole = step.combine(*split(k.let("folded", whole), whole.lanes // 2))
        k.store(output, step.finish(whole))
    return k.finish()
