"""Lets layers that are alike share one function, which is written, confined and compiled once.

A kernel comes in two parts. Its *plan* holds all that the code depends on, and can be compared. Its tables
hold the layer's own numbers. The code is written from the plan alone, so no such number can get into it.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeAlias

from midge.dtypes import Array, DType
from midge.ir import Pointer
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Buffer, View

Tables: TypeAlias = Mapping[str, Pointer]

_MOST_REMEMBERED = 128


class Plan(Hashable, Protocol):
    @property
    def may_recur(self) -> bool:
        """False if no other layer can have this plan, so that it is not worth remembering."""

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None: ...


class _Parameter(NamedTuple):
    name: str
    dtype: DType
    size: int  # of its buffer
    offset: int


def prefixed(prefix: str, tables: Mapping[str, Array]) -> dict[str, Array]:
    """For the tables of one part of a plan, which `under` finds again."""
    return {f"{prefix}.{name}": values for name, values in tables.items()}


def under(prefix: str, tables: Tables) -> Tables:
    start = f"{prefix}."
    return {name.removeprefix(start): table for name, table in tables.items() if name.startswith(start)}


def shared_kernel(
    name: str, plan: Plan, output: View, inputs: Sequence[View], tables: Mapping[str, Array]
) -> Kernel:
    views = {"output": output} | {f"input{index}": view for index, view in enumerate(inputs)}
    views |= {key: View.of(key, values) for key, values in tables.items()}
    parameters = tuple(_Parameter(key, v.dtype, v.buffer.size, v.offset) for key, v in views.items())
    kernel = (_remembered if plan.may_recur else _written)(name, plan, parameters, len(inputs))
    bound = {
        memory: views.get(memory.name) or View.new(memory.name, view.dtype, view.shape)  # or else scratch
        for memory, view in kernel.views.items()
    }
    return replace(kernel, views=bound)


def _written(name: str, plan: Plan, parameters: Sequence[_Parameter], input_count: int) -> Kernel:
    k = KernelBuilder(name, is_tuned=True)
    output, *others = (
        (k.read if index else k.write)(key, View(Buffer(key, dtype, size), (size - offset,), (1,), offset))
        for index, (key, dtype, size, offset) in enumerate(parameters)
    )
    plan.write(k, output, others[:input_count], {table.memory.name: table for table in others[input_count:]})
    kernel = k.finish()
    return replace(kernel, clamps=kernel.confine())


_remembered = lru_cache(_MOST_REMEMBERED)(_written)
