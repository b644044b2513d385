"""Walks ONNX's nodes in order. Functions, branches and loops are written out in place."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import onnx

from midge import limits
from midge.dtypes import BOOL, FLOAT32, INT32
from midge.errors import MidgeError, ModelError, UnsupportedError
from midge.formats.onnx.activations import Recogniser
from midge.formats.onnx.file import domain_of, needed, opsets_of, subgraphs
from midge.formats.onnx.folding import FOLDED, can_fold, fold
from midge.formats.onnx.network import Network, narrowed
from midge.formats.onnx.node import Node, numpy_type
from midge.formats.onnx.ops import EXPANDED, HANDLERS, quantized
from midge.formats.onnx.ops.movement import split_to_sequence, stack
from midge.formats.onnx.value import Value
from midge.graph import check_shape

# None stands for a tensor that an unsupported node has left without a shape.
Scope: TypeAlias = MutableMapping[str, Value | None]

_ELEMENTS = {FLOAT32: onnx.TensorProto.FLOAT, INT32: onnx.TensorProto.INT64, BOOL: onnx.TensorProto.BOOL}
_UNTYPED = ("If", "Loop", "SplitToSequence", "SequenceAt")  # ONNX's inference needs more than tensors
_KNOWN = {*HANDLERS, *EXPANDED, *FOLDED, *_UNTYPED}
_OLDEST_OPSET = 7  # most ops broadcast in another way before it
_QUANTIZE_OPSET = 21  # it extends the earlier ones, and ONNX Runtime uses its types before they are official


class Translator:
    def __init__(self, net: Network, model: onnx.ModelProto) -> None:
        self._net, self._recogniser = net, Recogniser()
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._depth = self._visits = 0
        self._expanding: onnx.NodeProto | None = None
        self.refusals: dict[str, dict[str, None]] = defaultdict(dict)  # the nodes' names, by cause

    def graph(self, graph: onnx.GraphProto, scope: Scope, opsets: Mapping[str, int]) -> list[Value | None]:
        if graph.sparse_initializer:
            raise UnsupportedError("the model has sparse weights. Export it again with dense ones.")
        for tensor in graph.initializer:
            with _blaming(f"tensor {tensor.name!r}"):
                self._net.label = str(tensor.name)
                constant = Value.constant(self._net, onnx.numpy_helper.to_array(tensor))
                scope[tensor.name] = replace(constant, element=tensor.data_type)
        return self._nodes(graph.node, [each.name for each in graph.output], scope, opsets)

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope, opsets: Mapping[str, int]
    ) -> list[Value | None]:
        limits.NESTING.check(self._depth, f"functions and loops are nested {self._depth} deep")
        self._depth += 1
        self._count(len(nodes) + 1)
        for proto in needed(nodes, outputs):
            with _blaming(f"node {_name(proto)!r} ({proto.op_type})"):
                inputs = [_look_up(scope, name) if name else None for name in proto.input]
                results = self._node(proto, inputs, scope, opsets)
            scope.update(dict.fromkeys(proto.output) | dict(zip(proto.output, results, strict=False)))
        self._depth -= 1
        return [_look_up(scope, name) for name in outputs]

    def _count(self, nodes: int) -> None:
        self._visits += nodes
        limits.TENSORS.check(
            self._visits, f"the model has {self._visits:,} nodes or more, with loops unrolled"
        )

    def _node(
        self, proto: onnx.NodeProto, inputs: list[Value | None], scope: Scope, opsets: Mapping[str, int]
    ) -> Sequence[Value | None]:
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            given = {each.name: each for each in (*function.attribute_proto, *proto.attribute)}
            return self._call(function, proto, given, inputs, opsets)
        domain = domain_of(proto)
        if proto.op_type in ("QuantizeLinear", "DequantizeLinear"):
            opsets = {**opsets, "": max(opsets.get("", 0), _QUANTIZE_OPSET)}
        if not onnx.defs.has(proto.op_type, opsets.get(domain, 0), domain):
            return self._refuse(proto)
        schema = onnx.defs.get_schema(proto.op_type, opsets[domain], domain)
        if any(name and not value for name, value in zip(proto.input, inputs, strict=True)):
            return [] if proto.op_type in _KNOWN else self._refuse(proto)
        node = Node(self._net, proto, schema, opsets, inputs)
        if self._expanding is None:
            self._net.label = _name(proto)
        try:
            match node.kind:
                case "If":
                    return self._branch(node, scope)
                case "Loop":
                    return self._loop(node, scope)
                case "SplitToSequence":
                    return split_to_sequence(node)
                case "SequenceAt":
                    return [node[0].parts[node.setting("position")]]
            return self._typed(node) if node.kind in _KNOWN else self._refuse(proto)
        except UnsupportedError as error:
            self._refuse(proto, str(error))
            return [] if node.kind in _UNTYPED else self._stand_ins(node)

    def _typed(self, node: Node) -> list[Value | None]:
        for shape in filter(None, node.shapes):
            check_shape(shape, BOOL, "its output")
        results = [
            value and replace(value, element=_element(value, declared.elem_type))
            for value, declared in zip(self._translate(node), node.output_types, strict=False)
        ]
        if results and results[0]:
            self._recogniser.remember(node, results[0])
        return results

    def _translate(self, node: Node) -> Sequence[Value | None]:
        if (
            not node.schema.domain
            and node.opsets[""] < _OLDEST_OPSET
            and node.kind not in ("Identity", "Not")
        ):
            raise UnsupportedError(f"an opset below {_OLDEST_OPSET}")
        if can_fold(node):
            return fold(node)
        if all(shape and 0 in shape for shape in node.shapes):
            empty = zip(node.shapes, node.output_types, strict=True)
            return [Value.constant(self._net, np.zeros(s or 0, numpy_type(t.elem_type))) for s, t in empty]
        if activation := self._recogniser.activation(node):
            return [activation]
        if node.kind in EXPANDED:
            return self._expand(node)
        if node.kind not in HANDLERS:
            raise UnsupportedError("an input that is computed at run time")
        if any(value.codes for value in node.operands):
            results = quantized.on_codes(node, HANDLERS[node.kind])
        else:
            results = HANDLERS[node.kind](node)
        return [results] if isinstance(results, Value) else results

    def _expand(self, node: Node) -> Sequence[Value | None]:
        """An op that ONNX itself defines by simpler ones."""
        schema, outer = node.schema, self._expanding
        if node.gives(3) and node.setting("qk_matmul_output_mode") == 2:  # TFLM's ADD gives no infinity
            raise UnsupportedError("masked scores for an output")
        if schema.has_function:  # type: ignore[attr-defined]
            function = schema.function_body
        else:
            types = [each.SerializeToString() for each in node.input_types]
            body = schema.get_context_dependent_function(node.proto.SerializeToString(), types)  # type: ignore[attr-defined]
            function = onnx.FunctionProto.FromString(body)
        if not function.node:
            raise UnsupportedError("settings for which ONNX gives no definition")
        self._expanding = outer or node.proto
        results = self._call(function, node.proto, node.attributes, node.inputs, node.opsets)
        self._expanding = outer
        return results

    def _call(
        self,
        function: onnx.FunctionProto,
        caller: onnx.NodeProto,
        attributes: Mapping[str, onnx.AttributeProto],
        inputs: Sequence[Value | None],
        opsets: Mapping[str, int],
    ) -> list[Value | None]:
        scope = {
            formal: x for formal, name, x in zip(function.input, caller.input, inputs, strict=False) if name
        }
        nodes = [_bound(node, attributes, set(function.input) - set(scope)) for node in function.node]
        wanted = [formal for formal, name in zip(function.output, caller.output, strict=False) if name]
        results = iter(self._nodes(nodes, wanted, scope, {**opsets, **opsets_of(function)}))
        return [next(results) if name else None for name in caller.output]

    def _branch(self, node: Node, scope: Scope) -> list[Value | None]:
        if not node[0].is_constant:
            raise UnsupportedError("a condition that depends on data")
        branch = node.setting("then_branch" if node[0].data.item() else "else_branch")
        return self.graph(branch, ChainMap({}, scope), node.opsets)

    def _loop(self, node: Node, scope: Scope) -> list[Value | None]:
        def scalar(number: int) -> Value:
            constant = Value.constant(self._net, number)
            return replace(constant, element=_element(constant, 0))

        body, condition = node.setting("body"), node.optional(1) or scalar(True)
        carried, turns = list(node.inputs[2:]), list[list[Value]]()
        most = np.ravel(node.setting("M", math.inf))[0]
        while len(turns) < most:
            if not condition.is_constant:
                raise UnsupportedError("a condition that depends on data")
            if not condition.data.item():
                break
            names = [each.name for each in body.input]
            inputs = dict(zip(names, [scalar(len(turns)), condition, *carried], strict=True))
            found = self.graph(body, ChainMap(inputs, scope), node.opsets)
            if len(results := [each for each in found if each]) < len(found):
                return []
            condition, carried = results[0], list(results[1 : 1 + len(carried)])
            turns.append(results[1 + len(carried) :])
        scans = [replace(stack(each), element=each[0].element) for each in zip(*turns, strict=True)]
        return [*carried, *scans]

    def _refuse(self, proto: onnx.NodeProto, cause: str = "") -> list[Value | None]:
        if self._expanding:
            proto, cause = self._expanding, cause or f"settings that need {proto.op_type}"
        kind = ".".join(filter(None, [str(domain_of(proto)), str(proto.op_type)]))
        self.refusals[f"{kind} with {cause}" if cause else kind][_name(proto)] = None
        return []

    def _stand_ins(self, node: Node) -> list[Value | None]:
        """For a refused node's outputs, so that the nodes after it can be judged too."""
        return [
            replace(
                Value.of(self._net, self._net.tensor(shape, narrowed(numpy_type(declared.elem_type)))),
                element=declared.elem_type,
            )
            if shape and declared.elem_type in _ELEMENTS.values() and not can_fold(node)
            else None
            for shape, declared in zip(node.shapes, node.output_types, strict=True)
        ]


