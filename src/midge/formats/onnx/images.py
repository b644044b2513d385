"""Finds which inputs and outputs are images with their channels first."""

import onnx

from midge.formats.onnx.node import kinds

# Global pools are no sign: tf2onnx uses them for any mean over the last axes.
_ON_IMAGES = kinds("AveragePool Conv ConvTranspose DepthToSpace LRN MaxPool SpaceToDepth")
# The axes of their first output mean what those of their first input do.
_KEEP_AXES = _ON_IMAGES | kinds("""
    Abs BatchNormalization Cast CastLike Celu Clip DequantizeLinear Dropout Elu Erf Exp Expand Gelu
    GlobalAveragePool GlobalMaxPool GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization
    LeakyRelu Log LogSoftmax LpNormalization Mish Neg PRelu Pad Pow QuantizeLinear Reciprocal Relu Resize
    Selu Sigmoid Slice Softmax Softplus Softsign Split Sqrt Swish Tanh Tile Upsample
""")
_JOIN = kinds("Add Concat Div Max Mean Min Mul Sub Sum Where")


def image_names(graph: onnx.GraphProto) -> tuple[set[str], set[str]]:
    """The tensors that feed a convolution or a pool with their axes unchanged, and those that one feeds.

    A model from TensorFlow transposes on the way, so its inputs and outputs are in neither.
    """
    links = [
        (node, node.input if node.op_type in _JOIN else node.input[:1])
        for node in graph.node
        if node.op_type in _KEEP_AXES or node.op_type in _JOIN
    ]
    feeding, fed = set[str](), set[str]()
    for node, sources in reversed(links):
        if node.op_type in _ON_IMAGES or feeding.intersection(node.output):
            feeding.update(sources)
    for node, sources in links:
        if node.op_type in _ON_IMAGES or fed.intersection(sources):
            fed.update(node.output)
    return feeding, fed
