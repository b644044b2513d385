"""`midge blob`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from midge.cli.output import json_option, print_json
from midge.cli.parameters import PATH
from midge.tools.blob import BlobError, make_blob


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.option(
    "--for", "recipe", metavar="FILE", type=PATH, required=True, help="The export's NAME_blob.toml."
)
@click.option("-o", "--output", "file", metavar="FILE", type=PATH, required=True, help="Where to write.")
@click.option(
    "--blob-version", "version", metavar="N", default=0, help="Your number for this blob.  [default: 0]"
)
@click.option(
    "--verify", is_flag=True, help="First run the blob under QEMU, and compare it with the desktop."
)
@click.option("--input", "inputs", type=PATH, multiple=True, help="Verify on this .npy or raw file.")
@json_option
def blob(model_path: Path, recipe: Path, file: Path, as_json: bool, **options: Any) -> None:
    """Write the weights of MODEL as an update for firmware.

    The firmware must have been exported with --updatable, from a model of the same architecture. The exit
    status is 1 if MODEL needs other code, or --verify finds a difference. Nothing is written then.
    """
    try:
        result = make_blob(model_path, recipe, file, **options)
    except BlobError as error:
        raise click.ClickException(str(error)) from error
    if as_json:
        print_json({"model": str(model_path), **asdict(result), "file": str(result.file)})
        return
    click.echo(
        f"Wrote {click.format_filename(file)}: {result.bytes:,} bytes, version {result.version}, "
        f"for the architecture {result.architecture}."
    )
    if result.verification:
        click.echo("Verified: every run equals the desktop's.")
