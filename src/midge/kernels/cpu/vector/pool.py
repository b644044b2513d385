"""Pooling with a channel in each lane. Lanes take the taps in TFLM's order, so floats are exact too."""

import itertools

import numpy as np

from midge.dtypes import INDEX, INT32
from midge.ir import Builder, Expr, Pointer, const, splat
from midge.isa import Target
from midge.kernels.common.loops import operands, power_of_two_within, tiles
from midge.kernels.common.window import Pixel, each_pixel
from midge.kernels.cpu.vector.elementwise import REGISTERS_A_VALUE
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Pool

_MOST_TAPS_UNROLLED = 16


def pool(step: Pool, target: Target) -> Kernel:
    """A small window that lies on no padding takes no loop over its taps, and has a constant count."""
    k = KernelBuilder("pool")
    output, source = operands(k, step.output, [step.input])
    (batch, _, _, channels), (rows, columns) = step.input.shape, step.window
    most_lanes = REGISTERS_A_VALUE * target.simd.bytes // step.accumulator.size
    lanes = min(power_of_two_within(channels), most_lanes)
    ys, xs = (np.flatnonzero(slide.taps_inside()[1] == slide.size).tolist() for slide in step.window)
    with each_pixel(k, batch, step.window) as pixel:
        to = k.point("to", output + pixel.index * channels)
        if rows.size * columns.size > _MOST_TAPS_UNROLLED or not (ys and xs):
            _looped(k, step, pixel, to, source, lanes)
        elif rows.is_padded or columns.is_padded:
            y, x = pixel.place
            with k.when((y >= ys[0]) & (y <= ys[-1]) & (x >= xs[0]) & (x <= xs[-1])):
                _unrolled(k, step, pixel, to, source, lanes)
            with k.otherwise():
                _looped(k, step, pixel, to, source, lanes)
        else:
            _unrolled(k, step, pixel, to, source, lanes)
    return k.finish()


def _looped(b: Builder, step: Pool, pixel: Pixel, to: Pointer, source: Pointer, lanes: int) -> None:
    channels = step.input.shape[3]
    with tiles(b, "channel", channels, lanes) as channel:
        total = b.mutable("total", splat(step.combine.start(step.accumulator), lanes))
        with pixel.each_tap(b) as (_, cell):
            b.assign(total, _with_tap(step, total, source + (cell * channels + channel)))
        b.store(to + channel, step.finish(total, pixel.tap_count.to(INT32)))


def _unrolled(b: Builder, step: Pool, pixel: Pixel, to: Pointer, source: Pointer, lanes: int) -> None:
    (rows, columns), channels, first = step.window, step.input.shape[3], const(0, INDEX)
    with tiles(b, "channel", channels, lanes) as channel:
        corner = b.point("corner", source + (pixel.cell(first, first) * channels + channel))
        total = splat(step.combine.start(step.accumulator), lanes)
        for y, x in itertools.product(range(rows.size), range(columns.size)):
            cells = y * rows.dilation * columns.input + x * columns.dilation
            total = _with_tap(step, total, corner + cells * channels)
        b.store(to + channel, step.finish(total, const(rows.size * columns.size, INT32)))


def _with_tap(step: Pool, total: Expr, tap: Pointer) -> Expr:
    return step.combine(total, tap.load(total.lanes).to(step.accumulator))
