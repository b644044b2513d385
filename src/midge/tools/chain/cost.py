"""The flash and the time that a whole chain takes."""

import shutil
from contextlib import suppress

import numpy as np

from midge.errors import RunError
from midge.export.emulation import BOARDS, TooLarge
from midge.export.emulation.cycles import MOST_LOGGED, cycle_model
from midge.export.emulation.toolchain import tools_of
from midge.export.estimate import Estimate
from midge.tools.chain.emulator import ChainEmulator
from midge.tools.chain.microphone import Microphone
from midge.tools.chain.options import ChainCost
from midge.tools.chain.source import ChainExport
from midge.tools.chain.trials import Trial, trials
from midge.tools.fit import Footprint, has_compiler

_TIMEOUT = 120  # seconds
_OWN_CODE_BYTES = 900  # of the chain's own functions and of memcpy and its like. As much again is the error


def measure_chain(export: ChainExport, measure: bool) -> tuple[Footprint, ChainCost]:
    target, rate = export.compiled.target.name, export.plan.runs_a_second
    unknown = ChainCost(rate, None, None, None, None, None, None)
    if not measure or export.calls_users_code or not has_compiler(target):
        parts = [Estimate(each.compiled) for each in (export.model, *export.stages.values())]
        code = sum(each.code_bytes for each in parts) + _OWN_CODE_BYTES
        constants = sum(each.constant_bytes for each in parts) + export.table_bytes
        error = sum(each.error_bytes for each in parts) + _OWN_CODE_BYTES
        return Footprint(code, constants, error, "estimated", None), unknown
    stack, cost = None, unknown
    with ChainEmulator.of(export, timeout=_TIMEOUT, builds_only=True) as emulator:
        sizes = emulator.sizes()
        if all(shutil.which(tool.program) for tool in tools_of(BOARDS[target])):
            with suppress(TooLarge, RunError):
                (trial,) = trials(export.plan, ())
                stack, cost = emulator.play([trial], 0)[1], _count(emulator, trial)
    return Footprint(sizes.code, sizes.constants, 0, "linked", stack), cost


def _count(emulator: ChainEmulator, trial: Trial) -> ChainCost:
    plan = emulator.export.plan
    if isinstance(sensor := plan.sensor, Microphone):  # the loud end, as silence is quicker
        step = sensor.hop * sensor.stride
        trial = Trial(trial.name, [np.resize(trial.data[0][-max(step, sensor.frame) :], step)], ())
    inputs = emulator.encoded(trial)[1:2]
    whole, after_sensor = emulator.count_instructions(inputs)
    label = cycle_model(emulator.export.compiled.target.name) if 2 * whole <= MOST_LOGGED else None
    cycles, rate = emulator.estimate_cycles(inputs)[0] if label else None, plan.runs_a_second
    sensing = max(whole - after_sensor, 0) * bool(sensor)
    return ChainCost(
        rate, sensing, whole, cycles, rate and rate * whole, rate and cycles and rate * cycles, label
    )
