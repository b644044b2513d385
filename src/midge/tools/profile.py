"""What each layer of a model costs: time on this CPU, or instructions and cycles on an emulated core."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

from midge.api.model import ModelSource
from midge.api.recipe import LoadKeywords, LoadOptions, Recipe
from midge.compiler import Compiled, CompileOptions, compile_program
from midge.dtypes import Array
from midge.engines.stopwatch import time_layers
from midge.errors import InputError
from midge.ops import count_macs
from midge.steps import Origin, Program, walk
from midge.targets import device_target, host_target
from midge.tools.byte_counts import byte_count
from midge.tools.chain import Chain
from midge.tools.trial_inputs import PathLike, advising_on_random_inputs, trial_inputs

_MOST_WAIT_STATES = 100


@dataclass(frozen=True)
class LayerProfile:
    index: int
    op: str
    kernels: tuple[str, ...]  # none for an op that takes no code
    macs: int | None  # None for IF and WHILE
    live_bytes: int | None  # the scratch in use while it runs; None if it takes no code
    microseconds: float | None  # on the desktop
    instructions: int | None  # on a target
    estimated_cycles: int | None  # by the profile's `cycle_model`
    mips: float | None  # millions of instructions a second, given a rate


@dataclass(frozen=True)
class Profile:
    """The layers in the model's order, and their totals."""

    target: str  # or the desktop's instruction set
    arena_bytes: int
    macs: int
    microseconds: float | None
    instructions: int | None
    estimated_cycles: int | None
    mips: float | None
    layers: tuple[LayerProfile, ...]
    cycle_model: str | None = None  # what the estimated cycles come from
    stages: tuple[StageProfile, ...] = ()  # the models that a chain runs beside this one


@dataclass(frozen=True)
class StageProfile:
    name: str  # "features" or "head"
    calls: int  # for each run of the model
    profile: Profile  # of one call


def profile(
    model: ModelSource,
    *,
    target: str | None = None,
    optimize: str = "balanced",
    ram: int | str | None = None,
    rate: float | None = None,
    wait_states: int = 0,
    isa: str | None = None,
    inputs: Sequence[PathLike] = (),
    chain: Chain | None = None,
    **loading: Unpack[LoadKeywords],
) -> Profile:
    """Time each layer with the native engine or, given a `target`, count its instructions under QEMU.

    `rate` is in inferences a second. `inputs` are files, one for each input; without them values are random.
    `wait_states` are those of the flash, in the model of a Cortex-M4's cycles. With `chain`, its
    stages are profiled too.
    """
    _check_options(target, rate, isa)
    _check_wait_states(target, wait_states)
    if target is None and (optimize != "balanced" or ram is not None):
        raise InputError("--optimize and --ram are for an export, so they need a target. Add --target.")
    recipe = Recipe.of(model, LoadOptions(**loading))
    program, stages = recipe.program(), []
    if chain is not None:
        from midge.tools.chain.microphone import Microphone
        from midge.tools.chain.plan import plan_chain

        plan = plan_chain(replace(chain, rate=rate) if rate else chain, recipe, program)
        rate = plan.runs_a_second if target else None
        for name, stage in plan.stages.items():
            calls = plan.sensor.stride if name == "features" and isinstance(plan.sensor, Microphone) else 1
            costs = _profile(stage.program(), target, optimize, None, rate and rate * calls, wait_states, isa)
            stages.append(StageProfile(name, calls, costs))
    result = _profile(program, target, optimize, ram, rate, wait_states, isa, inputs)
    return replace(result, stages=tuple(stages))


