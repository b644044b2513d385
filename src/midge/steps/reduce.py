"""Steps that combine many elements: over axes, over a window, or as a running total."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import BOOL, Array, DType, Shape
from midge.ir import Expr, const, evaluate, maximum, minimum, variable
from midge.steps.base import Formula, Producer, Workspace
from midge.steps.buffers import View
from midge.steps.elementwise import identity
from midge.steps.window import Window

_MOST_TERMS_AT_ONCE = 2**20  # a product of matrices has far more terms than its tensors have elements


class Combine(enum.Enum):
    """MAX and MIN start from the type's finite limit, skip NaN, and keep the first of equals."""

    SUM = enum.auto()
    PRODUCT = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()
    OR = enum.auto()

    def start_value(self, dtype: DType) -> int | float:
        starts: dict[Combine, int | float] = {
            Combine.PRODUCT: 1,
            Combine.MAX: dtype.min,
            Combine.MIN: dtype.max,
        }
        return starts.get(self, 0)

    def start(self, dtype: DType) -> Expr:
        return const(self.start_value(dtype), dtype)

    def __call__(self, total: Expr, term: Expr) -> Expr:
        if self is Combine.PRODUCT:
            return total * term
        if self is Combine.MIN:
            return total & term if total.dtype is BOOL else minimum(total, term)
        if self is Combine.OR or total.dtype is BOOL:
            return total | term
        return total + term if self is Combine.SUM else maximum(total, term)

    def along_last_axis(self, terms: Array, dtype: DType) -> Array:
        start = np.full((*terms.shape[:-1], 1), self.start_value(dtype), terms.dtype)
        terms = np.concatenate([start, terms], axis=-1)
        if self is Combine.SUM:
            return _running_sum(terms, axis=-1)[..., -1]
        if self is Combine.PRODUCT:
            with np.errstate(all="ignore"):
                return np.cumprod(terms, axis=-1, dtype=terms.dtype)[..., -1]
        if self is Combine.OR:
            return np.asarray(np.bitwise_or.reduce(terms, axis=-1))
        terms = np.where(terms == terms, terms, start)
        winner = (np.argmax if self is Combine.MAX else np.argmin)(terms, axis=-1, keepdims=True)
        return np.take_along_axis(terms, winner, axis=-1)[..., 0]


@dataclass(eq=False)
class Reduce(Producer):
    """output = finish(combine of term(*inputs) over `axes`, in row-major order)."""

    inputs: Sequence[View]  # broadcast to the shape of the first
    axes: Shape
    combine: Combine
    term: Formula = identity
    finish: Formula = identity

    def __post_init__(self) -> None:
        self.inputs = [view.broadcast(self.shape) for view in self.inputs]
        self.output = self.output.reshape(*(1 if i in self.axes else n for i, n in enumerate(self.shape)))

    @property
    def shape(self) -> Shape:
        return self.inputs[0].shape

    @property
    def accumulator(self) -> DType:
        return self.term(*(variable("x", view.dtype) for view in self.inputs)).dtype

    @property
    def reads(self) -> Sequence[View]:
        return self.inputs

    def evaluate(self, workspace: Workspace) -> None:
        self._evaluate_part(workspace, self.output, self.inputs)

    def _evaluate_part(self, workspace: Workspace, output: View, inputs: Sequence[View]) -> None:
        if inputs[0].size > _MOST_TERMS_AT_ONCE and output.size > 1:
            axis = next(axis for axis, extent in enumerate(output.shape) if extent > 1)
            middle = output.shape[axis] // 2
            for half in (range(middle), range(middle, output.shape[axis])):
                self._evaluate_part(
                    workspace, output.along(axis, half), [x.along(axis, half) for x in inputs]
                )
            return
        terms = evaluate(self.term, *(workspace[view] for view in inputs))
        kept = [axis for axis in range(terms.ndim) if axis not in self.axes]
        count = math.prod(self.shape[axis] for axis in self.axes)
        rows = terms.transpose(*kept, *sorted(self.axes)).reshape(*output.shape, count)
        workspace[output] = evaluate(self.finish, self.combine.along_last_axis(rows, self.accumulator))


@dataclass(eq=False)
class Pool(Producer):
    """output = finish(combine over the window, count), where the int32 count leaves out the padding."""

    input: View  # dense NHWC, as is the output
    window: Window
    combine: Combine
    accumulator: DType
    finish: Formula

    @property
    def reads(self) -> Sequence[View]:
        return (self.input,)

    @property
    def work(self) -> int:
        return self.output.size * math.prod(min(slide.size, slide.input) for slide in self.window)

    def evaluate(self, workspace: Workspace) -> None:
        x = workspace[self.input].astype(self.accumulator.numpy)
        total = np.full(self.output.shape, self.combine.start_value(self.accumulator), x.dtype)
        count = np.zeros((1, *self.output.shape[1:3], 1), np.int32)
        for _, _, outputs, inputs in self.window.taps():
            total[outputs] = evaluate(self.combine, total[outputs], x[inputs])
            count[outputs] += 1
        workspace[self.output] = evaluate(self.finish, total, count)


@dataclass(eq=False)
class Scan(Producer):
    """output = finish(running sum of term(input)), along the middle axis of three."""

    input: View  # dense, as is the output
    exclusive: bool  # an element's own term is left out of its sum
    reverse: bool
    term: Formula = identity
    finish: Formula = identity

    @property
    def accumulator(self) -> DType:
        return self.term(variable("x", self.input.dtype)).dtype

    @property
    def reads(self) -> Sequence[View]:
        return (self.input,)

    def evaluate(self, workspace: Workspace) -> None:
        direction = -1 if self.reverse else 1
        terms = evaluate(self.term, workspace[self.input])[:, ::direction]
        sums = _running_sum(np.pad(terms, [(0, 0), (1, 0), (0, 0)]), axis=1)
        sums = sums[:, :-1] if self.exclusive else sums[:, 1:]
        workspace[self.output] = evaluate(self.finish, sums[:, ::direction])


def _running_sum(terms: Array, axis: int) -> Array:
    """Running sums, added in order and in the terms' own type. np.sum does neither."""
    with np.errstate(all="ignore"):
        return np.cumsum(terms, axis=axis, dtype=terms.dtype)
