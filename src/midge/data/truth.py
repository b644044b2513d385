"""The labels of a data set, and which of several arrays are its samples and its labels."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from midge.data import arrays
from midge.data.arrays import AnyArray
from midge.data.reader import SampleReader, naming
from midge.data.text import read_lines
from midge.dtypes import Array, Shape
from midge.errors import InputError

_LABEL_KEYS = ("y", "label", "labels", "target", "targets")


@dataclass(frozen=True)
class Truth:
    labels: tuple[str, ...]  # each once
    codes: Array  # for each sample, its place in `labels`
    are_folders: bool = False  # the labels are names of folders, which training tools sort as text

    @classmethod
    def of(cls, labels: Sequence[str], are_folders: bool = False) -> Truth:
        codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
        return cls(tuple(codes), np.fromiter(map(codes.__getitem__, labels), np.int32), are_folders)

    @classmethod
    def of_array(cls, array: AnyArray) -> Truth:
        """Numbers, names, or rows that are one-hot."""
        if not array.shape or 0 in array.shape or len([n for n in array.shape[1:] if n != 1]) > 1:
            raise InputError(f"the labels have shape {list(array.shape)}. Give one for each sample.")
        codes: dict[str, int] = {}
        parts = []
        for block in arrays.blocks(array, max(array.shape[1:], default=1), most_rows=4096):
            values, places = np.unique(_one_a_row(block), return_inverse=True)
            known = [codes.setdefault(_as_text(value), len(codes)) for value in values.tolist()]
            parts.append(np.array(known, np.int32)[places])
        return cls(tuple(codes), np.concatenate(parts))

    def label(self, sample: int) -> str:
        return self.labels[int(self.codes[sample])]


def _fits(reader: SampleReader, shape: Shape) -> bool:
    return reader.for_rows(shape).is_one_input(shape)


def read_truth(truth: Any, encoding: str | None) -> Truth:
    """The true labels, from an array, a .npy file, or text with a label a line."""
    if not isinstance(truth, str | os.PathLike):
        return Truth.of_array(as_array(truth))
    with naming(path := Path(truth), "labels"):
        if arrays.is_npy(path):
            return Truth.of_array(arrays.open_npy(path))
    return Truth.of(read_lines(path, encoding))


def as_array(values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"it is no array: {error}") from None
    if array.dtype.kind == "O" and all(isinstance(value, str) for value in array.flat):
        return array.astype(str)  # as pandas keeps text
    if array.dtype.kind not in "biufSU":
        raise InputError(f"expected a path, or an array of numbers or names, not {values!r:.60}.")
    return array


def pick_arrays(
    found: Mapping[str, AnyArray], readers: Sequence[SampleReader], keys: Sequence[str], wants_labels: bool
) -> tuple[list[AnyArray], Truth | None]:
    """An array for each input, and the labels."""
    listing = ", ".join(f"{name} {list(array.shape)}" for name, array in found.items()) or "no array"
    advice = f"It holds {listing}. Name the inputs' arrays and then the labels' with --keys."
    if keys:
        if isinstance(keys, str) or len(keys) - len(readers) not in (0, 1) or not set(keys) <= set(found):
            raise InputError(
                f"the keys {keys!r} do not fit it and the model's {len(readers)} inputs. {advice}"
            )
        inputs, labels = list(keys[: len(readers)]), list(keys[len(readers) :])
        if labels and not wants_labels:
            raise InputError("both --truth and --keys give the labels. Leave one out.")
    else:
        labels = [name for name in found if name.casefold() in _LABEL_KEYS]
        inputs = []
        for reader in readers:
            free = [name for name in found if name not in inputs]
            unclaimed = [name for name in free if name not in labels]
            fitting = [name for name in unclaimed if _fits(reader, found[name].shape[1:])]
            named = [name for name in free if name in (reader.info.name, reader.info.tensor_name)]
            if len(choices := named or fitting or unclaimed) != 1:
                raise InputError(f"it is not clear which array is for the input {reader.info}. {advice}")
            inputs += choices
        others = [name for name in found if name not in inputs]
        labels = [name for name in others if name in labels] or others
        if len(labels) > 1 and wants_labels:
            raise InputError(f"it is not clear which array has the labels. {advice}")
    return [found[name] for name in inputs], Truth.of_array(
        found[labels[0]]
    ) if labels and wants_labels else None


def _one_a_row(block: Array) -> Array:
    if block.shape[1] == 1:
        return block[:, 0]
    if block.dtype.kind in "SU" or not ((block == 1).sum(axis=1) == 1).all() or block.sum() != len(block):
        raise InputError("the labels have several columns, but are not one-hot. Give one for each sample.")
    return np.asarray(block.argmax(axis=1))


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            raise InputError(f"the label {value!r} is not UTF-8. Save the labels as str.") from None
    return str(
        int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value
    )
