"""The ops of ai.onnx.ml that skl2onnx puts around an MLP."""

import numpy as np

from midge.dtypes import BOOL, FLOAT32
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.indexing import gather
from midge.formats.onnx.ops.normalization import unit_length
from midge.formats.onnx.value import Value


def extract_features(node: Node) -> Value:
    x, indices = node[0], node[1].reshape(node[1].size)
    if x.is_constant and x.rank == 1 and not indices.is_constant:
        if x.data.dtype.kind == "O":
            node.net.notes.append(
                f"TFLM has no strings, so a label is given as its place in {x.data.tolist()}."
            )
        if x.data.dtype.kind == "O" or np.array_equal(x.data, np.arange(x.size)):
            return indices.with_rank(2)
    return gather(x, -1, indices).with_rank(2)


def normalizer(node: Node) -> Value:
    if node.setting("norm") == "MAX":
        raise UnsupportedError("the norm MAX")
    return unit_length(node[0].cast(FLOAT32), -1, {"L1": 1, "L2": 2}[node.setting("norm")])


def zip_map(node: Node) -> Value:
    node.net.notes.append(f"{node.proto.output[0]!r} is an array with a column for each class, not a map.")
    return node[0]


OPS: dict[str, Handler] = {
    "ArrayFeatureExtractor": extract_features,
    "Binarizer": lambda node: (
        node[0].apply("GREATER", node.setting("threshold"), dtype=BOOL).cast(node[0].dtype)
    ),
    "Normalizer": normalizer,
    "Scaler": lambda node: (node[0].cast(FLOAT32) - node.setting("offset", 0)) * node.setting("scale", 1),
    "ZipMap": zip_map,
}
