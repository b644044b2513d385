"""`midge check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from midge.api import TensorInfo
from midge.cli.decision_options import chain_options, rate_option
from midge.cli.output import json_option, print_json, print_table, printable
from midge.cli.parameters import PATH, Command, model_options, optimize_option, with_options
from midge.tools import check as tool
from midge.tools import check_wording as wording


def budget_options(command: Command) -> Command:
    """Adds the arguments `target`, `optimize`, `ram` and `flash`."""
    options = [
        click.option(
            "--target", default="cortex-m4", show_default=True, help="The core, or a chip such as esp32s3."
        ),
        optimize_option,
        click.option("--ram", metavar="SIZE", help="The RAM that the model may take, such as 64K."),
        click.option("--flash", metavar="SIZE", help="The flash that the model may take, such as 256K."),
    ]
    return with_options(options, command)


def check_options(command: Command) -> Command:
    """Adds those, and `measure`."""
    help = "--estimate builds nothing, which is quicker."
    return budget_options(click.option("--measure/--estimate", default=True, help=help)(command))


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@check_options
@model_options
@chain_options
@rate_option
@json_option
def check(model_path: Path, as_json: bool, **options: Any) -> None:
    """Say whether MODEL fits a chip, and what stock TFLM would do with it.

    The exit status is 1 if it is over a budget, or if an estimate cannot show that it is within one.
    """
    result = tool.check(model_path, **options)
    if as_json:
        print_json({"model": str(model_path), **check_json(result)})
    else:
        for section in (_print_ports, _print_ops, _print_memory, _print_tflm):
            section(result)
            click.echo()
        click.echo(wording.verdict(result))
    if not result.fits:
        raise SystemExit(1)


def check_json(result: tool.Check) -> dict[str, Any]:
    ports = {role: list(map(_port_json, getattr(result, role))) for role in ("inputs", "outputs")}
    return asdict(result) | ports


def _port_json(info: TensorInfo) -> dict[str, Any]:
    quantization = info.quantization and asdict(info.quantization)
    return {"name": info.name, "dtype": info.dtype.name, "shape": info.shape, "quantization": quantization}


def _print_ports(result: tool.Check) -> None:
    print_table(wording.PORT_COLUMNS, wording.port_rows(result), ["scale", "zero point"])


def _print_ops(result: tool.Check) -> None:
    rows = [(each.op, each.count, "-" if each.macs is None else f"{each.macs:,}") for each in result.ops]
    total = ("total", sum(each.count for each in result.ops), f"{result.macs:,}")
    print_table(["op", "count", "MACs"], [*rows, total], ["count", "MACs"])


def _print_memory(result: tool.Check) -> None:
    print_table([f"on {result.target}", "bytes", ""], wording.memory_rows(result), ["bytes"])
    for sentence in wording.memory_notes(result):
        click.echo(sentence)


def _print_tflm(result: tool.Check) -> None:
    for warning in result.warnings:
        click.echo(printable(f"Warning: {warning}"))
    for finding in result.findings:
        click.echo(printable(wording.finding(finding)))
    if not result.findings:
        click.echo(wording.NO_FINDINGS)
    for sentence in wording.tflm_notes(result):
        click.echo(sentence)
    click.echo("\n  ".join(["To stay on TFLM, register these ops:", *result.resolver]))
