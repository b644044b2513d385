"""Findings must be complete: python -m fuzz.findings

Where midge has none, TFLM must run the model and be right to within rounding. Where midge says that TFLM
refuses the model, it must.
"""

import numpy as np

from fuzz import mathematics, storage
from fuzz.campaign import command
from fuzz.grafting import random_model
from midge.engines import ReferenceEngine
from tests.support.engines import prepared

_RESTORED_SHARE = 0.25


def varied_model(rng):
    """And its inputs, and the way in which it is stored."""
    model, runs = random_model(rng, varies_parameters=True)
    way, model = storage.restored(rng, model) if rng.random() < _RESTORED_SHARE else ("as written", model)
    return model, runs, way


def attempt(trial):
    with trial.stage("reference"):
        model, runs, way = varied_model(np.random.default_rng(trial.seed))
        trial.reference(program := prepared(model), runs)
    if trial.main is None or not trial.expected:
        return
    trial.counts.append(f"stored: {way}")
    trial.show_to_tflm(model, program)
    if not trial.verdicts:
        trial.counts += [f"with {kind}" for kind in {origin.kind for origin in program.origins}]
        with trial.stage("state by the mathematics", may_refuse=False):
            trial.questions = list(_questions(program, runs[: len(trial.expected)]))


def _questions(program, runs):
    engine = ReferenceEngine(program)

    def values():
        return {tensor: engine.tensor(tensor.index).copy() for tensor in program.tensors}

    for inputs in runs:
        for array, given in zip(engine.inputs, inputs, strict=True):
            array[...] = given
        before = values()
        engine.invoke()
        yield from mathematics.questions(program.main, before, values())


if __name__ == "__main__":
    command(attempt, lambda seed: varied_model(np.random.default_rng(seed))[0], 100_000)()
