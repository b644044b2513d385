"""The weighted sum over a window: convolution, depthwise convolution and dense layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from midge.dtypes import Array, DType, dtype_of
from midge.fixedpoint.formulas import Epilogue
from midge.ir import Expr, evaluate, setting, table
from midge.steps.base import Formula, Producer, Workspace
from midge.steps.buffers import View
from midge.steps.window import Window


@dataclass(frozen=True, eq=False)
class Widening:
    """A weight is formula(stored weight, *parameters), such as a float16's value or an int8 times a scale."""

    formula: Formula
    # Each is [filter, or one for all][block], where the blocks cut a filter into equal runs.
    parameters: Sequence[Array]

    def __call__(self, stored: Expr, channel: Expr, position: Expr, depth: int) -> Expr:
        """`position` is among the `depth` weights of the channel's filter."""
        values = []
        for number, parameter in enumerate(self.parameters):
            (filters, blocks), name = parameter.shape, f"parameter{number}"
            row = channel * blocks if filters > 1 else 0
            if parameter.size == 1:
                values.append(setting(name, parameter.item(), dtype_of(parameter)))
            else:
                values.append(
                    table(name, parameter)[position / (depth // blocks) + row if blocks > 1 else row]
                )
        return self.formula(stored, *values)


@dataclass(eq=False)
class Conv(Producer):
    """output = epilogue(sum((input - input_zero_point) * (weights - weights_zero_point)) + bias).

    Taps on the padding add nothing. Floats are summed row by row, then column, then channel.
    """

    input: View  # dense NHWC, as is the output
    weights: View  # [output channels, rows, columns, input channels of one group]
    bias: View | None
    window: Window
    accumulator: DType
    epilogue: Epilogue
    input_zero_point: int = 0
    weights_zero_point: int = 0
    has_packed_weights: bool = False  # the file holds several in a byte, and so should a device
    has_palette: bool = False  # the file holds indices into tables of few values, and so should a device
    shares_weights: bool = False  # with another step
    takes_any_scales: bool = False  # an update may bring ones that only TFLM's own formula can apply
    widening: Widening | None = None  # if the weights are stored narrower than they are used

    @property
    def reads(self) -> Sequence[View]:
        return [view for view in (self.input, self.weights, self.bias) if view is not None]

    @property
    def group_inputs(self) -> int:
        return self.weights.shape[3]

    @property
    def groups(self) -> int:
        return self.input.shape[3] // self.group_inputs

    @property
    def group_outputs(self) -> int:
        return self.weights.shape[0] // self.groups

    @property
    def is_depthwise(self) -> bool:
        return self.group_inputs == 1 and self.groups > 1

    @property
    def work(self) -> int:
        return self.output.size * math.prod(self.weights.shape[1:])

    @property
    def depth(self) -> int:
        return math.prod(self.weights.shape[1:])

    @np.errstate(all="ignore")
    def evaluate(self, workspace: Workspace) -> None:
        exact = np.float32 if self.accumulator.is_float else np.int64
        x = workspace[self.input].astype(exact) - self.input_zero_point
        x = x.reshape(*x.shape[:3], self.groups, self.group_inputs)
        weights = self.widened(workspace[self.weights]).astype(exact) - self.weights_zero_point
        weights = weights.reshape(self.groups, self.group_outputs, *weights.shape[1:])
        total = np.zeros((*self.output.shape[:3], self.groups, self.group_outputs), exact)
        for row, column, outputs, inputs in self.window.taps():
            _accumulate(total[outputs], x[inputs], weights[:, :, row, column])
        total = total.reshape(self.output.shape)
        if self.bias is not None:
            total += workspace[self.bias]
        channels = np.arange(self.output.shape[3])
        workspace[self.output] = evaluate(self._finish, total.astype(self.accumulator.numpy), channels)

    def widened(self, stored: Array) -> Array:
        if self.widening is None:
            return stored
        channels, positions = np.indices((len(stored), self.depth), sparse=True)
        widen = partial(self.widening, depth=self.depth)
        return evaluate(widen, stored.reshape(-1, self.depth), channels, positions).reshape(stored.shape)

    def _finish(self, total: Expr, channel: Expr) -> Expr:
        return self.epilogue(total, lambda name, values: table(name, values)[channel])


def _accumulate(total: Array, x: Array, weights: Array) -> None:
    """Add one tap. `x` is [..., group, input] and `weights` is [group, output, input]."""
    if total.dtype.kind == "i":
        total += np.einsum("...gi,goi->...go", x, weights)
        return
    for channel in range(x.shape[-1]):
        total += x[..., channel, None] * weights[..., channel]
