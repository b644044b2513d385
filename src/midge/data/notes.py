"""What was done to the samples, and what looked wrong, gathered from every thread that reads them."""

import enum
import threading
from collections import defaultdict
from collections.abc import Sequence

from midge.api import TensorInfo
from midge.data.preprocessing import Kind, Preprocessing, require_applicable
from midge.data.ranges import RangeUse, calibrated
from midge.dtypes import Array
from midge.errors import InputError

_WIDEST_SENSOR = 14  # bits, of those whose pixels are saved unscaled in 16


class Stage(enum.IntEnum):
    DECODE = enum.auto()
    COLOR = enum.auto()
    SIZE = enum.auto()
    VALUES = enum.auto()
    FRONT_END = enum.auto()
    WINDOWS = enum.auto()


class Notes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: set[tuple[Stage, str]] = set()
        self._warnings: dict[str, None] = {}
        self._kinds: set[Kind] = set()
        self._uses: defaultdict[TensorInfo, RangeUse] = defaultdict(RangeUse)
        self._misfit: str | None = None  # of the scaling itself, whatever the samples
        self._brightest = 0  # pixel of the 16-bit images whose depth was not given

    def step(self, stage: Stage, text: str) -> None:
        with self._lock:
            self._steps.add((stage, text))

    def warn(self, text: str) -> None:
        with self._lock:
            self._warnings[text] = None

    def saw(self, kind: Kind) -> None:
        with self._lock:
            self._kinds.add(kind)

    def saw_deep_pixels(self, brightest: int) -> None:
        with self._lock:
            self._brightest = max(self._brightest, brightest)

    def saw_misfit(self, text: str) -> None:
        self._misfit = text

    def add_use(self, info: TensorInfo, use: RangeUse) -> None:
        with self._lock:
            self._uses[info] += use

    def watch(self, info: TensorInfo, runs: Array) -> None:
        """Record how much of the input's calibrated range these runs use."""
        if (integers := calibrated(info)) and runs.size:
            self.add_use(integers, RangeUse.of_runs(integers, runs))

    def quantized_count(self, info: TensorInfo) -> int:
        """How many real values have been quantized for this input."""
        return self._uses.get(info, RangeUse()).reals

    def require_fit(self, options: Preprocessing) -> None:
        """Once all is read: refuse to go on to a result that the samples' scaling would make wrong."""
        if self._kinds:
            require_applicable(options, self._kinds)
        if depth := self._doubtful_depth():
            raise InputError(depth)
        misfits = (use.misfit(info) for info, use in self._uses.items())
        if (misfit := next(filter(None, misfits), self._misfit)) and not options.trust_scaling:
            raise InputError(
                f"the samples do not fit what the model was calibrated on. {misfit} Scale them as in "
                "training, with --range for images and sound, or give --trust-scaling if they are right."
            )

    @property
    def has_pixels(self) -> bool:
        return not self._kinds.isdisjoint((Kind.IMAGE, Kind.PIXELS, Kind.RAW_PIXELS))

    @property
    def steps(self) -> tuple[str, ...]:
        return tuple(text for _, text in sorted(self._steps))

    @property
    def warnings(self) -> tuple[str, ...]:
        ranges = (use.misfit(info) or use.saturation(info) for info, use in self._uses.items())
        return (*self._warnings, *filter(None, [self._doubtful_depth(), *ranges, self._misfit]))

    def _doubtful_depth(self) -> str | None:
        if not 0 < self._brightest < 2**_WIDEST_SENSOR:
            return None
        return (
            f"No pixel of the 16-bit images is above {self._brightest:,}, so white may not be 65,535. "
            f"Give the bits they use, such as --bits {max(self._brightest.bit_length(), 8)} or --bits 16."
        )


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
