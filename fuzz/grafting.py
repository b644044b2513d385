"""Grows a random, sound model from the ops of the tests' cases, with other shapes, scales and options.

So an op is fuzzed as soon as it has a case.
"""

import contextlib
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np

from fuzz import mutations, requantizing, seeds
from midge import GraphBuilder, ModelError, Quantization
from midge.formats.tflite import read_bytes, write_bytes
from midge.graph import Graph, Subgraph
from midge.lower import prepare
from tests.support import layers, networks
from tests.support.networks import pick
from tests.support.op_by_op import fed as _fed

_EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 65]
_MOST_ELEMENTS = 5000
_TRIES = 8


@cache
def stock():
    """The ops that stand alone, by kind, and whole models for those that cannot."""
    ops, models = defaultdict(list), []
    for case, model in seeds.cases():
        graph = read_bytes(model)
        main = graph.subgraphs[0]
        if len(graph.subgraphs) > 1 or any(
            tensor.dtype.name in ("resource", "complex64") for tensor in main.tensors
        ):
            models += [(model, case.runs(model))]
        else:
            for op in main.ops:
                ops[op.kind].append(op)
    return ops, models


def random_model(rng, varies_parameters=False):
    """And two sets of inputs. Most have only what TFLM is expected to get right."""
    (ops, models), start, given = stock(), rng.random(), [[], []]
    if start < 0.06:
        model, runs = pick(rng, models)
        graph, given = read_bytes(model), [pick(rng, runs) for _ in given]
    else:
        graph = _layers(rng) if start < 0.3 else Graph([Subgraph()])
    main, suits_tflm = graph.subgraphs[0], rng.random() < 0.8
    growth = _Growth(rng, main, suits_tflm, varies_parameters)
    wanted = len(main.ops) + rng.integers(1, 3 if main.ops else 5)
    while len(main.ops) < wanted:
        growth.graft(ops[pick(rng, sorted(ops))])
    runs = [[*first, *(seeds.values_for(rng, each) for each in main.inputs[len(first) :])] for first in given]
    return write_bytes(graph), runs


def _layers(rng):
    b, dtype = GraphBuilder(), pick(rng, ["int8", "int8", "int8", "int8", "int16", "float32"])
    shape = [pick(rng, each) for each in ([1, 1, 2], [1, 2, 3, 7, 12], [1, 2, 5, 8, 13], networks.CHANNELS)]
    return read_bytes(b.build(networks.random_layer(b, rng, layers.feed(b, rng, shape, dtype))))


