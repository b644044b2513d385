"""Convolution: im2col widens the windows of three pixels to int16, which then meet every pair of filters.

Widened:  [pair of inputs][pixel]
Weights:  [pair of filters][its words, as `operands` packs them, amid those of its `PairEpilogue`]
"""

import math
from dataclasses import replace

import numpy as np

from midge.dtypes import INDEX, INT8, INT32, Array
from midge.ir import Expr, Pointer, const, minimum, setting, table
from midge.isa import Target
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.dsp.epilogue import PairEpilogue
from midge.kernels.mcu.dsp.microkernel import LEAST_DEPTH, PIXELS, three_pixels
from midge.kernels.mcu.dsp.operands import FilterPairs, load_four, load_word, store_word
from midge.kernels.mcu.dsp.widening import widen_rows
from midge.kernels.mcu.tiled.epilogue import ScalarEpilogue, apply_narrow_clamp
from midge.kernels.mcu.tiled.im2col import CopyPixels, Patch, ReceptiveField, each_tile, im2col_convolution
from midge.steps import Conv


def convolution(step: Conv, target: Target) -> Kernel | None:
    if step.is_depthwise:
        return None
    layer = im2col_convolution(step)
    if layer.outputs < 2:
        raise Declined("it needs two filters")
    # With an odd count, the last pair shares a filter with the one before.
    order = (np.minimum(np.arange(0, layer.outputs, 2), layer.outputs - 2)[:, None] + [0, 1]).ravel()
    depth = max(layer.depth + -layer.depth % 4, LEAST_DEPTH)
    pairs = FilterPairs.of(np.pad(layer.filters[order], [(0, 0), (0, depth - layer.depth)]), layer.dtype)
    epilogue = PairEpilogue.of(layer, pairs, order)
    stream: Array = np.hstack([epilogue.before, pairs.words, epilogue.after]) if epilogue else pairs.words
    weights, multiply = table("weights", stream), three_pixels(pairs, epilogue, target)

    k = KernelBuilder("convolve")
    output, source = operands(k, step.output, [step.input])
    im2col = WideningIm2col(k, layer, LEAST_DEPTH)
    channels, words = setting("output_channels", layer.outputs), setting("words", pairs.words.shape[1])
    with each_tile(k, layer, source, PIXELS, im2col, im2col.copy_pixels) as tile:
        first = k.point("first_output", output + tile.first * channels)
        places = [k.let("place", tile.place(slot) * channels) for slot in range(PIXELS)]
        if epilogue:
            k.call(multiply, im2col.widened, weights, first, words, channels >> 1, *places[1:])
            if layer.outputs % 2:
                last = weights + (channels >> 1) * (words + epilogue.words)
                k.call(
                    multiply,
                    im2col.widened,
                    last,
                    first + (channels - 2),
                    words,
                    const(1, INDEX),
                    *places[1:],
                )
        else:
            sums, in_c = k.array("sums", INT32, 2 * PIXELS), ScalarEpilogue(layer)
            with k.loop("pair", (channels + 1) >> 1) as pair:
                k.call(multiply, im2col.widened, weights + pair * words, sums, words)
                for half in range(2):
                    channel = k.let("channel", minimum(pair * 2, channels - 2) + half)
                    finish = in_c.for_channel(k, channel)
                    for slot in reversed(range(PIXELS)):
                        total = pairs.sums(sums[2 * slot], sums[2 * slot + 1])[half]
                        k.store(first + (places[slot] + channel), finish(total))
    if epilogue:
        apply_narrow_clamp(k, layer, output)
    return replace(k.finish(), reads_ahead=True)


class WideningIm2col:
    def __init__(self, k: KernelBuilder, layer: Convolution, least_depth: int = 0) -> None:
        self._k, self._layer = k, layer
        depth = layer.depth + -layer.depth % 4
        self._depth, self._zero_point = (
            setting("depth", depth),
            setting("zero_point", layer.zero_point, INT32),
        )
        self.widened = k.scratch("widened", INT32, PIXELS * max(depth, least_depth) // 2)
        # Channels that do not come in fours are gathered side by side first.
        self._gathered = k.scratch("gathered", layer.dtype, depth) if layer.inputs % 4 else None
        in_words = layer.dtype is INT8 and layer.inputs % 4 == 0
        self._widen_rows = widen_rows(math.gcd(layer.inputs // 4, 4)) if in_words else None

    @property
    def copy_pixels(self) -> CopyPixels | None:
        if not (widen := self._widen_rows):
            return None
        next_slot = const(1, INDEX)
        return lambda source, length, count: self._k.call(
            widen, self.widened, source, length, count, next_slot, length
        )

    def __call__(self, slot: Expr, field: ReceptiveField) -> None:
        k, column = self._k, self._k.point("column", self.widened + slot)
        field.when_padded(k, lambda: self._fill(column))
        if self._widen_rows:
            with field.each_patch(k) as patch:
                to, stride = column + (patch.offset >> 1) * PIXELS, (patch.stride >> 1) * PIXELS
                k.call(
                    self._widen_rows, to, patch.source, patch.length, patch.rows, stride, patch.source_stride
                )
            return
        with field.each_row(k) as row:
            if self._gathered:
                self._copy(self._gathered + row.offset, row)
            else:
                unroll = math.gcd(self._layer.inputs // 4, 4)
                self._widen(
                    k.point("to", column + (row.offset >> 1) * PIXELS), row.source, row.length, unroll
                )
        if self._gathered:
            self._widen(column, self._gathered, self._depth, 1)

    def _fill(self, column: Pointer) -> None:
        k, zero_point = self._k, self._zero_point
        with k.loop("i", self._depth, step=4) as i:
            for index in range(4 if self._gathered else 2):
                if self._gathered:
                    k.store(self._gathered + (i + index), zero_point.to(self._layer.dtype))
                else:
                    k.store(column + ((i >> 1) + index) * PIXELS, zero_point & 0xFFFF | zero_point << 16)

    def _copy(self, to: Pointer, row: Patch) -> None:
        k, (_, counts) = self._k, self._layer.window.columns.taps_inside()
        shortest = self._layer.inputs * (counts.min() if self._layer.window.columns.dilation == 1 else 1)
        to = k.point("to", to)
        if self._layer.dtype is not INT8 or shortest < 4:
            with k.loop("i", row.length) as i:
                k.store(to + i, row.source[i])
            return
        last = k.let("last", row.length - 4)  # this word overlaps the one before
        with k.loop("i", last, step=4) as i:
            store_word(k, k.point("word_to", to + i), load_word(k.point("word_from", row.source + i)))
        store_word(k, k.point("word_to", to + last), load_word(k.point("word_from", row.source + last)))

    def _widen(self, to: Pointer, source: Pointer, length: Expr, unroll: int) -> None:
        k = self._k
        with k.loop("turn", length >> (unroll * 4).bit_length() - 1) as turn:
            pairs = k.point("pairs", to + turn * (2 * unroll * PIXELS))
            for index in range(unroll):
                for half, pair in enumerate(load_four(k, source + (turn * (4 * unroll) + 4 * index))):
                    k.store(pairs + (2 * index + half) * PIXELS, pair)
