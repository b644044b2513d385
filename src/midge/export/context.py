"""The record in which firmware hands an export its memory, part by part."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from midge.compiler import Compiled, Keep
from midge.compiler.layout import Region
from midge.emit import c
from midge.steps import walk
from midge.steps.foreign import Vendor

_WORD = 4  # kernels load an input by words


@dataclass(frozen=True)
class Part:
    name: str  # of its region
    field: str  # of the context
    start: int  # in the arena
    size: int
    alignment: int
    is_port: bool = False
    is_written: bool = True

    @property
    def type(self) -> str:
        return f"{'' if self.is_written else 'const '}uint8_t *"


@dataclass(frozen=True)
class Context:
    parts: list[Part]  # those that an init needs, then the outputs, then the inputs
    has_caller_buffers: bool
    buffer_alignment: int
    has_slices: bool

    @classmethod
    def of(cls, compiled: Compiled) -> Context | None:
        """None for an export that needs none."""
        if not compiled.options.has_context:
            return None
        program, layout, alignment = compiled.program, compiled.layout, compiled.target.alignment
        parts = [_whole(region, alignment) for region in layout.regions if not region.buffer]
        if not any(isinstance(step, Vendor) for step in walk(program.body)):
            alignment = max([_WORD, *(view.dtype.size for view in program.inputs + program.outputs)])
        has_caller_buffers = compiled.options.keep is Keep.APART
        regions = {region.name: region for region in layout.regions}
        for role, views in (("output", program.outputs), ("input", program.inputs)) * has_caller_buffers:
            for index, view in enumerate(views):
                name, field = f"caller_{role}{index}", f"{role}s[{index}]"
                size, is_written = view.buffer.nbytes, role == "output"
                parts.append(Part(name, field, regions[name].start, size, alignment, True, is_written))
        return cls(parts, has_caller_buffers, alignment, bool(compiled.options.slice_cost))

    @property
    def fast(self) -> Part | None:
        return next((part for part in self.parts if part.name == "fast_scratch"), None)


def pausing(prefix: str) -> c.Pausing:
    """Gives the lines of each pause in turn. A layer's hooks leave out the time for which it pauses."""
    numbers = itertools.count(1)

    def lines(layer: int | None) -> list[str]:
        number, hooks = next(numbers), layer is not None
        leave = [
            *[f"{prefix}_LAYER_END({layer});"] * hooks,
            f"*resume = {number};",
            f"return {prefix}_UNFINISHED;",
        ]
        enter = f"{prefix}_LAYER_RESUME({layer});" if hooks else ";"
        return ["if (resume) {", *c.indent(leave), f"case {number}:", *c.indent([enter]), "}"]

    return lines


def _whole(region: Region, alignment: int) -> Part:
    return Part(region.name, region.name, region.start, region.size, alignment)
