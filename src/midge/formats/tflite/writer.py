"""Turns a Graph into the bytes of a .tflite file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from midge.dtypes import dtype_of
from midge.errors import ModelError
from midge.formats.tflite import attachments, newer, packing, schema
from midge.graph import Blocks, Graph, Op, Quantization, Signature, Subgraph, Tensor

_BUFFER_ALIGNMENT = 16  # TFLM uses constants where they lie
_LAST_ONE_BYTE_OPCODE = 127


def write_bytes(graph: Graph) -> bytes:
    try:
        return attachments.with_archive(_Writer().model(graph), graph.archive)
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError(f"{graph.source}: it would take over 2 GiB, more than a flatbuffer holds.") from None


def _missing_block_tensors(subgraph: Subgraph) -> list[Tensor]:
    """A file keeps blockwise scales and zero points in tensors, which a graph that was read still has."""
    blocks = [tensor.blocks for tensor in subgraph.tensors if tensor.blocks]
    arrays = {id(a): a for each in blocks for a in (each.scales, each.zero_points) if a is not None}
    for tensor in subgraph.tensors:
        arrays.pop(id(tensor.data), None)
    numbered = enumerate(arrays.values(), len(subgraph.tensors))
    return [Tensor(index, "", dtype_of(data), data.shape, data=data) for index, data in numbered]


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers = [self._table("Buffer")]  # buffer 0 stands for "no data"
        self._stored: dict[bytes, int] = {}  # each buffer's index, by its content
        self._opcodes: dict[tuple[str, int], int] = {}

    def model(self, graph: Graph) -> bytes:
        subgraphs = self._tables(self._subgraph(subgraph) for subgraph in graph.subgraphs)
        metadata = [
            self._table("Metadata", Name=name, Buffer=self._buffer(stored))
            for name, stored in attachments.true_metadata(graph).items()
        ]
        root = self._table(
            "Model",
            Version=schema.VERSION,
            OperatorCodes=self._tables(self._opcode(*key) for key in self._opcodes),
            Subgraphs=subgraphs,
            Description=graph.description or None,
            Buffers=self._tables(self._buffers),
            Metadata=self._tables(metadata) if metadata else None,
            SignatureDefs=self._tables(map(self._signature, graph.signatures)),
        )
        self._builder.Finish(root, schema.FILE_IDENTIFIER)
        return bytes(self._builder.Output())

    def _subgraph(self, subgraph: Subgraph) -> int:
        tensors = [*subgraph.tensors, *_missing_block_tensors(subgraph)]
        holders = {id(tensor.data): index for index, tensor in enumerate(tensors) if tensor.data is not None}
        return self._table(
            "SubGraph",
            Tensors=self._tables(self._tensor(tensor, holders) for tensor in tensors),
            Inputs=self._indices(subgraph.inputs),
            Outputs=self._indices(subgraph.outputs),
            Operators=self._tables(map(self._op, subgraph.ops)),
            Name=subgraph.name,
        )

    def _tensor(self, tensor: Tensor, holders: Mapping[int, int]) -> int:
        """`holders` has the index of each constant, by the identity of its array."""
        quantization = tensor.quantization and self._quantization(tensor.quantization)
        return self._table(
            "Tensor",
            Shape=tensor.shape,
            Type=schema.TENSOR_TYPES.numbers[tensor.dtype.name.upper()],
            Buffer=self._data(tensor),
            Name=tensor.name,
            Quantization=self._blocks(tensor.blocks, holders) if tensor.blocks else quantization,
            IsVariable=tensor.is_variable,
            ShapeSignature=tensor.shape_signature,
        )

    def _data(self, tensor: Tensor) -> int:
        if (data := tensor.data) is None:
            return 0
        stored = (packing.pack(data, tensor.dtype) if tensor.dtype.is_packed else data).tobytes()
        if tensor.is_variable:  # a runtime may write to it
            return self._buffer(stored)
        if stored not in self._stored:
            self._stored[stored] = self._buffer(stored)
        return self._stored[stored]

    def _buffer(self, stored: bytes) -> int:
        self._builder.Prep(_BUFFER_ALIGNMENT, len(stored))
        self._buffers.append(self._table("Buffer", Data=stored))
        return len(self._buffers) - 1

    def _quantization(self, quantization: Quantization) -> int:
        return self._table(
            "QuantizationParameters",
            Scale=np.array(quantization.scales, np.float32),
            ZeroPoint=np.array(quantization.zero_points, np.int64),
            QuantizedDimension=quantization.axis,
        )

    def _blocks(self, blocks: Blocks, holders: Mapping[int, int]) -> int:
        fields = {
            "Scales": holders[id(blocks.scales)],
            "ZeroPoints": -1 if blocks.zero_points is None else holders[id(blocks.zero_points)],
        }
        if set(blocks.shape[:-1]) <= {1}:  # the older form, which more runtimes take
            fields["BlockSize"] = blocks.shape[-1]
        else:
            fields["BlockShape"] = self._inline(blocks.shape)
        return self._table(
            "QuantizationParameters",
            DetailsType=schema.SCALE_LAYOUTS.numbers["BlockwiseQuantization"],
            Details=newer.write_table(self._builder, "BlockwiseQuantization", fields),
        )

    def _op(self, op: Op) -> int:
        table = schema.options_table(op.kind)
        holder, tables = schema.options_union(table)
        return self._table(
            "Operator",
            OpcodeIndex=self._opcodes.setdefault((op.kind, op.version), len(self._opcodes)),
            Inputs=self._indices(op.inputs),
            Outputs=self._indices(op.outputs),
            **{f"{holder}Type": table and tables.numbers[table], holder: self._options(op, table)},
            CustomOptions=np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None,
            Intermediates=self._indices(op.intermediates) or None,
        )

    def _options(self, op: Op, table: str | None) -> int | None:
        accessors = schema.options_fields(table) if table else {}
        fields = {}
        for field, value in op.options.items():
            if field not in accessors:
                raise ModelError(
                    f"{op.kind} has no option {field!r}. It has: {', '.join(accessors) or 'none'}."
                )
            if enum := schema.ENUM_FIELDS.get(field):
                if value not in enum.numbers:
                    raise ModelError(
                        f"{op.kind}: {field} is one of {', '.join(enum.numbers)}, not {value!r}."
                    )
                value = enum.numbers[value]
            fields[accessors[field]] = value
        return self._table(table, **fields) if table else None

    def _opcode(self, kind: str, version: int) -> int:
        builtin, _, custom_name = kind.partition(":")
        if builtin not in schema.OPERATORS.numbers:
            raise ModelError(f"{kind!r} is not the name of a TFLite op. Names look like 'CONV_2D'.")
        number = schema.OPERATORS.numbers[builtin]
        return self._table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(number, _LAST_ONE_BYTE_OPCODE),
            BuiltinCode=number,
            CustomCode=custom_name or None,
            Version=version,
        )

    def _signature(self, signature: Signature) -> int:
        inputs, outputs = (
            self._tables(
                self._table("TensorMap", Name=name, TensorIndex=t.index) for name, t in named.items()
            )
            for named in (signature.inputs, signature.outputs)
        )
        return self._table(
            "SignatureDef",
            Inputs=inputs,
            Outputs=outputs,
            SignatureKey=signature.key,
            SubgraphIndex=signature.subgraph,
        )

    def _indices(self, tensors: Sequence[Tensor | None]) -> list[int]:
        return [-1 if tensor is None else tensor.index for tensor in tensors]

    def _table(self, table: str, /, **fields: Any) -> int:
        # A table's strings and vectors must be written before it starts.
        values = {field: self._inline(value) for field, value in fields.items() if value is not None}
        getattr(tflite, f"{table}Start")(self._builder)
        for field, value in values.items():
            getattr(tflite, f"{table}Add{field}")(self._builder, value)
        return int(getattr(tflite, f"{table}End")(self._builder))

    def _inline(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._builder.CreateString(value)
        if isinstance(value, bytes):
            return self._builder.CreateByteVector(value)
        if isinstance(value, list | tuple):
            value = np.array(value, np.int32)
        return self._builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

    def _tables(self, tables: Iterable[int]) -> int:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())
