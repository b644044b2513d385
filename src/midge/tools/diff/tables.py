"""The results of a diff as rows of text, for the terminal and the report alike."""

from typing import NamedTuple

from midge.tools.diff.device import DumpDiff
from midge.tools.diff.twins import QuantizationDiff


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]
    numeric: list[str]


def quantization_table(result: QuantizationDiff) -> Table:
    numbers = ["error", "own error", "share", "effect", "saturated", "range used"]
    rows = [
        [
            _number(layer.index, ""),
            layer.op,
            *(f"{part:.1%}" for part in (layer.error, layer.own_error, layer.share, layer.effect)),
            f"{layer.saturated:.2%}",
            _number(layer.range_used, ".0%"),
            layer.cause if layer.own_error >= 0.0005 else "",
        ]
        for layer in result.layers
    ]
    return Table(["#", "op", *numbers, "mostly"], rows, ["#", *numbers])


def dump_table(result: DumpDiff) -> Table:
    numbers = ["tensor", "values", "differ", "by up to", "on its own inputs", "own, by up to"]
    rows = [
        [
            _number(layer.index, ""),
            layer.op,
            str(layer.tensor),
            f"{layer.size:,}",
            f"{layer.differing:,}",
            _number(layer.largest or None, ".6g"),
            _number(layer.own_differing, ","),
            _number(layer.own_largest or None, ".6g"),
        ]
        for layer in result.layers
    ]
    return Table(["#", "op", *numbers], rows, ["#", *numbers])


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)
