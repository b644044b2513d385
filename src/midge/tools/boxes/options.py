"""What the user says of a detector, and what comes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from midge.errors import InputError

BOX_HEADS = ("yolov3", "yolov5", "yolov5-pixels", "yolov8", "yolov8-pixels", "fomo", "ssd")
MOST_BOXES = 100


@dataclass(frozen=True)
class Boxes:
    """How a detector's outputs become boxes. docs/chain.md describes the fields."""

    head: str
    anchors: Sequence[float] = ()
    threshold: float = 0.5
    overlap: float = 0.45
    most: int = 10

    def __post_init__(self) -> None:
        if self.head not in BOX_HEADS:
            raise InputError(f"there is no detector's head {self.head!r}. Use one of {', '.join(BOX_HEADS)}.")
        for name in ("threshold", "overlap"):
            if not (isinstance(value := getattr(self, name), int | float) and 0 < value <= 1):
                raise InputError(f"the {name} of boxes must be above 0 and at most 1, not {value!r}.")
        if not isinstance(self.most, int) or not 1 <= self.most <= MOST_BOXES:
            raise InputError(f"the most boxes must be from 1 to {MOST_BOXES}, not {self.most!r}.")
        if not isinstance(self.anchors, list | tuple) or not all(
            isinstance(size, Real) and 0 < float(size) < 1e6 for size in self.anchors
        ):
            raise InputError(f"anchors are a list of widths and heights in turn, not {self.anchors!r:.80}.")
        if bool(self.anchors) != (self.head == "yolov3"):
            raise InputError("the head yolov3 needs the --anchors of training, and no other takes them.")


@dataclass(frozen=True)
class Box:
    index: int
    label: str | None
    score: float
    left: int
    top: int
    right: int
    bottom: int
