"""What a quantized model has lost against its float twin, in points, judged without labels.

For class scores it is the top-1 accuracy that is expected to go. Counting changed answers would take
thousands of samples to tell half a point, so the float model's own probabilities stand in for labels:

- an answer that changes loses the difference between its two classes' probabilities;
- noise on the margin between the best two classes loses half their Kullback-Leibler divergence, if margins
  are spread evenly near 0. Every close sample tells of that, whether or not its answer changed.

The loss is the larger of the two means, and at least the square of the share of answers that change, which
holds however unsure the float model is. For indices, as from ARG_MAX, it is the share that change. For other
outputs it is the error's share of the variance.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from midge.dtypes import Array
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples

# A row of numbers with no softmax may be logits or quantities, and is held to both measures.
Kind = Literal["probabilities", "logits", "values", "either", "indices"]

_EITHER_SHARE = 1 / 5  # the weight of the variance in such a row. Logits stand far more error than values
_LEAST_PROBABILITY = 1 / 512  # half a step of int8


class Part(NamedTuple):
    """One output of the model."""

    position: int
    kind: Kind
    variance: float  # of each of its values from run to run, on average


@dataclass(frozen=True)
class Loss:
    points: float  # of the output that lost most
    uncertainty: float  # their standard error
    agreement: float | None  # the share of runs with the float model's best class
    error: float  # RMS, as a share of how much that output varies


class Judge:
    def __init__(self, kinds: dict[int, Kind], runs: Iterable[Sequence[Array]]) -> None:
        """`kinds` has the outputs that count, by position. `runs` are the float model's outputs."""
        means, squares, count = dict.fromkeys(kinds, np.zeros(())), dict.fromkeys(kinds, 0.0), 0
        for count, outputs in enumerate(runs, start=1):  # Welford's method
            for at in kinds:
                change = outputs[at] - means[at]
                means[at] = means[at] + change / count
                squares[at] += float(np.mean(change * (outputs[at] - means[at])))
        self.parts = [Part(at, kind, squares[at] / count) for at, kind in kinds.items() if squares[at] > 0]

    def between(self, floats: Runner, quantized: Runner, samples: Samples) -> Loss:
        pairs = ((floats.run(x, run.is_first), quantized.run(x, run.is_first)) for run, x in samples)
        rows = np.array([[_measures(part, *pair) for part in self.parts] for pair in pairs])
        errors, changes, noises, agreements = np.moveaxis(rows, 2, 0)
        weights = [{"values": 1, "either": _EITHER_SHARE}.get(part.kind, 0) for part in self.parts]
        moved = (1 - agreements).mean(0)
        squares = moved * (2 * (1 - agreements) - moved)  # with the mean and the standard error of moved ** 2
        losses = 100 * np.hstack([errors * weights, changes, noises, squares])
        worst = int(losses.mean(0).argmax())
        classes = [number for number, part in enumerate(self.parts) if part.kind != "values"]
        return Loss(
            points=float(losses[:, worst].mean()),
            uncertainty=float(losses[:, worst].std() / np.sqrt(len(rows))),
            agreement=float(agreements[:, classes].mean(0).min()) if classes else None,
            error=float(np.sqrt(errors.mean(0).max())),
        )

    def distance(self, expected: Sequence[Array], given: Sequence[Array]) -> float:
        """Like the loss, but every run tells of it, so that a few are enough to rank errors."""
        total = 0.0
        for at, kind, variance in self.parts:
            if kind == "probabilities":  # the roots bring out the classes that did not win
                roots = (probabilities(outputs[at], kind) ** 0.25 for outputs in (expected, given))
                total += float(np.sum(np.subtract(*roots) ** 2))
            elif kind == "indices":
                total += float(np.mean(expected[at] != given[at]))
            else:
                total += float(np.mean((expected[at] - given[at].astype(float)) ** 2)) / variance
        return total


def _measures(part: Part, expected: Sequence[Array], given: Sequence[Array]) -> tuple[float, ...]:
    """For one run: the share of variance, the two losses of accuracy, and whether the answers agree."""
    floats, rounded = expected[part.position].astype(float), given[part.position]
    error = float(np.mean((floats - rounded) ** 2)) / part.variance
    if part.kind == "values":
        return error, 0, 0, 1
    if part.kind == "indices":
        return 0, (changed := float(np.mean(floats != rounded))), 0, 1 - changed
    p, q = probabilities(floats, part.kind), probabilities(rounded, part.kind)
    best_two, answer = np.argsort(-p, kind="stable")[:2], q.argmax()
    p_pair, q_pair = (each[best_two] + _LEAST_PROBABILITY for each in (p, q))
    p_pair, q_pair = p_pair / p_pair.sum(), q_pair / q_pair.sum()
    divergence = float(np.sum(p_pair * np.log(p_pair / q_pair)))
    return error, p.max() - p[answer], min(divergence / 2, 1), answer == best_two[0]


def probabilities(scores: Array, kind: Kind) -> Array:
    """A lone score is for the second of two classes."""
    scores = scores.ravel().astype(float)
    if kind == "probabilities":
        return np.asarray((np.append(1 - scores, scores) if scores.size == 1 else scores).clip(0))
    logits = np.append(0, scores) if scores.size == 1 else scores
    powers = np.exp(logits - logits.max())
    return np.asarray(powers / powers.sum())
