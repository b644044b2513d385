"""Estimates how much each layer's own error moves the output.

A large error need not matter: its tensor may be all but 0, or a pool may drop what was clipped. So each part
of each layer's error is added, alone, to the model with all its quantization undone.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from midge.data.dataset import Run
from midge.dtypes import Array
from midge.errors import RunError
from midge.steps import walk
from midge.tools.diff.comparison import CAUSES, Comparison, Record
from midge.tools.diff.outputs import OutputPart, squared_error

LOSSLESS = 1e-6  # an own error that is only float32's rounding

_FEWEST_RUNS, _MOST_RUNS = 4, 64
_MOST_WORK = 2e10  # terms, over all the runs and layers


def output_effects(comparison: Comparison, part: OutputPart) -> dict[int, dict[str, float]]:
    """The sum of the squares by which `part` moves, for each tensor and cause of error."""
    rewriter, quantized = comparison.rewriter, comparison.quantized
    effects = {index: dict.fromkeys(CAUSES, 0.0) for index in comparison.tallies}
    lossy = [
        tensor
        for index, tally in comparison.tallies.items()
        if tally.own_error > LOSSLESS
        and ((tensor := quantized.activations[index]).dtype.is_float or tally.grid)
    ]
    probe = rewriter.probe(replace(rewriter.unquantized(comparison.originals), offsets=lossy))
    offsets = dict(
        zip((t.index for t in lossy), probe.input_arrays[len(quantized.main.inputs) :], strict=True)
    )

    def outputs(sample: list[Run], index: int | None = None, errors: list[Array] | None = None) -> Array:
        probe.reset()
        results = []
        try:
            for number, run in enumerate(sample):
                if index is not None and errors:
                    offsets[index].flat[:] = errors[number]
                results.append(part.of(probe.outputs_for(run.inputs)))
        finally:
            if index is not None:
                offsets[index][...] = 0
        return np.stack(results)

    work = sum(step.work for step in walk(probe.program.body)) * len(lossy)
    count = int(np.clip(_MOST_WORK / (work or 1), _FEWEST_RUNS, _MOST_RUNS))
    for sample in _worst_samples(comparison, part, count):
        clean = outputs(sample)
        for (index, cause), errors in _errors(comparison, sample, set(offsets)).items():
            try:
                effects[index][cause] += squared_error(outputs(sample, index, errors), clean)
            except RunError:  # the error took an op out of its domain, which loses the whole output
                effects[index][cause] += squared_error(np.zeros_like(clean), clean)
    return effects


def _errors(
    comparison: Comparison, sample: list[Run], indices: set[int]
) -> dict[tuple[int, str], list[Array]]:
    """Each layer's error in each run, by tensor and cause. Those that are always 0 are left out."""
    errors: dict[tuple[int, str], list[Array]] = {}
    for run in sample:
        for index, values in comparison.layer_values(run):
            for cause, error in (
                values.errors(comparison.tallies[index].grid).items() if index in indices else ()
            ):
                errors.setdefault((index, cause), []).append(
                    np.nan_to_num(error.astype(np.float32), False, 0, 0, 0)
                )
    return {key: each for key, each in errors.items() if any(map(np.any, each))}


def _worst_samples(comparison: Comparison, part: OutputPart, count: int) -> Iterator[list[Run]]:
    """`count` runs in all. Behind a softmax, a few samples have nearly all of the error."""
    samples: list[list[Record]] = []
    for record in comparison.records:
        if record.run.is_first or not comparison.quantized.program.state:
            samples.append([])
        samples[-1].append(record)
    samples.sort(
        key=lambda sample: -sum(part.squared_error(each.actuals, each.references) for each in sample)
    )
    for sample in samples:
        if count > 0:
            yield [record.run for record in islice(sample, count)]
        count -= len(sample)
