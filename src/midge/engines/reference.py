"""Evaluates steps with NumPy, with no passes and no shared memory, so that it can check both."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Self

from midge import limits
from midge.dtypes import Array
from midge.engines.engine import Watch, located
from midge.errors import RunError
from midge.graph import Tensor
from midge.steps import Program, View, Workspace, run, walk


class ReferenceEngine:
    def __init__(self, program: Program) -> None:
        _check_memory(program)
        self._program = program
        self._workspace = Workspace()
        self._tensors = {tensor.index: tensor for tensor in program.tensors}
        self.watch = Watch()
        self.inputs = list(map(self._typed, program.main.inputs))
        self.outputs = list(map(self._typed, program.main.outputs))
        self.state = {name: self.array(view) for name, view in program.state.items()}
        self.reset()

    def array(self, view: View) -> Array:
        return self._workspace[view]

    def tensor(self, index: int) -> Array | None:
        return self._typed(self._tensors[index]) if index in self._tensors else None

    def invoke(self, sample: int | None = None) -> None:
        self._workspace.between_turns = check = partial(self.watch.check, time.monotonic())
        try:
            if sample is not None:
                check()
            for number, step in enumerate(self._program.body):
                if number:
                    check()
                step.evaluate(self._workspace)
        except RunError as error:
            located(error, self._program.graph.source, sample)
            raise

    def run_batch(self, inputs: Sequence[Array], outputs: Sequence[Array], count: int, threads: int) -> None:
        for sample in range(count):
            for array, batch in zip(self.inputs, inputs, strict=True):
                array[...] = batch[sample]
            self.invoke(sample)
            for array, batch in zip(self.outputs, outputs, strict=True):
                batch[sample] = array

    def reset(self) -> None:
        run(self._program.reset, self._workspace)

    def twin(self) -> Self:
        return type(self)(self._program)

    def _typed(self, tensor: Tensor) -> Array:
        return self.array(self._program.tensors[tensor]).view(tensor.dtype.numpy)


def _check_memory(program: Program) -> None:
    written = (view for step in walk(program.reset + program.body) for view in step.writes)
    size = sum(buffer.nbytes for buffer in {view.buffer for view in (*program.inputs, *written)})
    needs = f"the reference engine reuses no memory, so it needs {size:,} bytes"
    limits.ARENA_BYTES.check(size, f"{program.graph.source}: {needs}")
