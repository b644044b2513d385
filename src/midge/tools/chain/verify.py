"""Runs a chain on its emulated core, and compares every input, output and decision with the desktop's."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge.errors import RunError
from midge.export.emulation import Build, Extras
from midge.tools.chain.emulator import ChainEmulator
from midge.tools.chain.source import ChainExport
from midge.tools.chain.trials import Trial, trials
from midge.tools.trial_inputs import PathLike, advising_on_random_inputs
from midge.tools.verify import Verification, difference, stack_failure, verify_export


def verify_chain(
    export: ChainExport,
    files: Sequence[PathLike],
    builds: Sequence[Build],
    extras: Extras,
    timeout: float | None,
) -> Verification:
    """The sizes are those of the first build. The first that fails ends the work."""
    with advising_on_random_inputs(files):
        expected = trials(export.plan, files)
    results = []
    for seed, build in enumerate(builds):
        with ChainEmulator.of(export, extras, timeout, build=build) as emulator:
            results.append(result := _verify_build(emulator, expected, seed))
        names = tuple(map(str, builds[: len(results)]))
        if failure := result.failure or stack_failure(export, build, result.stack_bytes):
            if result.output is not None or result.self_test is False:  # the model alone may show its layer
                alone = verify_export(export.model, export.plan.program, (), [build], extras, timeout)
                result = replace(result, layer=alone.layer)
                failure += f" The model alone fails too, {alone.failure}" * bool(alone.failure)
            return replace(result, failure=f"built with {build}: {failure}", builds=names)
    return replace(results[0], builds=names)


def _verify_build(emulator: ChainEmulator, expected: Sequence[Trial], seed: int) -> Verification:
    plan, runs = emulator.export.plan, [(trial, run) for trial in expected for run in trial.runs]
    try:
        records, stack_bytes, failed_part = emulator.play(expected, seed)
    except RunError as error:
        return Verification(len(runs), str(error).removeprefix(f"{plan.program.graph.source}: "))

    result = Verification(len(runs), stack_bytes=stack_bytes)
    if not emulator.is_native:
        sizes = emulator.sizes()
        result = replace(result, code_bytes=sizes.code, constant_bytes=sizes.constants)
    if emulator.has_self_test:
        failure = failed_part and f"the self-test failed at {failed_part}."
        result = replace(result, self_test=not failed_part, failure=failure)
    stream = io.BytesIO(records)
    for number, (trial, run) in enumerate(runs):
        parts = [
            *(("the input", None, each) for each in run.inputs if plan.sensor),
            *((f"output {index}", index, each) for index, each in enumerate(run.outputs)),
            ("the result", None, run.result),
        ]
        for title, output, wanted in parts:
            stored = stream.read(wanted.nbytes)
            if len(stored) < wanted.nbytes:
                return replace(result, failure=f"it made {number:,} runs, not {len(runs):,}.", run=number)
            if found := difference(np.frombuffer(stored, wanted.dtype), wanted.ravel()):
                failure = f"in run {number}, on {trial.name}, {title} differs from the desktop's: {found}."
                return replace(result, failure=failure, run=number, output=output)
    return replace(result, failure=f"it made more than {len(runs):,} runs.") if stream.read(1) else result
