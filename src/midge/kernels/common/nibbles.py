"""int4 weights as a device stores them: two to a byte."""

import numpy as np

from midge.dtypes import INT4, INT8, INT32, Array, DType
from midge.ir import Expr, Pointer, setting, table
from midge.kernels.kernel import KernelBuilder
from midge.steps import Conv


def has_nibbles(step: Conv) -> bool:
    """Whether the weights are packed in the file, and still fit four bits now that they are centred."""
    weights = step.weights.constant
    return step.has_packed_weights and weights is not None and INT4.holds(weights)


def paired(low: Array, high: Array) -> Array:
    """Bytes worth 16 * high + low + 8. So a signed shift gives `high`, and the byte is linear in both."""
    return np.asarray(16 * high.astype(np.int32) + low + 8).astype(np.int8)


def in_order(values: Array) -> Array:
    """Each value in a byte with the next, for `nibble` to read."""
    flat = np.pad(values.ravel(), (0, values.size % 2))
    return paired(flat[0::2], flat[1::2])


def nibble(packed: Pointer, index: Expr) -> Expr:
    byte = packed[index >> 1].to(INT32) ^ 8
    return (byte << (4 - 4 * (index & 1)).to(INT32)).to(INT8) >> 4


def stored_weights(k: KernelBuilder, step: Conv, values: Array, dtype: DType, factor: int) -> Pointer:
    """A layer's few weights, times a factor. Packed ones are written out to scratch as the kernel begins."""
    if not has_nibbles(step):
        return table("weights", values.astype(dtype.numpy) * factor)
    packed = in_order(values)
    source, result = table("weights", packed), k.scratch("unpacked", dtype, 2 * packed.size)
    with k.loop("i", setting("packed_bytes", packed.size)) as i:
        byte = k.let("byte", source[i].to(INT32))
        k.store(result + 2 * i, (((byte & 15) - 8) * factor).to(dtype))
        k.store(result + (2 * i + 1), ((byte >> 4) * factor).to(dtype))
    return result
