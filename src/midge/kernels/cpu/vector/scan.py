"""Scan, along the lanes or with a running total in each lane."""

from midge.ir import Builder, Expr, Pointer, const, part, reverse, shuffle, splat
from midge.isa import Target
from midge.kernels.common.loops import operands, tile_start
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Scan


def scan_rows(step: Scan, target: Target) -> Kernel | None:
    """Running sums along the innermost axis. A vector of n lanes takes log2(n) shifts and adds."""
    rows, length, inner = step.input.shape
    if inner > 1:
        return None
    if step.accumulator.is_float and not step.may_reorder:
        raise Declined("an integer depends on the result, so the floats keep TFLM's order")
    lanes = target.simd.bytes // step.accumulator.size
    whole, tail = length - length % lanes, length % lanes

    k = KernelBuilder("scan_rows")
    output, source = operands(k, step.output, [step.input])
    with k.loop("row", rows) as row:
        carry = k.mutable("carry", splat(const(0, step.accumulator), lanes))
        for first, stop, count in ((0, whole, lanes), (whole, length, tail)):
            if stop > first:
                with k.loop("i", stop, first, count) as i:
                    at = row * length + (length - count - i if step.reverse else i)
                    total = _scan_vector(k, step, source + at, output + at, part(carry, 0, count))
                    k.assign(carry, carry + total)
    return k.finish()


def _scan_vector(b: Builder, step: Scan, source: Pointer, output: Pointer, carry: Expr) -> Expr:
    """Writes the sums for one vector, and returns its total."""
    lanes = carry.lanes
    in_order = reverse if step.reverse else lambda value: value
    sums = b.let("terms", in_order(step.term(source.load(lanes))))
    for power in range((lanes - 1).bit_length()):
        sums = b.let("sums", sums + _shifted(sums, 1 << power))
    b.store(output, step.finish(in_order(carry + (_shifted(sums, 1) if step.exclusive else sums))))
    return part(sums, lanes - 1, 1)


def _shifted(value: Expr, distance: int) -> Expr:
    zeros = splat(const(0, value.dtype), value.lanes)
    if distance >= value.lanes:
        return zeros
    return shuffle(range(value.lanes - distance, 2 * value.lanes - distance), zeros, value)


def scan_columns(step: Scan, target: Target) -> Kernel | None:
    """Running sums along an outer axis, with a column in each lane, which keeps TFLM's order."""
    slabs, length, columns = step.input.shape
    if columns == 1:
        return None
    lanes = min(columns, 2 * target.simd.bytes // step.accumulator.size)

    k = KernelBuilder("scan_columns")
    output, source = operands(k, step.output, [step.input])
    totals = k.scratch("totals", step.accumulator, columns + lanes)
    with k.loop("slab", slabs) as slab:
        with k.loop("slot", columns, step=lanes) as slot:
            k.store(totals + slot, splat(const(0, step.accumulator), lanes))
        with k.loop("i", length) as i, k.loop("slot", columns, step=lanes) as slot:
            row = slab * length + (length - 1 - i if step.reverse else i)
            at = k.let("at", row * columns + tile_start(k, slot, columns, lanes))
            before = k.let("before", (totals + slot).load(lanes))
            after = k.let("after", before + step.term((source + at).load(lanes)))
            k.store(totals + slot, after)
            k.store(output + at, step.finish(before if step.exclusive else after))
    return k.finish()
