"""The ops with weights, all seen as matrix products: a row of inputs times a filter for each channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from midge.dtypes import Array
from midge.graph import Op, Tensor
from midge.quantizer.network import Network, constant, is_activation, values_of, with_inputs
from midge.steps import WindowAxis

# The positions of the input and of the bias. The weights are always second.
_OPERANDS = {
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (0, 2),
    "FULLY_CONNECTED": (0, 2),
    "TRANSPOSE_CONV": (2, 3),
}


@dataclass(frozen=True)
class Layer:
    op: Op

    @classmethod
    def of(cls, op: Op | None) -> Layer | None:
        """None unless the op has constant weights, and a constant bias or none."""
        if op is None or op.kind not in _OPERANDS or op.input(1).data is None:
            return None
        layer = cls(op)
        bias = op.input(layer.bias_position)
        return layer if is_activation(layer.input) and (bias.data is not None or not bias.size) else None

    @classmethod
    def all_in(cls, network: Network) -> list[Layer]:
        return [layer for op in network.ops if (layer := cls.of(op))]

    @property
    def input_position(self) -> int:
        return _OPERANDS[self.op.kind][0]

    @property
    def bias_position(self) -> int:
        return _OPERANDS[self.op.kind][1]

    @property
    def input(self) -> Tensor:
        return self.op.input(self.input_position)

    @property
    def weights(self) -> Tensor:
        return self.op.input(1)

    @property
    def output(self) -> Tensor:
        return self.op.outputs[0]

    @property
    def is_depthwise(self) -> bool:
        return self.op.kind == "DEPTHWISE_CONV_2D"

    @property
    def channel_axis(self) -> int:
        return 3 if self.is_depthwise else 0

    @property
    def input_channels(self) -> int:
        return self.weights.shape[1] if self.op.kind == "FULLY_CONNECTED" else self.input.shape[-1]

    @property
    def groups(self) -> int:
        return self.input_channels // (1 if self.is_depthwise else self.weights.shape[-1])

    @property
    def filters(self) -> Array:
        """[group, output channel of the group, tap, input channel of the group]."""
        weights = np.moveaxis(values_of(self.weights), self.channel_axis, 0)
        return weights.reshape(
            self.groups, len(weights) // self.groups, -1, self.input_channels // self.groups
        )

    @property
    def matrices(self) -> Array:
        """[group, output channel of the group, tap and input channel], in float64."""
        return self.filters.reshape(*self.filters.shape[:2], -1).astype(np.float64)

    @property
    def bias(self) -> Array:
        bias = self.op.input(self.bias_position)
        return values_of(bias).ravel() if bias.size else np.zeros(self.output.shape[-1], np.float32)

    def as_stored(self, filters: Array) -> Array:
        """Values in the order of `filters`, in the shape that the op's weights have."""
        if self.is_depthwise:
            return filters.reshape(self.weights.shape[3], -1).T.reshape(self.weights.shape)
        return filters.reshape(self.weights.shape)

    def scaled(self, inputs: Array | float = 1, outputs: Array | float = 1, offset: Array | float = 0) -> Op:
        """The op with a factor on each input channel, and a factor and then an offset on each output one."""
        factors = np.resize(inputs, (self.groups, 1, 1, self.filters.shape[3]))
        filters = self.filters * factors * np.resize(outputs, (*self.filters.shape[:2], 1, 1))
        is_same = np.all(inputs == 1) and np.all(outputs == 1)  # the steps of a recurrent layer share weights
        weights = self.weights if is_same else constant(self.weights.name, self.as_stored(filters))
        bias = constant(f"{self.weights.name}/bias", self.bias * outputs + offset)
        return with_inputs(self.op, {1: weights, self.bias_position: bias})

    def rows(self, inputs: Array, count: int, random: np.random.Generator) -> Array:
        """Some rows of im2col for a batch of inputs, at most `count`: [group, row, tap and channel]."""
        if self.op.kind == "FULLY_CONNECTED":
            rows = inputs.reshape(-1, self.input_channels)
            return rows[_some(len(rows), count, random)][None]
        images = inputs.reshape(-1, *self.input.shape[1:])
        grid = (len(images), *self.output.shape[1:3])
        image, y, x = np.unravel_index(_some(int(np.prod(grid)), count, random), grid)
        (ys, has_row), (xs, has_column) = self._taps(1, y), self._taps(2, x)
        windows = images[image[:, None, None], ys[:, :, None], xs[:, None, :]]
        windows *= (has_row[:, :, None] & has_column[:, None, :])[..., None]
        grouped = windows.reshape(len(image), -1, self.groups, self.input_channels // self.groups)
        return np.moveaxis(grouped, 2, 0).reshape(self.groups, len(image), -1)

    def _taps(self, axis: int, outputs: Array) -> tuple[Array, Array]:
        """Along one axis, the input under each tap of these outputs, and whether there is one."""
        options, letter = self.op.options, " hw"[axis]
        stride, dilation = options[f"stride_{letter}"], options.get(f"dilation_{letter}_factor", 1)
        extent, taps = self.input.shape[axis], np.arange(self.weights.shape[axis])
        is_transposed, is_same = self.op.kind == "TRANSPOSE_CONV", options.get("padding", "SAME") == "SAME"
        wide = self.output.shape[axis] if is_transposed else extent
        padding = WindowAxis.fit(wide, len(taps), stride, dilation, is_same).padding
        if is_transposed:
            places, between = np.divmod(outputs[:, None] + padding - taps, stride)
        else:
            places, between = outputs[:, None] * stride + taps * dilation - padding, np.array(0)
        return places.clip(0, extent - 1), (places >= 0) & (places < extent) & (between == 0)


def _some(total: int, count: int, random: np.random.Generator) -> Array:
    return np.arange(total) if total <= count else np.sort(random.choice(total, count, replace=False))
