"""The weighted sum over a window: convolution, depthwise convolution and dense layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import Array, DType
from midge.fixedpoint.formulas import Epilogue
from midge.ir import Expr, evaluate, table
from midge.steps.base import Producer, Workspace
from midge.steps.buffers import View
from midge.steps.window import Window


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

    @np.errstate(all="ignore")
    def evaluate(self, workspace: Workspace) -> None:
        exact = np.float32 if self.accumulator.is_float else np.int64
        x = workspace[self.input].astype(exact) - self.input_zero_point
        x = x.reshape(*x.shape[:3], self.groups, self.group_inputs)
        weights = workspace[self.weights].astype(exact) - self.weights_zero_point
        weights = weights.reshape(self.groups, self.group_outputs, *weights.shape[1:])
        total = np.zeros((*self.output.shape[:3], self.groups, self.group_outputs), exact)
        for row, column, outputs, inputs in self.window.taps():
            _accumulate(total[outputs], x[inputs], weights[:, :, row, column])
        total = total.reshape(self.output.shape)
        if self.bias is not None:
            total += workspace[self.bias]
        channels = np.arange(self.output.shape[3])
        workspace[self.output] = evaluate(self._finish, total.astype(self.accumulator.numpy), channels)

    def _finish(self, total: Expr, channel: Expr) -> Expr:
        return self.epilogue(total, lambda name, values: table(name, values)[channel])


def _accumulate(total: Array, x: Array, weights: Array) -> None:
    """Add one tap. `x` is [..., group, input] and `weights` is [group, output, input]."""
    if total.dtype.kind == "i":
        total += np.einsum("...gi,goi->...go", x, weights)
        return
    for channel in range(x.shape[-1]):
        total += x[..., channel, None] * weights[..., channel]
