"""Rewrites a quantized model with some of its quantization undone or changed, to try what that does.

A changed op is computed in float, and its results are rounded by a QUANTIZE and a DEQUANTIZE. Every other op
stays the integer op that it was. The rewritten model takes and gives real values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from midge.dtypes import FLOAT32, Array
from midge.errors import ModelError
from midge.graph import Op, Subgraph, Tensor
from midge.grid import Grid, is_quantized
from midge.tools.diff.constants import is_rounded, real_values
from midge.tools.diff.pairing import CONVERSIONS
from midge.tools.diff.probe import Probe

# A variable has one type, so none of the ops that share it can change alone.
_VARIABLE_OPS = ("CALL_ONCE", "ASSIGN_VARIABLE", "READ_VARIABLE")


@dataclass(frozen=True)
class Change:
    ops: Set[Op] = frozenset()  # to compute in float, beside those that touch a tensor of `grids`
    grids: Mapping[Tensor, Grid | None] = field(default_factory=dict)  # None for no rounding at all
    constants: Mapping[Tensor, Array] = field(default_factory=dict)  # as the ops in float are to see them
    kept: Set[Op] = frozenset()  # to leave as they are, whatever they touch
    offsets: Sequence[Tensor] = ()  # each gets one more input of the model, which is added to it


class Rewriter:
    def __init__(self, quantized: Probe, activations: Mapping[Tensor, str]) -> None:
        """`activations` has the RELU or the like that a tensor's range stands in for."""
        self.quantized, self.activations = quantized, activations
        self.graph = quantized.program.graph
        self.ops = frozenset(op for subgraph in self.graph.subgraphs for op in subgraph.ops)
        self.kept = {op for op in self.ops if op.kind in _VARIABLE_OPS or not _has_real_operands(op)}
        self.kept |= self._without_float_kernel([op for op in quantized.main.ops if op not in self.kept])

    def probe(self, change: Change, keeps_tensors: bool = False) -> Probe:
        """The real values of an activation keep its index."""
        subgraphs = list(self.graph.subgraphs)
        main = _Rewrite(self, change, self.quantized.main, subgraphs).subgraph
        return self.quantized.with_main(main, subgraphs, keeps_tensors)

    def unquantized(self, constants: Mapping[Tensor, Array]) -> Change:
        """The change that puts every op in float, and rounds no activation."""
        tensors = (tensor for subgraph in self.graph.subgraphs for tensor in subgraph.tensors)
        return Change(self.ops, dict.fromkeys(tensors), constants)

    def nested_ops(self, op: Op) -> Iterator[Op]:
        """The op, and those of the subgraphs that it calls."""
        yield op
        for index in _called_subgraphs(op).values():
            for inner in self.graph.subgraphs[index].ops:
                yield from self.nested_ops(inner)

    def _without_float_kernel(self, ops: list[Op]) -> set[Op]:
        """Found by halving, as few models have any."""
        try:
            self.probe(Change({inner for op in ops for inner in self.nested_ops(op)}))
        except ModelError:
            if len(ops) <= 1:
                return set(ops)
            half = len(ops) // 2
            return self._without_float_kernel(ops[:half]) | self._without_float_kernel(ops[half:])
        return set()


def _called_subgraphs(op: Op) -> dict[str, int]:
    return {name: index for name, index in op.options.items() if name.endswith("subgraph_index")}


def _has_real_operands(op: Op) -> bool:
    operands = (tensor for tensor in (*op.inputs, *op.outputs) if tensor and tensor.data is None)
    return all(Grid.of(tensor) or tensor.is_variable for tensor in operands if is_quantized(tensor))


