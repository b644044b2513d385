"""What the user asks of a chain, and what it costs."""

from dataclasses import dataclass, field

from midge.data import Preprocessing
from midge.errors import InputError
from midge.tools.boxes import Boxes
from midge.tools.evaluation import Detector
from midge.tools.evaluation.classes import ClassNames

MOST_TOP = 100


@dataclass(frozen=True, kw_only=True)
class Chain:
    """What goes before a model and after it. docs/chain.md describes the fields."""

    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    frame: tuple[int, int] | None = None
    rate: float | None = None
    labels: ClassNames | None = None
    output: str | int | None = None
    head: str | None = None
    top: int | None = None
    detect: Detector | None = None
    boxes: Boxes | None = None

    def __post_init__(self) -> None:
        for name, kind in (("preprocessing", Preprocessing), ("detect", Detector), ("boxes", Boxes)):
            value = getattr(self, name)
            if not isinstance(value, kind) and (value is not None or kind is Preprocessing):
                raise InputError(f"`{name}` must be a midge.{kind.__name__}, not {value!r:.80}.")
        is_pair = isinstance(self.frame, list | tuple) and len(self.frame) == 2
        if self.frame is not None and not (is_pair and all(isinstance(n, int) and n > 0 for n in self.frame)):
            raise InputError(f"a frame is a width and a height, such as 320x240, not {self.frame!r:.80}.")
        if self.rate is not None and not (isinstance(self.rate, int | float) and 0 < self.rate <= 1e9):
            raise InputError(f"the rate must be above 0 and at most 1e9 runs a second, not {self.rate!r}.")
        if self.top is not None and not (isinstance(self.top, int) and 1 <= self.top <= MOST_TOP):
            raise InputError(f"top must be from 1 to {MOST_TOP} classes, not {self.top!r}.")
        if self.boxes and (self.detect or self.head or self.top or self.output is not None):
            raise InputError("--detect, --head and --score are for classifiers, so none goes with --boxes.")


@dataclass(frozen=True)
class ChainCost:
    """The work of one run and of all that leads up to it. Each figure is None if it could not be had."""

    runs_a_second: float | None
    sensor_instructions: int | None  # the part that turns samples or pixels into the input
    instructions: int | None
    estimated_cycles: int | None
    instructions_a_second: float | None
    cycles_a_second: float | None
    cycle_model: str | None