class _Growth:
    def __init__(self, rng, main, suits_tflm, varies_parameters):
        self._rng, self._main, self._suits_tflm = rng, main, suits_tflm
        self._varies_parameters = varies_parameters
        self._pool = [tensor for tensor in main.outputs if tensor.data is None]

    def graft(self, originals):
        """Adds a variant of one of these ops, if it finds one that is sound."""
        rng, types = self._rng, {tensor.dtype for tensor in self._pool}
        fitting = [op for op in originals if any(tensor.dtype in types for tensor in _fed(op)[:1])]
        for attempt in range(_TRIES):
            chains = fitting and attempt < _TRIES // 2
            op = self._variant(
                pick(rng, fitting if chains else originals), chains, 1 - attempt / (_TRIES - 1)
            )
            for _ in range(pick(rng, [0, 1, 1, 1, 2, 3]) if self._varies_parameters else 0):
                op = requantizing.varied(rng, op, self._main.tensors.__contains__)
            if self._is_sound(op):
                return self._add(op)
        return None

    def _variant(self, original, chains, boldness):
        rng, fed = self._rng, _fed(original)
        tensors = dict.fromkeys([*filter(None, original.inputs), *original.outputs])
        extents = {n: pick(rng, _EXTENTS) for t in tensors for n in t.shape if rng.random() < boldness / 2}
        scales = {
            t.quantization: _redrawn(rng, t) for t in [*fed, *original.outputs] if rng.random() < boldness
        }
        shapes, copies = {}, {}
        if chains:
            source = copies[fed[0]] = pick(rng, [each for each in self._pool if each.dtype is fed[0].dtype])
            extents |= dict(zip(reversed(fed[0].shape), reversed(source.shape), strict=False))
            shapes[fed[0].shape], scales[fed[0].quantization] = source.shape, source.quantization
        for tensor in (each for each in tensors if each not in copies):
            shape = shapes.get(tensor.shape, tuple(extents.get(n, n) for n in tensor.shape))
            if tensor.data is not None:
                is_setting = tensor.dtype.bits >= 32 and not (tensor.dtype.is_float or tensor.quantization)
                copies[tensor] = _resized(rng, tensor, tensor.shape if is_setting else shape)
                continue
            quantization = tensor.quantization and scales.get(tensor.quantization, tensor.quantization)
            copies[tensor] = replace(tensor, shape=shape, quantization=quantization, shape_signature=None)
            if tensor in fed[1:]:
                copies[tensor] = self._operand(copies[tensor], boldness)
        inputs, outputs = (
            [copies.get(each) for each in side] for side in (original.inputs, original.outputs)
        )
        op = replace(original, inputs=inputs, outputs=outputs, options=dict(original.options))
        if op.options and rng.random() < boldness / 3:
            mutations.change_option(rng, op, lambda rng: int(rng.integers(-("axis" in op.options), 5)))
        return op

    def _operand(self, tensor, boldness):
        """A later one may be an earlier result, be broadcast, or be constant."""
        rng, way = self._rng, self._rng.random() / max(boldness, 1e-9)
        alike = [each for each in self._pool if (each.dtype, each.shape) == (tensor.dtype, tensor.shape)]
        if alike and way < 0.5:
            return pick(rng, alike)
        if 0.5 < way < 0.8:
            tensor.shape = tuple(pick(rng, [n, 1]) for n in tensor.shape[rng.integers(2) :])
        if 0.7 < way < 0.9 and 0 < tensor.size <= _MOST_ELEMENTS:
            tensor.data = seeds.values_for(rng, tensor)
        return tensor

    def _is_sound(self, op):
        """Also gives its outputs their shapes."""
        alone = Subgraph("", [], [op], _fed(op), list(op.outputs))
        with contextlib.suppress(ModelError):
            if all(tensor.size <= _MOST_ELEMENTS for tensor in alone.inputs):
                findings = prepare(Graph([alone], is_resized=True)).findings
                is_small = all(tensor.size <= _MOST_ELEMENTS for tensor in op.outputs)
                has_finding = any(finding.origin and not finding.build for finding in findings)
                return is_small and not (self._suits_tflm and has_finding)
        return False

    def _add(self, op):
        main, fed = self._main, _fed(op)
        main.inputs += [tensor for tensor in fed if tensor not in main.tensors]
        for tensor in dict.fromkeys([*filter(None, op.inputs), *op.outputs]):
            if tensor not in main.tensors:
                tensor.index, tensor.name = len(main.tensors), f"t{len(main.tensors)}"
                main.tensors.append(tensor)
        # An integer that is no output lets its memory be reused. A float that is merely close must be seen.
        hidden = [tensor for tensor in fed if tensor.dtype.numpy.kind in "iu" and self._rng.random() < 0.5]
        main.outputs = [tensor for tensor in main.outputs if tensor not in hidden] + list(op.outputs)
        main.ops.append(op)
        self._pool += op.outputs


def _redrawn(rng, tensor):
    old = tensor.quantization
    if not old or old.per_channel or tensor.dtype.bits > 16:
        return old
    return layers.quantization(rng, tensor.dtype, old.scales[0] * 2.0 ** rng.integers(-2, 3))


def _resized(rng, tensor, shape):
    data, quantization = tensor.data, tensor.quantization
    if shape != tensor.shape and data.size and np.prod(shape) <= 10 * _MOST_ELEMENTS:
        data = rng.choice(data.ravel(), shape)
        if quantization and quantization.per_channel and quantization.axis < len(shape):
            count, axis = shape[quantization.axis], quantization.axis
            scales, zero_points = (
                np.resize(each, count or 1) for each in (quantization.scales, quantization.zero_points)
            )
            quantization = Quantization(scales, zero_points, axis)
    return replace(tensor, shape=data.shape, data=data, quantization=quantization, shape_signature=None)
