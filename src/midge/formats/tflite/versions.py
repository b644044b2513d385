"""The least version of each op that LiteRT needs for its types and options. TFLM ignores versions.

An op that TFLM lacks, and a form that it refuses, comes only from a file, which has its version.
"""

from collections.abc import Callable

from midge.dtypes import BOOL, FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT32, DType
from midge.graph import Graph, Op

_INT8_AT_2 = """
    ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE
    DEQUANTIZE EQUAL GATHER GREATER GREATER_EQUAL L2_NORMALIZATION LESS LESS_EQUAL LOGISTIC LOG_SOFTMAX
    MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V
    SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK
"""
_INT16_AT_3 = """
    ABS AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION DEQUANTIZE FILL LOGISTIC MAX_POOL_2D MEAN PACK
    PAD PADV2 RELU RELU6 RSQRT SOFTMAX TANH
"""
# By the type of the op's data, the ops that need each version.
_BY_TYPE: dict[DType, dict[int, str]] = {
    INT8: {
        2: _INT8_AT_2,
        3: "BROADCAST_TO CAST CONV_2D DEPTHWISE_CONV_2D FILL REVERSE_V2 SVDF",
        4: "FULLY_CONNECTED",
    },
    INT16: {
        2: "LEAKY_RELU",
        3: _INT16_AT_3,
        4: "DYNAMIC_UPDATE_SLICE MAXIMUM MINIMUM MUL RESIZE_NEAREST_NEIGHBOR SLICE SPLIT UNPACK",
        5: "TRANSPOSE UNIDIRECTIONAL_SEQUENCE_LSTM",
    },
    INT32: {3: "SPLIT"},
    UINT32: {2: "CAST"},
    FLOAT32: {2: "FLOOR_DIV"},
    BOOL: {2: "REVERSE_V2", 3: "STRIDED_SLICE"},
}
_TYPE_VERSIONS = {
    (kind, dtype): version
    for dtype, versions in _BY_TYPE.items()
    for version, kinds in versions.items()
    for kind in kinds.split()
}
_DATA_PLACES = {"FILL": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}


def _data_type(op: Op) -> DType:
    return op.input(_DATA_PLACES.get(op.kind, 0)).dtype


def _names_its_bias(op: Op) -> bool:
    return _data_type(op) is INT16 and op.options.get("quantized_bias_type", "FLOAT32") != "FLOAT32"


def _is_general_int16(op: Op) -> bool:
    return _data_type(op) is INT16 and not op.options.get("pot_scale_int16", True)


def _broadcasts_past_rank_4(op: Op) -> bool:
    return op.input(0).shape != op.input(1).shape and op.outputs[0].rank > 4


def _scales_up(op: Op) -> bool:
    a, b, y = (tensor.quantization for tensor in (op.input(0), op.input(1), op.outputs[0]))
    return bool(a and b and y and a.scales[0] * b.scales[0] >= y.scales[0])


def _has_option(*names: str) -> Callable[[Op], bool]:
    return lambda op: any(op.options.get(name, 0) not in (0, "NONE") for name in names)


def _past_rank_4(op: Op) -> bool:
    return op.input(0).rank > 4


def _has_int4_weights(op: Op) -> bool:
    return op.input(1).dtype is INT4


def _is_dilated(op: Op) -> bool:
    return any(op.options.get(f"dilation_{axis}_factor", 1) != 1 for axis in "hw")


_BY_FEATURE: dict[str, dict[int, Callable[[Op], bool]]] = {
    "ADD": {3: _is_general_int16},
    "BATCH_TO_SPACE_ND": {3: lambda op: op.input(0).rank != 4},
    "BROADCAST_TO": {2: lambda op: True},  # no LiteRT has a version 1
    "CAST": {2: lambda op: op.outputs[0].dtype is UINT32, 3: lambda op: op.outputs[0].dtype is INT8},
    "CONV_2D": {
        6: lambda op: op.input(0).extent(3) != op.input(1).extent(3),
        7: _has_int4_weights,
        8: _names_its_bias,
    },
    "DEPTHWISE_CONV_2D": {2: _is_dilated, 7: _has_int4_weights},
    "DIV": {2: _broadcasts_past_rank_4},
    "DYNAMIC_UPDATE_SLICE": {2: lambda op: op.input(2).dtype is INT64},
    "FULLY_CONNECTED": {
        5: _has_option("keep_num_dims"),
        6: lambda op: len(op.inputs) == 2,
        10: _has_int4_weights,
        11: _names_its_bias,
    },
    "GATHER": {5: _has_option("batch_dims")},
    "MAXIMUM": {3: _broadcasts_past_rank_4},
    "MINIMUM": {3: _broadcasts_past_rank_4},
    "MUL": {3: _scales_up},
    "PAD": {4: _past_rank_4},
    "PADV2": {4: _past_rank_4},
    "QUANTIZE": {2: lambda op: op.outputs[0].dtype is INT16},
    "RESIZE_BILINEAR": {3: _has_option("half_pixel_centers")},
    "RESIZE_NEAREST_NEIGHBOR": {3: _has_option("half_pixel_centers", "align_corners")},
    "SLICE": {5: _past_rank_4},
    "SPACE_TO_BATCH_ND": {3: lambda op: op.input(0).rank != 4},
    "STRIDED_SLICE": {8: _has_option("offset")},
    "SUB": {3: _broadcasts_past_rank_4, 5: _is_general_int16},
    "TRANSPOSE": {4: _past_rank_4},
    "TRANSPOSE_CONV": {
        3: lambda op: op.input(3).size > 0,
        4: _has_option("fused_activation_function"),
        5: _names_its_bias,
    },
}


def least_version(op: Op) -> int:
    features = _BY_FEATURE.get(op.kind, {}) if op.outputs else {}
    by_type = _TYPE_VERSIONS.get((op.kind, _data_type(op)), 1)
    return max([by_type, *(version for version, is_used in features.items() if is_used(op))])


def raise_versions(graph: Graph) -> None:
    for op in (op for subgraph in graph.subgraphs for op in subgraph.ops):
        if (needed := least_version(op)) > op.version:
            op.version = needed
            graph.metadata.pop("min_runtime_version", None)
