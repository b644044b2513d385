"""Scores a classifier on the data's labels, where it has some. The search never sees them."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from midge.data import Dataset
from midge.data.values import squeezed
from midge.dtypes import Array
from midge.errors import InputError
from midge.quantizer.loss import Kind, probabilities
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples
from midge.tools.evaluation.classes import Classes, ClassNames
from midge.tools.quantizing.source import Source


class Accuracy:
    """`names` are those of the classes, if they are known for sure, and `position` is their output's."""

    def __init__(
        self, source: Source, data: Dataset, labels: ClassNames | None, kind: str | None, encoding: str | None
    ) -> None:
        rows = [at for at in source.results if len(squeezed(source.outputs[at].shape)) <= 1]
        rows = [at for at in rows if source.outputs[at].dtype.kind == "f"]
        self.position, self._data = rows[0] if len(rows) == 1 else None, data
        self.names: Sequence[str] = ()
        self._classes: Classes | None = None
        self._class_of_code = np.zeros(0, int)
        if kind and not data.truth:
            raise InputError(f"{data.source}: it has no labels, so --label-kind cannot apply. Leave it out.")
        if self.position is None:
            if labels is not None or kind:
                raise InputError(f"{source.graph.source}: it has no one row of class scores to take labels.")
            return
        names = source.labels.get(self.position) if labels is None else labels
        try:
            classes = Classes(source.outputs[self.position], names, kind, encoding)
            self.names = classes.names if names is not None else ()
            self._class_of_code = np.array(classes.match(data), int)
        except InputError as error:
            if labels is not None or kind:
                raise
            if data.truth:
                data.notes.warn(f"The labels were not used. {error}")
            return
        self.names = classes.names if kind == "name" else self.names
        self._classes = classes if data.truth else None

    @property
    def is_known(self) -> bool:
        return self._classes is not None

    def settle(self, floats: Runner, kind: Kind, samples: Samples) -> None:
        """Labels that were taken in sorted order are the classes' names only if the predictions follow it."""
        classes = self._classes
        if classes and not self.names and not all(map(str.isdecimal, classes.names)):
            confusion = self._confusion(floats, kind, samples)
            classes.require_order(confusion, self._data.source)
            self.names = classes.names if (confusion.argmax(1) == np.arange(classes.count)).all() else ()

    def of(self, runner: Runner, kind: Kind, samples: Samples) -> float:
        confusion = self._confusion(runner, kind, samples)
        return float(confusion.trace() / confusion.sum())

    def _confusion(self, runner: Runner, kind: Kind, samples: Samples) -> Array:
        """A sample of several runs gets the class of their mean, as in `evaluate`."""
        assert self._classes and self._data.truth and self.position is not None
        confusion, position = np.zeros((self._classes.count,) * 2, int), self.position
        results = zip(samples.runs, runner.outputs(samples.during("Scoring")), strict=True)
        for sample, runs in groupby(results, lambda result: result[0].sample):
            scores = sum(probabilities(outputs[position], kind) for _, outputs in runs)
            confusion[self._class_of_code[self._data.truth.codes[sample]], np.argmax(scores)] += 1
        return confusion
