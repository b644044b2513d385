"""Turns the bytes of a .tflite file into a Graph, trusting none of its indices or lengths."""

import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tflite

from midge import limits
from midge.dtypes import BOOL, TENSOR_TYPES, Array, DType, Shape, opaque
from midge.errors import ModelError, UnsupportedError
from midge.formats.recognition import refuse_framework_file
from midge.formats.tflite import attachments, c_array, newer, packing, schema
from midge.formats.tflite.compression_metadata import Listed, insert_decodes, listed_tensors
from midge.formats.tflite.sparsity import Level, Sparsity
from midge.graph import (
    Blocks,
    Graph,
    Op,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
    check_shape,
    describe_tensor,
)

# What the flatbuffers package raises when an offset points outside the file.
_BAD_OFFSET = (struct.error, IndexError, OverflowError, TypeError, ValueError)

_BYTES_AN_ENTRY = 64  # of names and options, which an honest file may share a few times over
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
_WIDE_CODE = newer.Field(3, "int32")  # of an operator code


def read_file(path: str | os.PathLike[str]) -> Graph:
    return read_bytes(read_content(path), str(path))


def read_content(path: str | os.PathLike[str]) -> bytes:
    """The path of C source may end in `:NAME`, to pick one of its arrays."""
    file_path, array = c_array.split_path(path)
    try:
        with file_path.open("rb") as file:
            # The header first, so that a wrong file is refused at once whatever its size.
            header, size = file.read(8), os.fstat(file.fileno()).st_size
            if header[4:] != schema.FILE_IDENTIFIER and file_path.suffix.lower() in c_array.SUFFIXES:
                file.seek(0)
                return c_array.read_c_array(file, size, str(file_path), array)
            if header[4:] != schema.FILE_IDENTIFIER:
                refuse_framework_file(path)
            _check_header(header, size, str(path))
            content = header + file.read()
    except OSError as error:
        refuse_framework_file(path)  # a SavedModel is a folder
        raise ModelError(f"{path}: cannot read the model: {error.strerror}. Check the path.") from error
    return content


def read_bytes(content: bytes, source: str = "model") -> Graph:
    _check_header(content[:8], len(content), source)
    try:
        return _Reader(content).graph(source)
    except ModelError as error:
        raise type(error)(f"{source}: {error}") from None
    except _BAD_OFFSET as error:
        raise ModelError(
            f"{source}: the file is truncated or damaged: it refers to data outside its "
            f"{len(content):,} bytes. Copy or convert it again."
        ) from error


