"""How each ONNX op becomes TFLite's."""

from midge.formats.onnx.node import Handler, kinds
from midge.formats.onnx.ops import (
    convolution,
    dense,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduce,
    resize,
    sklearn,
)

_FAMILIES = (
    *(convolution, dense, elementwise, indexing, movement, normalization),
    *(pooling, quantized, recurrent, reduce, resize, sklearn),
)
HANDLERS: dict[str, Handler] = {kind: handler for family in _FAMILIES for kind, handler in family.OPS.items()}

# ONNX defines these by other ops, and its definitions are used as they are.
EXPANDED = kinds("""
    Attention CenterCropPad GeGLU RotaryEmbedding Shrink Softsign SwiGLU Swish ThresholdedRelu
""")
