"""Measures how far the outputs move when one activation is rounded, and all else stays in float.

The float network gets an ADD after each activation, whose other term is a new input. So it compiles once,
and any error can be put in at any place. Small errors add up in their squares, so each is tried alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from midge.compiler import Keep
from midge.dtypes import Array
from midge.graph import Op, Tensor
from midge.grid import Grid
from midge.quantizer.network import Network, new_tensor
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples

Error = Callable[[Array], Array]  # from a tensor's values to what is added to them
Distance = Callable[[Sequence[Array], Sequence[Array]], float]  # between two runs' outputs


class Sensitivity:
    def __init__(self, clean: Runner, tensors: Sequence[Tensor], distance: Distance) -> None:
        """`clean` keeps its tensors."""
        self._clean, self._distance = clean, distance
        self._noisy = Runner(_with_offsets(clean.network, tensors), clean.arithmetic, Keep.INPUTS)
        self._offsets = dict(
            zip(tensors, self._noisy.engine.inputs[len(clean.network.inputs) :], strict=True)
        )
        for offset in self._offsets.values():
            offset[...] = 0

    def effects(self, trials: Sequence[Mapping[Tensor, Error]], samples: Samples) -> Iterator[Array]:
        """For each run, how far each trial's errors move the outputs."""
        noisy, start = self._noisy, self._noisy.snapshot()
        # With state, each trial goes its own way from run to run.
        states = [start] * len(trials) if start else []
        for run, inputs in samples:
            expected, effects = self._clean.run(inputs, run.is_first), np.zeros(len(trials))
            for number, errors in enumerate(trials):
                for tensor, error in errors.items():
                    self._offsets[tensor][...] = error(self._clean.tensor(tensor).reshape(tensor.shape))
                if states:
                    noisy.restore(states[number])
                # A variance that is rounded to 0 leads to NaN, which counts as the loss of the output.
                moved = [np.where(np.isfinite(x), x, 0) for x in noisy.run(inputs, run.is_first)]
                effects[number] = self._distance(expected, moved)
                if states:
                    states[number] = noisy.snapshot()
                for tensor in errors:
                    self._offsets[tensor][...] = 0
            yield effects


def rounding_error(grid: Grid) -> Error:
    def error(values: Array) -> Array:
        values = values.clip(-1e30, 1e30)
        return np.asarray(np.rint(values.clip(*grid.span) * (1 / grid.scale)) * grid.scale - values)

    return error


def _with_offsets(network: Network, tensors: Sequence[Tensor]) -> Network:
    offsets = {tensor: new_tensor("offset", tensor.shape) for tensor in tensors}
    moved = {tensor: new_tensor(tensor.name, tensor.shape) for tensor in tensors}

    def adds(written: Sequence[Tensor]) -> list[Op]:
        return [
            Op("ADD", [tensor, offsets[tensor]], [moved[tensor]]) for tensor in written if tensor in moved
        ]

    ops = adds(network.inputs)
    for op in network.ops:
        ops += [replace(op, inputs=[x and moved.get(x, x) for x in op.inputs]), *adds(op.outputs)]
    outputs = [moved.get(tensor, tensor) for tensor in network.outputs]
    return replace(network, ops=ops, inputs=[*network.inputs, *offsets.values()], outputs=outputs)
