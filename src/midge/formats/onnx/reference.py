"""Runs the ONNX source itself, with `onnx.reference`, for a conversion to be compared with.

A few of that package's ops are replaced here, by code that shares nothing with the conversion. They are wrong
for pools with `ceil_mode`, grouped transposed convolutions, batch norm before opset 14 and a loop's outputs.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_dequantize_linear, op_loop, op_quantize_linear

from midge.dtypes import Array
from midge.errors import InputError, UnsupportedError
from midge.formats.onnx.fusion import CHANNEL_AXES
from midge.formats.onnx.network import operands_of
from midge.formats.onnx.node import numpy_type
from midge.formats.onnx.reader import Reading
from midge.graph import Op

_TERMS_A_SECOND, _TERMS_AN_ELEMENT = 1e9, 50  # roughly, on one slow core


def run_source(reading: Reading, inputs: Mapping[str, Array], seconds: float = 30) -> dict[str, Array]:
    """Inputs and outputs have the names and layouts of the graph's. Outputs keep ONNX's types.

    Raises UnsupportedError, with the cause, if it cannot be run or would take much more than `seconds`.
    """
    model, source, main = reading.source, reading.graph.source, reading.graph.subgraphs[0]
    if (estimate := sum(map(_terms, main.ops)) / _TERMS_A_SECOND) > seconds:
        raise UnsupportedError(f"{source}: onnx.reference would take about {estimate:,.0f} s to run it.")
    types, feeds = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}, {}
    for tensor in main.inputs:
        if tensor.name not in inputs or np.shape(inputs[tensor.name]) != tensor.shape:
            raise InputError(f"{source}: input {tensor.name!r} needs an array of shape {list(tensor.shape)}.")
        values = np.asarray(inputs[tensor.name], numpy_type(types[tensor.name]))
        is_moved = tensor.name in reading.channels_last_inputs
        feeds[tensor.name] = np.moveaxis(values, -1, 1) if is_moved else values
    try:
        with np.errstate(all="ignore"):
            results: Any = ReferenceEvaluator(model, new_ops=_REPLACEMENTS).run(None, feeds)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UnsupportedError(f"{source}: onnx.reference cannot run it: {cause}") from error
    return {
        each.name: np.moveaxis(result, 1, -1)
        if each.name in reading.channels_last_outputs
        else np.asarray(result)
        for each, result in zip(model.graph.output, results, strict=True)
    }


def _terms(op: Op) -> int:
    inputs, depth = operands_of(op), op.options.get("filter_height", 0) * op.options.get("filter_width", 0)
    if op.kind in CHANNEL_AXES:
        depth = inputs[1].size // op.outputs[0].shape[-1]
    elif op.kind == "BATCH_MATMUL":
        depth = inputs[0].shape[-1]
    return sum(tensor.size for tensor in op.outputs) * (_TERMS_AN_ELEMENT + int(depth))


def _geometry(rank: int, strides: Any, dilations: Any, pads: Any) -> tuple[Array, Array, Array, Array]:
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank))
    return np.array(strides or [1] * rank), np.array(dilations or [1] * rank), before, after


def _taps(sizes: Any, counts: Any, strides: Array, dilations: Array) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each tap of a window, and the index of what it meets in all the windows."""
    for tap in np.ndindex(*sizes):
        starts = dilations * tap
        yield tap, (..., *map(slice, starts, starts + counts * strides, strides))


