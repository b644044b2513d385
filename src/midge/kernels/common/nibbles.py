"""int4 weights as a device stores them: two to a byte."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from midge.dtypes import INT4, INT8, INT32, Array, DType
from midge.ir import Builder, Expr, Pointer, select, setting, table
from midge.kernels.kernel import KernelBuilder
from midge.steps import Conv


def has_nibbles(step: Conv) -> bool:
    """Whether the weights are packed in the file, and still fit four bits now that they are centred."""
    weights = step.weights.constant
    return step.has_packed_weights and weights is not None and INT4.holds(weights)


def paired(low: Array, high: Array) -> Array:
    """Bytes worth 16 * high + low + 8. So a signed shift gives `high`, and the byte is linear in both."""
    return np.asarray(16 * high.astype(np.int32) + low + 8).astype(np.int8)


def stored_weights(k: KernelBuilder, step: Conv, values: Array, dtype: DType, factor: int) -> Pointer:
    """A layer's few weights, times a factor. Packed ones are written out to scratch as the kernel begins."""
    if not has_nibbles(step):
        return table("weights", values.astype(dtype.numpy) * factor)
    packed = _in_order(values)
    source, result = table("weights", packed), k.scratch("unpacked", dtype, 2 * packed.size)
    with k.loop("i", setting("packed_bytes", packed.size)) as i:
        for half, value in enumerate(_halves(k, source[i])):
            k.store(result + (2 * i + half), (value * factor).to(dtype))
    return result


class PackedFilters:
    """The weights for a kernel that reads each filter in order."""

    def __init__(self, step: Conv) -> None:
        self._bytes = table("weights", _in_order(np.asarray(step.weights.constant)))
        self._depth, self._is_even = setting("filter_size", step.depth), step.group_inputs % 2 == 0

    @contextmanager
    def each(
        self, b: Builder, channel: Expr, tap: Expr, depth: Expr | int
    ) -> Iterator[list[tuple[Expr, Expr]]]:
        """Loops over a tap's weights, and gives those of a turn with their indices."""
        start = b.let("start", channel * self._depth + tap * depth)
        if self._is_even:
            pairs = b.point("pairs", self._bytes + (start >> 1))
            with b.loop("pair", depth >> 1) as pair:
                yield [(2 * pair + half, each.to(INT8)) for half, each in enumerate(_halves(b, pairs[pair]))]
        else:
            with b.loop("i", depth) as i:
                low, high = _halves(b, self._bytes[start + i >> 1])
                yield [(i, select((start + i & 1).equals(0), low, high).to(INT8))]


def _in_order(values: Array) -> Array:
    flat = np.pad(values.ravel(), (0, values.size % 2))
    return paired(flat[0::2], flat[1::2])


def _halves(b: Builder, byte: Expr) -> tuple[Expr, Expr]:
    byte = b.let("byte", byte.to(INT32))
    return (byte & 15) - 8, byte >> 4
