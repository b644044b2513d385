"""The compiler's stages, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from midge import limits
from midge.compiler.banding import Banding
from midge.compiler.blob import Blob, needs_general_scaling, with_values_in_a_blob
from midge.compiler.calls import Calls
from midge.compiler.fusion import fuse
from midge.compiler.layout import Layout, lay_out, with_fast_region
from midge.compiler.options import CompileOptions, Goal, Keep
from midge.compiler.proof import prove
from midge.compiler.slices import Pauses
from midge.errors import InputError, ModelError
from midge.ir import Function
from midge.isa import Backend, Target
from midge.kernels import Choice, select_kernel
from midge.lower.tflm_arena import head_bytes
from midge.passes import (
    Cascade,
    Uncuttable,
    cost,
    cut_into_pieces,
    decode_in_kernels,
    fold_padding,
    free_float_order,
    join_samples,
    keep_state_in_rings,
    lengthen_runs,
    make_updatable,
    mark_shared_weights,
    remove_dead_filters,
    restate_constant_channels,
    separate_outputs,
    tabulate_chains,
    widen_constants,
    widen_in_kernels,
)
from midge.steps import Computation, Map, Program, Step, walk
from midge.steps.foreign import Host

_WORTHWHILE = 0.97  # of the arena, for more bands to be worth their time and flash
_WORTHWHILE_UNASKED, _LEAST_BANDED_UNASKED = 0.9, 16 * 1024
_FEW_FILTERS = 1 / 16
_MOST_TRIES = 4
_MOST_SLICES = 2048
_DEFAULTS = CompileOptions()


@dataclass(frozen=True)
class Compiled:
    """`reset` and `invoke` take each region and then any blob, and return 0 or the key of a failure."""

    program: Program
    target: Target
    options: CompileOptions
    choices: dict[Step, Choice]
    layout: Layout
    reset: Function
    invoke: Function
    failures: dict[int, str]
    hosts: dict[int, Host]  # by the status of their failure
    cascades: Sequence[Cascade]  # that run in bands
    unbanded: Layout
    blob: Blob | None
    added_bytes: int  # to the arena, by pieces and a fast region


class _Plan(NamedTuple):
    layout: Layout
    choices: dict[Step, Choice]
    cascades: Sequence[Cascade] = ()


def compile_program(program: Program, target: Target, options: CompileOptions = _DEFAULTS) -> Compiled:
    program = program if options.keep is Keep.TENSORS else _simplified(program, target, options)
    if options.samples > 1:
        program = join_samples(program, options.samples)
    program, fused = free_float_order(program), None
    budget = 0 if options.goal is Goal.RAM else options.arena_budget
    if not target.has_scarce_memory and options.keep is not Keep.TENSORS and budget is None:
        program = keep_state_in_rings(program)
        if options.fuses:
            program, fused = fuse(program, target)
    plan = unbanded = _plan(program, target, options, fused)
    if budget is not None and plan.layout.arena_bytes > budget:
        plan = _in_bands(plan, target, options, budget)
    elif target.has_scarce_memory and options.goal is Goal.BALANCED and options.keep is not Keep.TENSORS:
        plan = _in_cheap_bands(plan, target, options)
    layout, choices, cascades = _in_pieces(plan, target, options) if options.slice_cost else plan
    if options.fast_bytes:
        layout = with_fast_region(layout, choices, options.fast_bytes, target)
    needs = f"{program.graph.source}: the model needs an arena of {layout.arena_bytes:,} bytes"
    limits.ARENA_BYTES.check(layout.arena_bytes, needs)
    if target.backend is Backend.C:
        if layout.arena_bytes > limits.MAX_INT32:
            raise ModelError(f"{needs}, which is more than exported C can address.")
        prove(layout, choices, options.keep)
    program = layout.program
    blob = Blob(len(program.inputs + program.outputs)) if options.is_updatable else None
    if blob:
        choices = {step: with_values_in_a_blob(step, choice) for step, choice in choices.items()}
    pauses = Pauses(program.body, options.slice_cost, layout.saved_copies) if options.slice_cost else None
    calls = Calls(choices, layout, blob, pauses)
    reset, invoke = calls.function("reset", program.reset), calls.function("invoke", program.body)
    return Compiled(
        program,
        target,
        options,
        choices,
        layout,
        reset,
        invoke,
        calls.failures,
        calls.hosts,
        cascades,
        unbanded.layout,
        blob,
        max(layout.arena_bytes - plan.layout.arena_bytes, 0),
    )


def _simplified(program: Program, target: Target, options: CompileOptions) -> Program:
    """An updatable program gets none of the passes that would leave a trace of its values in the code."""
    if options.keep is Keep.APART:
        program = separate_outputs(program)
    if target.has_scarce_memory:
        program = program if options.goal is Goal.SPEED else widen_in_kernels(program)
        if options.is_updatable or options.goal is not Goal.FLASH:
            program = decode_in_kernels(program)
        program = restate_constant_channels(program if options.is_updatable else mark_shared_weights(program))
    else:
        program = lengthen_runs(widen_constants(program))
    program = tabulate_chains(fold_padding(program))
    if options.is_updatable:
        needy = {str(step.origin) for step in walk(program.body) if needs_general_scaling(step)}
        return make_updatable(program, needy if options.general_ops is None else options.general_ops)
    return without_dead_filters(program, target)


def without_dead_filters(program: Program, target: Target) -> Program:
    """On the desktop a layer that lost only a few would no longer share its kernel with its like."""
    return remove_dead_filters(
        program, target.channel_granule, 0 if target.has_scarce_memory else _FEW_FILTERS
    )


def _plan(
    program: Program, target: Target, options: CompileOptions, fused: Mapping[Step, Choice] | None = None
) -> _Plan:
    # Generic kernels take the least flash. But a tuned Map is hardly larger, and may need no float routines.
    smallest = replace(target, kernel_families=()) if options.goal is Goal.FLASH else target
    choices: dict[Step, Choice] = {
        step: (fused or {}).get(step) or select_kernel(step, target if isinstance(step, Map) else smallest)
        for step in walk(program.reset + program.body)
        if isinstance(step, Computation)
    }
    plan = _Plan(lay_out(program, choices, options.keep, target), choices)
    if target.has_scarce_memory and options.keep is Keep.OUTPUTS and options.goal is not Goal.SPEED:
        return _within(head_bytes(program.graph, program.main_index), plan, smallest)
    return plan


def _in_pieces(plan: _Plan, target: Target, options: CompileOptions) -> _Plan:
    """A copy that the layout saves is left whole. If the next layout makes it after all, it is cut then."""
    most, program = options.slice_cost, plan.layout.program
    assert most
    if (least := -(-sum(map(cost, walk(program.body))) // _MOST_SLICES)) > most:
        raise InputError(
            f"{program.graph.source}: slices of {most:,} would be more than {_MOST_SLICES:,}, and each takes "
            f"code. Allow at least {least:,}."
        )
    while True:
        program, saved = plan.layout.program, plan.layout.saved_copies
        if all(cost(step) <= most or step in saved for step in walk(program.body)):
            return plan
        try:
            program = cut_into_pieces(program, most, saved)
        except Uncuttable as error:
            raise InputError(f"{program.graph.source}: {error}. Allow slices of at least that.") from None
        plan = _plan(program, target, options)._replace(cascades=plan.cascades)


def _within(ceiling: int, plan: _Plan, target: Target) -> _Plan:
    """Leaner kernels wherever it is a kernel's own scratch that takes the arena past the ceiling."""
    layout, choices, _ = plan
    if layout.scratch_bytes <= ceiling:
        return plan
    scratch = {step: choice.kernel.scratch_bytes for step, choice in choices.items()}
    tensors = {step: layout.least_bytes(step) - own for step, own in scratch.items()}
    ceiling = max([ceiling, *tensors.values()])
    leaner: dict[Step, Choice] = {
        step: select_kernel(step, target, ceiling - tensors[step])
        for step, own in scratch.items()
        if isinstance(step, Computation) and tensors[step] + own > ceiling
    }
    if not leaner:
        return plan
    lean = _Plan(lay_out(layout.program, choices | leaner, Keep.OUTPUTS, target), choices | leaner)
    return lean if lean.layout.scratch_bytes < layout.scratch_bytes else plan


