"""`midge run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

from midge.api import Model, load
from midge.cli.data_options import preprocessing_options
from midge.cli.decision_options import box_options
from midge.cli.output import json_option, json_values, print_json, print_notes, print_table, printable
from midge.cli.parameters import PATH, model_options
from midge.data import Preprocessing
from midge.data.notes import Notes
from midge.data.preprocessing import given_options
from midge.tools.boxes import Boxes
from midge.tools.run import Run, run_files


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("paths", metavar="INPUT...", nargs=-1, type=PATH)
@click.option("--labels", type=PATH, help="A text file with one class name a line.")
@click.option("--stream", is_flag=True, help="Carry the model's state from each file to the next.")
@click.option("--engine", type=click.Choice(["native", "reference"]), default="native", show_default=True)
@click.option("--isa", help="Force an instruction set, such as avx2 or generic.")
@click.option("--kernels", is_flag=True, help="Show each op's kernel, and why tuned ones declined.")
@model_options
@preprocessing_options
@box_options
@json_option
def run(
    model_path: Path,
    paths: tuple[Path, ...],
    labels: Path | None,
    stream: bool,
    engine: str,
    kernels: bool,
    preprocessing: Preprocessing,
    boxes: Boxes | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run MODEL on images, recordings, .npy or raw files.

    Give one file for each of the model's inputs, and as many such sets as you like. Floats for a quantized
    input are quantized for you.
    """
    if options["isa"] and engine == "reference":
        raise click.UsageError("--isa is for the native engine. Leave it out.")
    if kernels and not paths and (labels or stream or boxes or given_options(preprocessing)):
        raise click.UsageError("there is no INPUT for the options to apply to.")
    model = load(model_path, engine=engine, **options)
    notes = Notes()
    is_idle = kernels and not paths
    runs = [] if is_idle else list(run_files(model, paths, labels, preprocessing, notes, stream, boxes))
    if as_json:
        document = {
            "model": str(model_path),
            "engine": engine,
            "isa": model.isa,
            "runs": list(map(_as_json, runs)),
            "preprocessing": notes.steps,
            "warnings": notes.warnings,
        }
        print_json(document | ({"kernels": list(map(asdict, model.kernels))} if kernels else {}))
        return
    if kernels:
        _print_kernels(model)
    for result in runs:
        _print_run(result)
    print_notes(notes.steps, notes.warnings)


def _as_json(result: Run) -> dict[str, Any]:
    return {
        "inputs": [
            {"file": str(sample.path), "quantized": sample.was_quantized, "seconds": sample.seconds}
            for sample in result.samples
        ],
        "outputs": [
            {
                "name": output.info.name,
                "dtype": output.raw.dtype.name,
                "shape": output.raw.shape,
                "raw": json_values(output.raw),
                "dequantized": json_values(output.dequantized),
                "top": output.top,
                "label": output.label,
            }
            for output in result.outputs
        ],
    } | ({} if result.boxes is None else {"boxes": list(map(asdict, result.boxes))})


def _print_run(result: Run) -> None:
    click.echo(
        ", ".join(
            printable(sample.path) + (f" to {sample.seconds:.3f} s" if sample.seconds else "")
            for sample in result.samples
        )
    )
    if result.boxes is not None:
        for box in result.boxes:
            corners = f"{box.left},{box.top} to {box.right},{box.bottom}"
            click.echo(f"  {printable(box.label or f'class {box.index}')} {box.score:.3f} from {corners}")
        click.echo("  no boxes\n" * (not result.boxes), nl=False)
        return
    for output in result.outputs:
        click.echo(f"  output {output.info}")
        rows = {"raw": output.raw} | ({"dequantized": output.dequantized} if output.info.quantization else {})
        for title, values in rows.items():
            prefix = f"    {title:<13}"
            text = np.array2string(values.ravel(), 110, precision=6, suppress_small=True, prefix=prefix)
            click.echo(prefix + text)
        if output.top is not None:
            click.echo(
                f"    {'top':<13}{output.top}" + (f" ({printable(output.label)})" if output.label else "")
            )


def _print_kernels(model: Model) -> None:
    rows = [
        (
            f"{info.subgraph}:{info.index}" if info.subgraph else info.index,
            info.op,
            ", ".join(info.kernels) or "no code",
            "; ".join(f"{name}: {reason}" for name, reason in info.declined.items()),
        )
        for info in model.kernels
    ]
    print_table(("#", "op", "kernels", "declined"), rows, numeric=["#"])
