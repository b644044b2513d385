"""The forms of compressed weights that TFLM_DECODE takes.

Each tensor comes as a stream of bits, highest first, and a description: a 16-byte header, then
tables. `parse` decodes the whole stream, which proves that decoding it stays within both.
Errors are phrases that can follow an op's name.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from midge.dtypes import BOOL, INT8, INT16, Array, DType
from midge.errors import ModelError, UnsupportedError
from midge.graph import Tensor

DECODE = "CUSTOM:TFLM_DECODE"
LONGEST_PEEK = 16  # bits of a Huffman stream

_HEADER_BYTES = 16
_TABLE, _HUFFMAN, _PRUNED = range(3)
_NO_AXIS = 15


@dataclass(frozen=True)
class Indexed:
    """The stream has an index for each element, into the table of its channel."""

    stream: Array
    decoded: Array  # [outer, channels, inner]
    bits: int
    tables: Array
    table_size: int
    axis: int | None  # of the channels


@dataclass(frozen=True)
class Pruned:
    """The stream has a bit for each element: 1 for the next of `values`, 0 for its channel's zero point."""

    stream: Array
    decoded: Array  # [outer, channels, inner]
    values: Array
    zero_points: Array


@dataclass(frozen=True)
class Huffman:
    """The stream's next bits pick an entry of the first table.

    An entry's top bit says whether it is a leaf, the next four are a count, and the rest a value.
    A leaf has a symbol, and how many of the bits just looked at were its own. Any other entry has the
    distance from itself to another table, and one less than the number of bits that pick from that.
    """

    stream: Array  # padded, so that there are always `LONGEST_PEEK` bits to look at
    decoded: Array
    first_bits: int
    entries: Array  # uint16 or uint32


Compressed: TypeAlias = Indexed | Pruned | Huffman


def parse(stream: Array, description: Array, tensor: Tensor) -> Compressed:
    """Both arrays are flat bytes."""
    if description.size < _HEADER_BYTES:
        raise _damaged(tensor, "its header is cut short")
    form, version, _, _, form_version, parameters, table_size = description[:7].tolist()
    if form not in (_TABLE, _HUFFMAN, _PRUNED) or (version, form_version) != (1, 1):
        raise UnsupportedError(
            f"has compression of type {form}, version {version}.{form_version}, for {tensor}. "
            "Compress it with a table, Huffman codes or pruning, version 1.1."
        )
    body = description[_HEADER_BYTES:]
    if form == _TABLE:
        return _indexed(stream, _elements(body, tensor.dtype), tensor, parameters, table_size)
    if form == _PRUNED:
        return _pruned(stream, _elements(body, tensor.dtype), tensor)
    return _huffman(stream, body, tensor, parameters)


def describe_tables(tables: Array, tensor: Tensor, bits: int) -> Array:
    """The description for a stream of indices into these bytes, which hold a table for each scale."""
    axis = quantized_axis(tensor)
    table_size = tables.size // tensor.dtype.size // _split(tensor, axis)[1]
    if not 0 < bits < 8 or table_size > 128:
        raise ModelError(f"{tensor} has {bits}-bit indices into {table_size} values. The file is damaged.")
    parameters = (_NO_AXIS if axis is None else axis) << 4 | bits
    header = bytes([_TABLE, 1, 0, 0, 1, parameters, table_size]).ljust(_HEADER_BYTES, b"\0")
    return np.frombuffer(header + tables.tobytes(), np.uint8)


def quantized_axis(tensor: Tensor) -> int | None:
    quantization = tensor.quantization
    if quantization is None or not quantization.per_channel:
        return None
    if not quantization.fits(tensor.shape):
        raise ModelError(f"has scales that do not fit the shape of {tensor}. The file is damaged.")
    return quantization.axis


