"""Convolution and dense layers in mixed precision: int8 or int16 inputs, and int8 or int4 weights.

Every class of core shares this plan, and brings its own `Gemm`. For each tile of pixels, that sums a *span*
of filters in 32 bits, and an epilogue then turns the sums into outputs.

Weights:  [part][tile of filters][step][row of the tile][lane], a byte each
Sums:     [part]([pixel][filter of the span], then the total of each pixel's inputs)

A *row* is one int8 filter, or two int4 filters, whose byte is 16 * second + first + 8. Such a byte is
multiplied as it is, and again without its low bits, which takes no longer than loading two bytes. Then

    first sum = sum of the whole bytes - 16 * second sum - 8 * total of the inputs

Where a sum of int16 inputs could pass 32 bits, the filters are cut into *parts*, whose sums add up in 64.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from midge.dtypes import INDEX, INT8, INT16, INT32, Array, DType
from midge.fixedpoint.formulas import Clamp
from midge.ir import Builder, Expr, Memory, Pointer, Var, const, minimum, select, setting, table, variable
from midge.ir.assembly import Assembly, settled
from midge.ir.statements import Subroutine
from midge.kernels.common.convolution import Convolution
from midge.kernels.common.loops import operands
from midge.kernels.common.nibbles import has_nibbles, paired
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.kernels.mcu.tiled.epilogue import ScalarEpilogue, apply_narrow_clamp
from midge.kernels.mcu.tiled.im2col import CopyWindow, Tile, each_tile
from midge.kernels.mcu.tiled.palette import TileDecoder
from midge.steps import Conv

# Given a tile's inputs, a span's first channel and their count, works out the span's sums.
_SpanSums: TypeAlias = Callable[[Pointer, Expr, Expr], None]


class Finisher(NamedTuple):
    # Given the sums, the first output of each pixel's span, and the span's first channel and their count.
    finish: Callable[[KernelBuilder, Pointer, list[Pointer], Expr, Expr], None]
    bounds: Clamp | None = None  # to which it saturates, if it leaves a narrower clamp to be done


def mixed_layer(step: Conv, takes_int8: bool = False) -> Convolution | None:
    """None for what other kernels take: floats, depthwise layers, and as a rule what is int8 throughout."""
    if step.input.dtype not in (INT8, INT16) or step.is_depthwise:
        return None
    if step.input.dtype is step.output.dtype is INT8 and not (
        has_nibbles(step) or step.has_palette or takes_int8
    ):
        return None
    if step.weights_zero_point or step.weights.dtype is not INT8:
        raise Declined("it takes weights without a zero point")
    if step.groups > 1:
        raise Declined("it has groups")
    if not step.window.always_meets_input:
        raise Declined("a window lies wholly on the padding")
    return Convolution.of(step)


class Gemm(ABC):
    """A class of core's way to multiply a tile of pixels by a span of filters."""

    width: int  # filters in a tile
    lanes: int  # a row's weights that lie side by side
    granule: int  # inputs in a step. The depth is padded to a multiple of it
    span = 16
    input_offset = 0  # what im2col adds to each input
    has_unsigned_nibbles = False  # so that each second weight is 8 too large as well
    second_shift = 0  # the second sum comes out shifted left by this much

    def __init__(self, layer: Convolution, height: int) -> None:
        self.layer, self.height, self.is_packed = layer, height, has_nibbles(layer.step)

    @abstractmethod
    def im2col(self, k: KernelBuilder) -> tuple[Pointer, CopyWindow]:
        """Scratch for a tile's inputs, and what fills it."""

    @abstractmethod
    def input_at(self, inputs: Pointer, pixel: Expr | int, i: Expr) -> Expr:
        """The input that meets weight `i`, as an int32."""

    @abstractmethod
    def multiply(
        self, k: KernelBuilder, inputs: Pointer, weights: Pointer, sums: Pointer, tiles: Expr
    ) -> None:
        """Sums one part of some tiles of filters."""

    def add_inputs(self, k: KernelBuilder, inputs: Pointer, totals: Pointer) -> None:
        self.total_inputs(k, inputs, totals, setting("part_depth", self.part_depth))

    def reordered(self, rows: Array) -> Array:
        """The weights of each row in the order in which the microkernel meets the inputs."""
        return rows

    def finisher(self) -> Finisher:
        return _finish_in_c(self)

    def sum_of(self, sums: Pointer, slot: int, column: Expr, half: int) -> Expr:
        """A part's sum for the filter at `column + half`. Packed ones come in pairs, from an even column."""
        own = sums + (slot * self.span + column)
        if not self.is_packed:
            return own[half]
        excess = sums[self.height * self.span + slot] * 8
        if not half:
            return own[0] - own[1] * (16 >> self.second_shift) - excess
        return own[1] - excess if self.has_unsigned_nibbles else own[1] >> self.second_shift

    @property
    def part_stride(self) -> int:
        """The elements of scratch from one part's inputs to the next's."""
        return self.part_depth * self.height

    @property
    def reads_in_place(self) -> bool:
        layer = self.layer
        is_whole = layer.window.is_pointwise and layer.depth == self.depth
        return self.height == 1 and is_whole and not self.input_offset

    @property
    def rows(self) -> int:
        return self.width // 2 if self.is_packed else self.width

    @property
    def depth(self) -> int:
        return self.parts * self.part_depth

    @property
    def parts(self) -> int:
        return -(-self.layer.depth // self.part_depth)

    @cached_property
    def part_depth(self) -> int:
        layer, steps = self.layer, -(-self.layer.depth // self.granule)
        shift = self.second_shift * self.is_packed
        magnitudes = np.abs(layer.bounding_filters.astype(np.int16))
        most = INT32.max >> layer.dtype.bits - 1 + shift + bool(self.input_offset)
        # An int32 accumulator may wrap, as the sums do.
        while layer.step.accumulator is not INT32 or shift:
            starts = np.arange(0, layer.depth, steps * self.granule)
            if np.add.reduceat(magnitudes, starts, axis=1, dtype=np.int64).max() <= most:
                break
            steps = -(-steps // 2)
        return steps * self.granule

    @property
    def part_sums(self) -> int:
        return self.height * (self.span + self.is_packed)

    def packed_weights(self) -> Array:
        layer = self.layer
        rows = np.pad(layer.filters, [(0, -layer.outputs % self.width), (0, self.depth - layer.depth)])
        rows = self.reordered(paired(rows[0::2], rows[1::2]) if self.is_packed else rows)
        if self.is_packed and self.has_unsigned_nibbles:
            rows = rows.view(np.uint8) ^ 0x80
        by_tile = rows.reshape(-1, self.rows, self.parts, self.part_depth // self.lanes, self.lanes)
        return by_tile.transpose(2, 0, 3, 1, 4)

    def total_inputs(self, b: Builder, inputs: Pointer, totals: Pointer, depth: Expr) -> None:
        sums = [b.mutable("total", const(0, INT32)) for _ in range(self.height)]
        with b.loop("i", depth) as i:
            for pixel, total in enumerate(sums):
                # gcc 12 vectorizes interleaved sums wrongly if they wrap, as does what follows them.
                b.assign(total, settled(total + self.input_at(inputs, pixel, i)))
        for pixel, total in enumerate(sums):
            b.store(totals + pixel, total)

    def totals_subroutine(
        self, name: str, dtype: DType, assembly: Assembly, depth: Expr | None
    ) -> Subroutine:
        """Assembly for `add_inputs`, with its twin. Unless a depth is given, that is its last argument."""
        memories, argument = (
            [Memory("inputs", dtype), Memory("totals", INT32, True)],
            variable("depth", INDEX),
        )
        (inputs, totals), b = map(Pointer.at, memories), Builder()
        self.total_inputs(b, inputs, totals, argument if depth is None else depth)
        parameters: list[Memory | Var] = [*memories, *[argument] * (depth is None)]
        return Subroutine(name, "The total of each pixel's inputs.", parameters, b.body, assembly)

    def sums_subroutine(self, name: str, dtype: DType, assembly: Assembly, depth: Expr | None) -> Subroutine:
        """Assembly for `multiply`, with its twin. Unless a depth is given, that is its last argument."""
        memories = [Memory("inputs", dtype), Memory("weights", INT8), Memory("sums", INT32, writable=True)]
        (inputs, weights, sums), tiles = map(Pointer.at, memories), variable("tiles", INDEX)
        argument, b = variable("depth", INDEX), Builder()
        length = argument if depth is None else depth
        with b.loop("filter", tiles * self.width) as column, b.loop("pixel", self.height) as pixel:
            row = (column & self.width - 1) >> int(self.is_packed)
            start = b.point("row", weights + (column / self.width * length * self.rows + row * self.lanes))
            total = b.mutable("total", const(0, INT32))
            with b.loop("i", length) as i:
                weight = start[(i & -self.lanes) * self.rows + (i & self.lanes - 1)].to(INT32)
                if self.is_packed:
                    weight = select((column & 1).equals(0), weight, weight >> 4 << self.second_shift)
                b.assign(total, total + self.input_at(inputs, pixel, i) * weight)
            b.store(sums + (pixel * self.span + column), total)
        note = f"Sums for tiles of {self.height} by {self.width}: pixels by filters."
        return Subroutine(name, note, [*memories, tiles, *[argument] * (depth is None)], b.body, assembly)


def mixed_kernel(gemm: Gemm) -> Kernel:
    layer, step = gemm.layer, gemm.layer.step
    finish, bounds = gemm.finisher()
    channels, part_stride = (
        setting("output_channels", layer.outputs),
        setting("part_stride", gemm.part_stride),
    )

    k = KernelBuilder("convolve_mixed")
    output, source = operands(k, step.output, [step.input])
    # One pixel's sums go on the stack, so that a dense layer needs no scratch.
    sums = (k.array if gemm.height == gemm.parts == 1 else k.scratch)(
        "sums", INT32, gemm.parts * gemm.part_sums
    )

    multiply = (_decoding if step.has_palette else _straight_from_flash)(k, gemm, sums, part_stride)

    def tile_outputs(inputs: Pointer, tile: Tile) -> None:
        starts = [
            k.point("place", output + (tile.first + tile.place(slot)) * channels)
            for slot in range(gemm.height)
        ]
        if gemm.is_packed:
            with k.loop("part", gemm.parts) as part:
                totals = sums + (part * gemm.part_sums + gemm.height * gemm.span)
                gemm.add_inputs(k, inputs + part * part_stride, totals)
        with k.loop("first_channel", channels, step=gemm.span) as first:
            count = k.let("count", minimum(channels - first, gemm.span))
            multiply(inputs, first, count)
            finish(k, sums, [start + first for start in starts], first, count)

    if gemm.reads_in_place:
        with k.loop("pixel", layer.pixels) as pixel:
            tile_outputs(source + pixel * setting("depth", layer.depth), Tile(pixel, const(1, INDEX)))
    else:
        inputs, im2col = gemm.im2col(k)
        with each_tile(k, layer, source, gemm.height, im2col) as tile:
            tile_outputs(inputs, tile)
    if bounds:
        apply_narrow_clamp(k, layer, output, bounds)
    return replace(k.finish(), word_aligned=step.input if gemm.reads_in_place else None)


def _straight_from_flash(k: KernelBuilder, gemm: Gemm, sums: Pointer, part_stride: Expr) -> _SpanSums:
    packed = gemm.packed_weights()
    weights, part_size = table("weights", packed), setting("part_size", packed[0].size)
    filter_bytes = setting("filter_bytes", gemm.part_depth * gemm.rows // gemm.width)

    def multiply(inputs: Pointer, first: Expr, count: Expr) -> None:
        tiles = (count + (gemm.width - 1)) >> gemm.width.bit_length() - 1
        with k.loop("part", gemm.parts) as part:
            filters = weights + (part * part_size + first * filter_bytes)
            gemm.multiply(k, inputs + part * part_stride, filters, sums + part * gemm.part_sums, tiles)

    return multiply


def _decoding(k: KernelBuilder, gemm: Gemm, sums: Pointer, part_stride: Expr) -> _SpanSums:
    """Each tile of filters is decoded to scratch just before its use."""
    layer = gemm.layer
    filters = gemm.reordered(np.pad(layer.filters, [(0, 0), (0, gemm.depth - layer.depth)]))
    (is_real,) = gemm.reordered(np.arange(gemm.depth)[None] < layer.depth)
    decode = TileDecoder(filters, is_real, gemm.rows, gemm.lanes)
    tile, part_size = (
        k.scratch("filters", INT8, decode.tile_bytes),
        setting("part_size", gemm.part_depth * gemm.rows),
    )

    def multiply(inputs: Pointer, first: Expr, count: Expr) -> None:
        with k.loop("column", count, step=gemm.width) as column:
            decode(k, tile, first + column)
            with k.loop("part", gemm.parts) as part:
                own = sums + (part * gemm.part_sums + column)
                gemm.multiply(k, inputs + part * part_stride, tile + part * part_size, own, const(1, INDEX))

    return multiply


def _finish_in_c(gemm: Gemm) -> Finisher:
    layer, together = gemm.layer, 1 + gemm.is_packed
    epilogue = ScalarEpilogue(layer, gemm.input_offset)

    def whole_sum(k: KernelBuilder, sums: Pointer, slot: int, column: Expr, half: int) -> Expr:
        if gemm.parts == 1:
            return gemm.sum_of(sums, slot, column, half)
        total = k.mutable("total", const(0, layer.step.accumulator))
        with k.loop("part", gemm.parts) as part:
            k.assign(
                total, total + gemm.sum_of(sums + part * gemm.part_sums, slot, column, half).to(total.dtype)
            )
        return total

    def finish(k: KernelBuilder, sums: Pointer, outputs: list[Pointer], first: Expr, count: Expr) -> None:
        def store(column: Expr, half: int) -> None:
            result = epilogue.for_channel(k, first + column + half)
            for slot in reversed(range(gemm.height)):
                k.store(outputs[slot] + (column + half), result(whole_sum(k, sums, slot, column, half)))

        for half in range(together):
            with k.loop("column", count - half, step=together) as column:
                store(column, half)

    return Finisher(finish)
