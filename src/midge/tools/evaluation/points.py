"""Scores as whole points, by which the desktop and the device both decide. A small model works them out."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from midge.api import TensorInfo, load
from midge.builder import GraphBuilder
from midge.dtypes import FLOAT32, Array
from midge.graph import Quantization, Tensor
from midge.tools.evaluation.head import Head

ONE = 2**16  # the points of a score of 1


def is_plain(info: TensorInfo) -> bool:
    """Whether a tensor is float32, or has 8 or 16 bits and one scale."""
    if info.quantization is None:
        return info._type is FLOAT32
    return info._type.name in ("int8", "uint8", "int16") and not info.quantization.per_channel


def real(b: GraphBuilder, x: Tensor) -> Tensor:
    return x if x.dtype.is_float else b.op("DEQUANTIZE", [x], dtype="float32")


def rounded(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.op("CAST", [b.op("ROUND", [x])], dtype="int32")


def top_k(b: GraphBuilder, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest of a row, and their places. The first of equals wins."""
    results = b.tensor((count,), x.dtype.name, x.quantization), b.tensor((count,), "int32")
    b.add_op("TOPK_V2", [x, count], results)
    return results


def points_model(output: TensorInfo, are_logits: bool, top: int = 0) -> bytes:
    """From a plain output to each class's points and, with `top`, the numbers of so many best classes."""
    b = GraphBuilder()
    x = ranked = b.input((math.prod(output.shape),), output.dtype, output.quantization)
    if are_logits:
        x = b.op("LOGISTIC", [real(b, x)]) if x.size == 1 else b.op("SOFTMAX", [real(b, x)], beta=1.0)
    if x.dtype.is_float:
        points = rounded(b, b.op("MUL", [x, float(ONE)]))
    else:
        points = b.op("QUANTIZE", [x], dtype="int32", quantization=Quantization(1 / ONE))
        points = b.op("CAST", [points], dtype="int32")
    if x.size == 1:
        points = ranked = b.op("CONCATENATION", [b.op("SUB", [[ONE], points]), points], axis=0)
    return b.build([points, top_k(b, ranked, top)[1]] if top else points)


def points_of(head: Head) -> Callable[[Array], Array]:
    """A function from rows of the output's real values to rows of points."""
    output = head.output if is_plain(head.output) else replace(head.output, quantization=None, _type=FLOAT32)
    model = load(points_model(output, head.are_logits))
    return lambda reals: np.asarray(model.run_batch(output.quantize(reals), threads=1))
