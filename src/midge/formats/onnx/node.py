"""One ONNX node, with its inputs, as the function that translates it sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx

from midge.dtypes import Shape
from midge.errors import UnsupportedError
from midge.formats.onnx.network import Network
from midge.formats.onnx.value import Value

_MAX_SETTING = 4096  # elements of a constant that can decide a shape


@dataclass(eq=False)
class Node:
    net: Network
    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema
    opsets: Mapping[str, int]
    inputs: Sequence[Value | None]

    @property
    def kind(self) -> str:
        return self.proto.op_type

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value]

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise ValueError(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def gives(self, index: int) -> bool:
        return any(self.proto.output[index : index + 1])

    @cached_property
    def attributes(self) -> dict[str, onnx.AttributeProto]:
        """With the defaults of the node's opset."""
        defaults = {name: each.default_value for name, each in self.schema.attributes.items()}
        given = {each.name: each for each in self.proto.attribute}
        return {name: each for name, each in (defaults | given).items() if each.type}

    def setting(self, name: str, default: Any = None) -> Any:
        """An attribute, or the constant input of that name: opsets differ in which it is."""
        if name in self.attributes:
            found = onnx.helper.get_attribute_value(self.attributes[name])
            return found.decode() if isinstance(found, bytes) else found
        for formal, value in zip(self.schema.inputs, self.inputs, strict=False):
            if formal.name == name and value and value.size:
                if not value.is_constant:
                    raise UnsupportedError(f"its {name} computed at run time")
                return value.data.tolist()
        return default

    @property
    def input_types(self) -> list[onnx.TypeProto]:
        typed = onnx.helper.make_tensor_type_proto
        return [typed(value.element, value.shape) if value else onnx.TypeProto() for value in self.inputs]

    @cached_property
    def output_types(self) -> list[onnx.TypeProto.Tensor]:
        """By ONNX's own inference, which also checks the node against its schema."""
        axes = self.proto.input[3:] if self.kind == "Pad" else []  # inference fails on them in int32
        settings = {
            name: onnx.numpy_helper.from_array(value.data.astype(np.int64) if name in axes else value.data)
            for name, value in zip(self.proto.input, self.inputs, strict=True)
            if value and value.is_constant and value.rank <= 1 and value.size <= _MAX_SETTING
        }
        types = dict(zip(self.proto.input, self.input_types, strict=True))
        opsets = [onnx.helper.make_opsetid(*each) for each in self.opsets.items()]
        found = onnx.shape_inference.infer_node_outputs(
            self.schema, self.proto, types, settings, None, opsets
        )
        return [found.get(name, onnx.TypeProto()).tensor_type for name in self.proto.output]

    @cached_property
    def shapes(self) -> list[Shape | None]:
        """Of each output, or None where it depends on data."""
        return [
            tuple(dim.dim_value for dim in each.shape.dim)
            if each.HasField("shape") and all(dim.HasField("dim_value") for dim in each.shape.dim)
            else None
            for each in self.output_types
        ]

    @property
    def shape(self) -> Shape:
        if self.shapes[0] is None:
            raise UnsupportedError("an output whose shape depends on data")
        return self.shapes[0]


Handler: TypeAlias = Callable[[Node], Value | Sequence[Value]]


def kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


def numpy_type(element: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))
