"""A custom op's options, which are a FlexBuffers map."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flatbuffers import flexbuffers

from midge.dtypes import FLOAT32, INT32
from midge.errors import ModelError
from midge.graph import Op
from midge.ops.common.node import Node


class FlexOptions:
    """A map whose entries are read on demand, so that a damaged one can neither nest nor take long."""

    def __init__(self, node: Node, *places: str) -> None:
        """`places` names the options, in order, of an op for which TFLM reads them by their place."""
        stored = node.op.custom_options
        with _readable():
            self._map = flexbuffers.GetRoot(stored or flexbuffers.Dumps({})).AsMap
            keys = self._map.Keys
            leading = tuple(keys[index].AsKey for index in range(min(len(keys), len(places))))
        if leading != places:
            node.tflm(
                "wrong",
                "has options that TFLM, which goes by their place and not their name, would mix up.",
                f"Give it exactly these: {', '.join(places)}.",
            )

    def integer(self, name: str, low: int = 0, high: int = INT32.max, default: int | None = None) -> int:
        return int(self._within(name, low, high, default))

    def real(self, name: str) -> float:
        return float(FLOAT32.numpy.type(self._within(name, FLOAT32.min, FLOAT32.max, None)))

    def flag(self, name: str) -> bool:
        return bool(self._number(name))

    def _within(self, name: str, low: float, high: float, default: float | None) -> float:
        value = self._number(name)
        value = default if value is None else value
        if value is None:
            raise ModelError(f"lacks a number for its option {name}. Convert the model again.")
        if not low <= value <= high:
            raise ModelError(f"has {value} for its option {name}, where it needs {low:,} to {high:,}.")
        return value

    def _number(self, name: str) -> Any:
        with _readable():
            try:
                entry = self._map[name]
            except KeyError:
                return None
            return entry.Value if entry.IsNumeric or entry.IsBool else None


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (struct.error, LookupError, OverflowError, TypeError, ValueError):
        raise ModelError("has options that are not a FlexBuffers map. The file is damaged.") from None


def stored_count(op: Op, name: str) -> int:
    """An option of an op that may never be prepared. It is 0 if damaged, which is for `prepare` to refuse."""
    with suppress(ModelError), _readable():
        return max(int(flexbuffers.GetRoot(op.custom_options).AsMap[name].AsInt), 0)
    return 0