class _Blamed(ModelError):
    """It names its node already."""


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    """ONNX, NumPy and the handlers all check what they are given, each with exceptions of its own."""
    try:
        yield
    except (_Blamed, UnsupportedError):
        raise
    except MidgeError as error:
        raise _Blamed(f"{label}: {error}") from None
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise _Blamed(f"{label} is not valid: {cause}. Check the input shapes, or export again.") from error


def _bound(
    node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto], absent: set[str]
) -> onnx.NodeProto:
    """A node of a function, with the caller's attributes, and without the inputs that the caller left out."""
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    for each in (bound, *(inner for graph in subgraphs([bound]) for inner in graph.node)):
        each.input[:] = ["" if name in absent else name for name in each.input]
        for attribute in [attribute for attribute in each.attribute if attribute.ref_attr_name]:
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                each.attribute.remove(attribute)
    return bound


def _look_up(scope: Scope, name: str) -> Value | None:
    if name not in scope:
        raise ModelError(f"nothing gives the tensor {name!r} before it is used. The file is damaged.")
    return scope[name]


def _element(value: Value, declared: int) -> int:
    if value.tensor.data is not None:
        return int(onnx.helper.np_dtype_to_tensor_dtype(value.tensor.data.dtype))
    return declared or _ELEMENTS[value.dtype]


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), ""))
