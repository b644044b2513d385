"""What LiteRT's schema has gained since version 2.18, where the `tflite` package stops.

No package on its own has the newer schema, and LiteRT's wheel is too heavy to depend on. A test compares
these tables with that wheel's, so that they are complete and right.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from flatbuffers import Builder, number_types
from flatbuffers.table import Table

from midge.dtypes import Array


class Field(NamedTuple):
    slot: int
    kind: Literal["int32", "[int32]", "[uint8]", "unread"]


ENUM_MEMBERS = {
    "BuiltinOperator": {"STABLEHLO_CASE": 209},
    "BuiltinOptions2": {"StablehloCaseOptions": 23},
    "QuantizationDetails": {"BlockwiseQuantization": 2, "MultiAxisQuantization": 3},
    "TensorType": {"INT2": 19, "UINT4": 20, "FLOAT8_E4M3FN": 21, "FLOAT8_E5M2": 22},
}

# The fields that older tables have gained, and those of the new tables that midge reads.
FIELDS = {
    "BlockwiseQuantization": {
        "Scales": Field(0, "int32"),
        "ZeroPoints": Field(1, "int32"),
        "BlockSize": Field(2, "int32"),
        "BlockShape": Field(3, "[int32]"),
    },
    "FullyConnectedOptions": {"QuantSpec": Field(5, "[uint8]")},
    "Model": {"ExternalBufferGroups": Field(8, "unread"), "ExternalBuffers": Field(9, "unread")},
    "Tensor": {"ExternalBuffer": Field(10, "int32")},
}

_ELEMENTS = {"[int32]": number_types.Int32Flags, "[uint8]": number_types.Uint8Flags}


def number(table: Table, field: Field) -> int:
    return int(table.GetSlot(_place(field), 0, number_types.Int32Flags))


def vector(table: Table, field: Field) -> Array:
    offset = table.Offset(_place(field))
    return np.asarray(table.GetVectorAsNumpy(_ELEMENTS[field.kind], offset) if offset else [])


def write_table(builder: Builder, name: str, values: dict[str, Any]) -> int:
    """One of the new tables. A vector is given by its offset."""
    builder.StartObject(len(FIELDS[name]))
    for key, value in values.items():
        slot, kind = FIELDS[name][key]
        (builder.PrependInt32Slot if kind == "int32" else builder.PrependUOffsetTRelativeSlot)(slot, value, 0)
    return int(builder.EndObject())


def _place(field: Field) -> int:
    """In the table's list of fields, which starts with two sizes."""
    return 4 + 2 * field.slot
