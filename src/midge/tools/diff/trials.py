"""Tries changes to a quantized model, and measures its output after each."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from midge.dtypes import Array
from midge.errors import ModelError, RunError
from midge.graph import Op, Tensor
from midge.grid import Grid, Span
from midge.tools.diff.comparison import Comparison
from midge.tools.diff.effects import LOSSLESS, output_effects
from midge.tools.diff.outputs import OutputPart, output_parts
from midge.tools.diff.rewrite import Change

_Outputs: TypeAlias = Sequence[Sequence[Array]]  # of each run

AVERAGES = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")  # they round, but must keep their input's scale


class Trials:
    """Every error here is that of `part`, which is the output or the part of one that is off by the most."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.tallies, self.rewriter = comparison, comparison.tallies, comparison.rewriter
        self.quantized = quantized = comparison.quantized
        records = comparison.records
        self._references = [record.references for record in records]
        actuals = [record.actuals for record in records]
        positions = range(len(quantized.main.outputs))
        parts = [part for at in positions for part in output_parts(quantized, at, self._references)]
        errors = {part: part.relative_error(actuals, self._references) for part in parts}
        self.part: OutputPart = max(parts, key=errors.__getitem__)
        self.error = errors[self.part]
        self.error_unquantized = self._error_of([record.unquantized for record in records])
        self._effects = output_effects(comparison, self.part)
        self._total_effect = sum(sum(causes.values()) for causes in self._effects.values())
        self._readers: defaultdict[Tensor, list[Op]] = defaultdict(list)
        for op in quantized.main.ops:
            for tensor in quantized.sources(op):
                self._readers[tensor].append(op)

    def effect(self, index: int, cause: str | None = None) -> float:
        """A tensor's share of what the layers' own errors do to the output."""
        causes = self._effects[index]
        return (causes[cause] if cause else sum(causes.values())) / (self._total_effect or 1)

    def cause(self, index: int) -> str:
        """The cause of a layer's error that moves the output most or, where none moves it, the largest."""
        causes = self._effects[index] if self.effect(index) else self.tallies[index].causes
        return max(causes, key=causes.__getitem__)

    def error_after(self, change: Change) -> float:
        """Infinite if the changed model cannot run."""
        outputs = []
        try:
            probe = self.rewriter.probe(change)
            for record in self.comparison.records:
                if record.run.is_first:
                    probe.reset()
                outputs.append([array.copy() for array in probe.outputs_for(record.run.inputs)])
        except (ModelError, RunError):
            return math.inf
        return self._error_of(outputs)

    def undoing(self, *indices: int) -> Change:
        """The change that leaves these tensors unrounded, with their ops and constants in float."""
        tensors = [self.quantized.activations[index] for index in indices]
        writers = [op for tensor in tensors for op in self._writers(tensor)]
        ops = {inner for op in writers for inner in self.rewriter.nested_ops(op)}
        unrounded = [copy for tensor in tensors for copy in self.copies(tensor)]
        unrounded += [tensor for op in ops - set(self.quantized.main.ops) for tensor in op.outputs]
        originals = self.comparison.originals
        constants = {t: originals[t] for op in ops for t in op.inputs if t and t in originals}
        # The ops that read the results turn float too. One whose own arithmetic is at fault must not, or
        # its cure would be put down to these.
        faulty = (i for i, tally in self.tallies.items() if self.effect(i) and self.cause(i) == "arithmetic")
        kept = {op for index in faulty if (op := self.writer(index))} - ops
        return Change(ops, dict.fromkeys(unrounded), constants, kept)

    def writer(self, index: int) -> Op | None:
        writers = self.quantized.writers
        return self.quantized.main.ops[writers[index]] if index in writers else None

    def copies(self, tensor: Tensor, through_averages: bool = False) -> list[Tensor]:
        """The tensor, and those after it that hold its values again on the same grid, as a RESHAPE's does."""
        found, seen = [tensor], {tensor}
        grid = Grid.of(tensor)
        for source in found if grid else ():
            for op in self._readers[source]:
                for result in op.outputs:
                    if (tally := self.tallies.get(result.index)) and result not in seen:
                        is_copy = tally.own_error <= LOSSLESS or (through_averages and op.kind in AVERAGES)
                        if is_copy and _is_on_grid(result, grid):
                            found.append(result)
                            seen.add(result)
        return [each for each in found if each is tensor or Grid.of(each)]

    def scale_groups(self) -> list[list[Tensor]]:
        """The quantized activations, with those together that a converter must give one scale."""
        groups: dict[Tensor, list[Tensor]] = {}
        for index, tally in self.tallies.items():
            if tally.range_used is not None and (tensor := self.quantized.activations[index]) not in groups:
                copies = self.copies(tensor, through_averages=True)
                group = list(dict.fromkeys(each for copy in copies for each in groups.get(copy, [copy])))
                groups |= dict.fromkeys(group, group)
        return list({id(group): group for group in groups.values()}.values())

    def span(self, *tensors: Tensor) -> Span:
        """The range of these tensors' values in the float model."""
        spans = [self.tallies[tensor.index].span for tensor in tensors]
        return Span(min(span.low for span in spans), max(span.high for span in spans))

    def _writers(self, tensor: Tensor) -> Iterator[Op]:
        """The op that writes a tensor, and those that only prepare that op's constants."""
        waiting = [self.writer(tensor.index)]
        while waiting:
            if op := waiting.pop():
                yield op
                waiting += [self.writer(t.index) for t in op.inputs if t and t.index not in self.tallies]

    def _error_of(self, outputs: _Outputs) -> float:
        return self.part.relative_error(outputs, self._references)


def _is_on_grid(tensor: Tensor, grid: Grid | None) -> bool:
    """Whether a tensor has this grid, or is a float between conversions. int8 and uint8 may share one."""
    own = Grid.of(tensor)
    return tensor.dtype.is_float or bool(own and grid and own.span == grid.span and own.scale == grid.scale)
