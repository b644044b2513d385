"""Looks for the cheapest formats that hold the accuracy within the budgets, and judges each by running it.

It tries the plainest model first. Then it widens activations to 16 bits, those first that remove the most
error for the least work, and packs weights into 4 bits, those first that add the least for each byte.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from midge.compiler import Keep
from midge.dtypes import INT4, INT16, DType
from midge.quantizer.assembly import Assembly, Formats
from midge.quantizer.calibration import Calibration
from midge.quantizer.equalization import equalize
from midge.quantizer.extents import Extents
from midge.quantizer.loss import Judge, Loss
from midge.quantizer.network import Network
from midge.quantizer.partition import Group
from midge.quantizer.rankings import Rankings, footprint, packable
from midge.quantizer.refitting import refit
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples

_AIM = 0.5  # of the loss allowed. The samples that set the ranges and weights flatter them
_WORTH_REFITTING = 0.1  # of the loss allowed
_WORTH_WIDENING = 0.8  # the most of the loss that may be left with every activation in 16 bits
_NEARLY_BEST = 1.15  # times the least loss, where that is more than is allowed


class Excess(NamedTuple):
    """The bytes by which a model is over its budgets."""

    ram: int = 0
    flash: int = 0


@dataclass(frozen=True)
class Goal:
    max_loss: float
    ports: DType
    activations: DType | None  # None where the search may choose
    weights: DType | None
    excess: Callable[[Network], Excess]


@dataclass(frozen=True)
class Candidate:
    calibration: Calibration
    formats: Formats
    assembly: Assembly
    loss: Loss


class Outcome(NamedTuple):
    chosen: Candidate
    plain: Candidate  # the same, before any activation was widened
    effects: Mapping[Group, float]  # of rounding each group to int8. Empty if none was widened


class Search:
    def __init__(
        self, floats: Runner, extents: Extents, judge: Judge, samples: Samples, goal: Goal, seed: int
    ) -> None:
        """`floats` keeps its tensors."""
        self._floats, self._extents, self._judge = floats, extents, judge
        self._samples, self._goal, self._seed = samples, goal, seed

    def best(self) -> Outcome:
        goal, base = self._goal, self._plainest()
        rankings = Rankings(base.calibration, base.assembly, self._judge, self._samples, self._seed)
        while True:
            # Widening takes away the errors that weights are fitted to, but for those of 4-bit weights.
            plain = self._refitted(base) if base.formats.packed else base
            chosen = self._widened_within_ram(plain, rankings)
            over = goal.excess(chosen.assembly.network).flash
            more = rankings.to_pack(base.formats.packed, over) if over and goal.weights is None else set()
            if not more:
                effects = {} if chosen is plain else rankings.effects
                return Outcome(chosen if base.formats.packed else self._refitted(chosen), plain, effects)
            base = self._try(base.calibration, replace(base.formats, packed=base.formats.packed | more))

    def _plainest(self) -> Candidate:
        """The first model in the formats asked for that holds the accuracy, or else the nearest."""
        goal, best, best_rank = self._goal, None, (True, np.inf)
        for calibration in self._calibrations():
            wide = frozenset(calibration.ranges.groups.values() if goal.activations is INT16 else ())
            packed = frozenset(packable(calibration) if goal.weights is INT4 else ())
            tried = self._try(calibration, Formats(goal.ports, wide, packed))
            if (rank := (goal.excess(tried.assembly.network).ram > 0, tried.loss.points)) < best_rank:
                best, best_rank = tried, rank
            if best_rank <= (False, _AIM * goal.max_loss):
                break
        return best or tried

    def _calibrations(self) -> Iterator[Calibration]:
        """Equalizing costs nothing on the device, and its gates a little. Not equalizing is seldom best."""
        floats, samples = self._floats, self._samples
        free, gated = (
            equalize(floats.network, self._extents, len(samples), gates) for gates in (False, True)
        )
        for network in dict.fromkeys(
            [free, gated if len(gated.ops) > len(free.ops) else free, floats.network]
        ):
            runner = floats if network is floats.network else Runner(network, floats.arithmetic, Keep.TENSORS)
            extents = self._extents if runner is floats else Extents.of(runner, samples)
            yield Calibration.of(runner, extents, samples, self._seed)

    def _refitted(self, base: Candidate) -> Candidate:
        if base.loss.points <= _WORTH_REFITTING * self._goal.max_loss:
            return base
        tried = self._try(refit(base.calibration, base.formats, self._samples, self._seed), base.formats)
        return tried if tried.loss.error < base.loss.error else base

    def _widened_within_ram(self, base: Candidate, rankings: Rankings) -> Candidate:
        goal, ceiling = self._goal, np.inf
        if goal.activations is not None or base.loss.points <= _AIM * goal.max_loss:
            return base
        while (chosen := self._widened(base, rankings, ceiling)) is not base:
            if not goal.excess(chosen.assembly.network).ram:
                break
            ceiling = 0.8 * max(footprint(base.calibration.network, group) for group in chosen.formats.wide)
        return chosen

    def _widened(self, base: Candidate, rankings: Rankings, ceiling: float) -> Candidate:
        """Only groups whose ops touch at most `ceiling` values may be widened."""
        # TFLM has no layer with 4-bit weights and 16-bit activations, so that is a last resort.
        holds = base.loss.points <= self._goal.max_loss
        order = rankings.to_widen(ceiling, base.formats.packed if holds else frozenset())

        def with_first(count: int) -> Candidate:
            wide = rankings.completed([group for group, _ in order[:count]])
            return self._try(base.calibration, replace(base.formats, wide=wide))

        widest = with_first(len(order)) if order else base
        least, most = widest.loss.points, base.loss.points
        if least > _WORTH_WIDENING * most and (holds or least > self._goal.max_loss):
            return base
        aim = max(_AIM * self._goal.max_loss, _NEARLY_BEST * least)
        aim = min(aim, self._goal.max_loss) if least <= self._goal.max_loss else aim
        effects = np.array([effect for _, effect in order])
        left = 1 - np.cumsum(effects) / max(effects.sum(), 1e-300)  # the share of the error, after each
        share, count = min((aim - least) / (most - least), 0.9), 0
        while (count := max(count + 1, int(np.sum(left > share)) + 1)) < len(order):
            if (tried := with_first(count)).loss.points <= aim:
                return tried
            share = left[count - 1] * np.clip((aim - least) / (tried.loss.points - least), 0.2, 0.7)
        return widest

    def _try(self, calibration: Calibration, formats: Formats) -> Candidate:
        assembly = Assembly(calibration, formats)
        runner = Runner(assembly.network, self._floats.arithmetic)
        wide = f"{len(formats.wide):,} activations in 16 bits"
        samples = self._samples.during(f"Trying {wide if formats.wide else 'int8'}")
        return Candidate(calibration, formats, assembly, self._judge.between(self._floats, runner, samples))
