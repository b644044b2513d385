"""Weights that TFLM's compressor stored as indices into a table, and their decoding a tile at a time.

Indices:  [filter][eight weights], in as many bytes as an index has bits, the lowest bits first
Tables:   one for all filters, or one for each
"""

from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from midge.dtypes import INDEX, INT8, UINT32, Array
from midge.ir import Builder, Expr, Pointer, const, setting, table

GROUP = 8
_Index = TypeVar("_Index", int, Array, Expr)


@dataclass(frozen=True)
class Palette:
    bits: int
    tables: Array  # [filter, or one for all][entry]
    indices: Array  # [filter][weight]

    @classmethod
    def of(cls, filters: Array, is_real: Array) -> "Palette":
        """The smaller of the two kinds. Only weights where `is_real` count, and the others get any index."""
        real = filters[:, is_real]
        kinds = []
        for tables in ([np.unique(real)], list(map(np.unique, real))):
            entries, indices = max(map(len, tables)), np.zeros(filters.shape, np.uint8)
            for number, row in enumerate(real):
                indices[number, is_real] = np.searchsorted(tables[number % len(tables)], row)
            whole = np.array([np.resize(each, entries) for each in tables])
            kinds.append(cls(max((entries - 1).bit_length(), 1), whole, indices))
        return min(kinds, key=lambda kind: kind.tables.size + kind.indices.size * kind.bits / 8)

    @property
    def stream(self) -> Array:
        indices = np.pad(self.indices, [(0, 0), (0, -self.indices.shape[1] % GROUP)])
        bits = np.unpackbits(indices[..., None], axis=-1, count=self.bits, bitorder="little")
        return np.packbits(bits.reshape(len(bits), -1), axis=1, bitorder="little")


class TileDecoder:
    """Writes `rows` filters as [step][row][lane]. Weights that are not real become zeros."""

    def __init__(self, filters: Array, is_real: Array, rows: int, lanes: int) -> None:
        spare = -len(filters) % rows
        self._palette = Palette.of(np.pad(filters, [(0, spare), (0, 0)], "edge"), is_real)
        self._stream, self._tables = (
            table("indices", self._palette.stream),
            table("palette", self._palette.tables),
        )
        self._rows, self._lanes, self._groups = rows, lanes, -(-len(is_real) // GROUP)
        self._zeros = np.flatnonzero(~is_real)
        self.tile_bytes = rows * self._groups * GROUP

    def __call__(self, b: Builder, tile: Pointer, first_filter: Expr) -> None:
        bits, tables = self._palette.bits, self._palette.tables
        groups, table_stride = setting("groups", self._groups), tables.shape[1] * (len(tables) > 1)
        zeros = table("zeros", self._place(self._zeros).astype(np.int32))
        with b.loop("row", self._rows) as row:
            entries = b.point(
                "entries", self._tables + (first_filter + row) * setting("table_stride", table_stride)
            )
            stream = b.point("stream", self._stream + (first_filter + row) * groups * bits)
            with b.loop("group", groups) as group:
                start = group * GROUP
                place = start * self._rows if self._lanes <= GROUP else self._place(start)
                to = b.point("to", tile + (place + row * self._lanes))
                codes = [b.let("codes", stream[group * bits + byte].to(UINT32)) for byte in range(bits)]
                for slot in range(GROUP):
                    low, shift = divmod(slot * bits, 8)
                    parts = codes[low : low + 1 + (shift + bits > 8)]
                    index = reduce(lambda first, second: first | second << 8, parts) >> shift & 2**bits - 1
                    b.store(to + self._place(slot), entries[index.to(INDEX)])
            if len(self._zeros):
                with b.loop("i", setting("zero_count", len(self._zeros))) as i:
                    b.store(tile + (zeros[i].to(INDEX) + row * self._lanes), const(0, INT8))

    def _place(self, i: _Index) -> _Index:
        """Of a weight of the first row."""
        place: _Index = (i & -self._lanes) * self._rows + (i & self._lanes - 1)
        return place