def _in_cheap_bands(plan: _Plan, target: Target, options: CompileOptions) -> _Plan:
    """One short cascade, where that saves much of a large arena."""
    wanted = plan.layout.scratch_bytes * _WORTHWHILE_UNASKED
    if plan.layout.scratch_bytes < _LEAST_BANDED_UNASKED:
        return plan
    banding = Banding(plan.layout, plan.choices, is_cheap=True)
    cascades = banding.within(int(banding.least_bytes / _WORTHWHILE))
    if len(cascades) != 1 or banding.least_bytes > wanted:
        return plan
    banded = _plan(banding.program(cascades), target, options)._replace(cascades=cascades)
    return banded if banded.layout.scratch_bytes <= wanted else plan


def _in_bands(plan: _Plan, target: Target, options: CompileOptions, budget: int) -> _Plan:
    """The estimates leave out gaps, so a plan that overshoots is made again with a lower limit."""
    banding = Banding(plan.layout, plan.choices)
    limit = max(budget - plan.layout.state_bytes, int(banding.least_bytes / _WORTHWHILE) * (not budget))
    tried: list[Sequence[Cascade]] = [[]]
    for turns_left in reversed(range(_MOST_TRIES)):
        cascades = banding.within(limit if turns_left else 0)
        if cascades not in tried:
            tried.append(cascades)
            banded = _plan(banding.program(cascades), target, options)._replace(cascades=cascades)
            size = banded.layout.arena_bytes
            if size <= budget or size < plan.layout.arena_bytes * (1 if budget else _WORTHWHILE):
                plan = banded
        if plan.layout.arena_bytes <= budget:
            break
        limit -= max(plan.layout.arena_bytes - budget, limit // 16)
    return plan