class _Rewrite:
    """Applies a change to one subgraph. Those that its float ops call are rewritten into `subgraphs`."""

    def __init__(self, rewriter: Rewriter, change: Change, old: Subgraph, subgraphs: list[Subgraph]) -> None:
        self._rewriter, self._change, self._subgraphs = rewriter, change, subgraphs
        self.subgraph = new = Subgraph(old.name, list(old.tensors))
        # Each holds a quantized tensor's stand-in, once an op has written it.
        self._reals: dict[Tensor, Tensor] = {}
        self._integers: dict[Tensor, Tensor] = {}
        self._offsets = {tensor: self._new_float(tensor) for tensor in change.offsets}
        for tensor in old.inputs:
            if Grid.of(tensor):
                new.inputs.append(self._new_float(tensor))
                self._finish(tensor, new.inputs[-1])
            else:
                new.inputs.append(tensor)
        for op in old.ops:
            is_changed = op in change.ops or any(t in change.grids for t in (*op.inputs, *op.outputs))
            if is_changed and op not in rewriter.kept and op not in change.kept:
                self._add_in_float(op)
            else:
                self._add_as_it_is(op, is_changed)
        new.outputs = [self._real(tensor) for tensor in old.outputs]
        new.inputs += self._offsets.values()

    def _add_as_it_is(self, op: Op, shows_reals: bool) -> None:
        inputs = [tensor and self._integer(tensor) for tensor in op.inputs]
        self._integers |= {tensor: self._new(tensor) for tensor in op.outputs if Grid.of(tensor)}
        self.subgraph.ops.append(replace(op, inputs=inputs, outputs=list(map(self._integer, op.outputs))))
        for tensor in op.outputs if shows_reals else ():
            self._real(tensor)

    def _add_in_float(self, op: Op) -> None:
        inputs = [tensor and self._real(tensor) for tensor in op.inputs]
        outputs = [self._new_float(t) if self._needs_finish(t) else t for t in op.outputs]
        if op.kind in CONVERSIONS:
            self.subgraph.ops.append(Op("CAST", inputs, outputs))
        else:
            called = {name: self._rewritten(index) for name, index in _called_subgraphs(op).items()}
            self.subgraph.ops.append(replace(op, inputs=inputs, outputs=outputs, options=op.options | called))
        for tensor, result in zip(op.outputs, outputs, strict=True):
            if result is not tensor:
                self._finish(tensor, result)

    def _rewritten(self, index: int) -> int:
        change = replace(self._change, offsets=())
        rewrite = _Rewrite(self._rewriter, change, self._subgraphs[index], self._subgraphs)
        self._subgraphs.append(rewrite.subgraph)
        return len(self._subgraphs) - 1

    def _needs_finish(self, tensor: Tensor) -> bool:
        return is_rounded(tensor) or tensor in self._offsets

    def _finish(self, tensor: Tensor, result: Tensor) -> None:
        """Take an op's float result to the real values of `tensor`."""
        if activation := self._rewriter.activations.get(tensor):
            result = self._emit(activation, [result], self._new_float(tensor))
        if tensor in self._offsets:
            result = self._emit("ADD", [result, self._offsets[tensor]], self._new_float(tensor))
        if (grid := self._change.grids.get(tensor, Grid.of(tensor))) is None:
            self._name_real(tensor, result)
            return
        rounded = self._new(tensor, dtype=grid.dtype, quantization=grid.quantization)
        self._emit("QUANTIZE", [result], rounded)
        if grid == Grid.of(tensor):
            self._integers[tensor] = rounded
        else:
            self._name_real(tensor, self._emit("DEQUANTIZE", [rounded], self._new_float(tensor)))

    def _real(self, tensor: Tensor) -> Tensor:
        if tensor in self._reals:
            return self._reals[tensor]
        if tensor in self._integers:
            real = self._emit("DEQUANTIZE", [self._integers[tensor]], self._new_float(tensor))
            self._name_real(tensor, real)
        elif is_rounded(tensor) and tensor.is_variable:
            self._reals[tensor] = self._new_float(tensor, is_variable=True)
        elif is_rounded(tensor) and tensor.data is not None:
            values = self._change.constants.get(tensor)
            self._reals[tensor] = self._new_float(
                tensor, data=real_values(tensor) if values is None else values
            )
        return self._reals.get(tensor, tensor)

    def _integer(self, tensor: Tensor) -> Tensor:
        """The tensor in the type that the file gives it."""
        if tensor.data is not None or tensor.is_variable:
            return tensor
        if not Grid.of(tensor):
            return self._reals.get(tensor, tensor)
        if tensor not in self._integers:
            self._integers[tensor] = self._emit("QUANTIZE", [self._reals[tensor]], self._new(tensor))
        return self._integers[tensor]

    def _name_real(self, tensor: Tensor, real: Tensor) -> None:
        """Swap indices, so that the real values are found under the one that the file gives."""
        tensors = self.subgraph.tensors
        tensors[real.index], tensors[tensor.index] = replace(tensor, index=real.index), real
        real.index, self._reals[tensor] = tensor.index, real

    def _emit(self, kind: str, inputs: list[Tensor], output: Tensor) -> Tensor:
        self.subgraph.ops.append(Op(kind, inputs, [output]))
        return output

    def _new_float(self, like: Tensor, data: Array | None = None, is_variable: bool = False) -> Tensor:
        return self._new(like, dtype=FLOAT32, quantization=None, data=data, is_variable=is_variable)

    def _new(self, like: Tensor, **changes: Any) -> Tensor:
        self.subgraph.tensors.append(replace(like, index=len(self.subgraph.tensors), **changes))
        return self.subgraph.tensors[-1]
