"""Tensors whose scales alone show that they have lost their values, in any runtime."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from midge.graph import Graph, Op, Subgraph, Tensor
from midge.lower.scales import passed_on
from midge.ops.common.findings import WIDEN_THE_OUTPUT, is_quantized
from midge.steps import Origin

_Range: TypeAlias = tuple[float, float]

_BOUNDED = {"LOGISTIC": (0.0, 1.0), "SOFTMAX": (0.0, 1.0), "TANH": (-1.0, 1.0)}
_UNKNOWN = (-math.inf, math.inf)
_FEWEST_STEPS = 3  # a whole range that spans no more than these is lost
_NOISE = 2e-4  # converters give a tensor that held only zeros a range within this
_ABSURD_SCALE = 1e12  # no data is this large: only a constant that stands for infinity
_KEEP_APART = "Keep it apart from the larger values that set that scale, or bring them to one range first."
_REPLACE_THE_CONSTANT = (
    "Replace that constant with one just outside the range of the data, and quantize again."
)


def ruins(graph: Graph) -> Iterator[str]:
    for number, subgraph in enumerate(graph.subgraphs):
        ranges: dict[Tensor, _Range] = {}
        for index, op in enumerate(subgraph.ops):
            origin = Origin(number, index, op.kind)
            sources = list(filter(None, op.inputs[:1])) if op.kind.endswith("QUANTIZE") else passed_on(op)
            parts = [ranges.get(tensor) or _span(tensor) for tensor in sources]
            for output in op.outputs:
                ranges[output] = _result(op, parts, output)
            if not op.outputs or not is_quantized(op.outputs[0]):
                continue
            if op.kind in ("ADD", "SUB"):
                sources = list(filter(None, op.inputs))
            if _scale(op.outputs[0]) > _ABSURD_SCALE and (constant := _absurd_constant(op)):
                cause = f"has an output scale of {_scale(op.outputs[0]):.2g}, which {constant} has set."
                yield f"{origin} {cause} Every other value becomes 0. {_REPLACE_THE_CONSTANT}"
            elif op.kind in ("ADD", "SUB", "CONCATENATION", "PACK", "QUANTIZE"):
                yield from _lost(origin, op, {each: ranges.get(each) or _span(each) for each in sources})


def _lost(origin: Origin, op: Op, sources: dict[Tensor, _Range]) -> Iterator[str]:
    step = _scale(op.outputs[0])
    for tensor, (low, high) in sources.items():
        was_whole = not is_quantized(tensor) or high - low > 4 * _FEWEST_STEPS * _scale(tensor)
        held_something = tensor.data is None and max(-low, high) > _NOISE
        if held_something and was_whole and 0 < high - low <= _FEWEST_STEPS * step:
            *others, last = (f"{n * step:.3g}" for n in range(round(low / step), round(high / step) + 1))
            values = " or ".join(filter(None, (", ".join(others), last)))
            cause = (
                f"gives a scale of {step:.3g} to the values of {tensor}, which lie between {low:.3g} and "
                f"{high:.3g}. They can then only be {values}."
            )
            yield f"{origin} {cause} {_KEEP_APART}"


def _result(op: Op, parts: list[_Range], output: Tensor) -> _Range:
    low, high = _BOUNDED.get(op.kind, _UNKNOWN)
    if parts and not op.kind.startswith("PAD"):
        low, high = min(part[0] for part in parts), max(part[1] for part in parts)
    least, most = _span(output)
    return max(low, least), min(high, most)


def _span(tensor: Tensor) -> _Range:
    if not tensor.quantization or not is_quantized(tensor) or tensor.quantization.per_channel:
        return _UNKNOWN
    zero_point, scale = tensor.quantization.zero_points[0], _scale(tensor)
    return (tensor.dtype.min - zero_point) * scale, (tensor.dtype.max - zero_point) * scale


def _scale(tensor: Tensor) -> float:
    """A tensor's largest scale, or 0 if it has none."""
    scale = max(map(abs, tensor.quantization.scales)) if tensor.quantization and is_quantized(tensor) else 0
    return scale if math.isfinite(scale) else 0


def _absurd_constant(op: Op) -> str | None:
    for tensor in filter(None, op.inputs):
        if tensor.data is not None and tensor.size and tensor.quantization and _scale(tensor) > _ABSURD_SCALE:
            values = (tensor.data.ravel().astype(float) - tensor.quantization.zero_points[0]) * _scale(tensor)
            return f"the constant {values[np.abs(values).argmax()]:.2g} in {tensor}"
    return None


def blame_scales(subgraph: Subgraph, op: Op) -> str:
    """Why an op's scales call for too large a factor, and what to do."""
    largest = max(filter(None, op.inputs), key=lambda tensor: _scale(tensor) * (tensor.dtype.bits <= 16))
    scales = f"Its input, {largest}, has a scale of {_scale(largest):.2g}"
    if _scale(largest) > _ABSURD_SCALE:
        upstream = set(op.inputs)
        for index in reversed(range(subgraph.ops.index(op) + 1)):
            if (earlier := subgraph.ops[index]) is op or upstream.intersection(earlier.outputs):
                if constant := _absurd_constant(earlier):
                    return (
                        f"{scales}, set by {constant} of op {index} ({earlier.kind}). {_REPLACE_THE_CONSTANT}"
                    )
                upstream.update(earlier.inputs)
        return f"{scales}. Clip the values that lead to it, and quantize again."
    return f"{scales}, and its output one of {min(map(_scale, op.outputs)):.2g}. {WIDEN_THE_OUTPUT}"
