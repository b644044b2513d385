"""From an ONNX file to a Graph: its inputs and outputs, and the steps between."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np
import onnx

from midge import limits
from midge.dtypes import FLOAT32, INT32, TENSOR_TYPES, Shape
from midge.errors import InputError, MidgeError, ModelError, UnsupportedError
from midge.formats.onnx.dialects import standardise
from midge.formats.onnx.file import load_model, opsets_of
from midge.formats.onnx.fusion import fuse
from midge.formats.onnx.images import image_names
from midge.formats.onnx.integers import use_integers
from midge.formats.onnx.layout import channels_last, permuted
from midge.formats.onnx.network import Network, narrowed, operands_of
from midge.formats.onnx.node import numpy_type
from midge.formats.onnx.ops import quantized
from midge.formats.onnx.translator import Scope, Translator
from midge.formats.onnx.value import Value
from midge.graph import Graph, Quantization, Signature, Subgraph, Tensor

_NAMES_SHOWN = 3  # of the nodes that are refused for one cause
_WIDE_TYPES = ("float16", "bfloat16", "float32", "float64", "int32", "int64", "bool")
_REMEDIES = {
    ("NonMaxSuppression", "TopK", "NonZero"): "Export the model without its post-processing.",
    (
        "DynamicQuantizeLinear",
        "MatMulInteger",
        "ConvInteger",
    ): "Quantize it statically, or give the float model.",
}


@dataclass(frozen=True)
class Reading:
    """An ONNX model as a Graph, and what its user must be told."""

    graph: Graph
    channels_last_inputs: tuple[str, ...]  # NCHW became NHWC, or NCL became NLC
    channels_last_outputs: tuple[str, ...]
    is_quantized: bool
    notes: tuple[str, ...]  # a sentence for each other change
    source: onnx.ModelProto = field(repr=False)


def read_onnx(
    model: str | os.PathLike[str] | bytes,
    name: str | None = None,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    keep_layout: bool = False,
) -> Reading:
    """`input_shapes` have ONNX's order of axes. With `keep_layout`, so do the graph's inputs and outputs."""
    name = name or ("model" if isinstance(model, bytes) else str(model))
    try:
        with np.errstate(all="ignore"):
            return _read(load_model(model), name, input_shapes or {}, keep_layout)
    except MidgeError as error:
        kind = next(each for each in (UnsupportedError, InputError, ModelError) if isinstance(error, each))
        raise kind(f"{name}: {error}") from error.__cause__
    except (ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
        raise ModelError(f"{name}: the file is damaged: {error}. Copy or export it again.") from error


def _read(
    model: onnx.ModelProto, name: str, shapes: Mapping[str, Sequence[int]], keep_layout: bool
) -> Reading:
    standardise(model)
    net, graph = Network(), model.graph
    weights = {tensor.name for tensor in graph.initializer}
    declared = [each for each in graph.input if each.name not in weights]
    if not all(isinstance(each.name, str) and each.name for each in (*declared, *graph.output)):
        raise ValueError("an input or output has no readable name")
    feeding, fed = (set[str](), set[str]()) if keep_layout else image_names(graph)

    inputs, scope = dict[str, Tensor](), dict[str, Value | None]()
    for each, shape in zip(declared, _input_shapes(net, declared, shapes), strict=True):
        inputs[each.name], scope[each.name] = _input(net, each, shape, each.name in feeding)
    values = _translate(Translator(net, model), model, scope)
    net.label = "output"
    outputs = [_output(value, key, key in fed) for key, value in values.items()]
    for tensor in inputs.values():
        if tensor.dtype.name in quantized.CODE_TYPES:
            tensor.quantization = tensor.quantization or Quantization(1.0)

    fuse(net, outputs)
    outputs = use_integers(net, outputs)
    return Reading(
        _finish(net, inputs, dict(zip(values, outputs, strict=True)), name),
        tuple(key for key, tensor in inputs.items() if _order(tensor.rank, key in feeding)),
        tuple(key for key, value in values.items() if _order(value.rank, key in fed)),
        any(op.outputs[0].quantization for op in net.ops),
        tuple(dict.fromkeys(net.notes)),
        model,
    )


def _order(rank: int, is_image: bool) -> list[int] | None:
    return channels_last(rank) if is_image and rank in (3, 4) else None


def _input_shapes(
    net: Network, inputs: Sequence[onnx.ValueInfoProto], given: Mapping[str, Sequence[int]]
) -> list[Shape]:
    names = {f"#{place}": each.name for place, each in enumerate(inputs)} | {
        each.name: each.name for each in inputs
    }
    for key, shape in given.items():
        if key not in names:
            raise InputError(
                f"the model has no input {key!r}. It has {', '.join(repr(e.name) for e in inputs)}."
            )
        if np.ndim(shape) != 1 or not all(isinstance(n, Integral) and n > 0 for n in shape):
            raise InputError(f"input {key!r} needs a shape of whole numbers above 0, not {shape!r}.")
    chosen = {names[key]: tuple(map(int, shape)) for key, shape in given.items()}
    return [_input_shape(net, each, chosen.get(each.name)) for each in inputs]


def _input_shape(net: Network, declared: onnx.ValueInfoProto, given: Shape | None) -> Shape:
    label, tensor = f"input {declared.name!r}", declared.type.tensor_type
    if not declared.type.HasField("tensor_type"):
        raise UnsupportedError(f"{label} is not a tensor. Export the model with tensors for inputs.")
    fixed = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
    extents = (n or dim.dim_param or "?" for n, dim in zip(fixed, tensor.shape.dim, strict=True))
    pattern = f"[{', '.join(map(str, extents))}]"
    if given is not None:
        fits = len(given) == len(fixed) and all(n in (0, m) for n, m in zip(fixed, given, strict=True))
        if tensor.HasField("shape") and not fits:
            raise InputError(
                f"{label} has the shape {pattern}, in ONNX's order, which {list(given)} does not fit."
            )
        return given
    if 0 in fixed[1:] or not tensor.HasField("shape"):
        raise InputError(
            f"{label} has the open shape {pattern}. Give one with --input-shape, or input_shapes."
        )
    if 0 in fixed:
        net.notes.append(f"The first dimension of {label} is open, and was taken as 1.")
    return tuple(extent or 1 for extent in fixed)


def _input(net: Network, declared: onnx.ValueInfoProto, shape: Shape, is_image: bool) -> tuple[Tensor, Value]:
    element, order = declared.type.tensor_type.elem_type, _order(len(shape), is_image)
    dtype, net.label = numpy_type(element), declared.name
    stored = permuted(shape, order) if order else shape
    if dtype.name in quantized.CODE_TYPES:
        tensor = net.tensor(stored, TENSOR_TYPES[dtype.name])
        real = Value.of(net, net.emit("DEQUANTIZE", [tensor], stored, FLOAT32), order)
        return tensor, replace(real, element=element, codes=tensor)
    _note_type(net, f"input {declared.name!r}", element)
    tensor = net.tensor(stored, narrowed(dtype))
    return tensor, replace(Value.of(net, tensor, order), element=element)


def _output(value: Value, name: str, is_image: bool) -> Tensor:
    if value.parts:
        raise UnsupportedError(f"output {name!r} is a sequence. Export the model with tensors for outputs.")
    if value.size == 0:
        raise UnsupportedError(f"output {name!r} is empty, which TFLM refuses. Export the model without it.")
    tensor = value.laid(_order(value.rank, is_image))
    if value.codes:
        return quantized.as_codes(value, tensor, name)
    if value.element != onnx.TensorProto.STRING or value.dtype is not INT32:  # the indices of classes
        _note_type(value.net, f"output {name!r}", value.element)
    return tensor


def _note_type(net: Network, label: str, element: int) -> None:
    dtype = numpy_type(element)
    if dtype.name not in _WIDE_TYPES:
        name = onnx.TensorProto.DataType.Name(element).lower()
        raise UnsupportedError(f"{label} has the type {name}. Export the model with float32 or int32 there.")
    if narrowed(dtype).name != dtype.name:
        net.notes.append(f"The type of {label} is {narrowed(dtype)}, in place of {dtype.name}.")


def _translate(translator: Translator, model: onnx.ModelProto, scope: Scope) -> dict[str, Value]:
    values = translator.graph(model.graph, scope, opsets_of(model))
    if not translator.refusals:
        if None in values:
            raise ValueError("a node gives fewer outputs than it names")
        return {each.name: value for each, value in zip(model.graph.output, values, strict=True) if value}
    lines = ["the model has nodes that midge cannot convert:"]
    for cause, names in translator.refusals.items():
        more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
        lines.append(f"  {cause}: {', '.join(map(repr, list(names)[:_NAMES_SHOWN]))}{more}")
    remedies = [remedy for kinds, remedy in _REMEDIES.items() if translator.refusals.keys() & kinds]
    raise UnsupportedError("\n".join([*lines, *(remedies or ["Replace those layers, and export again."])]))


def _finish(net: Network, inputs: dict[str, Tensor], outputs: dict[str, Tensor], source: str) -> Graph:
    taken = set(inputs.values())
    for name, tensor in outputs.items():
        if tensor in taken or tensor.data is not None:  # each output needs a tensor that an op writes
            outputs[name] = net.copied(tensor, tensor.shape)
            outputs[name].quantization = tensor.quantization
        outputs[name].name = name
        taken.add(outputs[name])
    net.prune(list(outputs.values()))
    _share_weights(net)
    used = (tensor for op in net.ops for tensor in (*operands_of(op), *op.outputs))
    tensors = list(dict.fromkeys([*inputs.values(), *used]))
    limits.TENSORS.check(len(tensors), f"the model becomes {len(tensors):,} tensors")
    names = {*inputs, *outputs}
    for index, tensor in enumerate(tensors):
        tensor.index = index
        if tensor not in taken:
            tensor.name += f":{index}" * (tensor.name in names)
            names.add(tensor.name)
        if tensor.data is not None:
            if tensor.dtype is INT32 and not INT32.holds(tensor.data):
                raise UnsupportedError(f"{tensor} has integers past int32, in which TFLM computes.")
            tensor.data = np.array(tensor.data, tensor.dtype.numpy, order="C")
    main = Subgraph("main", tensors, net.ops, list(inputs.values()), list(outputs.values()))
    return Graph([main], [Signature("serving_default", 0, inputs, outputs)], source)


def _share_weights(net: Network) -> None:
    """Each turn of an unrolled loop has made its own copy."""
    firsts: dict[object, Tensor] = {}
    shared = {
        tensor: firsts.setdefault(
            (tensor.shape, tensor.data.dtype, tensor.quantization, tensor.data.tobytes()), tensor
        )
        for tensor in dict.fromkeys(tensor for op in net.ops for tensor in operands_of(op))
        if tensor.data is not None and tensor.rank > 1
    }
    for op in net.ops:
        op.inputs = [shared.get(tensor, tensor) for tensor in operands_of(op)]
