"""What a chain is tried on, and what the desktop makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.data.notes import Notes
from midge.data.reader import naming
from midge.dtypes import Array
from midge.engines import ReferenceEngine
from midge.errors import InputError
from midge.tools.chain.camera import Camera
from midge.tools.chain.microphone import Microphone
from midge.tools.chain.plan import Plan
from midge.tools.trial_inputs import PathLike, as_paths, trial_inputs
from midge.tools.verify import invoke

_RANDOM_RUNS = 4


@dataclass(frozen=True)
class Run:
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    result: Array  # the fields of the result's struct


@dataclass(frozen=True)
class Trial:
    """From one init: a recording, or else frames or sets of inputs, one for each run."""

    name: str
    data: Sequence[Array]
    runs: Sequence[Run]


def trials(plan: Plan, files: Sequence[PathLike], only_start: bool = False) -> list[Trial]:
    """Without files the data is made up. `only_start` keeps a first run, and a second of audio after it."""
    sensor, notes = plan.sensor, Notes()
    if sensor is None:
        sets = trial_inputs(plan.program, files, _RANDOM_RUNS)[: 1 if only_start else None]
        data = [np.frombuffer(b"".join(each.tobytes() for each in inputs), np.uint8) for inputs in sets]
        return [_trial(plan, "the inputs", data, sets)]

    signals = {}
    for path in as_paths(files)[: 1 if only_start else None]:
        with naming(path):
            if path.suffix.lower() not in sensor.suffixes:
                raise InputError(f"a chain is tried on {sensor.kind.noun}, and this is none.")
            signals[str(path)] = sensor.read(path, notes)
    signals = signals or {"made-up data": sensor.made_up()}
    if isinstance(sensor, Camera):
        sets = [[*sensor.inputs(frame, notes)] for frame in signals.values()]
        found = [_trial(plan, ", ".join(signals), list(signals.values()), sets)]
    else:
        found = [_heard(plan, sensor, name, each, only_start, notes) for name, each in signals.items()]
    if files:
        notes.require_fit(plan.options)
    return found


def _heard(
    plan: Plan, sensor: Microphone, name: str, samples: Array, only_start: bool, notes: Notes
) -> Trial:
    samples = samples[: sensor.least + sensor.rate if only_start else None]
    return _trial(plan, name, [sensor.pushed(samples)], [[each] for each in sensor.inputs(samples, notes)])


def _trial(plan: Plan, name: str, data: Sequence[Array], sets: Sequence[Sequence[Array]]) -> Trial:
    program, engine = plan.program, ReferenceEngine(plan.program)
    shaped = ([x.reshape(t.shape) for x, t in zip(each, program.main.inputs, strict=True)] for each in sets)
    outputs = [invoke(engine, program, inputs) for inputs in shaped]
    results = plan.decisions.results(outputs) if plan.decisions else [[]] * len(sets)
    return Trial(name, data, list(map(Run, sets, outputs, np.array(results, np.int32))))
