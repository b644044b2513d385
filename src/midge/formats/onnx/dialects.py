"""Rewrites some nodes as plainer ones, which the translator and `onnx.reference` both know.

Each QLinear op, ONNX Runtime's own too, becomes a float op between DequantizeLinear and QuantizeLinear.
"""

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


def standardise(model: onnx.ModelProto) -> None:
    nodes = [plain for node in model.graph.node for plain in _plain(node)]
    if len(nodes) != len(model.graph.node):
        copies = onnx.GraphProto(node=nodes)
        model.graph.ClearField("node")
        model.graph.node.extend(copies.node)


def _plain(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    if node.domain not in ("", _RUNTIME_DOMAIN):
        return [node]
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        node.domain = ""
    if node.op_type == "Erfc":  # ONNX has no such op, but tf2onnx writes it for Keras's GELU
        one, erf = (f"{node.output[0]}/{part}" for part in ("one", "erf"))
        return [
            make_node("Constant", [], [one], node.name, value_float=1.0),
            make_node("Erf", node.input, [erf], node.name),
            make_node("Sub", [one, erf], node.output, node.name),
        ]
    is_nhwc = any(each.name == "channels_last" and each.i for each in node.attribute)
    return _expanded(node) if node.op_type in QLINEAR and not is_nhwc else [node]


def _expanded(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    kind, inputs = node.op_type.removeprefix("QLinear").removeprefix("Q"), [*node.input, *[""] * 9]
    nodes: list[onnx.NodeProto] = []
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
