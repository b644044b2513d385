"""`midge profile`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from midge.cli.decision_options import chain_options
from midge.cli.output import json_option, print_json, print_table
from midge.cli.parameters import PATH, model_options, optimize_option
from midge.tools import profile as tool


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.option("--target", help="Count instructions under QEMU for this core, in place of timing this CPU.")
@optimize_option
@click.option("--ram", metavar="SIZE", help="As for export: run layers in bands as needed to fit this RAM.")
@click.option("--rate", type=float, help="Inferences a second, to give millions of instructions a second.")
@click.option("--wait-states", default=0, help="Of the flash, in the model of a Cortex-M4's cycles.")
@click.option("--isa", help="Force an instruction set, such as avx2 or generic.")
@click.option("--input", "inputs", type=PATH, multiple=True, help="A .npy or raw file for each input.")
@model_options
@chain_options
@json_option
def profile(model_path: Path, as_json: bool, **options: Any) -> None:
    """Show what each layer of MODEL costs."""
    # This brings in Jinja and pyelftools, which the other commands start without.
    from midge.export.emulation.cycles.llvm_mca import MODELLED_CORES, OLDEST_VERSION, find_llvm_mca

    result = tool.profile(model_path, **options)
    if as_json:
        print_json({"model": str(model_path), **asdict(result)})
        return
    _print_layers(result)
    click.echo(f"\nThe arena takes {result.arena_bytes:,} bytes.")
    for stage in result.stages:
        times = "once" if stage.calls == 1 else f"{stage.calls:,} times"
        click.echo(f"\nThe chain's {stage.name}, called {times} a run:")
        _print_layers(stage.profile)
    click.echo(nl=bool(result.stages))
    if result.instructions is None:
        click.echo(f"Times are of the native engine on this CPU, with {result.target}.")
    else:
        click.echo(f"These are instruction counts for {result.target} under QEMU, not cycles.")
    if result.cycle_model:
        click.echo(f"Cycles are from a model, not from a chip: {result.cycle_model}.")
    elif result.target in MODELLED_CORES and not find_llvm_mca():
        click.echo(
            f"For modelled cycles, install llvm-mca {OLDEST_VERSION} or later, as in Debian's llvm-22."
        )
    if result.mips is not None:
        rate = result.mips * 1e6 / (result.instructions or 1) if options["rate"] is None else options["rate"]
        click.echo(f"MIPS is millions of instructions a second, at {rate:g} inferences a second.")


def _print_layers(result: tool.Profile) -> None:
    unit, form = ("microseconds", ",.2f") if result.instructions is None else ("instructions", ",")
    total = getattr(result, unit)

    def costs(part: tool.Profile | tool.LayerProfile) -> list[str]:
        cost = getattr(part, unit)
        mips = [] if part.mips is None else [f"{part.mips:,.2f}"]
        cycles = [] if part.estimated_cycles is None else [f"{part.estimated_cycles:,}"]
        return [format(cost, form), f"{cost / (total or 1):.1%}", *cycles, *mips, _count(part.macs)]

    optional = {"est. cycles": result.estimated_cycles, "MIPS": result.mips}
    numbers = [
        unit,
        "share",
        *(title for title, value in optional.items() if value is not None),
        "MACs",
        "live bytes",
    ]
    rows = [
        (
            layer.index,
            layer.op,
            *costs(layer),
            _count(layer.live_bytes),
            ", ".join(layer.kernels) or "no code",
        )
        for layer in result.layers
    ]
    print_table(["#", "op", *numbers, "kernels"], [*rows, ("", "total", *costs(result))], ["#", *numbers])


def _count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"
