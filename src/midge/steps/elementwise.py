"""Steps in which each output element depends on one element of each input."""

from collections.abc import Sequence
from dataclasses import dataclass

from midge.dtypes import BOOL, INT32, INT64, Shape
from midge.ir import Expr, evaluate, setting
from midge.steps.base import Formula, Producer, Workspace
from midge.steps.buffers import View


@dataclass(eq=False)
class Map(Producer):
    """output[i] = formula(inputs[0][i], inputs[1][i], ...), with NumPy's broadcasting."""

    inputs: Sequence[View]
    formula: Formula

    def __post_init__(self) -> None:
        self.inputs = [view.broadcast(self.output.shape) for view in self.inputs]

    @property
    def reads(self) -> Sequence[View]:
        return self.inputs

    def evaluate(self, workspace: Workspace) -> None:
        workspace[self.output] = evaluate(self.formula, *(workspace[view] for view in self.inputs))


@dataclass(eq=False)
class Pad(Producer):
    """The input, starting at index `before` of an output that holds `value` elsewhere."""

    input: View
    before: Shape
    value: int | float

    @property
    def reads(self) -> Sequence[View]:
        return (self.input,)

    def as_maps(self) -> list[Map]:
        inside = self.output.region(self.before, self.input.shape)
        return [fill(self.output, self.value), copy(inside, self.input)]

    def evaluate(self, workspace: Workspace) -> None:
        for step in self.as_maps():
            step.evaluate(workspace)


def identity(x: Expr) -> Expr:
    return x


def copy(output: View, source: View) -> Map:
    return Map(output, [source], identity)


def fill(output: View, value: int | float) -> Map:
    counts = output.dtype in (INT32, INT64, BOOL)  # so the value is no zero point
    return Map(output, [], lambda: setting("value", value, output.dtype, is_size=counts))
