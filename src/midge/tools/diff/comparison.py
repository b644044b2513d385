"""Runs a quantized model beside the float one, and measures the error that each layer makes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from midge.api import TensorInfo
from midge.data.dataset import Run
from midge.dtypes import Array
from midge.graph import Tensor
from midge.grid import Grid, Span
from midge.tools.diff.constants import original_constants
from midge.tools.diff.outputs import power, root_ratio, squared_error
from midge.tools.diff.pairing import Pairer, Pairing
from midge.tools.diff.probe import CutProbe, Probe, Values
from midge.tools.diff.rewrite import Rewriter

CAUSES = ("rounding", "clipping", "weights", "arithmetic")

_PAIRING_RUNS = 4
_MOST_RECORDED_BYTES = 256 << 20


class Record(NamedTuple):
    """A run, kept to try changes on. The outputs are real values, in the quantized model's order."""

    run: Run
    references: list[Array]  # the float model's outputs
    actuals: list[Array]
    unquantized: list[Array]  # the outputs with all the quantization undone


class LayerValues(NamedTuple):
    """A layer's results on the quantized model's inputs to it, flattened."""

    actual: Array
    stored: Array  # computed in float, with the constants as the quantized model stores them
    ideal: Array  # computed in float, with the float model's constants

    def errors(self, grid: Grid | None) -> dict[str, Array]:
        """The error that each of CAUSES makes. They add up to the layer's own error."""
        held = self.stored.clip(*grid.span) if grid else self.stored
        rest = self.actual - held
        # A whole step, since integer kernels round more than once.
        rounding = rest.clip(-grid.scale, grid.scale) if grid else np.zeros_like(rest)
        parts = (rounding, held - self.stored, self.stored - self.ideal, rest - rounding)
        return dict(zip(CAUSES, parts, strict=True))


class Tally:
    """Sums of squares for one tensor, over the samples."""

    def __init__(self, tensor: Tensor) -> None:
        self.grid = Grid.of(tensor)
        self.causes = dict.fromkeys(CAUSES, 0.0)
        self._signal = self._own_signal = self._error = self._own = 0.0
        self._count = self._clipped = 0
        self.span = Span(math.inf, -math.inf)  # of its values with all the quantization undone

    def add(self, values: LayerValues, reference: Array, unquantized: Array) -> None:
        if self.grid:
            # One step of grace, since a softmax or a sigmoid of 1 is one step past its range by design.
            (low, high), grace = self.grid.span, 1.5 * self.grid.scale
            self._clipped += int(
                np.count_nonzero((values.ideal < low - grace) | (values.ideal > high + grace))
            )
            finite = unquantized[np.isfinite(unquantized)]
            low, high = finite.min(initial=math.inf), finite.max(initial=-math.inf)
            self.span = Span(min(self.span.low, float(low)), max(self.span.high, float(high)))
        self._count += reference.size
        self._signal += power(reference)
        self._own_signal += power(values.ideal)
        self._error += squared_error(values.actual, reference)
        self._own += squared_error(values.actual, values.ideal)
        for cause, error in values.errors(self.grid).items():
            self.causes[cause] += power(error)

    @property
    def error(self) -> float:
        return root_ratio(self._error, self._signal)

    @property
    def own_error(self) -> float:
        return root_ratio(self._own, max(self._signal, self._own_signal))

    @property
    def saturated(self) -> float:
        return self._clipped / self._count

    @property
    def range_used(self) -> float | None:
        return self.span.width / self.grid.span.width if self.grid and self.span.width >= 0 else None


