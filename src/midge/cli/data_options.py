"""The options that say how samples are to be read."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from midge.cli.parameters import PATH, Command, with_options
from midge.data.preprocessing import CHOICES, NAMED_RANGES, Preprocessing


def numbers(_: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | str | None:
    if text is None or (option.name == "range" and text in NAMED_RANGES):
        return text
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not numbers with commas between them, such as 0,1.") from None


def _choice(name: str, help: str, **more: Any) -> Callable[[Command], Command]:
    choices = click.Choice(CHOICES[name], case_sensitive=False)
    return click.option(f"--{name.replace('_', '-')}", type=choices, help=help, **more)


_PREPROCESSING = [
    _choice("resize", "How an image of another size is fitted."),
    _choice("interpolation", "How it is resampled.", default="bilinear", show_default=True),
    _choice("camera", "Take images through this pixel format, and resize them as the device does."),
    _choice("color", "The order of colours.  [default: by the input's shape]"),
    click.option(
        "--range",
        metavar="LOW,HIGH|full|bytes",
        callback=numbers,
        help="The real values of black and white, or of full-scale sound.",
    ),
    click.option("--mean", metavar="R,G,B", callback=numbers, help="Taken from pixels, after the range."),
    click.option("--std", metavar="R,G,B", callback=numbers, help="Divides pixels, after the mean."),
    click.option("--bits", metavar="N", type=int, help="How many bits 16-bit images use, such as 12."),
    click.option("--trust-scaling", is_flag=True, help="Go on though samples misfit the calibrated range."),
    click.option("--sample-rate", metavar="HZ", type=float, help="The rate that the model was trained at."),
    click.option("--resample", is_flag=True, help="Bring recordings of another rate to that one."),
    click.option(
        "--channel", metavar="N", type=int, help="The audio channel, from 0.  [default: their mean]"
    ),
    click.option("--pad", is_flag=True, help="Add silence to recordings that are too short."),
    _choice("raw_type", "The type of the values in raw files.  [default: by their size, if that tells]"),
    click.option("--features", metavar="NAME[,KEY=VALUE...]", help="Audio features, such as mlperf-kws."),
    click.option("--front-end", metavar="MODEL", type=PATH, help="A model that turns samples into features."),
    click.option("--hop", metavar="N", type=int, help="Audio samples from one of its frames to the next."),
    click.option(
        "--stride", metavar="N", type=int, help="Cut long samples into inputs this many steps apart."
    ),
    click.option("--encoding", metavar="NAME", help="Of tables and lists of labels.  [default: UTF-8]"),
]
keys_option = click.option(
    "--keys",
    metavar="X,Y",
    callback=lambda _, __, text: text.split(",") if text else (),
    help="The arrays of a .npz: the inputs', then the labels'. Or a table's columns.",
)
_ARRAYS = [
    click.option("--truth", metavar="FILE", type=PATH, help="The labels of an array: .npy, or one a line."),
    keys_option,
]


def preprocessing_options(command: Command) -> Command:
    """Adds the argument `preprocessing`."""

    @wraps(command)
    def with_preprocessing(**options: Any) -> Any:
        chosen = {field.name: options.pop(field.name) for field in fields(Preprocessing)}
        return command(preprocessing=Preprocessing(**chosen), **options)

    return with_options(_PREPROCESSING, with_preprocessing)


def data_options(command: Command) -> Command:
    """Adds the arguments `preprocessing`, `truth` and `keys`."""
    return with_options(_ARRAYS, preprocessing_options(command))
