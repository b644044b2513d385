"""`midge export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from midge.cli.decision_options import chain_options, rate_option
from midge.cli.output import json_option, print_json, printable
from midge.cli.parameters import PATH, model_options, optimize_option
from midge.targets import DEVICES
from midge.tools.export import BudgetError, ExportResult, VerifyError, export_c


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.option("-o", "--output", "folder", metavar="DIR", type=PATH, required=True, help="Where to write.")
@click.option("--target", default="c99", show_default=True, help=f"One of {', '.join(DEVICES)}, or an alias.")
@click.option("--name", default="model", show_default=True, help="The prefix of each file and function.")
@optimize_option
@click.option("--ram", metavar="SIZE", help="Run layers in bands as needed to fit this RAM, such as 32K.")
@click.option("--package", metavar="FORMAT", help="Make a library: cmake, esp-idf, zephyr or arduino.")
@click.option("--keep-input", is_flag=True, help="Make invoke leave the inputs as they are.")
@click.option("--self-test", is_flag=True, help="Add a function with which a board checks each layer.")
@click.option("--weights-section", metavar="SECTION", help="The linker section for the weights.")
@click.option("--code-section", metavar="SECTION", help="The linker section for the kernels.")
@click.option("--vendor", metavar="PROFILE", multiple=True, help="Vendor kernels: a profile or a .py file.")
@click.option("--updatable", is_flag=True, help="Put the weights in a blob, which `midge blob` can replace.")
@click.option("--fast-ram", metavar="SIZE", help="Put the hottest tensors in a second region of this size.")
@click.option(
    "--caller-buffers", is_flag=True, help="Take the inputs and outputs in the caller's own buffers."
)
@click.option("--slice-work", metavar="N", help="Add an invoke in slices of at most this work, such as 100K.")
@click.option(
    "--tflm-header", metavar="ARRAY", help="Add TFLM's C++ interface, with the model as this array."
)
@model_options
@click.option(
    "--verify", is_flag=True, help="First run the export under QEMU, and compare it with the desktop."
)
@click.option("--cc", metavar="COMPILER", help="Verify with this compiler.  [default: the target's gcc]")
@click.option("--cflags", metavar="FLAGS", help="Verify with your project's flags, as one string.")
@click.option("--input", "inputs", type=PATH, multiple=True, help="Verify on this file.")
@click.option(
    "--source", "sources", type=PATH, multiple=True, help="Add a .c, .cpp, .S, .o or .a file to that build."
)
@click.option("-I", "--include-dir", "include_dirs", type=PATH, multiple=True, help="Add an include folder.")
@click.option("-D", "--define", "defines", metavar="NAME[=VALUE]", multiple=True, help="Define a macro.")
@click.option(
    "--timeout", metavar="SECONDS", type=float, help="How long the firmware may run.  [default: 300]"
)
@chain_options
@rate_option
@json_option
def export(model_path: Path, folder: Path, as_json: bool, **options: Any) -> None:
    """Write MODEL as C99 that needs no runtime and no heap.

    The exit status is 1 if --verify finds a difference or the model does not fit --ram. Nothing is written
    then, or after any other failure.
    """
    failure = None
    try:
        result = export_c(model_path, folder, **options)
    except BudgetError as error:
        raise click.ClickException(str(error)) from error
    except VerifyError as error:
        result, failure = error.result, error
    if as_json:
        print_json({"model": str(model_path), **asdict(result), "files": list(map(str, result.files))})
    if failure:
        raise click.ClickException(str(failure))
    if not as_json:
        _print_result(result, folder)


def _print_result(result: ExportResult, folder: Path) -> None:
    files = ", ".join(file.relative_to(folder).as_posix() for file in result.files)
    place = click.format_filename(folder)
    click.echo(f"Wrote {files} in {place}, for {result.target}. Its identity is {result.identity}.")
    sizes: dict[str, int | None] = {"arena": result.arena_bytes, "stack": result.stack_bytes}
    notes = {"stack": " at most"}
    if result.chain_bytes:
        sizes, notes["arena"] = {"chain": result.chain_bytes} | sizes, " of those"
    if result.fast_bytes is not None:
        notes["arena"] = f", of which {result.fast_bytes:,} are for fast RAM"
    sizes["blob"], notes["blob"] = result.blob_bytes, f", for the architecture {result.architecture}"
    if found := result.verification:
        where = "on this machine" if result.target == "c99" else "under QEMU"
        runs = "1 run equals" if found.runs == 1 else f"{found.runs} runs equal"
        click.echo(
            f"Verified {where}: {runs} the desktop's{', and the self-test passes' * bool(found.self_test)}."
        )
        click.echo(printable(f"Built with {'; '.join(found.builds)}."))
        if found.slice_instructions:
            click.echo(
                f"The longest slice took {found.slice_instructions:,} instructions in the first of these."
            )
        notes["stack"] += f", and {found.stack_bytes:,} in these runs" if found.stack_bytes else ""
        sizes |= {"code": found.code_bytes, "constants": found.constant_bytes}
    for title, size in sizes.items():
        if size is not None:
            click.echo(f"  {title:<10}{size:>10,} bytes{notes.get(title, '')}")
    if result.bands:
        click.echo(result.bands)
