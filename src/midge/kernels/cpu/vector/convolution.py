"""Convolution with a channel in each lane. Lanes sum in TFLM's order, so floats are exact too.

Weights:  [group][tile of channels][tap][input channel][lane]
"""

import numpy as np

from midge.ir import const, splat, table
from midge.isa import Target
from midge.kernels.common.loops import operands, tile_start
from midge.kernels.common.window import each_pixel
from midge.kernels.cpu.vector.elementwise import REGISTERS_A_VALUE
from midge.kernels.generic import product
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Conv


def direct_convolution(step: Conv, target: Target) -> Kernel:
    filters = step.weights.constant
    if filters is None:
        raise Declined("the weights are not constant, so they cannot be laid out beforehand")
    batch, inputs, outputs = step.input.shape[0], step.input.shape[3], step.output.shape[3]
    # When each channel is a group of its own, the lanes run across the groups.
    across_groups = step.is_depthwise and step.group_outputs == 1
    groups, width = (1, outputs) if across_groups else (step.groups, step.group_outputs)
    lanes, depth = (
        min(width, REGISTERS_A_VALUE * target.simd.bytes // step.accumulator.size),
        step.group_inputs,
    )
    starts = np.minimum(np.arange(0, width, lanes), width - lanes)
    laid_out = filters.reshape(groups, width, -1)[:, starts[:, None] + np.arange(lanes)].swapaxes(2, 3)

    k = KernelBuilder("direct_convolution")
    output, source = operands(k, step.output, [step.input])
    weights = table("weights", laid_out)
    bias = k.read("bias", step.bias) if step.bias else None
    with k.loop("group", groups) as group, k.loop("tile", len(starts)) as tile:
        channel = k.let("channel", group * width + tile_start(k, tile * lanes, width, lanes))
        own_weights = weights + (group * len(starts) + tile) * laid_out[0, 0].size
        with each_pixel(k, batch, step.window) as pixel:
            total = k.mutable("total", splat(const(0, step.accumulator), lanes))
            with pixel.each_tap(k) as (tap, at), k.loop("i", depth) as i:
                values = source + at * inputs
                x = (values + channel).load(lanes) if across_groups else values[group * depth + i]
                k.assign(
                    total, total + product(step, x, (own_weights + (tap * depth + i) * lanes).load(lanes))
                )
            biased = total if bias is None else total + (bias + channel).load(lanes)
            result = step.epilogue(biased, lambda name, values: (table(name, values) + channel).load(lanes))
            k.store(output + (pixel.index * outputs + channel), result)
    return k.finish()
