"""Whether a model fits a chip, and whether stock TFLM would run it rightly."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

from midge.api import Finding, TensorInfo
from midge.api.recipe import LoadKeywords, LoadOptions, ModelSource, Recipe
from midge.compiler import Compiled
from midge.errors import InputError
from midge.graph import Op
from midge.lower.ruin import ruins
from midge.lower.tflm_arena import tflm_arena
from midge.ops import count_macs
from midge.steps import Storage
from midge.targets import device_target
from midge.tools.bands import Bands, bands_of
from midge.tools.byte_counts import byte_count
from midge.tools.chain import Chain, ChainCost
from midge.tools.resolver import resolver_lines

if TYPE_CHECKING:
    from midge.export.generate import Export
    from midge.tools.fit import Footprint


@dataclass(frozen=True)
class OpCount:
    op: str
    count: int
    macs: int | None  # None for IF and WHILE


@dataclass(frozen=True)
class Peak:
    """The op during which most of the arena is in use."""

    index: int
    op: str
    live_bytes: int
    input_bytes: int  # without constants
    output_bytes: int


@dataclass(frozen=True)
class Check:
    target: str  # never an alias
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    ops: tuple[OpCount, ...]  # of the main subgraph, the most MACs first
    macs: int
    ram_bytes: int  # the arena and the stack
    arena_bytes: int
    state_bytes: int  # part of the arena
    stack_bytes: int  # the header's bound for optimised builds
    flash_bytes: int  # the code and the constants
    code_bytes: int
    constant_bytes: int
    flash_method: str  # "linked" or "estimated"
    stack_method: str  # "run" if a run was held against the bound, and otherwise "estimated"
    peak: Peak | None  # None if no op takes code
    ram_budget: int | None
    flash_budget: int | None
    fits: bool  # surely so, for all the error of an estimate
    banded_arena_bytes: int | None  # the arena, if there is a budget for RAM and layers run in bands
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]  # of tensors whose scales leave them no values, in any runtime
    other_arithmetics: tuple[str, ...]  # those whose integers can differ from "tflm"'s
    tflm_arena_bytes: int | None  # enough for TFLM's reference kernels. None if TFLM refuses the model
    tflm_tensor_bytes: int | None  # the part of that which is exact: tensors and scratch
    resolver: tuple[str, ...]
    bands: Bands | None  # None unless layers run in bands of rows
    measured_stack_bytes: int | None
    flash_error_bytes: int  # either way. It is 0 for a linked image
    chain: ChainCost | None = None  # with one, the figures of RAM and flash are the whole chain's


def check(
    model: ModelSource,
    *,
    target: str = "cortex-m4",
    optimize: str = "balanced",
    ram: int | str | None = None,
    flash: int | str | None = None,
    measure: bool = True,
    chain: Chain | None = None,
    **loading: Unpack[LoadKeywords],
) -> Check:
    """What the model takes when exported for `target`, and what stock TFLM would do with it.

    `ram` and `flash` are budgets, in bytes or as text such as "64K". Layers run in bands where `ram` needs
    that, as in an export. Flash is measured if the target's cross compiler is installed and `measure` is
    true, and estimated if not. With `chain`, the figures are of the whole job, and include its time.
    """
    from midge.export.generate import generate  # brings in Jinja, which `import midge` does without

    require_core(target)
    budgets = [None if size is None else byte_count(size) for size in (ram, flash)]
    recipe = Recipe.of(model, LoadOptions(**loading))
    if chain is not None:
        return _check_chain(recipe, chain, *budgets, measure=measure, target=target, optimize=optimize)
    export = generate(recipe.program(), target=target, optimize=optimize, ram=budgets[0])
    return check_export(recipe, export, *budgets, measure=measure)


def _check_chain(
    recipe: Recipe, chain: Chain, ram: int | None, flash: int | None, *, measure: bool, **options: Any
) -> Check:
    from midge.export.generate import generate
    from midge.tools.chain.cost import measure_chain
    from midge.tools.chain.plan import plan_chain
    from midge.tools.chain.source import ChainSource

    program = recipe.program()
    source = ChainSource(plan_chain(chain, recipe, program), "model", **options)
    export = source.around(generate(program, ram=source.room_for_model(ram), **options))
    sizes, cost = measure_chain(export, measure)
    result = check_export(recipe, export, ram, flash, measure=measure, sizes=sizes)
    return replace(result, arena_bytes=export.chain_bytes, chain=cost)


def require_core(target: str) -> None:
    if device_target(target).name == "c99":
        raise InputError("the target c99 has no core to measure for. Name one, such as cortex-m4.")


def check_export(
    recipe: Recipe,
    export: Export,
    ram: int | None,
    flash: int | None,
    *,
    measure: bool,
    sizes: Footprint | None = None,
) -> Check:
    from midge.tools.fit import footprint

    program, layout = export.compiled.program, export.compiled.layout
    sizes, counts = sizes or footprint(export, measure), _count_ops(program.main.ops)
    bands = bands_of(export.compiled)
    fits_ram = ram is None or export.ram_bytes <= ram
    fits_flash = flash is None or sizes.flash_bytes + sizes.flash_error_bytes <= flash
    is_refused = any(each.verdict == "refuses" and not each.build for each in program.findings)
    arena = None if is_refused else tflm_arena(program.graph, program.main_index)
    return Check(
        target=export.compiled.target.name,
        inputs=tuple(TensorInfo._of(tensor, program.graph) for tensor in program.main.inputs),
        outputs=tuple(TensorInfo._of(tensor, program.graph) for tensor in program.main.outputs),
        ops=counts,
        macs=sum(count.macs or 0 for count in counts),
        ram_bytes=export.ram_bytes,
        arena_bytes=layout.arena_bytes,
        state_bytes=layout.state_bytes,
        stack_bytes=export.stack.optimized,
        stack_method="estimated" if sizes.measured_stack_bytes is None else "run",
        flash_bytes=sizes.flash_bytes,
        **vars(sizes),
        peak=_peak(export.compiled),
        ram_budget=ram,
        flash_budget=flash,
        fits=fits_ram and fits_flash,
        banded_arena_bytes=layout.arena_bytes if bands and ram is not None else None,
        bands=bands,
        findings=recipe.with_repairs(map(Finding._of, program.findings)),
        warnings=tuple(ruins(program.graph)),
        other_arithmetics=program.other_arithmetics,
        tflm_arena_bytes=arena.total_bytes if arena else None,
        tflm_tensor_bytes=arena.head_bytes if arena else None,
        resolver=resolver_lines(program.graph),
    )


def _count_ops(ops: Sequence[Op]) -> tuple[OpCount, ...]:
    macs = defaultdict(list)
    for op in ops:
        macs[op.kind].append(count_macs(op))
    counts = (
        OpCount(kind, len(each), None if None in each else sum(filter(None, each)))
        for kind, each in macs.items()
    )
    return tuple(sorted(counts, key=lambda count: -(count.macs or 0)))


def _peak(compiled: Compiled) -> Peak | None:
    layers, live = compiled.program.layers, compiled.layout.live_bytes
    origin = max((origin for origin in live if origin in layers), key=live.__getitem__, default=None)
    if origin is None:
        return None
    inputs, outputs = (
        sum(v.size * v.dtype.size for v in set(views) if v and v.buffer.storage is Storage.ARENA)
        for views in (layers[origin].inputs, layers[origin].outputs)
    )
    return Peak(origin.index, origin.kind, live[origin], inputs, outputs)
