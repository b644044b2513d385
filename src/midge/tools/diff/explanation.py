"""How a dumped tensor differs from the desktop's, and what is said about why."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from midge.dtypes import Array
from midge.graph import Tensor
from midge.tools.diff.probe import Values

FLOAT_TOLERANCE = 1e-4  # of a tensor's largest value, since compilers may fuse and reorder floats
ENOUGH_VALUES = 8  # that differ, for a pattern in them not to be put down to chance


class Mismatch(NamedTuple):
    differing: int
    largest: float | None

    def described(self, tensor: Tensor) -> str:
        unit = "" if tensor.dtype.is_float else " step" if self.largest == 1 else " steps"
        by = "some not finite" if self.largest is None else f"by up to {self.largest:.6g}{unit}"
        return f"{self.differing:,} of {tensor.size:,} values, {by}"


def mismatch(actual: Array, wanted: Array) -> Mismatch:
    differs = (actual != wanted) & ((actual == actual) | (wanted == wanted))
    with np.errstate(invalid="ignore"):
        distances = np.abs(actual[differs].astype(np.float64) - wanted[differs])
    if wanted.dtype.kind == "f":
        allowed = FLOAT_TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        distances = distances[~(distances <= allowed)]
    largest = float(distances.max(initial=0))
    return Mismatch(distances.size, largest if math.isfinite(largest) else None)


def agree(dumped: Values, values: Values) -> bool:
    return not any(mismatch(array, values[index]).differing for index, array in dumped.items())


@dataclass(frozen=True)
class Explanation:
    cause: str  # one of those in docs/diff.md
    reproduced: bool  # whether making this mistake on the desktop gives the dump's values
    text: str


@dataclass(frozen=True)
class Mistake:
    """A mistake in firmware that can be repeated on the desktop."""

    cause: str
    claim: str  # a clause, in lower case
    remedy: str

    def established(self) -> Explanation:
        return Explanation(self.cause, True, f"{self.claim[0].upper()}{self.claim[1:]}. {self.remedy}")

    def possible(self, doubt: str) -> Explanation:
        """For a mistake that gives the dump's values, where that proves too little to act on."""
        text = f"It may be that {self.claim}. That gives the dump's values, but {doubt}."
        # Another arithmetic matches this dump, whatever the device has.
        advice = self.remedy if self.cause == "arithmetic" else "Dump more tensors or more runs, to tell."
        return Explanation(self.cause, True, f"{text} {advice}")
