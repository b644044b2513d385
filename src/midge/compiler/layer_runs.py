"""Lists each run of a layer in the invoke function, and where in the arena its results then lie.

The self-test and `--verify` use this to find the first layer that differs on a device.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from midge.compiler.pipeline import Compiled
from midge.dtypes import Array
from midge.steps import Origin, Step, Storage, View, Workspace, run
from midge.steps.base import readers_of


@dataclass(frozen=True)
class LayerRun:
    """One `OpBlock` of the invoke function. An op that runs in bands has one for each band."""

    origin: Origin
    last: Step
    results: dict[View, range]  # with their bytes in the arena


def layer_runs(compiled: Compiled) -> list[LayerRun]:
    program, layout, readers = compiled.program, compiled.layout, readers_of(compiled.program)
    groups = [(origin, list(steps)) for origin, steps in itertools.groupby(program.body, lambda s: s.origin)]
    counts = Counter(origin for origin, _ in groups)

    def places(views: Iterable[View | None]) -> dict[View, range]:
        # What nothing reads may be overwritten before its op has ended.
        kept = (
            v for v in views if v and v.is_dense and v.buffer.storage is Storage.ARENA and readers[v.buffer]
        )
        starts = {view: layout.offsets[view.buffer] + view.offset * view.dtype.size for view in kept}
        return {view: range(start, start + view.size * view.dtype.size) for view, start in starts.items()}

    found = []
    for origin, steps in groups:
        if origin in program.layers and not layout.saved_copies.issuperset(steps):
            whole = places(program.layers[origin].outputs) if counts[origin] == 1 else {}
            found.append(LayerRun(origin, steps[-1], whole or places(steps[-1].writes)))
    return found


def replay(compiled: Compiled, workspace: Workspace) -> Iterator[tuple[LayerRun, dict[View, Array]]]:
    """One inference on the reference kernels, with the values of each run's results."""
    ending = {layer_run.last: layer_run for layer_run in layer_runs(compiled)}
    for step in compiled.program.body:
        run([step], workspace)
        if step in ending:
            yield ending[step], {view: workspace[view] for view in ending[step].results}
