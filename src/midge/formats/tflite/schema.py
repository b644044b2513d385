"""Names for the schema's numbers, and the fields of its options tables."""

import re
from functools import cache

import tflite

from midge.formats.tflite import newer

FILE_IDENTIFIER = b"TFL3"
VERSION = 3
CUSTOM_PREFIX = "CUSTOM:"


class Enum:
    """One of the schema's enums. A number that is newer than the schema gets a stand-in name."""

    def __init__(self, generated: type) -> None:
        self._label = generated.__name__
        self.numbers: dict[str, int] = {
            name: number for name, number in vars(generated).items() if not name.startswith("_")
        } | newer.ENUM_MEMBERS.get(self._label, {})
        self._names = {number: name for name, number in self.numbers.items()}

    def name(self, number: int) -> str:
        return self._names.get(number, f"{self._label}_{number}")


OPERATORS = Enum(tflite.BuiltinOperator)
TENSOR_TYPES = Enum(tflite.TensorType)
OPTIONS_TABLES = Enum(tflite.BuiltinOptions)
SECOND_OPTIONS_TABLES = Enum(tflite.BuiltinOptions2)  # a union holds at most 127, so there is another
SCALE_LAYOUTS = Enum(tflite.QuantizationDetails)

# Options that a Graph holds by name.
ENUM_FIELDS = {
    "padding": Enum(tflite.Padding),
    "fused_activation_function": Enum(tflite.ActivationFunctionType),
    "weights_format": Enum(tflite.FullyConnectedOptionsWeightsFormat),
    "quantized_bias_type": TENSOR_TYPES,
    "output_type": TENSOR_TYPES,
}
BYTES_FIELDS = {"composite_attributes"}  # every other vector holds int32

_SHARED_TABLES = {
    "Pool2DOptions": ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    "ReducerOptions": ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"),
    "MaximumMinimumOptions": ("MAXIMUM", "MINIMUM"),
    "L2NormOptions": ("L2_NORMALIZATION",),
    "BatchMatMulOptions": ("BATCH_MATMUL",),
    "StableHLOCompositeOptions": ("STABLEHLO_COMPOSITE",),
}


@cache
def options_table(kind: str) -> str | None:
    """The name of the table that holds an op's options, if it has one."""
    for table, kinds in _SHARED_TABLES.items():
        if kind in kinds:
            return table
    spelling = kind.replace("_", "").lower() + "options"
    return next((table for table in OPTIONS_TABLES.numbers if table.lower() == spelling), None)


def options_union(table: str | None) -> tuple[str, Enum]:
    """The field of an op that holds such a table, and the numbers of that field's tables."""
    if table in SECOND_OPTIONS_TABLES.numbers:
        return "BuiltinOptions2", SECOND_OPTIONS_TABLES
    return "BuiltinOptions", OPTIONS_TABLES


@cache
def options_fields(table: str) -> dict[str, str]:
    """A table's fields: the schema's name for each, and the name of its generated accessor."""
    adder = f"{table}Add"
    accessors = [name.removeprefix(adder) for name in vars(tflite) if name.startswith(adder)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower(): accessor for accessor in accessors}
