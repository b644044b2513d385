"""How C spells types, numbers and text."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from midge.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, UINT32, UINT64, Array, DType

_KEYWORDS = """
    auto break case char const continue default do double else enum extern float for goto if inline int
    long register restrict return short signed sizeof static struct switch typedef union unsigned void
    volatile while asm bool true false class new delete this template namespace operator private public
    protected friend virtual using try catch throw and or not xor export alignas alignof bitand bitor compl
    concept constexpr decltype explicit mutable noexcept nullptr requires typeid typename typeof
"""
KEYWORDS = frozenset(_KEYWORDS.split())
_LINE_WIDTH, _LINES_AT_ONCE = 100, 2048


def type_name(dtype: DType) -> str:
    special = {BOOL: "uint8_t", INDEX: "int32_t", FLOAT32: "float", FLOAT64: "double"}
    return special.get(dtype) or f"{dtype.storage}_t"


def cast_bytes(pointer: str, dtype: DType, writable: bool) -> str:
    """A pointer into the arena, as another type. The layout aligns it, and `void *` tells the compiler so."""
    casts = f"({'' if writable else 'const '}{type_name(dtype)} *)" + "(void *)" * (dtype.size > 1)
    return casts + (f"({pointer})" if " " in pointer else pointer)


def literal(value: int | float, dtype: DType) -> str:
    if dtype.is_float:
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"{np.float32(value)!s}f" if dtype is FLOAT32 else repr(float(value))
    if dtype in (INT32, INT64) and value == dtype.min:  # C has no negative literals, only negated ones
        return f"{dtype.name.upper()}_MIN"
    if dtype in (INT64, UINT64):
        return f"{dtype.name.upper()}_C({value})"
    return f"{value}u" if dtype is UINT32 else str(int(value))


def comment(text: str) -> str:
    """A one-line comment. Nothing in the text can end it, continue its line, or form a trigraph."""
    plain = re.sub(r"[^ -~]|[\\?]", "_", text)
    return "/* " + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", plain) + " */"


def string(text: str) -> str:
    safe = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return '"' + "".join(safe) + '"'


def indent(lines: Iterable[str]) -> list[str]:
    return ["    " + line if line and not line.startswith("#") else line for line in lines]


def filled(items: Sequence[str]) -> list[str]:
    """Items with commas after them, as many to a line as fit."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _LINE_WIDTH:
            lines.append("")
        lines[-1] += f" {item}," if lines[-1] else f"{item},"
    return lines


def initialiser(values: Array, dtype: DType) -> str:
    """The indented lines between an array's braces."""
    is_plain = values.dtype.kind in "iu" and dtype.bits <= 32 and dtype is not UINT32
    if not (is_plain and values.size and values.min() > INT32.min):
        return "\n".join(indent(filled([literal(value, dtype) for value in values.tolist()] or ["0"])))
    digits = len(str(max(-int(values.min()), int(values.max()))))
    count = _LINE_WIDTH // (digits + len("-, "))
    parts = (values[at : at + count * _LINES_AT_ONCE] for at in range(0, values.size, count * _LINES_AT_ONCE))
    return "\n".join(_decimal_lines(part, digits, count) for part in parts)


def _decimal_lines(values: Array, digits: int, count: int) -> str:
    """Spells millions of weights at once. Each has a column of bytes, in which zeros stand for nothing."""
    text = np.zeros((len("\n    -,") + digits, values.size), np.uint8)
    text[:4, ::count] = np.frombuffer(b"\n   ", np.uint8)[:, None]
    text[4], text[5], text[-1] = ord(" "), (values < 0) * ord("-"), ord(",")
    rest = np.abs(values.astype(np.int32)).view(np.uint32)
    for place in range(digits):
        tens = rest // 10
        text[-2 - place] = (rest - tens * 10 + ord("0")) * ((rest > 0) | (place == 0))
        rest = tens
    return text.T.tobytes().translate(None, b"\0").decode().removeprefix("\n")


def call_lines(head: str, arguments: Sequence[str], end: str = "") -> list[str]:
    line = f"{head}({', '.join(arguments)}){end}"
    if len(line) <= _LINE_WIDTH:
        return [line]
    *first, last = filled(arguments)
    return [f"{head}(", *indent([*first, f"{last[:-1]}){end}"])]


def guarded(guard: str | None, lines: list[str], otherwise: list[str]) -> list[str]:
    if not guard:
        return lines
    return [f"#if {guard}", *lines, *(["#else", *otherwise] if otherwise else []), "#endif"]


class Names:
    """Hands out identifiers, none of them twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(KEYWORDS).union(taken)
        self._counts: dict[str, int] = {}

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name
