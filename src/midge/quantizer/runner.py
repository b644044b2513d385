"""Runs a network over samples, with its state, and shows its tensors as real values."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from midge.api import TensorInfo
from midge.compiler import CompileOptions, Keep, compile_program
from midge.dtypes import Array
from midge.engines import Binary, Engine, NativeCode, NativeEngine
from midge.fixedpoint.scales import Arithmetic
from midge.graph import Graph, Tensor
from midge.grid import Grid
from midge.lower import prepare
from midge.quantizer.network import Network
from midge.quantizer.samples import Samples
from midge.targets import host_target

Batch = Mapping[Tensor, Array]  # each tensor's values in some runs, along a new first axis

_BATCH_BYTES = 2**26


class Runner:
    """`network.inputs` past those that the samples and the feedback fill keep the values that they have."""

    def __init__(
        self, network: Network, arithmetic: Arithmetic, keep: Keep = Keep.INPUTS, graph: Graph | None = None
    ) -> None:
        """`graph` is run in place of the network's own, and has the same inputs and outputs."""
        self.network, self.arithmetic, graph = network, arithmetic, graph or network.graph()
        program = prepare(graph, arithmetic)
        compiled = compile_program(program, host_target(None), CompileOptions(keep))
        self.engine: Engine = NativeEngine(NativeCode(Binary.of(compiled)), network.source)
        self._inputs = [TensorInfo._of(tensor, graph) for tensor in network.inputs]
        self._outputs = [TensorInfo._of(tensor, graph) for tensor in network.outputs]
        self._indices = {tensor: index for index, tensor in enumerate(network.tensors)}

    @property
    def _carried(self) -> list[Array]:
        fed_back = (self.engine.outputs[source] for source in self.network.feedback.values())
        return [*self.engine.state.values(), *fed_back]

    def snapshot(self) -> list[Array]:
        """All that the next run takes from the last."""
        return [array.copy() for array in self._carried]

    def restore(self, snapshot: Sequence[Array]) -> None:
        for array, values in zip(self._carried, snapshot, strict=True):
            array[...] = values

    def run(self, inputs: Sequence[Array], is_first: bool) -> list[Array]:
        """The outputs, as real values."""
        engine, given, feedback = self.engine, iter(inputs), self.network.feedback
        if is_first:
            engine.reset()
        for position, info in enumerate(self._inputs[: len(inputs) + len(feedback)]):
            if position in feedback and not is_first:  # both have one scale, so the integers carry over
                engine.inputs[position][...] = engine.outputs[feedback[position]].reshape(info.shape)
            else:
                reals = np.zeros(info.shape, np.float32) if position in feedback else next(given)
                engine.inputs[position][...] = info.quantize(reals) if info.quantization else reals
        engine.invoke()
        return [np.array(info.dequantize(x)) for info, x in zip(self._outputs, engine.outputs, strict=True)]

    def outputs(self, samples: Samples) -> Iterator[list[Array]]:
        return (self.run(inputs, run.is_first) for run, inputs in samples)

    def tensor(self, tensor: Tensor) -> Array:
        """The engine's own memory. It takes Keep.TENSORS."""
        values = self.engine.tensor(self._indices[tensor])
        assert values is not None
        return values

    def reals(self, tensor: Tensor) -> Array:
        """It takes Keep.TENSORS."""
        values, grid = self.tensor(tensor), Grid.of(tensor)
        return (values.astype(np.float32) - grid.zero_point) * grid.scale if grid else values

    def batches(self, samples: Samples, tensors: Sequence[Tensor]) -> Iterator[Batch]:
        """The tensors' values. Each batch is overwritten by the next."""
        size = min(max(_BATCH_BYTES // max(sum(tensor.nbytes for tensor in tensors), 1), 1), len(samples))
        batch = {tensor: np.empty((size, *tensor.shape), tensor.dtype.numpy) for tensor in tensors}
        pairs = [(batch[tensor], self.tensor(tensor).reshape(tensor.shape)) for tensor in tensors]
        for number, _ in enumerate(self.outputs(samples)):
            for kept, values in pairs:
                kept[number % size] = values
            if (number + 1) % size == 0 or number + 1 == len(samples):
                yield {tensor: kept[: number % size + 1] for tensor, kept in batch.items()}
