"""The older way to mark compressed weights: a list in the file's metadata, with no op to decode them.

Reading gives each such tensor a TFLM_DECODE, so the rest of midge knows only that form.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from flatbuffers import encode, packer
from flatbuffers.number_types import Uint8Flags, Uint32Flags
from flatbuffers.table import Table

from midge.dtypes import UINT8, Array
from midge.errors import ModelError, UnsupportedError
from midge.formats.tflite.compression import DECODE, describe_tables
from midge.graph import Op, Subgraph, Tensor

COMPRESSION_METADATA = "COMPRESSION_METADATA"
_FIRST, _SECOND, _THIRD = 4, 6, 8  # where a flatbuffer table lists its fields


@dataclass(frozen=True)
class Listed:
    table_buffer: int
    bits: int


def listed_tensors(metadata: Mapping[str, bytes]) -> dict[int, dict[int, Listed]]:
    """By the index of the subgraph, and then of the tensor."""
    stored = metadata.get(COMPRESSION_METADATA)
    if not stored:
        return {}
    root = Table(stored, encode.Get(packer.uoffset, stored, 0))
    if (version := root.GetSlot(_FIRST, 1, Uint32Flags)) > 1:
        raise UnsupportedError(
            f"its {COMPRESSION_METADATA} has version {version}. Compress it again, to version 1."
        )
    listed: dict[int, dict[int, Listed]] = {}
    entries = (
        (i, entry) for i, graph in enumerate(_tables(root, _SECOND)) for entry in _tables(graph, _FIRST)
    )
    for count, (subgraph, entry) in enumerate(entries):
        if 4 * count > len(stored):  # only lists that overlap could hold so many
            raise ModelError(
                f"its {COMPRESSION_METADATA} lists more than it has room for. The file is damaged."
            )
        listed.setdefault(subgraph, {})[entry.GetSlot(_FIRST, 0, Uint32Flags)] = Listed(
            entry.GetSlot(_SECOND, 0, Uint32Flags), entry.GetSlot(_THIRD, 0, Uint8Flags)
        )
    return listed


def insert_decodes(
    subgraph: Subgraph,
    listed: Mapping[int, Listed],
    buffer_of: Callable[[int], int],
    read: Callable[[int, str], Array],
) -> None:
    """Decode each listed tensor just before its first use.

    `buffer_of` gives a tensor's buffer, by their indices. `read` takes a buffer and who names it.
    """
    waiting = {tensor: listed[tensor.index] for tensor in subgraph.tensors if tensor.index in listed}
    ops = []

    def constant(name: str, data: Array) -> Tensor:
        subgraph.tensors.append(Tensor(len(subgraph.tensors), name, UINT8, data.shape, data=data))
        return subgraph.tensors[-1]

    def decode(tensor: Tensor | None) -> None:
        if tensor and tensor in waiting:
            entry = waiting.pop(tensor)
            stream, tables = read(buffer_of(tensor.index), str(tensor)), read(entry.table_buffer, str(tensor))
            description = constant(f"{tensor.name}_tables", describe_tables(tables, tensor, entry.bits))
            ops.append(Op(DECODE, [constant(f"{tensor.name}_stream", stream), description], [tensor]))

    for op in subgraph.ops:
        for operand in op.inputs:
            decode(operand)
        ops.append(op)
    for output in subgraph.outputs:
        decode(output)
    subgraph.ops = ops


def _tables(table: Table, field: int) -> Iterator[Table]:
    if offset := table.Offset(field):
        for index in range(table.VectorLen(offset)):
            yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))
