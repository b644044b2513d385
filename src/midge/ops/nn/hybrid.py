"""Layers with float input and integer weights, as LiteRT runs them.

Each image, or each row of a dense layer's input, is quantized to 8 bits over its own range at run time.
The sums are integers, and are then scaled back to floats.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from midge.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, Array
from midge.errors import UnsupportedError
from midge.fixedpoint.formulas import Clamp
from midge.fixedpoint.rounding import round_to_int32
from midge.ir import Expr, clamp, const, maximum, select
from midge.ops.nn.blockwise import BlockScales
from midge.steps import Block, Combine, Conv, Formula, Map, Reduce, View, identity


def hybrid(
    step: Conv,
    scales: Array,
    asymmetric: bool,
    by_row: bool,
    split: Callable[[Conv], Block] = lambda step: [step],
) -> Block:
    """`step` is the layer as it would be with float weights."""
    count, channels = step.input.shape[2 if by_row else 0], step.output.shape[3]
    if step.output.size == 0:
        return []
    quantize, integers, scale = quantized_rows(
        step.input.reshape(count, step.input.size // count), asymmetric
    )
    sums = View.new("sums", INT32, (count, step.output.size // count // channels, channels))
    contract = replace(
        step,
        output=sums.reshape(*step.output.shape),
        input=integers.reshape(*step.input.shape),
        bias=None,
        accumulator=INT32,
        epilogue=lambda total, per_channel: total,
    )

    activation = step.epilogue
    assert isinstance(activation, Clamp)

    def finish(total: Expr, input_scale: Expr, weight_scale: Expr, *bias: Expr) -> Expr:
        real = total.to(FLOAT32) * (input_scale * weight_scale)
        return activation(real + bias[0] if bias else real)

    factors = [scale.reshape(count, 1, 1), View.of("weight_scales", scales.astype(np.float32))]
    inputs = [sums, *factors, *([step.bias] if step.bias else [])]
    return [*quantize, *split(contract), Map(step.output.reshape(*sums.shape), inputs, finish)]


def hybrid_by_blocks(step: Conv, blocks: BlockScales) -> Block:
    """A dense layer. Each block of the input is a group of its own, whose sums have their own scales."""
    (units, count, size), rows, weights = blocks.grouped, step.input.shape[2], step.weights.constant
    centred = None if weights is None else weights.reshape(blocks.grouped) - blocks.zero_points[..., None]
    if centred is None or not INT8.holds(centred):
        raise UnsupportedError(
            "needs blockwise weights that are constant, and fit int8 less their zero points."
        )
    if not rows:
        return []
    quantize, integers, scale = quantized_rows(step.input.reshape(rows, count * size), asymmetric=True)
    sums, totals = View.new("sums", INT32, (rows, count, units)), View.new("totals", FLOAT32, (rows, units))
    by_block = centred.astype(np.int8).swapaxes(0, 1).reshape(count * units, 1, 1, size)
    contract = Conv(
        sums.reshape(1, 1, rows, count * units),
        integers.reshape(*step.input.shape),
        View.of(step.weights.buffer.name, by_block),
        None,
        step.window,
        INT32,
        lambda total, per_channel: total,
        has_packed_weights=step.has_packed_weights,
    )
    activation, scales = step.epilogue, View.of("block_scales", blocks.scales.T)
    assert isinstance(activation, Clamp)

    def finish(total: Expr, input_scale: Expr, *bias: Expr) -> Expr:
        return activation(total * input_scale + bias[0] if bias else total * input_scale)

    return [
        *quantize,
        contract,
        Reduce(totals, [sums, scales], (1,), Combine.SUM, lambda total, scale: total.to(FLOAT32) * scale),
        Map(step.output.reshape(rows, units), [totals, scale, *([step.bias] if step.bias else [])], finish),
    ]


def quantized_rows(x: View, asymmetric: bool) -> tuple[Block, View, View]:
    """Steps that give integers less their zero point, and a column of scales."""
    integers = View.new("quantized", INT16 if asymmetric else INT8, x.shape)
    scale = View.new("scale", FLOAT32, (x.shape[0], 1))
    return (_asymmetric if asymmetric else _symmetric)(integers, scale, x), integers, scale


def _symmetric(integers: View, scale: View, x: View) -> Block:
    reach = View.new("reach", FLOAT32, scale.shape)
    return [
        _extreme(reach, x, Combine.MAX, lambda value: maximum(value, -value)),
        Map(scale, [reach], lambda most: most / 127),
        Map(integers, [x, reach], lambda value, most: _steps(value * (127 / most), -127, 127).to(INT8)),
    ]


def _asymmetric(integers: View, scale: View, x: View) -> Block:
    """The zero point is taken off again at once, so the integers need nine bits and padding is 0."""
    low, high, zero_point = (View.new(name, FLOAT32, scale.shape) for name in ("low", "high", "zero_point"))

    def step_between(low: Expr, high: Expr) -> Expr:
        return (high.to(FLOAT64) - low.to(FLOAT64)) / 255

    def nearest_zero_point(low: Expr, high: Expr) -> Expr:
        real = -128 - low.to(FLOAT64) / step_between(low, high)
        return _steps(real.to(FLOAT32), -128, 127).to(FLOAT32)

    def centred(value: Expr, step: Expr, zero: Expr) -> Expr:
        return _steps(value * (1 / step), -128 - zero, 127 - zero).to(INT16)

    return [
        _extreme(low, x, Combine.MIN),
        _extreme(high, x, Combine.MAX),
        Map(scale, [low, high], lambda low, high: step_between(low, high).to(FLOAT32)),
        Map(zero_point, [low, high], nearest_zero_point),
        Map(integers, [x, scale, zero_point], centred),
    ]


def _extreme(output: View, x: View, combine: Combine, term: Formula = identity) -> Reduce:
    """Of each row and zero. Only a zero's sign could depend on the order, and adding zero clears that."""
    return Reduce(
        output,
        [x],
        (1,),
        combine,
        term,
        lambda found: combine(found, const(0, FLOAT32)) + 0,
        may_reorder=True,
    )


def _steps(real: Expr, low: Expr | int, high: Expr | int) -> Expr:
    """An input of all zeros has no range, and gives NaN here."""
    return round_to_int32(clamp(select(real.equals(real), real, 0), low, high))
