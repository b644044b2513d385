"""A random, sound model must give the same in TFLM, both engines and C: python -m fuzz.graphs"""

import numpy as np

from fuzz.campaign import command
from fuzz.grafting import random_model
from tests.support.engines import prepared

_C_SHARE = 0.25


def attempt(trial):
    rng = np.random.default_rng(trial.seed)
    with trial.stage("reference"):
        model, runs = random_model(rng)
        trial.reference(program := prepared(model), runs)
    if trial.main is None:
        return
    trial.counts += [f"with {kind}" for kind in {origin.kind for origin in program.origins}]
    trial.counts += ["runs that end with an op's error"] * (len(trial.expected) < len(runs))
    trial.show_to_tflm(model, program)
    with trial.stage("native", may_refuse=False):
        trial.native(rng, model)
    if rng.random() < _C_SHARE:
        with trial.stage("export", may_refuse=False):
            trial.export(rng, model)


if __name__ == "__main__":
    command(attempt, lambda seed: random_model(np.random.default_rng(seed))[0], 10_000)()
