"""Accuracy, figures for each class, and the worst mistakes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from midge.data import Dataset
from midge.dtypes import Array
from midge.tools.evaluation.classes import Classes
from midge.tools.evaluation.head import Head
from midge.tools.evaluation.predictions import WriteRows
from midge.tools.evaluation.results import ClassFigures, Classification, Mistake, ratio
from midge.tools.evaluation.running import Ran, sample_means


def classify(
    runs: Iterable[Ran],
    data: Dataset,
    write: WriteRows,
    summary: Callable[[], dict[str, Any]],
    classes: Classes,
    head: Head,
    worst: int,
) -> Classification:
    class_of_code = np.array(classes.match(data), int)
    names, count = classes.names, classes.count
    confusion = np.zeros((count, count), np.int64)  # without labels, all goes in the first row
    mistakes: list[Mistake] = []
    write([["sample", "label", "predicted", "score", *(f"score {name}" for name in names)]])
    for samples, scores in sample_means((batch.samples, head.scores(output)) for batch, output in runs):
        predicted = scores.argmax(axis=1)
        labels = class_of_code[data.truth.codes[samples]] if data.truth else np.zeros_like(predicted)
        np.add.at(confusion, (labels, predicted), 1)
        write(_rows(data, names, samples, labels, scores))
        if data.truth:
            mistakes += _worst_mistakes(data, names, samples, labels, scores, worst)
            mistakes = sorted(mistakes, key=lambda mistake: mistake.label_score - mistake.score)[:worst]
    head.require_settled()
    classes.require_order(confusion, data.source)

    totals = zip(
        names, *(x.tolist() for x in (confusion.diagonal(), confusion.sum(1), confusion.sum(0))), strict=True
    )
    figures = tuple(
        ClassFigures(name, true, said, ratio(right, said), ratio(right, true), ratio(2 * right, true + said))
        if data.truth
        else ClassFigures(name, 0, said, None, None, None)
        for name, right, true, said in totals
    )
    return Classification(
        **summary(),
        accuracy=ratio(confusion.trace(), confusion.sum()) if data.truth else None,
        classes=figures,
        confusion=tuple(map(tuple, confusion.tolist())) if data.truth else None,
        worst=tuple(mistakes),
    )


def _worst_mistakes(
    data: Dataset, names: list[str], samples: Array, labels: Array, scores: Array, most: int
) -> Iterator[Mistake]:
    """The mistakes in which the label's score is furthest below the winner's."""
    (wrong,) = np.nonzero(scores.argmax(axis=1) != labels)
    margins = scores[wrong, labels[wrong]] - scores[wrong].max(axis=1)
    for at in wrong[np.argsort(margins, kind="stable")[:most]].tolist():
        row, label, winner = scores[at].tolist(), int(labels[at]), int(scores[at].argmax())
        yield Mistake(data.name(int(samples[at])), names[label], names[winner], row[winner], row[label])


def _rows(
    data: Dataset, names: list[str], samples: Array, labels: Array, scores: Array
) -> Iterator[list[object]]:
    for sample, label, row in zip(samples.tolist(), labels.tolist(), scores.tolist(), strict=True):
        best = max(row)
        yield [data.name(sample), names[label] if data.truth else "", names[row.index(best)], best, *row]
