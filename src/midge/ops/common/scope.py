"""Where each tensor lives while one call of a subgraph is prepared."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from midge import limits
from midge.dtypes import INT8, DType, Shape
from midge.errors import ModelError
from midge.fixedpoint.scales import Arithmetic
from midge.graph import Tensor, check_shape
from midge.steps import Block, Finding, Origin, Storage, View, fill


@dataclass(frozen=True)
class Assignment:
    origin: Origin
    zero_byte: int  # the low byte of the value's zero point
    only_byte: int | None  # if the value is a constant whose bytes are all alike


@dataclass(eq=False)
class Variable:
    """A resource variable. Its first use settles its type and shape."""

    name: str
    view: View | None = None
    reader: Origin | None = None  # the first
    assignments: list[Assignment] = field(default_factory=list)

    @property
    def blank_byte(self) -> int:
        """TFLM sets every byte to the zero point of the file's first assignment, whatever the type."""
        in_order = sorted(self.assignments, key=lambda each: (each.origin.subgraph, each.origin.index))
        return in_order[0].zero_byte if in_order else 0


# What a tensor stands for. A variable's handle is resolved while preparing, so it costs nothing at run time.
Binding: TypeAlias = View | Variable


@dataclass(eq=False)
class Context:
    """What all the scopes of one program share."""

    arithmetic: Arithmetic
    inline: Callable[[int, Sequence[Binding]], tuple[Block, list[Binding]]]  # a subgraph, on arguments
    variables: dict[str, Variable] = field(default_factory=dict)
    main: int = 0  # the subgraph that the program starts in
    initializers: dict[int, Origin] = field(default_factory=dict)  # the first CALL_ONCE of each subgraph
    initial: Block = field(default_factory=list)  # what they do at a reset
    _fills: Block = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    other_arithmetics: set[Arithmetic] = field(default_factory=set)  # as in a Program
    infers_shapes: bool = False  # the file's shapes no longer hold
    _states: dict[Hashable, View] = field(default_factory=dict)
    _constants: set[Hashable] = field(default_factory=set)
    _constant_bytes: int = 0

    def count_constant(self, key: Hashable, size: int) -> None:
        """Add a constant's size to the model's total, once however many ops share it, and check the limit."""
        if key not in self._constants:
            self._constants.add(key)
            self._constant_bytes += size
            total = self._constant_bytes
            limits.CONSTANT_BYTES.check(total, f"brings the model's constants to {total:,} bytes")

    def state(self, owner: Hashable, name: str, dtype: DType, shape: Shape, first: int | float) -> View:
        """Memory that lasts between inferences. An owner gets the same, however often it is prepared."""
        if owner not in self._states:
            view = self._states[owner] = View.new(name, dtype, shape, Storage.STATE)
            self._fills += [fill(view, first)] if view.size else []
        if self._states[owner].shape != shape:
            raise ModelError("keeps state, but is called with two shapes. Convert again with fixed shapes.")
        return self._states[owner]

    @property
    def touches_state(self) -> bool:
        return bool(self._states) or any(variable.view for variable in self.variables.values())

    def reset(self) -> Block:
        blanks = [
            fill(view, np.full(view.dtype.size, variable.blank_byte, np.uint8).view(view.dtype.numpy).item())
            for variable in self.variables.values()
            if (view := variable.view) and view.size
        ]
        return [*self._fills, *blanks, *self.initial]

    def settle(self, tensor: Tensor, shape: Shape, origin: Origin | None) -> None:
        """Give a tensor the shape that follows for it, unless the file's own can be relied on."""
        check_shape(shape, tensor.dtype, f"gives {tensor}, which")
        if not self.infers_shapes and tensor.is_open and math.prod(shape) != tensor.size:
            self.infers_shapes = True
            cause = f"gives shape {list(shape)}, but the file has {list(tensor.shape)}, which TFLM trusts."
            self.findings.append(Finding(origin, "wrong", cause, "Convert again with a fixed batch size."))
        if self.infers_shapes:
            tensor.shape = shape

    def named_state(self) -> dict[str, View]:
        """Resource variables keep their names. Other state gets a number where names would clash."""
        named = {name: variable.view for name, variable in self.variables.items() if variable.view}
        for view in self._states.values():
            name = view.buffer.name or "state"
            numbered = (f"{name}#{number}" for number in itertools.count(len(named)))
            named[name if name not in named else next(n for n in numbered if n not in named)] = view
        return {name: view for name, view in named.items() if view.size}


@dataclass(eq=False)
class Scope:
    context: Context
    bindings: dict[Tensor, Binding] = field(default_factory=dict)

    def lookup(self, tensor: Tensor) -> Binding:
        if tensor not in self.bindings:
            if tensor.is_variable:
                self.bindings[tensor] = self.context.state(
                    tensor, tensor.name, tensor.dtype, tensor.shape, first_value(tensor)
                )
            elif tensor.data is not None:
                self.bindings[tensor] = View.of(tensor.name, tensor.data)
            elif tensor.size == 0:
                self.write(tensor)
            else:
                raise ModelError(f"reads {tensor}, which has no data and which no earlier op writes.")
        return self.bindings[tensor]

    def read(self, tensor: Tensor) -> View:
        binding = self.lookup(tensor)
        if not isinstance(binding, View):
            raise ModelError(f"reads numbers from {tensor}, which is a variable's handle.")
        return binding

    def write(self, tensor: Tensor, alias: View | None = None) -> View:
        view = alias.reshape(*tensor.shape) if alias else View.new(tensor.name, tensor.dtype, tensor.shape)
        self.bind(tensor, view)
        return view

    def bind(self, tensor: Tensor, binding: Binding) -> None:
        if tensor in self.bindings:
            raise ModelError(f"writes {tensor}, which already has a value. The file is damaged.")
        self.bindings[tensor] = binding


def first_value(variable: Tensor) -> int:
    """TFLM starts int8 at its zero point, and every other type at 0."""
    first = variable.quantization.zero_points[0] if variable.quantization and variable.dtype is INT8 else 0
    return (first + 128) % 256 - 128
