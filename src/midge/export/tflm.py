"""The C++ header that gives an export the common part of TFLM's interface."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from midge.export.blob import quantization_of
from midge.export.rendering import render
from midge.ops import OPS, resolver_method

_INTERFACE_VERSION = 1  # raise it with any change to tflm_interface.h, since two exports share one copy


class _Element(NamedTuple):
    c_type: str
    member: str  # of TfLitePtrUnion
    type: str  # of TfLiteType, after "kTfLite"


_ELEMENTS = (
    _Element("float", "f", "Float32"),
    _Element("double", "f64", "Float64"),
    _Element("bool", "b", "Bool"),
    _Element("int8_t", "int8", "Int8"),
    _Element("uint8_t", "uint8", "UInt8"),
    _Element("int16_t", "i16", "Int16"),
    _Element("uint16_t", "ui16", "UInt16"),
    _Element("int32_t", "i32", "Int32"),
    _Element("uint32_t", "u32", "UInt32"),
    _Element("int64_t", "i64", "Int64"),
    _Element("uint64_t", "u64", "UInt64"),
)
# TfLiteType, in the order of its numbers.
_TYPES = """
    NoType Float32 Int32 UInt8 Int64 String Bool Int16 Complex64 Int8 Float16 Float64 Complex128 UInt64
    Resource Variant UInt32 UInt16 Int4
"""
_UNPACKED = {"int2": "Int8", "int4": "Int8", "uint4": "UInt8"}  # an export has a byte for each value
# TFLM has a function for each of these, to register a kernel for some types alone.
_VARIANTS = {
    "ADD": "INT8 INT16",
    "AVERAGE_POOL_2D": "INT8 INT16",
    "BATCH_MATMUL": "INT8 INT16",
    "CONV_2D": "INT4 INT8 INT8REF INT16",
    "DEPTHWISE_CONV_2D": "INT4 INT8 INT16",
    "FULLY_CONNECTED": "INT4 INT8 INT16",
    "MAX_POOL_2D": "INT8 INT16",
    "MAXIMUM": "INT8",
    "MINIMUM": "INT8",
    "MUL": "INT8",
    "PAD": "INT8",
    "SOFTMAX": "INT8 INT8_INT16 INT16",
    "SVDF": "INT8",
    "TRANSPOSE": "INT8",
    "TRANSPOSE_CONV": "INT8",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "INT8 INT16",
}


def tflm_header(array: str, values: Mapping[str, Any]) -> str:
    """`array` is what the firmware calls its model. `values` are those of the export's other templates."""
    methods = {method for kind in OPS if (method := resolver_method(kind))}
    variants = [f"{op}_{kind}" for op, kinds in _VARIANTS.items() for kind in kinds.split()]
    return render(
        "tflm.h",
        **values,
        array=array,
        interface_version=_INTERFACE_VERSION,
        elements=_ELEMENTS,
        types={name: number for number, name in enumerate(_TYPES.split())},
        type_names={name.lower(): name for name in _TYPES.split()} | _UNPACKED,
        quantization_of=quantization_of,
        resolver_methods=sorted(methods | {"AddCustom", "AddEthosU"}),
        registrations=sorted([*_VARIANTS, *variants]),
    )
