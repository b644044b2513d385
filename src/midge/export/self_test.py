"""What a board needs to check itself: inputs that it can make, and a checksum of each layer's outputs."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from midge.compiler import Compiled
from midge.compiler.layer_runs import replay
from midge.dtypes import FLOAT32, INT8, INT16, UINT8, UINT16, Array, DType
from midge.emit import c
from midge.errors import InputError, RunError
from midge.graph import Tensor
from midge.ir.statements import OpBlock
from midge.steps import Workspace, run

# The generator of the inputs, which the C repeats. Each element takes the top bits of one number.
MULTIPLIER, INCREMENT = 1664525, 1013904223
_RANDOM_TYPES = (INT8, UINT8, INT16, UINT16)


@dataclass(frozen=True)
class Check:
    offset: int  # in the scratch
    count: int
    dtype: DType
    crc: int

    @property
    def source(self) -> str:
        if self.dtype is FLOAT32:
            return f"crc32_of_floats(scratch + {self.offset}, {self.count})"
        return f"crc32(0, scratch + {self.offset}, {self.count * self.dtype.size})"


@dataclass(frozen=True)
class SelfTest:
    name: str  # of the export
    filler: int  # the value of inputs that may be indices or counts, for which noise would be an error
    checks: Iterator[list[Check]]  # for each run of a layer in turn

    def element_source(self, dtype: DType) -> str:
        """C for one input element, given the generator's `random`."""
        if dtype is FLOAT32:
            return "(float)((int32_t)(random >> 24) - 128) / 128.0f"
        return (
            f"(int32_t)(random >> {32 - dtype.bits}) + {dtype.min}"
            if dtype in _RANDOM_TYPES
            else str(self.filler)
        )

    def checked(self, layer: OpBlock, lines: list[str]) -> list[str]:
        if layer.number is None:
            return lines
        checks = [
            f"if ({self.name}_{check.source} != 0x{check.crc:08X}u) return -2;" for check in next(self.checks)
        ]
        return [f"*layer = {c.string(layer.comment)};", *lines, *checks]


def plan_self_test(compiled: Compiled, name: str) -> SelfTest:
    failure = None
    for filler in (1, 0):
        try:
            return SelfTest(name, filler, iter(_checks(compiled, filler)))
        except RunError as error:
            failure = error
    raise InputError(
        f"{compiled.program.graph.source}: no self-test input runs: {failure} Export without one."
    )


def _elements(tensor: Tensor, filler: int) -> Array:
    sequence = itertools.accumulate(
        range(tensor.size), lambda x, _: (x * MULTIPLIER + INCREMENT) % 2**32, initial=1
    )
    random, dtype = np.fromiter(sequence, np.int64)[1:], tensor.dtype
    if dtype is FLOAT32:
        return ((random >> 24) - 128) / 128
    return (
        (random >> (32 - dtype.bits)) + dtype.min if dtype in _RANDOM_TYPES else np.full(tensor.size, filler)
    )


def _checks(compiled: Compiled, filler: int) -> list[list[Check]]:
    program, workspace = compiled.program, Workspace()
    run(program.reset, workspace)
    for tensor, view in zip(program.main.inputs, program.inputs, strict=True):
        workspace[view] = _elements(tensor, filler).astype(view.dtype.numpy).reshape(view.shape)
    return [
        [
            Check(place.start, view.size, view.dtype, _crc(values[view]))
            for view, place in layer_run.results.items()
        ]
        for layer_run, values in replay(compiled, workspace)
    ]


def _crc(values: Array) -> int:
    if values.dtype == np.float32:  # CPUs differ in the bits of a NaN, and may in the sign of a zero
        values = np.where(values == values, values + np.float32(0), np.float32(0))
    return zlib.crc32(values.tobytes())
