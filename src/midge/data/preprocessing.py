"""What is to be done to a sample before a model sees it."""

import enum
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real

from midge.api import Model
from midge.api.model import ModelSource
from midge.errors import InputError
from midge.features import Features

CHOICES = {
    "resize": ("stretch", "crop", "pad"),
    "interpolation": ("bilinear", "nearest", "bicubic", "box", "lanczos", "tf-bilinear", "tf-nearest"),
    "color": ("rgb", "bgr", "gray"),
    "camera": ("gray", "rgb888", "rgb565", "rgb565-be", "yuyv", "uyvy"),
    "raw_type": ("int8", "uint8", "int16", "int32", "float32", "float64"),
}
NAMED_RANGES = ("full", "bytes")
_LARGEST_COUNT = 2**31 - 1


class Kind(enum.Enum):
    """A kind of sample: what messages call it, and the options that can apply to it."""

    IMAGE = "images", "resize interpolation camera color bits range mean std"
    SOUND = "recordings", "range sample_rate resample channel pad stride features"
    PIXELS = "arrays of pixels", "range mean std sample_rate stride"
    RAW_PIXELS = "raw pixels", "range mean std sample_rate stride raw_type"
    NUMBERS = "arrays other than of uint8 pixels", "sample_rate stride"
    RAW_NUMBERS = "raw values other than uint8 pixels", "sample_rate stride raw_type"

    def __init__(self, noun: str, options: str) -> None:
        self.noun, self.options = noun, set(options.split())


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Each field is the command-line option of the same name. docs/data.md describes them."""

    resize: str | None = None
    interpolation: str = "bilinear"
    color: str | None = None
    range: tuple[float, float] | str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    sample_rate: float | None = None
    channel: int | None = None
    pad: bool = False
    raw_type: str | None = None
    front_end: ModelSource | Model | None = None
    hop: int | None = None
    stride: int | None = None
    bits: int | None = None
    resample: bool = False
    trust_scaling: bool = False
    encoding: str | None = None
    features: str | None = None
    camera: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            optional = () if name == "interpolation" else (None,)
            self._require(name, getattr(self, name) in (*choices, *optional), f"one of {', '.join(choices)}")
        for name, least in (("channel", 0), ("hop", 1), ("stride", 1)):
            value = getattr(self, name)
            fits = value is None or (isinstance(value, Integral) and least <= int(value) <= _LARGEST_COUNT)
            self._require(name, fits, f"a whole number from {least} to {_LARGEST_COUNT:,}")
        rate, ends, mean, std = self.sample_rate, self.range, self.mean, self.std
        self._require("sample_rate", rate is None or (_are_numbers([rate], 1) and rate > 0), "above 0")
        is_pair = _are_numbers(ends, 2) and ends is not None and ends[0] != ends[1]
        self._require(
            "range",
            is_pair or ends is None or (isinstance(ends, str) and ends in NAMED_RANGES),
            "two numbers, full or bytes",
        )
        self._require("mean", mean is None or _are_numbers(mean, 1, 3), "one or three numbers")
        self._require(
            "std", std is None or (_are_numbers(std, 1, 3) and min(std) > 0), "one or three above 0"
        )
        if (mean or std) and not is_pair:
            raise InputError("a mean and a std apply to real values. Add a range, such as --range 0,1.")
        if self.features is not None and (self.front_end is not None or ends is not None):
            raise InputError("--features takes 16-bit audio as it is. Leave out --front-end and --range.")
        if self.hop and not has_front_end(self):
            raise InputError("a hop is the step of a front end. Add --front-end, or use --stride.")
        if self.interpolation != "bilinear" and self.resize is None:
            raise InputError("an interpolation is for resizing. Add --resize stretch, crop or pad.")
        if self.resample and rate is None and self.features is None:
            raise InputError("to resample, give the rate that the model was trained at with --sample-rate.")
        self._require("bits", self.bits is None or self.bits in range(8, 17), "a whole number from 8 to 16")
        self._require("encoding", _is_encoding(self.encoding), "one that Python knows, such as cp1252")
        features_of(self)

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"the {name.replace('_', ' ')} must be {wanted}, not {getattr(self, name)!r}.")


def has_front_end(options: Preprocessing) -> bool:
    return options.front_end is not None or options.features is not None


def features_of(options: Preprocessing) -> Features | None:
    if options.features is None:
        return None
    return Features.parse(options.features, options.sample_rate, options.hop)


def given_options(options: Preprocessing) -> list[str]:
    """The names of the fields that were set."""
    return [each.name for each in fields(options) if getattr(options, each.name) != each.default]


def require_applicable(options: Preprocessing, kinds: Collection[Kind]) -> None:
    """Refuse an option that would do nothing to samples of these kinds."""
    usable = {"front_end", "hop", "trust_scaling", "encoding"}.union(*(kind.options for kind in kinds))
    if options.front_end is not None:
        usable.add("stride")
    if Kind.SOUND not in kinds and not options.stride:  # the rate of an array only times its windows
        usable.discard("sample_rate")
    if idle := [name for name in given_options(options) if name not in usable]:
        nouns = " or ".join(sorted(kind.noun for kind in kinds))
        raise InputError(f"--{idle[0].replace('_', '-')} cannot apply to {nouns}. Leave it out.")


def _is_encoding(name: str | None) -> bool:
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _are_numbers(values: object, *lengths: int) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) in lengths
        and all(isinstance(value, Real) and math.isfinite(value) for value in values)
    )
