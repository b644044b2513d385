"""TFLM_DECODE: weights that stay compressed in flash, and are decoded into the arena just before use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INDEX, INT8, INT16, INT32, INT64, NUMERIC_TYPES, UINT32, Array
from midge.errors import ModelError
from midge.formats.tflite import compression
from midge.formats.tflite.compression import Compressed, Huffman, Indexed, Pruned
from midge.graph import Tensor
from midge.ir import Builder, Expr, Pointer, const, minimum, select, setting
from midge.ops.common.definition import OpDef, tensor_record_bytes
from midge.ops.common.node import Node
from midge.steps import Block, Routine, View

_TYPES = (FLOAT32, INT8, INT16, INT32, INT64, BOOL)


def decode(node: Node) -> Block:
    if not node.op.outputs or len(node.op.inputs) != 2 * len(node.op.outputs):
        raise ModelError("needs an output, and two inputs for each. The file is damaged.")
    block: Block = []
    for index, tensor in enumerate(node.op.outputs):
        output = node.output(tensor.shape, _TYPES, index=index).view
        if not output.size:
            continue
        stream, description = _bytes(node, 2 * index, "stream"), _bytes(node, 2 * index + 1, "tables")
        node.scope.context.count_constant(
            output.buffer, output.buffer.nbytes + stream.size + description.size
        )
        compressed = compression.parse(stream, description, tensor)
        _record_findings(node, tensor, compressed)
        block.append(_routine(output, compressed))
    return block


def _bytes(node: Node, index: int, role: str) -> Array:
    return np.frombuffer(node.input(index, NUMERIC_TYPES, role).constant().tobytes(), np.uint8)


def _record_findings(node: Node, tensor: Tensor, compressed: Compressed) -> None:
    if isinstance(compressed, Huffman):
        return
    axis = compression.quantized_axis(tensor)
    if axis not in (None, 0, tensor.rank - 1):
        node.tflm("refuses", f"has scales along axis {axis} of {tensor}.", "Leave that tensor uncompressed.")
    elif isinstance(compressed, Indexed) and compressed.axis != axis:
        node.tflm(
            "wrong",
            f"has tables for {tensor} that do not follow its scales, as TFLM takes them to.",
            "Compress it " + ("per tensor." if axis is None else f"per channel along axis {axis}."),
        )
    elif isinstance(compressed, Pruned) and tensor.dtype is not INT8 and compressed.zero_points.any():
        node.tflm("refuses", f"prunes {tensor} to a zero point other than 0.", "Quantize it symmetrically.")


def _routine(output: View, compressed: Compressed) -> Routine:
    match compressed:
        case Indexed():
            body, tables = _look_up(compressed), {"tables": compressed.tables}
        case Pruned():
            body, tables = (
                _scatter(compressed),
                {"values": compressed.values, "zeros": compressed.zero_points},
            )
        case Huffman():
            body, tables = _follow_codes(compressed), {"entries": compressed.entries}
    inputs = {
        name: View.of(f"{output.buffer.name}_{name}", data)
        for name, data in {"stream": compressed.stream, **tables}.items()
    }
    return Routine(
        f"decode_{type(compressed).__name__.lower()}",
        body,
        inputs,
        {"output": output},
        folds=False,
        known_output=compressed.decoded,
    )


def _look_up(indexed: Indexed) -> Callable[..., None]:
    bits, table_size = setting("bits", indexed.bits, UINT32), setting("table_size", indexed.table_size)

    def body(b: Builder, output: Pointer, stream: Pointer, tables: Pointer) -> None:
        reader = _BitReader(b, stream)
        with _elements(b, output, indexed.decoded) as (element, channel):
            b.store(element, tables[channel * table_size + reader.take(bits)])

    return body


def _scatter(pruned: Pruned) -> Callable[..., None]:
    def body(b: Builder, output: Pointer, stream: Pointer, values: Pointer, zeros: Pointer) -> None:
        reader, kept = _BitReader(b, stream), b.mutable("kept", const(0, INDEX))
        with _elements(b, output, pruned.decoded) as (element, channel):
            with b.when(reader.take(const(1, UINT32)).differs(0)):
                b.store(element, values[kept])
                b.assign(kept, kept + 1)
            with b.otherwise():
                b.store(element, zeros[channel])

    return body


def _follow_codes(huffman: Huffman) -> Callable[..., None]:
    value_bits = 8 * huffman.entries.itemsize - 5

    def body(b: Builder, output: Pointer, stream: Pointer, entries: Pointer) -> None:
        reader = _BitReader(b, stream)
        with b.loop("i", setting("count", huffman.decoded.size)) as i:
            # Begin with an entry that leads to the first table.
            start = setting("first_entry", huffman.first_bits - 1 << value_bits, UINT32)
            entry, place = b.mutable("entry", start), b.mutable("place", const(0, INDEX))
            is_leaf, count = (entry >> value_bits + 4).differs(0), entry >> value_bits & 15
            with b.repeat_while(is_leaf.equals(False)):
                width = b.let("width", count + 1)
                b.assign(place, place + (entry & (1 << value_bits) - 1).to(INDEX) + reader.peek(width))
                b.assign(entry, entries[place].to(UINT32))
                reader.skip(select(is_leaf, minimum(count, width), width))
            b.store(output + i, entry.to(output.memory.dtype))

    return body


@contextmanager
def _elements(b: Builder, output: Pointer, decoded: Array) -> Iterator[tuple[Pointer, Expr]]:
    """Loops over the output in order, and gives each element with its channel."""
    outer, channels, inner = map(setting, ("outer", "channels", "inner"), decoded.shape)
    with b.loop("row", outer) as row, b.loop("channel", channels) as channel, b.loop("i", inner) as i:
        yield output + ((row * channels + channel) * inner + i), channel


class _BitReader:
    """Reads a byte only when its bits are asked for."""

    def __init__(self, b: Builder, stream: Pointer) -> None:
        self._b, self._stream = b, stream
        self._next = b.mutable("next", const(0, INDEX))
        self._window = b.mutable("window", const(0, UINT32))
        self._unread = b.mutable("unread", const(0, UINT32))  # low bits of the window

    def peek(self, count: Expr) -> Expr:
        b = self._b
        with b.repeat_while(self._unread < count):
            b.assign(self._window, self._window << 8 | self._stream[self._next].to(UINT32))
            b.assign(self._next, self._next + 1)
            b.assign(self._unread, self._unread + 8)
        return b.let("code", (self._window >> self._unread - count & (1 << count) - 1).to(INDEX))

    def skip(self, count: Expr) -> None:
        self._b.assign(self._unread, self._unread - count)

    def take(self, count: Expr) -> Expr:
        code = self.peek(count)
        self.skip(count)
        return code


OPS = {
    compression.DECODE: OpDef(
        decode,
        resolver="AddDecode",
        persistent=lambda op: sum(tensor_record_bytes(tensor) + 64 for tensor in op.outputs),
    )
}
