"""The preprocessing options that `midge quantize` packs in a model, so that samples need none.

They are JSON in one entry of the file's metadata. A front end is a .tflite file in another.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from midge.api import Model, TensorInfo
from midge.api.recipe import Recipe
from midge.data.preprocessing import Preprocessing, features_of, given_options, has_front_end
from midge.errors import InputError
from midge.formats.tflite.metadata import FRONT_END, PREPROCESSING

_VERSION = 1
# Options that only make sense together. If the user gives the first of a group, the rest go too.
# Those that describe files rather than the model, such as --bits, are never packed.
_GROUPS = (
    ("range", "mean", "std"),
    ("resize", "interpolation"),
    ("front_end", "hop"),
    ("features",),
    *((name,) for name in ("color", "camera", "sample_rate", "resample", "pad", "stride")),
)


def as_metadata(options: Preprocessing) -> dict[str, bytes]:
    given, front_end = given_options(options), options.front_end
    chosen = {name: getattr(options, name) for group in _GROUPS for name in group if name in given}
    chosen.pop("front_end", None)
    entries = {PREPROCESSING: json.dumps({"version": _VERSION, "options": chosen}, default=_plain).encode()}
    if front_end is not None:
        recipe = front_end._recipe if isinstance(front_end, Model) else Recipe.of(front_end)
        entries[FRONT_END] = recipe.content
    return entries if chosen or front_end is not None else {}


def with_packed(given: Preprocessing, info: TensorInfo) -> Preprocessing:
    """The user's options, and the model's own in place of those that were left out."""
    options = given
    if PREPROCESSING in info._metadata and not has_front_end(given):  # else they were for another one
        packed, names = _read(info._metadata), given_options(given)
        groups = (group for group in _GROUPS if group[0] not in names)
        options = replace(given, **{name: getattr(packed, name) for group in groups for name in group})
    if features := features_of(options):
        return replace(options, sample_rate=features.rate, hop=features.hop)
    return options


def for_whole_inputs(given: Preprocessing, info: TensorInfo) -> Preprocessing | None:
    """The options for a sample that is one input as it stands. None if they are those of any other."""
    options = with_packed(given, info)
    if has_front_end(options):
        return None if has_front_end(given) else given
    return replace(options, stride=None) if options.stride != given.stride else None


def _read(metadata: Mapping[str, bytes]) -> Preprocessing:
    try:
        document = json.loads(metadata[PREPROCESSING])
        if document["version"] != _VERSION:
            raise ValueError(f"it has version {document['version']!r:.20}, so upgrade midge")
        options: dict[str, Any] = {
            name: tuple(x) if isinstance(x, list) else x for name, x in document["options"].items()
        }
        return Preprocessing(**options, front_end=metadata.get(FRONT_END))
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"the preprocessing that is packed in the model cannot be read ({error!s:.200}). "
            "Quantize the model again."
        ) from None


def _plain(number: Any) -> object:
    """One of NumPy's numbers as one of Python's."""
    return number.item()