def _check_header(header: bytes, size: int, source: str) -> None:
    if header[4:8] != schema.FILE_IDENTIFIER:
        cause = "it lacks the TFL3 identifier" if header else "it is empty"
        raise ModelError(f"{source}: not a .tflite model: {cause}. Give a .tflite or an .onnx file.")
    limits.FILE_BYTES.check(size, f"{source}: the file has {size:,} bytes")


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._model = tflite.Model.GetRootAs(content, 0)
        # Each list entry takes four bytes of an honest file. Lists that overlap could claim far more.
        self._entries_left = len(content) // 4
        self._sparse_bytes = self._copied_bytes = 0
        self._opcodes = [self._opcode(code) for code in self._tables(self._model, "OperatorCodes")]

    def graph(self, source: str) -> Graph:
        metadata = self._metadata()
        compressed = listed_tensors(metadata)
        tables = self._tables(self._model, "Subgraphs")
        ops, tensors = sum(t.OperatorsLength() for t in tables), sum(t.TensorsLength() for t in tables)
        if ops + tensors <= self._entries_left:  # otherwise the file is damaged, as reading it will show
            limits.OPS.check(ops, f"the file has {ops:,} ops")
            limits.TENSORS.check(tensors, f"the file has {tensors:,} tensors")
        subgraphs = [self._subgraph(table, compressed.get(index, {})) for index, table in enumerate(tables)]
        if not subgraphs:
            raise ModelError("the file has no subgraph, so there is nothing to run. Convert it again.")
        signatures = [self._signature(each, subgraphs) for each in self._tables(self._model, "SignatureDefs")]
        description, archive = self._text(self._model.Description()), attachments.archive_in(self._content)
        graph = Graph(subgraphs, signatures, source, metadata, description, archive)
        graph.structure_read = attachments.structure_hash(graph)
        return graph

    def _opcode(self, table: Any) -> tuple[str, int]:
        # Old writers fill in only the one-byte field, and some new ones only the four-byte field.
        # The generated accessor ignores small values of the latter, so read it directly.
        kind = schema.OPERATORS.name(max(newer.number(table._tab, _WIDE_CODE), table.DeprecatedBuiltinCode()))
        if kind == "CUSTOM":
            kind = schema.CUSTOM_PREFIX + repr(self._text(table.CustomCode()))[1:-1]
        return kind, table.Version()

    def _metadata(self) -> dict[str, bytes]:
        metadata = {}
        for entry in self._tables(self._model, "Metadata"):
            if entry.Buffer() < self._model.BuffersLength():  # tools that drop buffers leave stale entries
                stored = self._buffer(entry.Buffer(), "the metadata")
                self._spend(stored.size // 4)
                metadata[self._text(entry.Name())] = stored.tobytes()
        return metadata

    def _subgraph(self, table: Any, compressed: Mapping[int, Listed]) -> Subgraph:
        entries = self._tables(table, "Tensors")
        tensors = [self._tensor(entry, index, index in compressed) for index, entry in enumerate(entries)]
        for tensor, entry in zip(tensors, entries, strict=True):
            tensor.blocks = self._blocks(entry.Quantization(), tensor, tensors)
        ops = [
            self._op(entry, index, tensors) for index, entry in enumerate(self._tables(table, "Operators"))
        ]
        inputs = [_pick(tensors, index, "an input is tensor") for index in self._numbers(table, "Inputs")]
        outputs = [_pick(tensors, index, "an output is tensor") for index in self._numbers(table, "Outputs")]
        subgraph = Subgraph(self._text(table.Name()), tensors, ops, inputs, outputs)
        insert_decodes(subgraph, compressed, lambda index: entries[index].Buffer(), self._buffer)
        return subgraph

    def _tensor(self, table: Any, index: int, is_compressed: bool) -> Tensor:
        name = self._text(table.Name())
        label = describe_tensor(index, name)
        type_name = schema.TENSOR_TYPES.name(table.Type()).lower()
        dtype = TENSOR_TYPES.get(type_name) or opaque(type_name)
        shape = tuple(self._numbers(table, "Shape"))
        check_shape(shape, dtype, label)
        if newer.number(table._tab, newer.FIELDS["Tensor"]["ExternalBuffer"]):
            raise UnsupportedError(
                f"{label} has its data in another file. Convert it with the weights inside."
            )
        stored, sparsity, data = self._buffer(table.Buffer(), label), table.Sparsity(), None
        if type_name in TENSOR_TYPES and not is_compressed:
            if sparsity is not None:
                data = self._densified(sparsity, stored, dtype, shape, label)
            elif stored.size:
                data = _elements(stored, dtype, shape, label)
                self._copied_bytes += 0 if np.may_share_memory(data, stored) else data.nbytes
                limits.CONSTANT_BYTES.check(
                    self._copied_bytes, f"its constants fill {self._copied_bytes:,} bytes"
                )
        quantization = self._quantization(table.Quantization(), label)
        return Tensor(
            index,
            name,
            dtype,
            shape,
            quantization,
            data,
            bool(table.IsVariable()),
            tuple(self._numbers(table, "ShapeSignature")) or None,
            sparsity is not None,
            bool(stored.size) and not self._model.Buffers(table.Buffer()).DataLength(),
            quantization is not None and not table.Quantization().ZeroPointLength(),
        )

    def _densified(self, table: Any, stored: Array, dtype: DType, shape: Shape, label: str) -> Array:
        self._sparse_bytes += math.prod(shape) * dtype.size
        limits.FILE_BYTES.check(self._sparse_bytes, f"its sparse tensors fill {self._sparse_bytes:,} bytes")
        levels = [self._level(entry) for entry in self._tables(table, "DimMetadata")]
        sparsity = Sparsity(self._numbers(table, "TraversalOrder"), self._numbers(table, "BlockMap"), levels)
        places = sparsity.places(shape, 2 * len(self._content), label)
        dense = np.zeros(math.prod(shape), dtype.numpy)
        dense[places] = _elements(stored, dtype, places.shape, label)
        return dense.reshape(shape)

    def _level(self, table: Any) -> Level:
        if table.Format() == tflite.DimensionType.DENSE:
            return Level(table.DenseSize())
        segments = self._index_vector(table.ArraySegmentsType(), table.ArraySegments())
        return Level(0, segments, self._index_vector(table.ArrayIndicesType(), table.ArrayIndices()))

    def _index_vector(self, kind: int, union: Any) -> Array:
        if union is None or kind not in _INDEX_VECTORS:
            return np.empty(0, np.int64)
        vector = _INDEX_VECTORS[kind]()
        vector.Init(union.Bytes, union.Pos)
        self._spend(vector.ValuesLength() // 4)  # an index can be a single byte
        return np.asarray(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)

    def _buffer(self, index: int, label: str) -> Array:
        count = self._model.BuffersLength()
        if index >= max(count, 1):
            raise ModelError(f"{label} names buffer {index}, but there are {count}. The file is damaged.")
        if count:
            buffer = self._model.Buffers(index)
            if buffer.DataLength():
                return np.asarray(buffer.DataAsNumpy())
            if buffer.Offset() > 1:  # the data follows the flatbuffer
                return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return np.empty(0, np.uint8)

    def _quantization(self, table: Any, label: str) -> Quantization | None:
        if table is None or not table.ScaleLength():
            return None
        scales, zero_points = table.ScaleAsNumpy(), self._numbers(table, "ZeroPoint") or [0]
        self._spend(len(scales))
        if len(scales) == 1:
            zero_points = zero_points[:1]
        if len(zero_points) not in (1, len(scales)):
            raise ModelError(f"{label} has {len(scales)} scales but {len(zero_points)} zero points.")
        return Quantization(scales, zero_points, table.QuantizedDimension())

    def _blocks(self, table: Any, tensor: Tensor, tensors: list[Tensor]) -> Blocks | None:
        layout = table and schema.SCALE_LAYOUTS.name(table.DetailsType())
        if layout == "MultiAxisQuantization":
            raise UnsupportedError(f"{tensor} has multi-axis scales. Quantize it per tensor or per channel.")
        if layout != "BlockwiseQuantization" or (details := table.Details()) is None:
            return None
        fields = newer.FIELDS[layout]

        def constant(index: int, role: str) -> Array:
            if (data := _pick(tensors, index, f"{tensor} has its {role} in tensor").data) is None:
                raise ModelError(f"{tensor} has {role} that are not constant. The file is damaged.")
            return np.asarray(data)

        scales, zero_points, size = (
            newer.number(details, fields[name]) for name in ("Scales", "ZeroPoints", "BlockSize")
        )
        shape = newer.vector(details, fields["BlockShape"])
        self._spend(shape.size)
        return Blocks(
            tuple(shape.tolist()) or (*[1] * (tensor.rank - 1), size),
            constant(scales, "scales"),
            None if zero_points == -1 else constant(zero_points, "zero points"),
        )

    def _op(self, table: Any, index: int, tensors: list[Tensor]) -> Op:
        kind, version = _pick(self._opcodes, table.OpcodeIndex(), f"op {index} has opcode")
        uses = f"op {index} ({kind}) uses tensor"
        inputs = [None if i == -1 else _pick(tensors, i, uses) for i in self._numbers(table, "Inputs")]
        outputs = [_pick(tensors, i, uses) for i in self._numbers(table, "Outputs")]
        custom = table.CustomOptionsAsNumpy().tobytes() if table.CustomOptionsLength() else b""
        if (offset := table.LargeCustomOptionsOffset()) > 1:  # they follow the flatbuffer
            custom = np.frombuffer(self._content, np.uint8, table.LargeCustomOptionsSize(), offset).tobytes()
            self._spend(len(custom) // 4)
        self._spend(len(custom) // _BYTES_AN_ENTRY)
        intermediates = [tensors[i] for i in self._numbers(table, "Intermediates") if 0 <= i < len(tensors)]
        return Op(
            kind, inputs, outputs, self._options(table, kind), custom, version, offset > 1, intermediates
        )

    def _options(self, op: Any, kind: str) -> dict[str, Any]:
        name = schema.options_table(kind)
        holder, tables = schema.options_union(name)
        union = getattr(op, holder)()
        if name is None or union is None or tables.name(getattr(op, f"{holder}Type")()) != name:
            return {}
        table = getattr(tflite, name)()
        table.Init(union.Bytes, union.Pos)
        options: dict[str, Any] = {}
        if kind == "FULLY_CONNECTED" and newer.vector(union, newer.FIELDS[name]["QuantSpec"]).size:
            raise UnsupportedError(
                "a FULLY_CONNECTED has a quant_spec, as for 4-bit inputs. Quantize it with 8-bit inputs."
            )
        for field, accessor in schema.options_fields(name).items():
            if field in schema.BYTES_FIELDS:
                length = getattr(table, f"{accessor}Length")()
                self._spend(length // 4)
                options[field] = getattr(table, f"{accessor}AsNumpy")().tobytes() if length else b""
            elif hasattr(table, f"{accessor}AsNumpy"):
                options[field] = tuple(self._numbers(table, accessor))
            elif field in schema.ENUM_FIELDS:
                options[field] = schema.ENUM_FIELDS[field].name(getattr(table, accessor)())
            elif (value := getattr(table, accessor)()) is not None:
                options[field] = self._text(value) if isinstance(value, bytes) else value
        return options

    def _signature(self, table: Any, subgraphs: list[Subgraph]) -> Signature:
        key = self._text(table.SignatureKey())
        tensors = _pick(subgraphs, table.SubgraphIndex(), f"signature {key!r} names subgraph").tensors
        inputs, outputs = (
            {
                self._text(entry.Name()): _pick(
                    tensors, entry.TensorIndex(), f"signature {key!r} names tensor"
                )
                for entry in self._tables(table, field)
            }
            for field in ("Inputs", "Outputs")
        )
        return Signature(key, table.SubgraphIndex(), inputs, outputs)

    def _tables(self, table: Any, field: str) -> list[Any]:
        count = self._spend(getattr(table, f"{field}Length")())
        return [getattr(table, field)(index) for index in range(count)]

    def _numbers(self, table: Any, field: str) -> list[int]:
        count = self._spend(getattr(table, f"{field}Length")())
        return getattr(table, f"{field}AsNumpy")().tolist() if count else []

    def _text(self, stored: bytes | None) -> str:
        self._spend(len(stored or b"") // _BYTES_AN_ENTRY)
        return (stored or b"").decode(errors="replace")

    def _spend(self, entries: int) -> int:
        self._entries_left -= entries
        if self._entries_left < 0:
            raise IndexError("the lists hold more than the file has room for")
        return entries


def _elements(stored: Array, dtype: DType, shape: Shape, label: str) -> Array:
    count = math.prod(shape)
    needed = packing.stored_bytes(count, dtype)
    if stored.size < needed:
        raise ModelError(
            f"{label} is {dtype}{list(shape)} and needs {needed} bytes, but its buffer has {stored.size}. "
            "The file is damaged, or its weights are compressed."
        )
    stored = stored[:needed]
    if dtype.is_packed:
        return packing.unpack(stored, dtype)[:count].reshape(shape)
    elements = stored != 0 if dtype is BOOL else stored.view(dtype.numpy)
    return np.require(elements, requirements="A").reshape(shape)


def _pick(items: Sequence[Any], index: int, subject: str) -> Any:
    if not 0 <= index < len(items):
        raise ModelError(f"{subject} {index}, but there are {len(items)}. The file is damaged.")
    return items[index]