class _Pool(OpRun):
    def _run(self, x: Array, kernel_shape: Any = None, auto_pad: str = "", **given: Any) -> tuple[Array]:
        extents = np.array(x.shape[2:])
        strides, dilations, before, after = _geometry(len(extents), *map(given.get, _WINDOW))
        spans = (np.array(kernel_shape) - 1) * dilations + 1
        if auto_pad.startswith("SAME"):
            total = ((extents - 1) // strides * strides + spans - extents).clip(min=0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        counts = (extents + before + after - spans + (strides - 1) * given["ceil_mode"]) // strides + 1
        counts -= ((counts - 1) * strides >= extents + before) * given["ceil_mode"]
        inner = list(zip(before, after, strict=True))

        def pooled(combine: np.ufunc, values: Array, fill: float, beyond: float) -> Array:
            wide = np.pad(values.astype(float), [(0, 0), (0, 0), *inner], constant_values=fill)
            wide = np.pad(wide, [(0, 0), (0, 0), *((0, n) for n in strides)], constant_values=beyond)
            result = np.full((*values.shape[:2], *counts), beyond, float)
            for _, index in _taps(kernel_shape, counts, strides, dilations):
                combine(result, wide[index], out=result)
            return result

        if self.onnx_node.op_type == "MaxPool":
            return (pooled(np.maximum, x, -math.inf, -math.inf).astype(x.dtype),)
        divisors = pooled(np.add, np.ones_like(x[:1, :1]), given.get("count_include_pad", 0), 0)
        return ((pooled(np.add, x, 0, 0) / divisors).astype(x.dtype),)


class _ConvTranspose(OpRun):
    def _run(self, x: Array, weights: Array, bias: Array | None = None, **given: Any) -> tuple[Array]:
        extents, groups, automatic = np.array(x.shape[2:]), given["group"], given["auto_pad"]
        strides, dilations, before, after = _geometry(len(extents), *map(given.get, _WINDOW))
        whole = (extents - 1) * strides + (np.array(weights.shape[2:]) - 1) * dilations + 1
        whole += given["output_padding"] or 0
        sizes = whole - before - after
        if given["output_shape"] or automatic.startswith("SAME"):
            sizes = np.array(given["output_shape"] or extents * strides)[-len(extents) :]
            before = (whole - sizes + (automatic != "SAME_UPPER")).clip(min=0) // 2
        result = np.zeros((len(x), groups * weights.shape[1], *np.maximum(whole, before + sizes)), x.dtype)
        images = x.reshape(len(x), groups, x.shape[1] // groups, -1)
        for tap, index in _taps(weights.shape[2:], extents, strides, dilations):
            filters = weights[..., *tap].reshape(groups, -1, weights.shape[1]).swapaxes(1, 2)
            result[index] += (filters @ images).reshape(len(x), -1, *extents)
        result = result[(slice(None), slice(None), *map(slice, before, before + sizes))]
        return (result if bias is None else result + bias.reshape(-1, *[1] * len(extents)),)


class _BatchNormalization(OpRun):
    def _run(self, x: Array, *statistics: Array, epsilon: float = 0, **_: Any) -> tuple[Array]:
        scale, bias, mean, variance = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in statistics)
        return (((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype),)


class _Loop(op_loop.Loop):
    body: Any

    def _run(self, *operands: Any, context: Any = None, **_: Any) -> tuple[Array, ...]:
        most, goes_on, *carried = operands
        goes_on, turns = np.array(True) if goes_on is None else goes_on, list[list[Array]]()
        while goes_on and (most is None or len(turns) < most):
            inputs = dict(zip(self.body.input_names, (np.array(len(turns)), goes_on, *carried), strict=True))
            goes_on, *results = self.body.run(None, context | inputs)
            carried = results[: len(carried)]
            turns.append(results[len(carried) :])
        return (*carried, *map(np.stack, zip(*turns, strict=True)))


class _ZipMap(OpRun):
    op_domain = "ai.onnx.ml"

    def _run(self, x: Array, **_: Any) -> tuple[Array]:
        return (x,)


_WINDOW = ("strides", "dilations", "pads")
# The evaluator goes by a class's name. Its own DequantizeLinear starts at opset 19.
_REPLACEMENTS: list[type[OpRun]] = [
    type(name, (base,), {})
    for name, base in {
        "AveragePool": _Pool,
        "BatchNormalization": _BatchNormalization,
        "Loop": _Loop,
        "ConvTranspose": _ConvTranspose,
        "DequantizeLinear": op_dequantize_linear.DequantizeLinear_25,
        "MaxPool": _Pool,
        "QuantizeLinear": op_quantize_linear.QuantizeLinear_25,
        "ZipMap": _ZipMap,
    }.items()
]
