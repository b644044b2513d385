"""Types narrower than a byte, which a file holds several to a byte, the first in the lowest bits."""

import numpy as np

from midge.dtypes import Array, DType


def stored_bytes(count: int, dtype: DType) -> int:
    return -(-count * dtype.bits // 8) if dtype.is_packed else count * dtype.size


def unpack(stored: Array, dtype: DType) -> Array:
    at_the_top = stored[:, np.newaxis] << _shifts(dtype)[::-1]
    return np.ravel(at_the_top.view(dtype.numpy) >> 8 - dtype.bits)  # which extends a sign


def pack(elements: Array, dtype: DType) -> Array:
    shifts = _shifts(dtype)
    fields = np.pad(elements.ravel(), (0, -elements.size % shifts.size)).view(np.uint8) & 2**dtype.bits - 1
    return np.asarray(np.bitwise_or.reduce(fields.reshape(-1, shifts.size) << shifts, axis=1))


def _shifts(dtype: DType) -> Array:
    return np.arange(0, 8, dtype.bits, dtype=np.uint8)