def _profile(
    program: Program,
    target: str | None,
    optimize: str,
    ram: int | str | None,
    rate: float | None,
    wait_states: int,
    isa: str | None,
    inputs: Sequence[PathLike] = (),
) -> Profile:
    values, *more = trial_inputs(program, inputs, 1)
    if more:
        raise InputError(f"{program.graph.source}: give one file for each of its {len(values)} inputs.")
    times = counts = cycles = label = None
    with advising_on_random_inputs(inputs):
        if target is None:
            compiled = compile_program(program, host_target(isa), CompileOptions(fuses=False))
            times = time_layers(compiled, values)
        else:
            compiled, counts, cycles, label = _emulate(program, target, optimize, ram, wait_states, values)

    def mips(instructions: int) -> float | None:
        return instructions * rate / 1e6 if rate else None

    kernels = _kernel_names(compiled)
    layers = tuple(
        LayerProfile(
            index,
            op.kind,
            tuple(kernels[origin := program.origin(index)]),
            count_macs(op),
            compiled.layout.live_bytes.get(origin) if kernels[origin] else None,
            times[index] if times else None,
            counts[index] if counts else None,
            cycles[index] if cycles else None,
            mips(counts[index]) if counts else None,
        )
        for index, op in enumerate(program.main.ops)
    )
    return Profile(
        compiled.target.name,
        compiled.layout.arena_bytes,
        sum(layer.macs or 0 for layer in layers),
        None if times is None else sum(times),
        None if counts is None else sum(counts),
        None if cycles is None else sum(cycles),
        None if counts is None else mips(sum(counts)),
        layers,
        label,
    )


def _check_options(target: str | None, rate: float | None, isa: str | None) -> None:
    if target is not None and device_target(target).name == "c99":
        raise InputError("the target c99 has no core to count on. Name a core, or none to time this CPU.")
    if target is not None and isa is not None:
        raise InputError(
            "an instruction set is for this CPU, so it cannot go with a target. Give one of them."
        )
    if rate is not None and target is None:
        raise InputError("a rate gives instructions a second, so it needs a target. Add --target.")
    if rate is not None and not 0 < rate <= 1e9:
        raise InputError(f"the rate must be above 0 and at most 1e9 inferences a second, not {rate}.")


def _check_wait_states(target: str | None, wait_states: int) -> None:
    if wait_states not in range(_MOST_WAIT_STATES + 1):
        raise InputError(
            f"wait states are a whole number from 0 to {_MOST_WAIT_STATES}, not {wait_states!r}."
        )
    if wait_states and (target is None or device_target(target).name != "cortex-m4"):
        raise InputError(
            "wait states are modelled for one core only. Add --target cortex-m4, or leave them out."
        )


def _emulate(
    program: Program,
    target: str,
    optimize: str,
    ram: int | str | None,
    wait_states: int,
    values: Sequence[Array],
) -> tuple[Compiled, list[int], list[int] | None, str | None]:
    """Each op's instructions and, if there is a model of them, its cycles and that model's label."""
    # These bring in Jinja and pyelftools, which `import midge` does without.
    from midge.export.emulation import Emulator
    from midge.export.emulation.cycles import MOST_LOGGED, cycle_model
    from midge.export.generate import generate

    export = generate(program, target=target, optimize=optimize, ram=None if ram is None else byte_count(ram))
    with Emulator.of(export) as emulator:
        counts = emulator.count_instructions(values)
        label = cycle_model(export.compiled.target.name, wait_states) if sum(counts) <= MOST_LOGGED else None
        cycles = emulator.estimate_cycles(values) if label else None
        if cycles and wait_states:
            misses = emulator.count_flash_misses(values)
            cycles = [own + int(wait_states) * missed for own, missed in zip(cycles, misses, strict=True)]
        return export.compiled, counts, cycles, label


def _kernel_names(compiled: Compiled) -> Mapping[Origin | None, dict[str, None]]:
    """An IF or a WHILE has those of its subgraphs."""
    names: defaultdict[Origin | None, dict[str, None]] = defaultdict(dict)
    for outer in compiled.program.body:
        for step in walk([outer]):
            if step in compiled.choices and step not in compiled.layout.saved_copies:
                names[outer.origin][compiled.choices[step].name] = None
    return names
