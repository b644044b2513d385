"""Fills in the page's templates. Every value is escaped, so names and labels stay text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import PurePath

import jinja2
from markupsafe import Markup

from midge.compiler import Compiled
from midge.tools import check_wording
from midge.tools.diff import tables
from midge.tools.report.result import Report
from midge.tools.report.rows import FAMILIES, assign_lanes, layer_rows
from midge.tools.report.timeline import timeline
from midge.tools.text_output import escaped


def render_page(report: Report, compiled: Compiled, instructions: Sequence[int] | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("midge.tools.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize,
    )
    environment.filters.update(count=_count, short=_short, size=_size, percent=_percent, ticks=_ticks)
    rows = layer_rows(compiled, instructions)
    used = {row.family for row in rows}
    return environment.get_template("page.html.jinja").render(
        vars(report),
        name=PurePath(compiled.program.graph.source).name,
        main_index=compiled.program.main_index,
        rows=rows,
        ops=[row for row in rows if row.index is not None],
        lanes=assign_lanes([row.sources for row in rows]),
        families=[family for family in (*FAMILIES, "other") if family in used],
        timeline=timeline(compiled),
        instructions=sum(instructions) if instructions else None,
        errors={layer.tensor: layer for layer in report.quantization.layers} if report.quantization else {},
        wording=check_wording,
        tables=tables,
    )


def _finalize(value: object) -> object:
    if isinstance(value, float):  # a coordinate
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return escaped(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _count(value: int | None) -> str:
    return f"{value:,}" if value else ""


def _short(value: float) -> str:
    """A number to three digits, such as 12.5M."""
    value = float(f"{value:.3g}")
    thousands = min(int(math.log10(max(value, 1))) // 3, 4)
    return f"{value / 1000**thousands:g}{' kMGT'[thousands]}".strip()


def _size(size: float) -> str:
    if size < 1024:
        return f"{size:,.0f} B"
    value, unit = (size / 2**20, "MiB") if size >= 2**20 else (size / 2**10, "KiB")
    return f"{value:,.1f}".removesuffix(".0") + f" {unit}"


def _percent(share: float | None, digits: int = 1) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def _ticks(top: float, most: int, binary: bool = False) -> list[float]:
    """Round values from 0 up to `top`."""
    if not top > 0:
        return [0]
    if binary:
        step = 2.0 ** max(math.ceil(math.log2(top / most)), 0)
    else:
        decade = 10.0 ** math.floor(math.log10(top / most))
        step = next(decade * n for n in (1, 2, 5, 10) if top / (decade * n) <= most * 1.001)
    return [step * n for n in range(int(top / step * 1.001) + 1)]
