"""Sizes past which a model is refused. Each is far above real use."""

from dataclasses import dataclass
from numbers import Integral

from midge.errors import InputError, ModelError

MAX_WIDENED_BYTES = 2**29  # past this, the desktop widens weights at each inference
MAX_TABLED_EXTENT = 2**22  # of an axis for which an op keeps a table, as a resize does
MAX_ZERO_POINT = 2**20  # keeps every zero point exact in float32
MAX_SVDF_RANK = 64
MAX_AXIS_CHOICES = 70  # of axes that are known only at run time: any 4 of 8
MAX_INT32 = 2**31 - 1  # the most that a flatbuffer, a kernel or a microcontroller can address


@dataclass
class Limit:
    """A limit that users can change, for the whole process."""

    name: str
    value: int
    ceiling: int

    def check(self, amount: int, what: str) -> None:
        """`what` starts the message, and has `amount` in it."""
        if amount > self.value:
            remedy = f"If the model is sound, raise it with --model-limit {self.name}=N or midge.set_limits."
            if amount > self.ceiling:
                remedy = "The model is damaged, or too large for midge."
            raise ModelError(f"{what}, past the limit of {self.value:,}. {remedy}")


FILE_BYTES = Limit("file_bytes", MAX_INT32, MAX_INT32)
C_SOURCE_BYTES = Limit("c_source_bytes", 2**28, 2**34)
TENSOR_BYTES = Limit("tensor_bytes", 2**30, MAX_INT32)
ARENA_BYTES = Limit("arena_bytes", MAX_INT32, 2**40)
CONSTANT_BYTES = Limit("constant_bytes", 2**32, 2**40)  # in memory, where sharing in the file saves nothing
RANK = Limit("rank", 8, 16)
TENSORS = Limit("tensors", 400_000, MAX_INT32)
OPS = Limit("ops", 100_000, MAX_INT32)  # a subgraph counts once for each op that calls it
WORK = Limit("work", 10**12, 2**62)  # terms in one inference, with one turn of each loop
NESTING = Limit("nesting", 16, 64)  # deeper would overflow Python's stack

_LIMITS = {limit.name: limit for limit in list(globals().values()) if isinstance(limit, Limit)}


def current() -> dict[str, int]:
    return {name: limit.value for name, limit in _LIMITS.items()}


def set_limits(**limits: int) -> dict[str, int]:
    """Change limits for all later loads in this process. Returns all of them as they were."""
    for name, value in limits.items():
        if name not in _LIMITS:
            raise InputError(f"there is no limit {name!r}. Use one of: {', '.join(_LIMITS)}.")
        if not isinstance(value, Integral) or not 0 <= value <= _LIMITS[name].ceiling:
            raise InputError(
                f"the limit {name} is a whole number from 0 to {_LIMITS[name].ceiling:,}, not {value!r:.40}."
            )
    before = current()
    for name, value in limits.items():
        _LIMITS[name].value = int(value)
    return before
