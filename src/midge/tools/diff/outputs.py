"""Measures outputs against the float model's, with each part of a joined output on its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import Array
from midge.graph import Tensor
from midge.tools.diff.pairing import CONVERSIONS
from midge.tools.diff.probe import Probe

JOINS = ("CONCATENATION", "PACK")
_KEEP_ORDER = (*CONVERSIONS, "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_DEEPEST_JOIN = 16
_DWARFED = 1 / 8  # the largest value of a part, against its whole output's


@dataclass(frozen=True, eq=False)
class OutputPart:
    """An output, or values in it that are so small beside the rest that its error would not show theirs."""

    output: int  # its position among the outputs
    places: Array | slice  # in the flattened output
    writer: int | None = None  # the op that the values come from, unless they are the whole output

    def of(self, outputs: Sequence[Array]) -> Array:
        return outputs[self.output].ravel()[self.places].astype(np.float64)

    def squared_error(self, outputs: Sequence[Array], references: Sequence[Array]) -> float:
        return squared_error(self.of(outputs), self.of(references))

    def relative_error(
        self, outputs: Sequence[Sequence[Array]], references: Sequence[Sequence[Array]]
    ) -> float:
        """Over several runs."""
        error = sum(map(self.squared_error, outputs, references))
        return root_ratio(error, sum(power(self.of(each)) for each in references))


def output_parts(probe: Probe, position: int, references: Sequence[Sequence[Array]]) -> list[OutputPart]:
    """The whole output, then the parts of it that the others dwarf in these runs of the float model."""
    sizes = np.zeros(probe.main.outputs[position].size)
    for outputs in references:
        values = outputs[position].ravel().astype(np.float64)
        sizes = np.maximum(sizes, np.where(np.isfinite(values), abs(values), 0))
    origins = _origins(probe, probe.main.outputs[position], _DEEPEST_JOIN).ravel()
    parts = [OutputPart(position, slice(None))]
    for index in np.unique(origins).tolist():
        places = np.flatnonzero(origins == index)
        if index in probe.writers and 0 < sizes[places].max() < _DWARFED * sizes.max():
            parts.append(OutputPart(position, places, probe.writers[index]))
    return parts


def _origins(probe: Probe, tensor: Tensor, depth: int) -> Array:
    """For each value, the index of the tensor that held it before ops that only join and move values."""
    op = probe.main.ops[probe.writers[tensor.index]] if tensor.index in probe.writers else None
    if op and depth and (inputs := [each for each in op.inputs if each]):
        if op.kind in JOINS:
            join = np.stack if op.kind == "PACK" else np.concatenate
            pieces = [_origins(probe, each, depth - 1) for each in inputs if each.size]
            return join(pieces, op.options.get("axis", 0)).reshape(tensor.shape)
        if op.kind in _KEEP_ORDER:
            return _origins(probe, inputs[0], depth - 1).reshape(tensor.shape)
        if op.kind == "TRANSPOSE" and inputs[1].data is not None:
            return _origins(probe, inputs[0], depth - 1).transpose(inputs[1].data.tolist())
    return np.full(tensor.shape, tensor.index)


def power(values: Array) -> float:
    """Infinities, as in a mask of attention, are left out."""
    total = float(np.vdot(values, values))
    return total if math.isfinite(total) else float(np.square(values[np.isfinite(values)]).sum())


def squared_error(values: Array, reference: Array) -> float:
    """A value that is not finite counts as 0, so that it cannot pass for a right one."""
    return power(np.where(np.isfinite(values), values, 0) - reference)


def root_ratio(error: float, signal: float) -> float:
    return math.sqrt(error / signal) if signal else float(error > 0)
