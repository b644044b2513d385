"""Ranks activations by what widening them gains, and weights by what packing them costs."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property

import numpy as np

from midge.dtypes import INT4, Array
from midge.graph import Op, Tensor
from midge.ops import count_macs
from midge.quantizer.assembly import Assembly
from midge.quantizer.calibration import Calibration
from midge.quantizer.loss import Judge
from midge.quantizer.network import ACTIVATION, Network, activations_of, copied_inputs
from midge.quantizer.partition import Group
from midge.quantizer.samples import Samples
from midge.quantizer.sensitivity import Error, Sensitivity, rounding_error

_MACS_A_VALUE = 4  # what an output value costs beside its multiplies: requantizing, or an element-wise op
_TRIAL_MACS = 2e11  # for all the runs of one ranking
_TRIAL_RUNS = 12, 128  # the fewest and the most
_LEAST_MACS = 1e6  # that a run counts for


class Rankings:
    def __init__(
        self, calibration: Calibration, plain: Assembly, judge: Judge, samples: Samples, seed: int
    ) -> None:
        """`plain` has every activation in 8 bits."""
        self._calibration, self._network, self._plain = calibration, calibration.network, plain
        self._judge, self._samples, self._seed = judge, samples, seed

    @cached_property
    def effects(self) -> dict[Group, float]:
        """How far the outputs move when each group of activations alone is rounded to int8."""
        trials = {
            group: {
                x: rounding_error(grid) for x in self._sources(group) if (grid := self._plain.own_grid(x))
            }
            for group in dict.fromkeys(self._calibration.ranges.groups.values())
        }
        trials = {group: errors for group, errors in trials.items() if errors}
        return dict(zip(trials, self._measure(list(trials.values()), "Ranking activations"), strict=True))

    def to_widen(self, ceiling: float, narrow: Set[Tensor]) -> list[tuple[Group, float]]:
        """The groups with their effects, the most effect for the work first.

        No op on them may touch over `ceiling` values, or have weights among `narrow`.
        """
        network = self._network
        allowed = [
            (group, effect)
            for group, effect in self.effects.items()
            if footprint(network, group) <= ceiling
            and not any(op.input(1) in narrow for op in _ops(network, group))
        ]
        return sorted(allowed, key=lambda each: -each[1] / max(sum(map(_work, _ops(network, each[0]))), 1))

    def completed(self, wide: Iterable[Group]) -> frozenset[Group]:
        """The groups, and those between ops that they have put in 16 bits anyway."""
        network, chosen = self._network, frozenset(wide)
        widened = {op for group in chosen for op in _ops(network, group)}
        between = (
            g for g in self.effects if all(op in widened or _only_moves(op) for op in _ops(network, g))
        )
        return chosen.union(between)

    def to_pack(self, packed: Set[Tensor], size: int) -> frozenset[Tensor]:
        """More weights to pack, which save `size` bytes if that many can be saved."""
        left = [weights for weights in self._by_harm if weights not in packed]
        saved = np.cumsum([weights.size // 2 for weights in left])
        return frozenset(left[: np.searchsorted(saved, size) + 1])

    @cached_property
    def _by_harm(self) -> list[Tensor]:
        """Noise as strong as the rounding's error, added to a layer's outputs, stands in for that error."""
        calibration, random = self._calibration, np.random.default_rng(self._seed)

        def noise(op: Op) -> Error:
            deviation = calibration.rounded(op.input(1), INT4).error ** 0.5
            floor = 0 if op.options.get(ACTIVATION, "NONE") in ("RELU", "RELU6") else -np.inf
            return lambda values: (
                random.standard_normal(values.shape, np.float32) * deviation * (values > floor)
            )

        candidates = packable(calibration)
        trials = [
            {layer.output: noise(layer.op) for layer in calibration.moments[each].layers}
            for each in candidates
        ]
        harms = dict(zip(candidates, self._measure(trials, "Ranking weights"), strict=True))
        return sorted(harms, key=lambda weights: harms[weights] / weights.size)

    def _sources(self, group: Group) -> list[Tensor]:
        """The tensors of a group that are rounded, and could be rounded less. The ports keep their type."""
        network = self._network
        state = {network.inputs[position] for position in network.feedback}
        if state.isdisjoint(group) and any(x in network.outputs for x in group):
            return []
        return [x for x in group if (op := network.writers.get(x)) and not _only_moves(op)]

    def _measure(self, trials: Sequence[Mapping[Tensor, Error]], stage: str) -> Array:
        if not trials:
            return np.zeros(0)
        tensors = list(dict.fromkeys(tensor for errors in trials for tensor in errors))
        macs = len(trials) * max(sum(map(_work, self._network.ops)), _LEAST_MACS)
        samples = self._samples.first(int(np.clip(_TRIAL_MACS / macs, *_TRIAL_RUNS))).during(stage)
        sensitivity = Sensitivity(self._calibration.runner, tensors, self._judge.distance)
        return np.asarray(np.mean(list(sensitivity.effects(trials, samples)), axis=0))


def packable(calibration: Calibration) -> list[Tensor]:
    """TFLM has no 4-bit transposed convolution."""
    return [
        weights for weights, each in calibration.moments.items() if each.layers[0].op.kind != "TRANSPOSE_CONV"
    ]


def footprint(network: Network, group: Group) -> int:
    """The most values that are alive in any op on a group."""
    return max(sum(x.size for x in activations_of([*op.inputs, *op.outputs])) for op in _ops(network, group))


def _ops(network: Network, group: Group) -> list[Op]:
    touching = (op for x in group for op in (network.writers.get(x), *network.readers[x]) if op)
    return list(dict.fromkeys(touching))


def _only_moves(op: Op) -> bool:
    return op.kind.endswith("_VARIABLE") or (bool(copied_inputs(op)) and op.kind != "AVERAGE_POOL_2D")


def _work(op: Op) -> int:
    return (count_macs(op) or 0) + _MACS_A_VALUE * sum(tensor.size for tensor in op.outputs)
