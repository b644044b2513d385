"""Packs what `metadata` reads: how to scale pixels, and the classes' names."""

import io
import zipfile
from collections.abc import Mapping, Sequence

import flatbuffers
import numpy as np

from midge.formats.tflite import metadata as schema
from midge.formats.tflite.metadata import Normalization
from midge.graph import Graph

_PARSER_VERSION = "1.0.0"  # the oldest that knows all these fields


def pack_metadata(
    graph: Graph, normalizations: Mapping[int, Normalization], labels: Mapping[int, Sequence[str]]
) -> None:
    """Both are keyed by a position among the first subgraph's inputs or outputs."""
    builder, main = flatbuffers.Builder(), graph.subgraphs[0]
    files = {position: f"labels_{position}.txt" for position in labels}

    def table(offsets: Mapping[int, int], codes: Mapping[int, int] | None = None) -> int:
        builder.StartObject(max([*offsets, *(codes or {})]) + 1)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, code in (codes or {}).items():
            builder.PrependUint8Slot(field, code, 0)
        return int(builder.EndObject())

    def vector(*tables: int) -> int:
        builder.StartVector(4, len(tables), 4)
        for each in reversed(tables):
            builder.PrependUOffsetTRelative(each)
        return int(builder.EndVector())

    def input_table(position: int) -> int:
        fields = {schema.TENSOR_NAME: builder.CreateString(graph.public_name(main.inputs[position]))}
        if found := normalizations.get(position):
            mean, std = (builder.CreateNumpyVector(np.array(x, np.float32)) for x in (found.mean, found.std))
            options = table({schema.NORMALIZATION_MEAN: mean, schema.NORMALIZATION_STD: std})
            unit = table({schema.UNIT_OPTIONS: options}, {schema.UNIT_TYPE: schema.IS_NORMALIZATION})
            fields[schema.TENSOR_PROCESS_UNITS] = vector(unit)
        return table(fields)

    def output_table(position: int) -> int:
        fields = {schema.TENSOR_NAME: builder.CreateString(graph.public_name(main.outputs[position]))}
        if position in files:
            name = {schema.FILE_NAME: builder.CreateString(files[position])}
            fields[schema.TENSOR_FILES] = vector(table(name, {schema.FILE_TYPE: schema.IS_AXIS_LABELS}))
        return table(fields)

    inputs = vector(*map(input_table, range(len(main.inputs))))
    outputs = vector(*map(output_table, range(len(main.outputs))))
    subgraphs = vector(table({schema.SUBGRAPH_INPUTS: inputs, schema.SUBGRAPH_OUTPUTS: outputs}))
    version = builder.CreateString(_PARSER_VERSION)
    root = table({schema.MODEL_SUBGRAPHS: subgraphs, schema.MODEL_PARSER_VERSION: version})
    builder.Finish(root, schema.IDENTIFIER)
    graph.metadata[schema.MODEL_METADATA] = bytes(builder.Output())
    graph.archive = _archive({files[position]: names for position, names in labels.items()})


def _archive(files: Mapping[str, Sequence[str]]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, labels in files.items():
            member = zipfile.ZipInfo(name)  # which has a fixed date
            member.create_system = 0  # or else the bytes would depend on the system
            archive.writestr(member, "".join(f"{' '.join(label.splitlines())}\n" for label in labels))
    return content.getvalue() if files else b""
