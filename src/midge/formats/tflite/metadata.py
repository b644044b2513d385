"""What a model's author packed in it for applications: how to scale pixels, and the classes' names.

This is TensorFlow Lite's model metadata: a flatbuffer among the file's buffers, which names label files in a
ZIP archive at the file's end. No runtime looks at it, so it is read only on demand.
"""

import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flatbuffers import encode, packer
from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from midge.errors import ModelError
from midge.graph import Graph

MAX_LABEL_BYTES = 2**24  # of all the label files

PREPROCESSING, FRONT_END = "midge_preprocessing", "midge_front_end"  # data/packed.py has their format
MODEL_METADATA, IDENTIFIER = "TFLITE_METADATA", b"M001"
# The fields' places in their tables, as metadata_schema.fbs declares them.
MODEL_SUBGRAPHS, MODEL_PARSER_VERSION = 3, 7
SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS = 2, 3
TENSOR_NAME, TENSOR_PROCESS_UNITS, TENSOR_FILES = 0, 4, 6
UNIT_TYPE, UNIT_OPTIONS = 0, 1
NORMALIZATION_MEAN, NORMALIZATION_STD = 0, 1
FILE_NAME, FILE_TYPE = 0, 2
IS_NORMALIZATION, IS_AXIS_LABELS = 1, 2  # values of those two types
_MOST_ENTRIES = 256  # process units or files, of one tensor
_BAD_OFFSET = (struct.error, IndexError, OverflowError, TypeError, ValueError)
_BAD_ARCHIVE = (KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / std, for pixels from 0 to 255. Each has one number, or one for each colour."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def read_normalizations(graph: Graph, subgraph: int) -> dict[int, Normalization]:
    """By the input's position."""
    found = {}
    with _reporting_damage(graph):
        for position, tensor in enumerate(_tensors(graph, subgraph, SUBGRAPH_INPUTS)):
            if unit := _first_of_type(tensor, TENSOR_PROCESS_UNITS, UNIT_TYPE, IS_NORMALIZATION):
                options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, UNIT_OPTIONS)))
                mean, std = (_floats(options, each) for each in (NORMALIZATION_MEAN, NORMALIZATION_STD))
                if len(mean) in (1, 3) and len(std) in (1, 3) and all(std):  # else it is not for pixels
                    found[position] = Normalization(mean, std)
    return found


def read_labels(graph: Graph, content: bytes, subgraph: int) -> dict[int, tuple[str, ...]]:
    """By the output's position. `content` is the file that the graph was read from."""
    found, room = {}, MAX_LABEL_BYTES
    with _reporting_damage(graph):
        files = {
            position: file.String(file.Pos + _offset(file, FILE_NAME)).decode()
            for position, tensor in enumerate(_tensors(graph, subgraph, SUBGRAPH_OUTPUTS))
            if (file := _first_of_type(tensor, TENSOR_FILES, FILE_TYPE, IS_AXIS_LABELS))
        }
        if not files:
            return {}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for position, name in files.items():
                with archive.open(name) as member:
                    text = member.read(room + 1)
                if (room := room - len(text)) < 0:
                    raise ValueError(f"its labels pass the limit of {MAX_LABEL_BYTES:,} bytes")
                labels = tuple(map(str.strip, text.decode("utf-8-sig").rstrip().splitlines()))
                # Some published models mark their vocabulary as the labels.
                if len(labels) == max(math.prod(graph.subgraphs[subgraph].outputs[position].shape), 2):
                    found[position] = labels
    return found


def _tensors(graph: Graph, subgraph: int, field: int) -> list[Table]:
    if not (stored := graph.metadata.get(MODEL_METADATA)):
        return []
    if stored[4:8] != IDENTIFIER:
        raise ValueError(f"it lacks the identifier {IDENTIFIER.decode()}")
    root = Table(stored, encode.Get(packer.uoffset, stored, 0))
    described, own = _tables(root, MODEL_SUBGRAPHS, subgraph + 1)[subgraph:], graph.subgraphs[subgraph]
    count = len(own.inputs if field == SUBGRAPH_INPUTS else own.outputs)
    return _tables(described[0], field, count) if described else []


def _first_of_type(table: Table, field: int, type_field: int, wanted: int) -> Table | None:
    entries = _tables(table, field, _MOST_ENTRIES)
    return next((each for each in entries if each.GetSlot(_slot(type_field), 0, Uint8Flags) == wanted), None)


def _tables(table: Table, field: int, most: int) -> list[Table]:
    if not (offset := _offset(table, field)):
        return []
    places = (table.Vector(offset) + 4 * index for index in range(min(table.VectorLen(offset), most)))
    return [Table(table.Bytes, table.Indirect(place)) for place in places]


def _floats(table: Table, field: int) -> tuple[float, ...]:
    offset = _offset(table, field)
    if not offset or table.VectorLen(offset) > 3:
        return ()
    values = tuple(table.GetVectorAsNumpy(Float32Flags, offset).tolist())
    return values if all(map(math.isfinite, values)) else ()


def _slot(field: int) -> int:
    return 4 + 2 * field


def _offset(table: Table, field: int) -> int:
    return int(table.Offset(_slot(field)))


@contextmanager
def _reporting_damage(graph: Graph) -> Iterator[None]:
    try:
        yield
    except (*_BAD_OFFSET, *_BAD_ARCHIVE) as error:
        raise ModelError(f"{graph.source}: its packed metadata cannot be read ({error}).") from None
