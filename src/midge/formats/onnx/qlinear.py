"""Writes each QLinear op, ONNX Runtime's own too, as a float op between DequantizeLinear and QuantizeLinear."""

from collections.abc import Sequence

import onnx
from onnx.helper import make_node

# Where each operand's integers, scale and zero point start among the inputs, and where the output's scale is.
_OPERANDS = {
    "QLinearAdd": ((0, 3), 6),
    "QLinearAveragePool": ((0,), 3),
    "QLinearConv": ((0, 3), 6),
    "QLinearGlobalAveragePool": ((0,), 3),
    "QLinearLeakyRelu": ((0,), 3),
    "QLinearMatMul": ((0, 3), 6),
    "QLinearMul": ((0, 3), 6),
    "QLinearSigmoid": ((0,), 3),
    "QLinearSoftmax": ((0,), 3),
    "QGemm": ((0, 3), 7),
}
_BIASES = {"QLinearConv": 8, "QGemm": 6}
_RUNTIME_DOMAIN = "com.microsoft"
QLINEAR = (*_OPERANDS, "QLinearConcat")


def expand_qlinear(model: onnx.ModelProto) -> None:
    nodes, changed = [], False
    for node in model.graph.node:
        if node.domain == _RUNTIME_DOMAIN and node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            node.domain = ""
        is_nhwc = any(each.name == "channels_last" and each.i for each in node.attribute)
        is_qlinear = node.op_type in QLINEAR and node.domain in ("", _RUNTIME_DOMAIN) and not is_nhwc
        nodes += _expanded(node) if is_qlinear else [node]
        changed |= is_qlinear
    if changed:
        copies = onnx.GraphProto(node=nodes)
        model.graph.ClearField("node")
        model.graph.node.extend(copies.node)


def _expanded(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    kind, inputs, nodes = node.op_type.removeprefix("QLinear").removeprefix("Q"), [*node.input, *[""] * 9], []
    starts, output = _OPERANDS.get(node.op_type, (range(2, len(node.input), 3), 0))
    attributes = {each.name: each for each in node.attribute if each.name not in ("channels_last", "opset")}

    def add(op_type: str, operands: Sequence[str], **settings: int) -> str:
        result = f"{node.output[0]}/{op_type}{len(nodes)}"
        nodes.append(make_node(op_type, operands, [result], node.name, None, None, None, **settings))
        return result

    is_transposed = "transB" in attributes and attributes["transB"].i
    channel_axis = 0 if kind == "Conv" or is_transposed else -1
    reals = [add("DequantizeLinear", inputs[start : start + 3], axis=channel_axis) for start in starts]
    if node.op_type in _BIASES and (bias := inputs[_BIASES[node.op_type]]):
        reals.append(add("DequantizeLinear", [bias, add("Mul", [inputs[1], inputs[4]])], axis=-1))
        if "alpha" in attributes:  # QGemm adds its bias before it multiplies
            attributes["beta"] = onnx.helper.make_attribute("beta", attributes["alpha"].f)
    real = add(kind, reals)
    nodes[-1].attribute.extend(attributes.values())
    if inputs[output]:  # QGemm may give floats
        add("QuantizeLinear", [real, *inputs[output : output + 2]])
    nodes[-1].output[0] = node.output[0]
    return nodes
