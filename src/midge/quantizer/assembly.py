"""Builds the integer network from a calibrated float one, for one choice of formats.

Each op runs in the type that its tensors ask for if TFLM has a sound kernel for that, and otherwise in the
nearest type that has. The ops' own findings say which. QUANTIZE ops go wherever two neighbours differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from midge.dtypes import FLOAT32, INT4, INT8, INT16, INT32, INT64, RESOURCE, DType
from midge.errors import ModelError
from midge.graph import Op, Quantization, Tensor
from midge.grid import Grid, Span
from midge.lower import prepare
from midge.quantizer.calibration import Calibration
from midge.quantizer.expansions import EXPANSIONS
from midge.quantizer.layers import Layer
from midge.quantizer.network import (
    ACTIVATION,
    Network,
    activations_of,
    constant,
    copied_inputs,
    is_activation,
    shape_of,
    values_of,
    with_inputs,
)
from midge.quantizer.partition import Group
from midge.quantizer.ranges import grid_for
from midge.quantizer.recurrent import RECURRENT
from midge.rewrite import repair

# The ops whose integer kernels take no notice of the output's scale.
_FIXED_GRIDS = {
    "LOGISTIC": {INT8: Grid(INT8, 2**-8, -128), INT16: Grid(INT16, 2**-15, 0)},
    "SOFTMAX": {INT8: Grid(INT8, 2**-8, -128), INT16: Grid(INT16, 2**-15, 0)},
    "TANH": {INT8: Grid(INT8, 2**-7, 0), INT16: Grid(INT16, 2**-15, 0)},
    "L2_NORMALIZATION": {INT8: Grid(INT8, 2**-7, 0)},
    "LOG_SOFTMAX": {INT8: Grid(INT8, 2**-4, 127)},
}
# These work on the stored integers, whatever those stand for.
_IGNORING_SCALES = {"CAST", "FLOOR_DIV", "FLOOR_MOD", "ONE_HOT", "ZEROS_LIKE"}
# TFLM has these kernels, so they have no finding.
_NOT_IN_LITERT = {INT8: set[str](), INT16: {"SQUARED_DIFFERENCE"}}
_FALLBACKS = {INT8: (INT8, INT16), INT16: (INT16, INT8)}


@dataclass(frozen=True)
class Formats:
    ports: DType = INT8  # of the inputs and outputs
    wide: frozenset[Group] = frozenset()  # the activations in 16 bits
    packed: frozenset[Tensor] = frozenset()  # the weights in 4 bits

    def weight_type(self, weights: Tensor) -> DType:
        return INT4 if weights in self.packed else INT8


class Assembly:
    def __init__(self, calibration: Calibration, formats: Formats) -> None:
        self._calibration, self._formats, self._floats = calibration, formats, calibration.network
        self._ops: list[Op] = []
        self._spans: dict[Tensor, Span] = {}  # of the tensors inside expansions
        self._weights: dict[tuple[Tensor, DType], Tensor] = {}
        # Each activation on the grid that it was written on, and then on others. None stands for float.
        self._forms: dict[Tensor, dict[Grid | None, Tensor]] = {}
        self.types: dict[Op, DType] = {}  # that each op of the float network runs in
        self.operands: dict[Op, Sequence[Any]] = {}  # the tensors that each reads in the integer network

        inputs = [
            self._written(x, self._port_grid(x)) if is_activation(x) else x for x in self._floats.inputs
        ]
        for op in self._floats.ops:
            self.types[op] = self._add(op, self._wanted_type(op))
        outputs = [self._output(tensor) for tensor in self._floats.outputs]
        variables = {
            self._floats.variable_of(op): op.outputs[0] for op in self.types if op.kind == "READ_VARIABLE"
        }
        first_values = {
            name: _rounded(value, self.own_grid(variables[name])) if value.dtype is FLOAT32 else value
            for name, value in self._floats.first_values.items()
            if name in variables
        }
        self.network = replace(
            self._floats, ops=self._ops, inputs=inputs, outputs=outputs, first_values=first_values
        )

    def _wanted_type(self, op: Op) -> DType:
        groups = (
            self._calibration.ranges.groups[tensor] for tensor in activations_of([*op.inputs, *op.outputs])
        )
        return INT8 if self._formats.wide.isdisjoint(groups) else INT16

    def _add(self, op: Op, wanted: DType) -> DType:
        """Appends the op in the best type that it can have, and returns that."""
        if not any(tensor and tensor.dtype is FLOAT32 for tensor in (*op.inputs, *op.outputs)):
            self._ops.append(op)
            return wanted
        for dtype in () if op.kind in _IGNORING_SCALES else _FALLBACKS[wanted]:
            if (integer := self._in_integers(op, dtype)) and self._is_sound(integer):
                self._append(op, integer)
                return dtype
            if dtype is INT16 and op.kind in EXPANSIONS:
                expansion = EXPANSIONS[op.kind](op, self._calibrated(op.outputs[0], dtype).span)
                self._spans |= expansion.spans
                return [self._add(part, dtype) for part in expansion.ops][-1]
        self._append(op, op)
        return FLOAT32

    def _in_integers(self, op: Op, dtype: DType) -> Op | None:
        """The op with integer tensors, which are not yet joined to those of the network."""
        results = activations_of(op.outputs)
        fixed, copied = _FIXED_GRIDS.get(op.kind), copied_inputs(op)
        if (fixed and dtype not in fixed) or op.kind in _NOT_IN_LITERT[dtype]:
            return None
        grids = {x: self._grid(x, dtype) for x in activations_of(op.inputs)}
        grids |= {y: fixed[dtype] if fixed else self._calibrated(y, dtype) for y in results}
        if len(copied) == 1 and is_activation(copied[0]):
            grids |= dict.fromkeys(results, grids[copied[0]])
        elif copied:
            grids |= dict.fromkeys(copied, grids[results[0]])
        if op.kind == "ASSIGN_VARIABLE":
            grids[op.input(1)] = self._variable_grid(op, dtype)
        if op.kind in RECURRENT:
            if dtype is not INT8:
                return None
            op = RECURRENT[op.kind](op, grids[op.input(0)], grids[results[0]], self._calibration.extents)
        elif layer := Layer.of(op):
            op = self._with_integer_weights(layer, grids[layer.input])
        elif op.kind in ("ADD", "SUB"):
            op = replace(op, options={**op.options, "pot_scale_int16": False})

        def integer(tensor: Tensor) -> Tensor:
            if tensor.dtype is not FLOAT32:
                return tensor
            if tensor.data is None:
                return _on(tensor, grids[tensor])
            return _rounded(tensor, grids.get(tensor) or self._constant_grid(op, tensor, dtype))

        return replace(
            op, inputs=[x and integer(x) for x in op.inputs], outputs=list(map(integer, op.outputs))
        )

    def _with_integer_weights(self, layer: Layer, given: Grid) -> Op:
        dtype = self._formats.weight_type(layer.weights)
        rounded = self._calibration.rounded(layer.weights, dtype)
        if (layer.weights, dtype) not in self._weights:
            scales = Quantization(rounded.scales, 0, layer.channel_axis)
            self._weights[layer.weights, dtype] = constant(
                layer.weights.name, rounded.integers, dtype, scales
            )
        steps, sums = rounded.scales * np.float32(given.scale), INT32 if given.dtype is INT8 else INT64
        biases = np.rint((layer.bias + rounded.correction) / steps).clip(sums.min / 2, sums.max / 2)
        bias = constant(f"{layer.weights.name}/bias", biases, sums, Quantization(steps))
        return with_inputs(layer.op, {1: self._weights[layer.weights, dtype], layer.bias_position: bias})

    def _constant_grid(self, op: Op, tensor: Tensor, dtype: DType) -> Grid:
        span = Span(float(values_of(tensor).min(initial=0)), float(values_of(tensor).max(initial=0)))
        if op.kind in ("ADD", "SUB"):  # a larger term saturates the sum all the same, as a mask is meant to
            others = (self._grid(each, dtype).span for each in activations_of([*op.inputs, *op.outputs]))
            reach = sum(max(-other.low, other.high) for other in others)
            span = Span(max(span.low, -reach), min(span.high, reach))
        return grid_for(dtype, span)

    def _is_sound(self, op: Op) -> bool:
        """Whether TFLM's reference kernels give the op's integers, if need be after a repair."""
        if any(tensor and tensor.dtype is RESOURCE for tensor in op.inputs):
            return True
        given = [x for x in op.inputs if x and x.data is None and not x.is_variable]
        graph = Network("", [op], given, op.outputs).graph()
        try:
            findings = {each for each in prepare(graph).findings if not each.build}
            if not findings or has_packed_weights(op):  # midge's export takes any 4-bit layer
                return True
            cures = repair(graph).cures
        except ModelError:
            return False
        return all(each in cures and cures[each].exact and cures[each].name != "float" for each in findings)

    def _append(self, op: Op, integer: Op) -> None:
        """Joins an op's integer form to the network."""
        inputs = list(integer.inputs)
        for position, (real, wanted) in enumerate(zip(op.inputs, integer.inputs, strict=False)):
            if real and wanted and is_activation(real) and not real.is_variable:
                inputs[position] = self._form(real, Grid.of(wanted))
        outputs = [
            self._written(real, Grid.of(result)) if is_activation(real) else real
            for real, result in zip(op.outputs, integer.outputs, strict=True)
        ]
        self.operands[op] = inputs
        joined = replace(integer, inputs=inputs, outputs=outputs)
        self._ops += (
            _as_convolution(joined)
            if op.kind == "FULLY_CONNECTED" and has_packed_weights(joined)
            else [joined]
        )

    def _written(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        self._forms[tensor] = {grid: _on(tensor, grid)}
        return self._forms[tensor][grid]

    def _form(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        """The activation on this grid, converted if it was written on another."""
        forms = self._forms[tensor]
        if grid not in forms:
            source, forms[grid] = next(iter(forms.values())), _on(tensor, grid)
            forms[grid].name += f"/{forms[grid].dtype}"
            self._ops.append(Op("QUANTIZE" if grid else "DEQUANTIZE", [source], [forms[grid]]))
        return forms[grid]

    def _output(self, tensor: Tensor) -> Tensor:
        if not is_activation(tensor):
            return tensor
        if (writer := self._floats.writers.get(tensor)) and writer.kind.startswith("CUSTOM"):
            return self._form(
                tensor, self.own_grid(tensor)
            )  # a detector's classes and counts are whole numbers
        is_state = any(self._floats.outputs[source] is tensor for source in self._floats.feedback.values())
        ports = self._formats.ports
        form = self._form(
            tensor, self._port_grid(tensor) if is_state or ports is FLOAT32 else self._grid(tensor, ports)
        )
        if form is not (first := next(iter(self._forms[tensor].values()))):  # the caller's name is the port's
            form.name, first.name = tensor.name, f"{tensor.name}/{first.dtype}"
        return form

    def _port_grid(self, tensor: Tensor) -> Grid | None:
        """An input's grid, and that of an output which is fed back to it."""
        network, ranges, ports = self._floats, self._calibration.ranges, self._formats.ports
        state = {ranges.groups[network.inputs[position]] for position in network.feedback}
        if ports is FLOAT32:
            return None
        return self._calibrated(
            tensor, INT16 if ranges.groups[tensor] in state & self._formats.wide else ports
        )

    def _variable_grid(self, op: Op, dtype: DType) -> Grid:
        name, network = self._floats.variable_of(op), self._floats
        uses = (
            each
            for each in network.ops
            if each.kind.endswith("_VARIABLE") and network.variable_of(each) == name
        )
        return self._calibrated(
            next(t for each in uses for t in activations_of([*each.inputs, *each.outputs])), dtype
        )

    def own_grid(self, tensor: Tensor) -> Grid | None:
        return next(iter(self._forms.get(tensor, [None])))

    def _grid(self, tensor: Tensor, dtype: DType) -> Grid:
        """The grid that an activation was written on if that has this type, which saves a conversion."""
        own = self.own_grid(tensor)
        return own if own and own.dtype is dtype else self._calibrated(tensor, dtype)

    def _calibrated(self, tensor: Tensor, dtype: DType) -> Grid:
        span = self._spans.get(tensor)
        return _as_stored(grid_for(dtype, span) if span else self._calibration.ranges.grid(tensor, dtype))


def has_packed_weights(op: Op) -> bool:
    return op.input(1).dtype is INT4


def _as_convolution(dense: Op) -> list[Op]:
    """TFLM takes 4-bit weights with a scale for each channel only in a convolution."""
    x, weights, (y,) = dense.input(0), dense.input(1), dense.outputs
    channels, depth = weights.shape
    rows, sums = (
        replace(t, name=f"{t.name}/rows", shape=(1, 1, t.size // n, n))
        for t, n in ((x, depth), (y, channels))
    )
    filters = replace(weights, shape=(channels, 1, 1, depth), data=values_of(weights)[:, None, None])
    options = {
        "padding": "VALID",
        "stride_h": 1,
        "stride_w": 1,
        ACTIVATION: dense.options.get(ACTIVATION, "NONE"),
    }
    return [
        Op("RESHAPE", [x, shape_of(rows)], [rows]),
        Op("CONV_2D", [rows, filters, dense.input(2)], [sums], options),
        Op("RESHAPE", [sums, shape_of(y)], [y]),
    ]


def _as_stored(grid: Grid) -> Grid:
    return replace(grid, scale=float(np.float32(grid.scale)))


def _on(tensor: Tensor, grid: Grid | None) -> Tensor:
    return replace(tensor, dtype=grid.dtype, quantization=grid.quantization) if grid else replace(tensor)


def _rounded(tensor: Tensor, grid: Grid | None) -> Tensor:
    if grid is None:
        return tensor
    steps = np.rint(values_of(tensor).astype(float) / grid.scale) + grid.zero_point
    return constant(tensor.name, steps.clip(grid.dtype.min, grid.dtype.max), grid.dtype, grid.quantization)
