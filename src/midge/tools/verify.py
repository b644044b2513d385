"""Runs an export on its emulated core, and compares it with the reference engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from midge.compiler.layer_runs import layer_runs, replay
from midge.dtypes import Array
from midge.engines import ReferenceEngine
from midge.errors import RunError
from midge.steps import Origin, Program, Workspace, run
from midge.tools.trial_inputs import PathLike, advising_on_random_inputs, trial_inputs

if TYPE_CHECKING:
    from midge.export.emulation import Build, Emulator, Extras
    from midge.export.generate import Export

_RANDOM_RUNS = 4


@dataclass(frozen=True)
class Verification:
    """What verifying found. Sizes are None for `c99`, and where the firmware did not run to its end."""

    runs: int
    failure: str | None = None  # None if it passed
    run: int | None = None  # the first that differs
    output: int | None = None  # the first that differs in that run
    layer: int | None = None  # the index of the first op that differs, if it could be found
    self_test: bool | None = None  # whether it passed; None if it was not run
    stack_bytes: int | None = None
    code_bytes: int | None = None
    constant_bytes: int | None = None
    builds: tuple[str, ...] = ()  # those that were run. After a failure, it is of the last
    slice_instructions: int | None = None  # of the longest slice, if the export has slices


def verify_export(
    export: Export,
    program: Program,
    files: Sequence[PathLike],
    builds: Sequence[Build],
    extras: Extras,
    timeout: float | None,
) -> Verification:
    """`program` is the export's model before any pass.

    The sizes are those of the first build. The first that fails ends the work.
    """
    from midge.export.emulation import Emulator

    runs = trial_inputs(program, files, _RANDOM_RUNS)
    engine = ReferenceEngine(program)
    with advising_on_random_inputs(files):
        expected = [invoke(engine, program, inputs) for inputs in runs]
    results = []
    for build in builds:
        with Emulator.of(export, extras, timeout, build=build) as emulator:
            results.append(result := _verify_build(emulator, program, runs, expected))
        names = tuple(map(str, builds[: len(results)]))
        if failure := result.failure or stack_failure(export, build, result.stack_bytes):
            return replace(result, failure=f"built with {build}: {failure}", builds=names)
    return replace(results[0], builds=names)


def stack_failure(export: Export, build: Build, stack_bytes: int | None) -> str | None:
    """The header's bounds leave out the user's code, and whatever the user's flags may add."""
    bound = export.stack.any_level if "-O0" in build.flags else export.stack.optimized
    if stack_bytes is None or stack_bytes <= bound or not build.is_strict or export.calls_users_code:
        return None
    return f"it takes {stack_bytes:,} bytes of stack, where its header promises at most {bound:,}."


def _verify_build(
    emulator: Emulator, program: Program, runs: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]
) -> Verification:
    try:
        outcome = emulator.run(runs)
    except RunError as error:
        return Verification(len(runs), str(error).removeprefix(f"{program.graph.source}: "))

    result = Verification(
        len(runs), stack_bytes=outcome.stack_bytes, slice_instructions=outcome.slice_instructions
    )
    if not emulator.is_native:
        sizes = emulator.sizes()
        result = replace(result, code_bytes=sizes.code, constant_bytes=sizes.constants)
    if emulator.has_self_test:
        layer = outcome.self_test_failure
        result = replace(result, self_test=not layer, failure=layer and f"the self-test failed at {layer}.")
    for number, pair in enumerate(zip(outcome.outputs, expected, strict=True)):
        for output, (actual, wanted) in enumerate(zip(*pair, strict=True)):
            if found := difference(actual, wanted):
                name = program.graph.public_name(program.main.outputs[output])
                failure = f"in run {number}, output {output} ({name!r}) differs from the desktop's: {found}."
                origin = _first_wrong_layer(emulator, runs[: number + 1])
                failure += f" The first layer that differs is {origin}." if origin else ""
                return replace(
                    result, failure=failure, run=number, output=output, layer=origin.index if origin else None
                )
    return result


def invoke(engine: ReferenceEngine, program: Program, inputs: Sequence[Array]) -> list[Array]:
    for view, values in zip(program.inputs, inputs, strict=True):
        engine.array(view)[...] = values.view(view.dtype.numpy)
    engine.invoke()
    tensors = program.main.outputs
    return [engine.array(program.tensors[tensor]).copy().view(tensor.dtype.numpy) for tensor in tensors]


def difference(actual: Array, wanted: Array) -> str | None:
    """Floats must be equal too, since both sides round in the same order. NaN equals NaN."""
    differs = (actual != wanted) & ((actual == actual) | (wanted == wanted))
    if not differs.any():
        return None
    first = int(np.argmax(differs))
    return (
        f"{differs.sum():,} of {differs.size:,} values, "
        f"first at index {first}, which is {actual.flat[first]!s} and not {wanted.flat[first]!s}"
    )


def _first_wrong_layer(emulator: Emulator, runs: Sequence[Sequence[Array]]) -> Origin | None:
    """Runs again with hooks that copy out each layer's results as soon as it ends."""
    compiled, workspace = emulator.export.compiled, Workspace()
    places = [list(layer_run.results.values()) or [range(0)] for layer_run in layer_runs(compiled)]
    spans = [range(min(p.start for p in each), max(p.stop for p in each)) for each in places]
    try:
        trace = emulator.trace(runs, spans)
    except RunError:
        return None
    run(compiled.program.reset, workspace)
    for number, inputs in enumerate(runs, 1):
        for view, values in zip(compiled.program.inputs, inputs, strict=True):
            workspace[view] = values.view(view.dtype.numpy)
        for (layer_run, wanted), span, memory in zip(replay(compiled, workspace), spans, trace, strict=True):
            for view, place in layer_run.results.items() if number == len(runs) else ():
                actual = np.frombuffer(memory, view.dtype.numpy, view.size, place.start - span.start)
                if difference(actual, wanted[view].ravel()):
                    return layer_run.origin
    return None
