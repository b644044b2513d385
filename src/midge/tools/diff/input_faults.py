"""The ways in which firmware commonly gets an input wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from midge.api import TensorInfo
from midge.dtypes import Array
from midge.tools.diff.explanation import ENOUGH_VALUES, Explanation, Mistake

_LEAST_PREFIX = 4  # bytes: sizeof of a pointer
_MOST_TRUNCATED = 0.75  # of the values. A cast changes about half, and a wrong zero point all.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class ExpectedInput:
    """What an input should have been."""

    info: TensorInfo
    values: Array
    reals: Array | None  # before quantizing, if known


def faulty_inputs(expected: ExpectedInput) -> Iterator[tuple[Mistake, Array]]:
    """Each mistake, with the input that it makes. The same info always gives the same list."""
    info, values = expected.info, expected.values
    if values.dtype in (np.int8, np.uint8):
        is_signed = values.dtype == np.int8
        source, remedy = ("uint8", "Subtract 128 from") if is_signed else ("int8", "Add 128 to")
        claim = f"the input {info} is offset by 128, as when {source} values are copied into it"
        mistake = Mistake("offset", claim, f"{remedy} each; a cast does not.")
        yield mistake, (values.view(np.uint8) ^ 0x80).view(values.dtype)
    if expected.reals is not None and info.quantization and not info.quantization.per_channel:
        (scale,), (zero_point,) = info.quantization.scales, info.quantization.zero_points
        quotients, zero = expected.reals.astype(np.float32) / np.float32(scale), np.float32(zero_point)
        claim = f"the input {info} was truncated by a cast when it was quantized"
        mistake = Mistake("truncated", claim, "Round to the nearest step, and clamp to the type's range.")
        for steps in (np.trunc(quotients + zero), np.trunc(quotients) + zero):
            steps = np.nan_to_num(steps).clip(-(2**31), 2**31).astype(np.int64)
            for held in (steps.clip(info._type.min, info._type.max), steps):
                yield mistake, held.astype(values.dtype)
    size = values.nbytes
    # The count of elements or of pixels taken for that of bytes, a pointer's size, or a buffer's.
    lengths = {size // 2, size // 3, size // 4, _LEAST_PREFIX, 8, 1 << (size - 1).bit_length() >> 1}
    for length in sorted(length for length in lengths if 0 < length < size):
        part = np.frombuffer(values.tobytes()[:length].ljust(size, b"\0"), values.dtype)
        yield _short(info, length), part.reshape(values.shape)


def explain_input(expected: ExpectedInput, dumped: Array) -> Explanation:
    """Why an input in the dump is not the one that was expected."""
    info, wrong = expected.info, dumped != expected.values
    for mistake, values in faulty_inputs(expected):
        if np.array_equal(values, dumped):
            return mistake.established()
    if length := _copied_bytes(expected.values, dumped):
        return _short(info, length).established()
    amount = f"{wrong.sum():,} of {wrong.size:,} values"
    if _looks_truncated(expected, dumped):
        text = (
            f"The input {info} is off by one step in {amount}, always the way that a cast truncates. "
            "Round to the nearest step when you quantize it."
        )
        return Explanation("truncated", False, text)
    text = (
        f"The input {info} differs from the sample in {amount}. Check the preprocessing on both sides, "
        "and that the device had this sample."
    )
    return Explanation("input", False, text)


def _copied_bytes(expected: Array, dumped: Array) -> int | None:
    """The length of a start that is right, if what follows has nothing to do with the sample."""
    start = int(
        (np.frombuffer(dumped.tobytes(), np.uint8) != np.frombuffer(expected.tobytes(), np.uint8)).argmax()
    )
    at = start // dumped.itemsize
    head, wanted, rest = expected.ravel()[:at], expected.ravel()[at + 1 :], dumped.ravel()[at + 1 :]
    if start < _LEAST_PREFIX or np.count_nonzero(rest != wanted) < ENOUGH_VALUES:
        return None
    # A blank start, such as black rows, stays right under a wrong scale too.
    is_telling = np.unique(head).size > 1
    is_filler = np.unique(rest).size == 1 and (is_telling or rest[0] not in head)
    return start if is_filler or (is_telling and (rest != wanted).mean() > _NEARLY_ALL) else None


def _looks_truncated(expected: ExpectedInput, dumped: Array) -> bool:
    quantization = expected.info.quantization
    if not quantization or quantization.per_channel:
        return False
    wrong = dumped != expected.values
    wanted = expected.values[wrong].astype(np.int64)
    steps = dumped[wrong] - wanted
    if not ENOUGH_VALUES <= steps.size <= _MOST_TRUNCATED * wrong.size:
        return False
    (scale,), (zero_point,) = quantization.scales, quantization.zero_points
    if (
        expected.reals is not None
        and (abs(expected.reals / scale + zero_point - dumped) > 1.001)[wrong].any()
    ):
        return False
    # A cast goes towards 0, before the zero point is added or after.
    return any((steps == -np.sign(wanted - origin)).all() for origin in (0, zero_point))


def _short(info: TensorInfo, length: int) -> Mistake:
    size = int(np.prod(info.shape)) * info.dtype.itemsize
    claim = f"the input {info} has only the first {length:,} of its {size:,} bytes from the sample"
    return Mistake("short", claim, "Copy all of them, and let nothing overwrite them before the run.")
