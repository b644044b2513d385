"""The options that say what is made of a model's outputs, and those of a whole chain."""

import re
from functools import wraps
from typing import Any

import click

from midge.cli.data_options import numbers, preprocessing_options
from midge.cli.parameters import PATH, Command, with_options
from midge.data.preprocessing import given_options
from midge.tools.boxes import BOX_HEADS, Boxes
from midge.tools.chain import Chain
from midge.tools.evaluation import Detector
from midge.tools.evaluation.head import HEADS

_DETECTOR_OPTIONS = {
    "threshold": ("SCORE", "The least score of a detection."),
    "smooth": ("RUNS", "Average the score over this many runs."),
    "refractory": ("SECONDS", "The least time between detections."),
    "tolerance": ("SECONDS", "How long after its end an event may be detected."),
}
labels_option = click.option("--labels", metavar="FILE", type=PATH, help="The classes' names, one a line.")
score_options: list[Command] = [
    click.option("--head", type=click.Choice(HEADS), help="What the scores are.  [default: by the last op]"),
    click.option("--score", "output", metavar="OUTPUT", help="The output to score, if there are several."),
]
_BOXES: list[Command] = [
    click.option("--boxes", type=click.Choice(BOX_HEADS), help="Decode the outputs of such a detector."),
    click.option("--anchors", metavar="W,H,...", callback=numbers, help="Of yolov3, in the input's pixels."),
    click.option("--overlap", metavar="SHARE", type=float, help="Suppress boxes from this.  [default: 0.45]"),
    click.option("--top", metavar="N", type=int, help="The most boxes, or classes.  [default: 10, or 1]"),
]


def _detector_option(name: str) -> Command:
    (metavar, text), default = _DETECTOR_OPTIONS[name], getattr(Detector, name)
    return click.option(
        f"--{name}", metavar=metavar, type=type(default), help=f"{text}  [default: {default}]"
    )


def detector_options(*without: str) -> list[Command]:
    keywords = click.option("--detect", metavar="CLASS", multiple=True, help="Listen for this class.")
    return [keywords, *(_detector_option(name) for name in _DETECTOR_OPTIONS if name not in without)]


def take_detector(options: dict[str, Any]) -> Detector | None:
    """Takes its options out of those of a command."""
    keywords, given = options.pop("detect"), _take(options, *_DETECTOR_OPTIONS)
    if given and not keywords:
        raise click.UsageError(f"--{next(iter(given))} is for streaming models. Add --detect.")
    return Detector(keywords, **given) if keywords else None


def _take_boxes(options: dict[str, Any], *shared: str) -> Boxes | None:
    """`shared` are the options that have another use without --boxes."""
    head = options.pop("boxes")
    names = [name for name in ("anchors", "overlap", "threshold", "top") if head or name not in shared]
    given = _take(options, *names)
    if given and not head:
        raise click.UsageError(f"--{next(iter(given))} is for detectors. Add --boxes.")
    return Boxes(head, **{"most" if k == "top" else k: value for k, value in given.items()}) if head else None


def _take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := options.pop(name, None)) is not None}


def box_options(command: Command) -> Command:
    """Adds the argument `boxes`."""

    @wraps(command)
    def with_boxes(**options: Any) -> Any:
        boxes = _take_boxes(options)
        return command(boxes=boxes, **options)

    return with_options([*_BOXES, _detector_option("threshold")], with_boxes)


def _size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text)):
        raise click.BadParameter(f"{text!r} is not a width and a height, such as 320x240.")
    return int(match[1]), int(match[2])


rate_option = click.option(
    "--rate", "chain_rate", type=float, help="The runs a second, of a chain that takes no audio."
)


def chain_options(command: Command) -> Command:
    """Adds the argument `chain`, which is None unless an option asks for one."""

    @wraps(command)
    def with_chain(chain: bool, **options: Any) -> Any:
        boxes = _take_boxes(options, "threshold", "top")
        detect, preprocessing = take_detector(options), options.pop("preprocessing")
        given = _take(options, "frame", "chain_rate", "labels", "output", "head", "top")
        if not (chain or given or boxes or detect or given_options(preprocessing)):
            return command(chain=None, **options)
        given["rate"] = given.pop("chain_rate", None)
        return command(
            chain=Chain(preprocessing=preprocessing, detect=detect, boxes=boxes, **given), **options
        )

    options: list[Command] = [
        click.option("--chain", is_flag=True, help="Add the whole job. Any option below does so too."),
        click.option("--frame", metavar="WxH", callback=_size, help="The camera's.  [default: the input's]"),
        preprocessing_options,
        labels_option,
        *score_options,
        *detector_options("tolerance"),
        *_BOXES,
    ]
    return with_options(options, with_chain)
