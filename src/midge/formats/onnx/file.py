"""An ONNX file and its external weights, read within midge's limits."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from midge import limits
from midge.errors import ModelError, UnsupportedError


def load_model(model: str | os.PathLike[str] | bytes) -> onnx.ModelProto:
    try:
        size = len(model) if isinstance(model, bytes) else Path(model).stat().st_size
        limits.FILE_BYTES.check(size, f"the file has {size:,} bytes")
        proto = onnx.load_model_from_string(
            model if isinstance(model, bytes) else _read(Path(model), 0, size)
        )
    except OSError as error:
        raise ModelError(f"cannot read the model: {error.strerror}. Check the path.") from error
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.output or not proto.opset_import:
        raise ModelError("not an ONNX model, or one that is truncated or damaged. Copy or export it again.")
    _check_opset(opsets_of(proto).get("", 0))
    _drop_unused(proto)
    _load_weights(proto, None if isinstance(model, bytes) else Path(model).parent.resolve())
    return proto


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in proto.opset_import}


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """The branches and loop bodies of these nodes, at any depth."""
    for graph in (each.g for node in nodes for each in node.attribute if each.HasField("g")):
        yield graph
        yield from subgraphs(graph.node)


def needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that these outputs depend on."""
    names, kept = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(node.output):
            kept.append(node)
            names.update(filter(None, node.input))
            for graph in subgraphs([node]):
                names.update(name for inner in graph.node for name in inner.input if name)
                names.update(each.name for each in graph.output)
    return kept[::-1]


def _drop_unused(proto: onnx.ModelProto) -> None:
    """They need not be supported, and `onnx.reference` would run them unchecked."""
    for body in (proto.graph, *proto.functions):
        for graph in reversed([body, *subgraphs(body.node)]):
            nodes = list(graph.node)
            kept = set(map(id, needed(nodes, [getattr(each, "name", each) for each in graph.output])))
            for index in reversed([index for index, node in enumerate(nodes) if id(node) not in kept]):
                del graph.node[index]
    nodes = [node for graph in (proto.graph, *subgraphs(proto.graph.node)) for node in graph.node]
    used = {name for node in nodes for name in node.input} | {each.name for each in proto.graph.output}
    for node in proto.graph.node:
        if node.op_type == "MaxPool" and used.isdisjoint(node.output[1:]):
            del node.output[1:]  # indices, which PyTorch may ask for and then ignore


def _check_opset(opset: int) -> None:
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"the model has opset {opset}, and the onnx package knows {newest}. Upgrade that package."
        )


def _load_weights(proto: onnx.ModelProto, folder: Path | None) -> None:
    nodes = [node for body in (proto.graph, *proto.functions) for node in body.node]
    graphs = list(subgraphs(nodes))
    nodes += [node for graph in graphs for node in graph.node]
    tensors = [tensor for graph in (proto.graph, *graphs) for tensor in graph.initializer]
    tensors += [each.t for node in nodes for each in node.attribute if each.HasField("t")]
    total = 0
    for tensor in tensors:
        if tensor.data_type not in onnx.helper.get_all_tensor_dtypes() or min(tensor.dims, default=0) < 0:
            raise ModelError(f"tensor {tensor.name!r} has no valid type and shape. The file is damaged.")
        limits.RANK.check(len(tensor.dims), f"tensor {tensor.name!r} has rank {len(tensor.dims)}")
        size = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        limits.TENSOR_BYTES.check(size, f"tensor {tensor.name!r} has {size:,} bytes")
        total += size
        limits.CONSTANT_BYTES.check(total, f"the weights take {total:,} bytes or more")
        if tensor.data_location == tensor.EXTERNAL:
            tensor.raw_data = _external_bytes(tensor, size, folder)
            tensor.data_location = tensor.DEFAULT


def _external_bytes(tensor: onnx.TensorProto, size: int, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    label = f"the weights of {tensor.name!r} are in {location!r}"
    if folder is None:
        raise ModelError(f"{label}. Give the model's path, not its bytes.")
    path = Path(os.path.realpath(folder / location))
    if not path.is_relative_to(folder):
        raise ModelError(f"{label}, outside the model's folder. Copy that file beside the model.")
    if not path.is_file():
        raise ModelError(f"{label}, which is missing. Copy that file beside the model.")
    length = min(int(entries.get("length", size)), size)
    content = _read(path, int(entries.get("offset", 0)), max(length, 0))
    if len(content) < length:
        raise ModelError(f"{label}, which is truncated. Copy that file again.")
    return content


def _read(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
