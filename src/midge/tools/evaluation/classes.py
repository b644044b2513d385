"""Matches the data's labels to the model's outputs."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from midge.api import TensorInfo
from midge.data import Dataset, read_class_names
from midge.data.notes import some_of
from midge.data.values import squeezed
from midge.dtypes import Array
from midge.errors import InputError

ClassNames: TypeAlias = str | os.PathLike[str] | Sequence[str]

MAX_CLASSES = 4096
LABEL_KINDS = ("name", "number")


class Classes:
    """A label is a class's name, in any letter case, or its number. `kind` says which, if the user did."""

    def __init__(
        self, output: TensorInfo, names: ClassNames | None, kind: str | None, encoding: str | None
    ) -> None:
        if kind not in (None, *LABEL_KINDS):
            raise InputError(f"the label kind must be name or number, not {kind!r}.")
        self._output, self._kind, self._is_order_assumed = output, kind, False
        width, *more = squeezed(output.shape) or (1,)
        if more or not 0 < width <= MAX_CLASSES:
            raise InputError(
                f"the output {output} is not one row of up to {MAX_CLASSES:,} scores. "
                "Choose another with --score, or another --task."
            )
        self.count, self.are_named = max(width, 2), names is not None
        self._name(list(map(str, range(self.count))) if names is None else self._checked(names, encoding))

    def find(self, label: str) -> int | None:
        named = None if self._kind == "number" else self._named(label)
        numbered = None if self._kind == "name" else self._numbered(label)
        if None not in (named, numbered) and named != numbered:
            raise self._two_meanings(label)
        return numbered if named is None else named

    def match(self, data: Dataset) -> list[int]:
        """The class of each of the data's distinct labels."""
        if not data.truth:
            return []
        labels, are_folders = data.truth.labels, data.truth.are_folders
        if self.are_named:
            self.settle(data)
        elif self._kind == "name" or (
            self._kind is None and self._are_names(labels, are_folders, data.source)
        ):
            self._name_in_sorted_order(labels, data)
        found = [self.find(label) for label in labels]
        if unknown := [repr(label) for label, index in zip(labels, found, strict=True) if index is None]:
            raise InputError(
                f"{data.source}: no class has the label {some_of(unknown)}. The classes are "
                f"{some_of(self.names, 12)}, numbered from 0. Correct the labels, or those of --labels."
            )
        return [index for index in found if index is not None]

    def settle(self, data: Dataset) -> None:
        """Choose one reading for all the labels, where the classes keep the names that they have."""
        if self._kind or not data.truth:
            return
        labels, are_folders = data.truth.labels, data.truth.are_folders
        self._kind = self._evident_kind(labels, are_folders) if self.are_named else None
        if self._kind == "number" or not (self.are_named or None in map(self._numbered, labels)):
            self._are_names(labels, are_folders, data.source)  # stops if the folders sort two ways

    def require_order(self, confusion: Array, source: str) -> None:
        """Refuse an order that was assumed, if the predictions follow another."""
        usual = confusion.argmax(axis=1)
        moved = np.flatnonzero(usual != np.arange(self.count))
        if self._is_order_assumed and moved.size and len(set(usual)) == self.count:
            raise InputError(
                f"{source}: the outputs seem not to be in sorted order, as {self.names[moved[0]]!r} mostly "
                f"gets output {usual[moved[0]]}. Name them in order with --labels, or give --label-kind name."
            )

    def _named(self, label: str) -> int | None:
        alike = self._by_name.get(folded(label), [])
        alike = [index for index in alike if self.names[index] == label] or alike
        if len(alike) > 1:
            raise InputError(f"several classes are named {label!r}. Name them apart, or label by number.")
        return alike[0] if alike else None

    def _numbered(self, label: str) -> int | None:
        number = whole_number(label)
        return number if number is not None and number < self.count else None

    def _evident_kind(self, labels: Sequence[str], are_folders: bool) -> str | None:
        """The one reading that suits all the labels. With None, each label must be clear by itself."""
        are_names = all(folded(label) in self._by_name for label in labels)
        are_numbers = all(self._numbered(label) is not None for label in labels)
        if are_names and (not are_numbers or (are_folders and len(labels) == self.count)):
            return "name"
        if are_numbers and not are_names:
            return "number"
        for label in () if are_names else labels:  # numbers beside names that look like numbers
            if whole_number(label) is not None and self._named(label) not in (None, whole_number(label)):
                raise self._two_meanings(label)
        return None

    def _are_names(self, labels: Sequence[str], are_folders: bool, source: str) -> bool:
        """Whether labels are names, not numbers. Keras and torchvision sort folders as text: 10 before 2."""
        values = [_decimal(label) for label in sorted(labels)]
        known = [value for value in values if value is not None]
        are_numbers = all(self._numbered(label) is not None for label in labels)
        if words := [repr(label) for label in labels if _decimal(label) is None]:
            if known and not are_folders:
                raise InputError(
                    f"{source}: its labels are numbers, but for {some_of(words)}. Correct those, or give "
                    "--labels or --label-kind name if all are names."
                )
            return True
        if not are_folders and all(whole_number(label) is not None for label in labels):
            return False
        if len(labels) == self.count:
            is_clear = known == sorted(known)
        else:  # the classes that are absent count too
            is_padded = len(set(map(len, labels))) == 1 and any(re.match("0[0-9]", each) for each in labels)
            may_count_from_one = sorted(known) == list(range(1, len(known) + 1))
            is_clear = not are_numbers or ((self.count <= 10 or is_padded) and not may_count_from_one)
        if not is_clear:
            raise InputError(
                f"{source}: the labels {some_of(sorted(labels))} may be the outputs' numbers, or names, "
                "which Keras and torchvision sort as text. Give --label-kind number if they are numbers. "
                "If not, list them in the outputs' order with --labels, or give --label-kind name alone."
            )
        return not are_numbers

    def _two_meanings(self, label: str) -> InputError:
        return InputError(
            f"the label {label!r} may be a class's number, or the name of class {self._named(label)}. "
            "Give --label-kind number or --label-kind name."
        )

    def _name(self, names: list[str]) -> None:
        self.names = names
        self._by_name: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._by_name.setdefault(folded(name), []).append(index)

    def _name_in_sorted_order(self, labels: Sequence[str], data: Dataset) -> None:
        """Numbers the classes in sorted order, as Keras and torchvision number folders."""
        names = sorted(labels)
        if len(names) > self.count:  # some may differ only in letter case
            names = sorted({folded(name): name for name in names}.values(), key=folded)
        if len(names) != self.count:
            raise InputError(
                f"{data.source}: it has {len(names)} labels ({some_of(names)}), but the output "
                f"{self._output} has {self.count} classes. Name those in order with --labels."
            )
        self._name(names)
        if self._kind is None:
            self._is_order_assumed, order = True, some_of(names, 12)
            data.notes.warn(f"The outputs were taken to be in sorted order: {order}. If not, give --labels.")
        self._kind = "name"

    def _checked(self, given: ClassNames, encoding: str | None) -> list[str]:
        if isinstance(given, str | os.PathLike):
            source, names = str(given), read_class_names(Path(given), encoding)
        else:
            source, names = "labels", list(map(str, given))
        if len(names) != self.count:
            raise InputError(
                f"{source}: it has {len(names)} labels, but the output {self._output} has {self.count} "
                "classes. Give --labels one label a line, and no title."
            )
        return names


def folded(label: str) -> str:
    """A form of a label that is the same for every spelling of it."""
    if (number := whole_number(label)) is not None:
        return str(number)
    # macOS keeps the accents of a folder's name apart from its letters.
    return unicodedata.normalize("NFC", label).strip().casefold()


def whole_number(label: str) -> int | None:
    value = _decimal(label)
    return int(value) if value is not None and value.is_integer() and 0 <= value < 1e9 else None


def _decimal(label: str) -> float | None:
    """A label's number, also as `np.savetxt` writes it. Not 1.000, which is a thousand in many countries."""
    is_number = re.fullmatch(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+][0-9]{1,3})?", label)
    is_grouped = re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", label)
    return float(label.replace(",", ".")) if is_number and not is_grouped else None
