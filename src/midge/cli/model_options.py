"""The options that say how a model is to be read."""

import re

import click

from midge.cli.parameters import Command, with_options
from midge.compiler import Goal


def model_options(command: Command) -> Command:
    """Adds the arguments `arithmetic`, `signature` and `input_shapes`."""
    options = [
        click.option(
            "--arithmetic", default="tflm", show_default=True, help="The version of TFLM's arithmetic."
        ),
        click.option("--signature", metavar="KEY", help="The signature to use, if the model has several."),
        click.option(
            "--input-shape",
            "input_shapes",
            metavar="NAME=1,49,10",
            multiple=True,
            callback=_parse_shapes,
            help="Give an input another shape. Repeat it for more inputs.",
        ),
    ]
    return with_options(options, command)


def _parse_shapes(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[int]] | None:
    shapes = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,10}(?:,[0-9]{1,10})*)", text)):
            raise click.BadParameter(f"{text!r} is not an input's name and a shape, such as audio=1,49,10.")
        shapes[match[1]] = [int(extent) for extent in match[2].split(",")]
    return shapes or None


optimize_option = click.option(
    "--optimize",
    type=click.Choice([goal.value for goal in Goal]),
    default=Goal.BALANCED.value,
    show_default=True,
    help="What the export trades for.",
)
