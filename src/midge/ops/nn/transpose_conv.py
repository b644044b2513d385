"""TRANSPOSE_CONV, as a few ordinary convolutions.

Along an axis with stride s, output o lies at p = o + padding. It takes only the taps p % s, p % s + s, ...,
from inputs p // s, p // s - 1, ... So the outputs of one phase, p % s, are a convolution of stride 1.
Neighbouring phases of the same geometry become the channels of one Conv, and a copy interleaves them.
No multiply is wasted on inserted zeros, and floats are summed in TFLM's order.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from midge.dtypes import INT4, INT16, INT32, INT64, Shape
from midge.errors import ModelError
from midge.fixedpoint.formulas import Requantize
from midge.graph import Op
from midge.ops.common.definition import OpDef
from midge.ops.common.node import Node
from midge.ops.common.options import UNIT_STRIDES, window_over
from midge.ops.nn.weighted import (
    WeightedLayer,
    bias_of,
    channel_multipliers,
    operands,
    packed,
    refuses_int4,
    weighted_sum,
)
from midge.steps import Block, Conv, View, Window, WindowAxis, copy


def transpose_conv(node: Node) -> Block:
    image, weights = operands(node, rank=4, input_index=2)
    channels, rows, columns, depth = weights.shape
    if depth != image.shape[3]:
        raise ModelError(f"has {weights}, whose channels do not fit those of its {image}.")
    if weights.dtype is INT4:
        refuses_int4(node, "in a transposed convolution")
    output = node.output((image.shape[0], *_output_size(node), channels), [image.dtype])
    if image.view.size == 0 and output.view.size:
        raise ModelError(f"has an empty {image}.")
    # That of the convolution which this op undoes.
    window = window_over(node, output, (rows, columns))
    if output.view.size and not all(slide.output for slide in window):
        raise ModelError(f"has VALID padding, and an output that is smaller than its {weights}.")
    bias = bias_of(node, image, 3, tflm_takes=[INT16, INT64])
    return weighted_sum(node, WeightedLayer(image, weights, bias, output, window), _by_phases)


def _output_size(node: Node) -> Shape:
    """TFLM goes by the output's shape in the file, and so does midge unless the op's own is constant."""
    asked = node.input(0, [INT32], "output shape").view.constant
    shape = node.declared_shape if asked is None else tuple(asked.ravel().tolist())
    if len(shape) != 4 or min(shape) < 0:
        raise ModelError(f"has the output shape {list(shape)}, which is not that of an image.")
    return shape[1:3]


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases along one axis, with the same number of taps and the same inputs."""

    first: int
    count: int
    taps: int
    start: int  # p // s of their first outputs
    length: int  # outputs of each
    stride: int
    padding: int

    @property
    def skipped(self) -> int:
        """Outputs that are computed and dropped, because a window's padding cannot be negative."""
        return max(self.start - self.taps + 1, 0)

    def slide(self, extent: int) -> WindowAxis:
        padding = self.taps - 1 - self.start + self.skipped
        return WindowAxis(extent, self.skipped + self.length, self.taps, padding=padding)


def _phases(slide: WindowAxis) -> list[_Phases]:
    stride, padding, end = slide.stride, slide.padding, slide.padding + slide.input
    cuts = sorted({0, slide.size % stride, padding % stride, end % stride, stride})
    found = []
    for first, stop in itertools.pairwise(cuts):
        taps, start, past = (-((first - place) // stride) for place in (slide.size, padding, end))
        if past > start:
            found.append(_Phases(first, stop - first, taps, start, past - start, stride, padding))
    return found


def _by_phases(whole: Conv) -> Block:
    steps: Block = []
    if whole.output.size:
        for rows, columns in itertools.product(*map(_phases, whole.window)):
            place = _places(whole.output, rows, columns)
            if rows.taps and columns.taps:
                _convolve(whole, rows, columns, place, steps)
            else:
                steps += _bias_alone(whole, place)
    return steps


def _places(output: View, rows: _Phases, columns: _Phases) -> View:
    """The phases' outputs, as [image, row, column, row phase, column phase, channel]."""
    (images, _, _, channels), (image, row, column, _) = output.shape, output.strides
    y, x = (axis.start * axis.stride + axis.first - axis.padding for axis in (rows, columns))
    return replace(
        output,
        shape=(images, rows.length, columns.length, rows.count, columns.count, channels),
        strides=(image, row * rows.stride, column * columns.stride, row, column, 1),
        offset=output.offset + y * row + x * column,
    )


def _convolve(whole: Conv, rows: _Phases, columns: _Phases, place: View, steps: Block) -> None:
    images, height, width, depth = whole.input.shape
    channels, copies = whole.output.shape[3], rows.count * columns.count
    channel, row, column, _ = whole.weights.strides
    y, x = (axis.first + (axis.taps - 1) * axis.stride for axis in (rows, columns))
    reversed_taps = replace(
        whole.weights,
        shape=(rows.count, columns.count, channels, rows.taps, columns.taps, depth),
        strides=(row, column, channel, -row * rows.stride, -column * columns.stride, 1),
        offset=whole.weights.offset + y * row + x * column,
    )
    window = Window(rows.slide(height), columns.slide(width))
    shape = (images, window.rows.output, window.columns.output, *place.shape[3:])
    in_place = shape == place.shape and place.is_dense
    result = place if in_place else View.new("phases", place.dtype, shape)
    part = replace(
        whole,
        output=result.reshape(*shape[:3], copies * channels),
        weights=packed(reversed_taps, steps).reshape(copies * channels, rows.taps, columns.taps, depth),
        bias=whole.bias
        and packed(whole.bias.broadcast((copies, channels)), steps).reshape(copies * channels),
        window=window,
    )
    if isinstance(whole.epilogue, Requantize) and (each := whole.epilogue.multiplier).shift.size > 1:
        tiled = replace(each, mantissa=np.tile(each.mantissa, copies), shift=np.tile(each.shift, copies))
        part.epilogue = replace(whole.epilogue, multiplier=tiled)
    steps.append(part)
    if not in_place:
        steps.append(copy(place, result.region((0, rows.skipped, columns.skipped, 0, 0, 0), place.shape)))


def _bias_alone(whole: Conv, place: View) -> Block:
    """A stride longer than the filter leaves gaps that no input reaches."""
    channels = place.shape[-1]
    pixel = View.new("gap", place.dtype, (1, 1, 1, channels))
    nothing = replace(
        whole,
        output=pixel,
        input=View.of("zero", np.zeros((1, 1, 1, 1), whole.input.dtype.numpy)),
        weights=View.of("zeros", np.zeros((channels, 1, 1, 1), whole.weights.dtype.numpy)),
        window=Window.pointwise(1),
        weights_zero_point=0,
    )
    return [nothing, copy(place, pixel)]


def _tflm_sums(op: Op) -> list[int]:
    output, bias = op.outputs[0], op.input(3)
    return [] if output.dtype.is_float else [4 * output.nbytes, *[8 * bias.size] * (bias.dtype is INT16)]


OPS = {
    "TRANSPOSE_CONV": OpDef(
        transpose_conv,
        max_inputs=4,
        channel_axis=0,
        record_bytes=256,
        macs=lambda op: op.input(2).size * math.prod(op.input(1).shape[:3]),
        scratch=_tflm_sums,
        persistent=channel_multipliers(0),
        defaults=UNIT_STRIDES,
    )
}
