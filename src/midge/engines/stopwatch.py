"""Times each layer of native code, by compiling clock reads in around it."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midge.compiler import Compiled
from midge.dtypes import INT64, Array
from midge.engines.binary import Binary
from midge.engines.native import NativeCode, NativeEngine, aligned_zeros
from midge.ir import Pointer
from midge.ir.expr import Intrinsic
from midge.ir.statements import Body, OpBlock, Store

_CLOCK = "llvm.readcyclecounter"  # it has a steady rate: TSC on x86, and CNTVCT_EL0 on AArch64
_SECONDS = 0.3
_FEWEST_RUNS, _MOST_RUNS = 6, 2000


def time_layers(compiled: Compiled, inputs: Sequence[Array]) -> list[float]:
    """Microseconds for each op of the main subgraph. `compiled` must keep its inputs."""
    layout, program = compiled.layout, compiled.program
    timed, numbers = _with_clock_reads(compiled)
    arena = aligned_zeros(layout.arena_bytes + 2 * len(numbers) * INT64.size, compiled.target.alignment)
    stamps = arena[layout.arena_bytes :].view(np.int64).reshape(-1, 2)
    engine = NativeEngine(NativeCode(Binary.of(timed)), program.graph.source, arena)
    for array, values in zip(engine.inputs, inputs, strict=True):
        array[...] = values

    microseconds = np.zeros(len(program.main.ops))
    if numbers:
        readings: list[Array] = []
        seconds: list[float] = []
        while len(seconds) < _FEWEST_RUNS or (
            seconds[-1] - seconds[0] < _SECONDS and len(seconds) < _MOST_RUNS
        ):
            engine.invoke()
            seconds.append(time.perf_counter())
            readings.append(stamps.copy())
        ticks_a_second = max(readings[-1][-1, 1] - readings[0][-1, 1], 1) / (seconds[-1] - seconds[0])
        ticks = np.diff(readings)[..., 0]
        # The slower half were disturbed. A mean of the rest resolves less than a tick, as a median would not.
        calm = np.argsort(ticks.sum(axis=1))[: len(ticks) // 2]
        np.add.at(microseconds, numbers, ticks[calm].mean(axis=0) / ticks_a_second * 1e6)
    return [float(each) for each in microseconds]


def _with_clock_reads(compiled: Compiled) -> tuple[Compiled, list[int]]:
    """Two readings for each layer go after the state. Also returns the layers' numbers, in that order."""
    _, state = compiled.invoke.parameters

    def read_clock(slot: int) -> Store:
        place = Pointer.at(state, compiled.layout.state_bytes + slot * INT64.size)
        return Store(place, Intrinsic(INT64, 1, (), _CLOCK))

    body: Body = []
    numbers: list[int] = []
    for statement in compiled.invoke.body:
        if isinstance(statement, OpBlock) and statement.number is not None:
            body += [read_clock(2 * len(numbers)), statement, read_clock(2 * len(numbers) + 1)]
            numbers.append(statement.number)
        else:
            body.append(statement)
    return replace(compiled, invoke=replace(compiled.invoke, body=body)), numbers