def _indexed(stream: Array, tables: Array, tensor: Tensor, parameters: int, table_size: int) -> Indexed:
    bits, axis = parameters & 7, _table_axis(tensor, parameters >> 4, tables.size // max(table_size, 1))
    if bits == 0:
        raise _damaged(tensor, "its indices have no bits")
    shape = _split(tensor, axis)
    indices = np.packbits(_bits(stream, tensor, bits).reshape(-1, bits), axis=1) >> 8 - bits
    starts = np.arange(shape[1])[:, None] * table_size
    if (indices.reshape(shape).max(axis=(0, 2)) + starts.ravel()).max() >= tables.size:
        raise _damaged(tensor, "an index is past the end of its table")
    return Indexed(stream, tables[indices.reshape(shape) + starts], bits, tables, table_size, axis)


def _table_axis(tensor: Tensor, named: int, tables: int) -> int | None:
    """TFLM goes by the scales. Its compressor names an axis in the header, where older ones left 0."""
    by_scales = quantized_axis(tensor)
    if named == 0 and tables == _split(tensor, by_scales)[1]:
        return by_scales
    if tables == 1 and named == _NO_AXIS:
        return None
    return named if tables > 1 and tensor.shape[named : named + 1] == (tables,) else by_scales


def _pruned(stream: Array, values: Array, tensor: Tensor) -> Pruned:
    shape = _split(tensor, quantized_axis(tensor))
    kept = _bits(stream, tensor, 1).view(bool).reshape(shape)
    count = int(np.count_nonzero(kept))
    if count > values.size:
        raise _damaged(tensor, f"it keeps {count} values but has {values.size}")
    listed = tensor.quantization.zero_points if tensor.quantization else [0]
    zero_points = np.array(listed).astype(values.dtype)
    decoded = np.broadcast_to(zero_points[:, None], shape).copy()
    decoded[kept] = values[:count]
    return Pruned(stream, decoded, np.resize(values, max(count, 1)), zero_points)


def _huffman(stream: Array, body: Array, tensor: Tensor, parameters: int) -> Huffman:
    entry_bytes, first_bits = 4 if parameters & 1 else 2, (parameters >> 4) + 1
    if tensor.dtype is not INT8 and (tensor.dtype, entry_bytes) != (INT16, 4):
        raise UnsupportedError(
            f"has Huffman tables of {entry_bytes}-byte entries for {tensor}, which is {tensor.dtype}. "
            "They give int8, or int16 with 4-byte entries."
        )
    entries = np.frombuffer(body.tobytes(), f"<u{entry_bytes}", body.size // entry_bytes)
    padded = np.pad(stream, (0, LONGEST_PEEK // 8 + 1))
    try:
        symbols = _symbols(padded.tobytes(), 8 * stream.size, entries, first_bits, tensor.size)
    except IndexError:
        raise _damaged(tensor, "its codes run past the end of their stream or tables") from None
    decoded = np.array(symbols).astype(tensor.dtype.numpy)
    return Huffman(padded, np.pad(decoded, (0, tensor.size - decoded.size), "edge"), first_bits, entries)


def _symbols(stream: bytes, end: int, table: Array, first_bits: int, count: int) -> list[int]:
    """Stops early at a symbol that takes no bits, since it then repeats for ever."""
    entries, value_bits = table.tolist(), 8 * table.itemsize - 5
    symbols: list[int] = []
    position, previous = 0, -1
    while len(symbols) < count and position > previous:
        previous, place, width, leaf = position, 0, first_bits, 0
        while not leaf:
            ahead = int.from_bytes(stream[position >> 3 : (position >> 3) + 3])
            place += ahead >> 24 - width - (position & 7) & (1 << width) - 1
            flags, value = divmod(entries[place], 1 << value_bits)
            leaf, bits = divmod(flags, 16)
            position += min(bits, width) if leaf else width
            if position > end:
                raise IndexError
            place, width = place + value, bits + 1
        symbols.append(value)
    return symbols


def _split(tensor: Tensor, axis: int | None) -> tuple[int, int, int]:
    if axis is None:
        return 1, 1, tensor.size
    return math.prod(tensor.shape[:axis]), tensor.shape[axis], math.prod(tensor.shape[axis + 1 :])


def _bits(stream: Array, tensor: Tensor, each: int) -> Array:
    if 8 * stream.size < tensor.size * each:
        raise _damaged(tensor, f"it has {stream.size} bytes for {tensor.size} elements of {each} bits")
    return np.unpackbits(stream, count=tensor.size * each)


def _elements(stored: Array, dtype: DType) -> Array:
    if dtype is BOOL:
        return np.asarray(stored != 0)
    return np.frombuffer(stored.tobytes(), dtype.numpy, stored.size // dtype.size)


def _damaged(tensor: Tensor, cause: str) -> ModelError:
    return ModelError(f"cannot decode {tensor}: {cause}. Compress the model again.")
