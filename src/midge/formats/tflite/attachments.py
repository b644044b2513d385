"""What a file holds beside its model: named metadata, and a ZIP archive of labels behind the flatbuffer."""

import io
import struct
import zipfile
from contextlib import suppress

from midge.formats.tflite.compression_metadata import COMPRESSION_METADATA, listed_tensors
from midge.graph import Graph

OFFLINE_PLAN = "OfflineMemoryAllocation"  # the metadata in which a tool may give each tensor's offset

# These speak of tensors and ops by number, or of which ops there are.
_OF_THE_STRUCTURE = (OFFLINE_PLAN, "model_control_dependencies", "debug_metadata", "min_runtime_version")
# The writer stores every tensor inside the flatbuffer, and compressed ones as the inputs of decode ops.
_OF_THE_STORAGE = (COMPRESSION_METADATA, "buffer_location")


def structure_hash(graph: Graph) -> int:
    """Changes with the ops, their order, or the size of a tensor. It holds within one process."""
    parts: list[object] = []
    for subgraph in graph.subgraphs:
        parts += [(tensor.nbytes, tensor.data is None, tensor.is_variable) for tensor in subgraph.tensors]
        parts += [op.kind for op in subgraph.ops]
        lists = [each for op in subgraph.ops for each in (op.inputs, op.outputs)]
        parts += [tuple(t and t.index for t in each) for each in (subgraph.inputs, subgraph.outputs, *lists)]
    return hash(tuple(parts))


def true_metadata(graph: Graph) -> dict[str, bytes]:
    """The entries that will still hold once the graph is written."""
    has_changed = listed_tensors(graph.metadata) or graph.structure_read not in (None, structure_hash(graph))
    untrue = _OF_THE_STORAGE + _OF_THE_STRUCTURE * bool(has_changed)
    return {name: stored for name, stored in graph.metadata.items() if name not in untrue}


def archive_in(content: bytes) -> bytes:
    """Empty if the file ends in none that can be read."""
    damage = (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError, struct.error)
    with suppress(*damage), zipfile.ZipFile(io.BytesIO(content)) as archive:
        start = min(member.header_offset for member in archive.infolist())
        return content[start:] if start > 0 else b""
    return b""


def with_archive(flatbuffer: bytes, archive: bytes) -> bytes:
    if not archive:
        return flatbuffer
    file = io.BytesIO(flatbuffer + archive)
    with zipfile.ZipFile(file, "a") as moved:
        moved.comment = moved.comment  # makes it write its directory again, with the members' new offsets
    return file.getvalue()