class Comparison:
    """Runs both models on real values, which are in the order of the quantized model's inputs."""

    def __init__(
        self, floats: Probe, quantized: Probe, float_inputs: list[Tensor], runs: Iterable[Run]
    ) -> None:
        """`float_inputs` are in that order too."""
        self._floats, self.quantized, self._float_inputs = floats, quantized, float_inputs
        graph, main = quantized.program.graph, quantized.main
        self._infos = {index: TensorInfo._of(t, graph) for index, t in quantized.activations.items()}
        self._input_infos = [TensorInfo._of(tensor, graph) for tensor in main.inputs]
        self._output_infos = [TensorInfo._of(tensor, graph) for tensor in main.outputs]
        runs = iter(runs)
        first = list(islice(runs, _PAIRING_RUNS))
        self.pairing = self._pair(first)
        self.originals = original_constants(floats.program.graph, graph)
        self.rewriter = rewriter = Rewriter(quantized, self.pairing.implied_activations)
        self._unquantized = rewriter.probe(rewriter.unquantized(self.originals), keeps_tensors=True)
        # A DEQUANTIZE of weights is no layer. It drops out here, and counts towards the op that reads it.
        self.tallies = {
            index: Tally(tensor)
            for index, tensor in quantized.activations.items()
            if index in self._unquantized.activations
        }
        self._ideal = CutProbe(self._unquantized, self.tallies)
        self._stored = CutProbe(rewriter.probe(rewriter.unquantized({})), self.tallies)
        self.runs = self.agreements = self._recorded_bytes = 0
        self.records: list[Record] = []
        for run in chain(first, runs):
            self._add(run)

    @property
    def scores(self) -> int | None:
        """The model's only output, if it is one row of scores for classes."""
        outputs, inputs = self.quantized.main.outputs, self.quantized.main.inputs
        if len(outputs) != 1 or outputs[0].index not in self.pairing.twins:
            return None
        is_row = sum(extent > 1 for extent in outputs[0].shape) == 1
        return outputs[0].index if is_row and all(t.size != outputs[0].size for t in inputs) else None

    def layer_values(self, run: Run) -> Iterator[tuple[int, LayerValues]]:
        """Each layer's values in both models for one run, with the index of its tensor."""
        actuals = self._actuals(run)
        if run.is_first:
            self._ideal.reset()
            self._stored.reset()
        sides = (actuals, self._stored.run(run.inputs, actuals), self._ideal.run(run.inputs, actuals))
        return ((index, LayerValues(*(_flat(side[index]) for side in sides))) for index in self.tallies)

    def _add(self, run: Run) -> None:
        twins, references = self.pairing.twins, self._references(run)
        if run.is_first:
            self._unquantized.reset()
        unquantized = self._unquantized.run(run.inputs)
        for index, values in self.layer_values(run):
            reference = references[twins[index]] if index in twins else unquantized[index]
            self.tallies[index].add(values, _flat(reference), unquantized[index])
        outputs = self.quantized.main.outputs
        undone = [array.copy() for array in self._unquantized.output_arrays]
        record = Record(
            run._replace(inputs=tuple(array.copy() for array in run.inputs)),
            [
                references[twins[tensor.index]].copy() if tensor.index in twins else array
                for tensor, array in zip(outputs, undone, strict=True)
            ],
            [
                i.dequantize(x).copy()
                for i, x in zip(self._output_infos, self.quantized.output_arrays, strict=True)
            ],
            undone,
        )
        self.runs += 1
        if self.scores is not None:
            self.agreements += int(record.actuals[0].argmax() == record.references[0].argmax())
        if self._recorded_bytes < _MOST_RECORDED_BYTES:
            self._recorded_bytes += sum(array.nbytes for array in chain(run.inputs, *record[1:]))
            self.records.append(record)

    def _pair(self, runs: list[Run]) -> Pairing:
        def stacked(side: Iterable[Values]) -> Values:
            copies = [{index: array.copy() for index, array in values.items()} for values in side]
            return {index: np.stack([values[index] for values in copies]) for index in copies[0]}

        sides = (stacked(map(self._references, runs)), stacked(map(self._actuals, runs)))
        return Pairer(self._floats, self.quantized, *sides).pair(self._float_inputs)

    def _references(self, run: Run) -> Values:
        if run.is_first:
            self._floats.reset()
        return self._floats.run(self._in_float_order(run.inputs))

    def _actuals(self, run: Run) -> Values:
        if run.is_first:
            self.quantized.reset()
        raw = self.quantized.run(
            info.quantize(values) if info.quantization else values
            for info, values in zip(self._input_infos, run.inputs, strict=True)
        )
        return {index: info.dequantize(raw[index]) for index, info in self._infos.items()}

    def _in_float_order(self, reals: Sequence[Array]) -> list[Array]:
        return [reals[self._float_inputs.index(tensor)] for tensor in self._floats.main.inputs]


def _flat(values: Array) -> Array:
    return values.ravel().astype(np.float64)
