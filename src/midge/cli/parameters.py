"""The parameters that several commands share."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from midge import limits
from midge.compiler import Goal
from midge.errors import InputError
from midge.tools.byte_counts import byte_count

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)


def with_options(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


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


def _set_limits(context: click.Context, _: click.Parameter, texts: tuple[str, ...]) -> None:
    for text in texts:
        name, equals, size = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} is not a name and a number, such as arena_bytes=4G.")
        try:
            before = limits.set_limits(**{name.strip().lower().replace("-", "_"): byte_count(size)})
        except InputError as error:
            raise click.BadParameter(str(error)) from None
        context.find_root().call_on_close(partial(limits.set_limits, **before))


limit_option = click.option(
    "--model-limit",
    metavar="NAME=N",
    multiple=True,
    expose_value=False,
    callback=_set_limits,
    help=f"Change a limit on models: {', '.join(limits.current())}.",
)
