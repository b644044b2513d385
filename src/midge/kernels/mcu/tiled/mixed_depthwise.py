"""Depthwise layers that the int8 kernels leave: those on int16, and those with unusual scales.

They run on the plan of `depthwise`. After a group's first sums, its record has a few words for each channel.
"""

import math
from collections.abc import Sequence

import numpy as np

from midge.dtypes import INT32, INT64, UINT32, Array
from midge.fixedpoint import rounding
from midge.fixedpoint.formulas import Clamp
from midge.ir import Expr, Pointer, clamp
from midge.isa import Target
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined, Kernel
from midge.kernels.mcu.tiled.depthwise import DepthwiseMicrokernel, depthwise_kernel, depthwise_layer
from midge.kernels.mcu.tiled.wide_epilogue import WideRequantize
from midge.steps import Conv


def mixed_depthwise(step: Conv, target: Target) -> Kernel | None:
    if not step.is_depthwise:
        return None
    layer = depthwise_layer(step)
    if step.accumulator is INT64 and layer.largest_sum() > INT32.max:
        raise Declined("a sum could pass 32 bits")
    lanes = math.gcd(layer.outputs, target.tile[1])
    return depthwise_kernel(step, layer, wide_microkernel(layer, lanes) or _for_any_scales(layer, lanes))


def wide_microkernel(layer: Convolution, lanes: int) -> DepthwiseMicrokernel | None:
    wide = WideRequantize.of(layer, layer.bias)
    if wide is None:
        return None

    def finish(total: Expr, record: Pointer, lane: int) -> Expr:
        return wide.saturated(total, record + (lanes + 2 * lane))

    records = _records(lanes, wide.biases, wide.words.T)
    name = f"{lanes}_to_{wide.name}"
    return DepthwiseMicrokernel(name, range(lanes), records, finish, bounds=wide.bounds)


def _for_any_scales(layer: Convolution, lanes: int) -> DepthwiseMicrokernel:
    """With TFLM's own formula. An int64 bias is added last, from two words."""
    channels, is_long = layer.requantization, layer.step.accumulator is INT64
    bounds, zero_points = Clamp.full(layer.dtype), np.full(layer.outputs, channels.formula.zero_point)
    fields = [channels.multiplier, -channels.shift, zero_points, *[layer.bias, layer.bias >> 32] * is_long]
    scale = rounding.multiply_by_quantized_multiplier
    if is_long:
        scale = rounding.multiply_by_quantized_multiplier_int64
    elif channels.rounds_once:
        scale = rounding.multiply_by_quantized_multiplier_once

    def finish(total: Expr, record: Pointer, lane: int) -> Expr:
        own = record + (lanes + len(fields) * lane)
        if is_long:
            total = total.to(INT64) + (own[3].to(UINT32).to(INT64) | own[4].to(INT64) << 32)
        return clamp(scale(total, own[0], own[1]) + own[2], bounds.low, bounds.high)

    name = f"{lanes}_to_{layer.dtype}_{'long' if is_long else 'once' if channels.rounds_once else 'twice'}"
    records = _records(lanes, layer.bias * (not is_long), fields)
    return DepthwiseMicrokernel(name, range(lanes), records, finish, bounds=bounds)


def _records(lanes: int, first_sums: Array, fields: Sequence[Array] | Array) -> Array:
    words = np.transpose(fields).reshape(-1, lanes * len(fields))
    return np.hstack([first_sums.reshape(-1, lanes), words]).astype(np.int32)
