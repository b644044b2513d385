"""Runs a model so that every tensor can be read: whole, or with its ops cut apart."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from midge.api.recipe import Recipe
from midge.compiler import CompileOptions, Keep, compile_program
from midge.dtypes import Array
from midge.engines import Binary, Engine, NativeCode, NativeEngine, ReferenceEngine
from midge.fixedpoint.scales import Arithmetic
from midge.graph import Graph, Op, Subgraph, Tensor
from midge.lower import prepare
from midge.steps import Program
from midge.targets import host_target

Values: TypeAlias = Mapping[int, Array]  # by the tensor's index


class Probe:
    def __init__(self, recipe: Recipe, program: Program | None = None, keeps_tensors: bool = True) -> None:
        """Without `keeps_tensors` it compiles sooner, but only its outputs can be read."""
        self.recipe, self.program = recipe, program or recipe.program()
        self._keep = Keep.TENSORS if keeps_tensors else Keep.INPUTS
        self.main = self.program.main
        self.writers = {t.index: index for index, op in enumerate(self.main.ops) for t in op.outputs}
        # The inputs, then the results that are worked out at run time, in the ops' order.
        self.activations = {
            tensor.index: tensor
            for tensor in (*self.main.inputs, *(t for op in self.main.ops for t in op.outputs))
            if (view := self.program.tensors.get(tensor)) and view.size and view.buffer.data is None
        }

    def run(self, inputs: Iterable[Array]) -> Values:
        """The activations, which hold until the next run."""
        self.outputs_for(inputs)
        return self._arrays

    def outputs_for(self, inputs: Iterable[Array]) -> Sequence[Array]:
        """Inputs past those given keep their values. The outputs hold until the next run."""
        for array, values in zip(self._engine.inputs, inputs, strict=False):
            array[...] = values.reshape(array.shape)
        self._engine.invoke()
        return self._engine.outputs

    @property
    def input_arrays(self) -> Sequence[Array]:
        return self._engine.inputs

    @property
    def output_arrays(self) -> Sequence[Array]:
        return self._engine.outputs

    def reset(self) -> None:
        self._engine.reset()

    def sources(self, op: Op) -> list[Tensor]:
        return [tensor for tensor in op.inputs if tensor and tensor.index in self.activations]

    def with_main(self, main: Subgraph, subgraphs: Sequence[Subgraph], keeps_tensors: bool = True) -> Probe:
        """A probe of an edited main subgraph, which calls others by their place in `subgraphs`."""
        recipe, graph = self.recipe, Graph([*subgraphs, main], source=self.recipe.source)
        custom = {op.kind: op.prepare for op in recipe.ops}
        program = prepare(graph, Arithmetic.named(recipe.arithmetic), custom, len(subgraphs))
        return Probe(recipe, program, keeps_tensors)

    @cached_property
    def _engine(self) -> Engine:
        if self.recipe.engine == "reference":
            return ReferenceEngine(self.program)
        compiled = compile_program(self.program, host_target(None), CompileOptions(self._keep))
        return NativeEngine(NativeCode(Binary.of(compiled)), self.recipe.source)

    @cached_property
    def _arrays(self) -> Values:
        arrays = {index: self._engine.tensor(index) for index in self.activations}
        return {index: array for index, array in arrays.items() if array is not None}


class CutProbe:
    """The same ops, but they read the values that they are given in place of each other's results.

    So each op's output shows that op's own work, whatever went wrong before it.
    """

    def __init__(self, whole: Probe, indices: Container[int]) -> None:
        """`indices` are those of the tensors whose values will be given."""
        main = whole.main
        cut = [tensor for index, tensor in whole.activations.items() if index in indices]
        added = [replace(tensor, index=len(main.tensors) + at) for at, tensor in enumerate(cut)]
        stand_ins = dict(zip(cut, added, strict=True))
        ops = [replace(op, inputs=[t and stand_ins.get(t, t) for t in op.inputs]) for op in main.ops]
        pieces = replace(main, ops=ops, tensors=main.tensors + added, inputs=main.inputs + added)
        self._probe = whole.with_main(pieces, whole.program.graph.subgraphs)
        self._indices = [tensor.index for tensor in cut]

    def run(self, inputs: Sequence[Array], given: Values) -> Values:
        return self._probe.run([*inputs, *(given[index] for index in self._indices)])

    def reset(self) -> None:
        self._probe.reset()
