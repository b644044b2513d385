"""Depthwise convolution with dot instructions.

A chunk is a register of packed input: some channels of one pixel, or of a few neighbours.
The chunks under several taps are interleaved, so that each int32 lane holds the taps of one channel,
and one dot instruction adds them all. The kernel walks down the image, and keeps the interleavings that
the next row of output needs again.

Weights:    [block of channels][bundle of taps][vector][lane][tap of the bundle]
Registers:  for 3x3 on bytes, twelve of weights and twelve of interleaved input
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np

from midge.dtypes import Array
from midge.ir import Builder, Expr, Pointer, Var, shuffle
from midge.isa import Target
from midge.kernels.common.loops import tile_start
from midge.kernels.cpu.simd.dot import DotProduct, Geometry, SimdConvolution
from midge.kernels.cpu.simd.epilogue import Accumulators, Finish
from midge.kernels.cpu.simd.input_packing import Band, InputPacking
from midge.kernels.cpu.simd.layer_plan import LayerPlan, Planned
from midge.kernels.cpu.simd.packed_lines import padding_table
from midge.kernels.cpu.simd.sharing import Tables
from midge.kernels.cpu.simd.stores import NOWHERE
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Conv

Tap: TypeAlias = tuple[int, int]
Offsets: TypeAlias = tuple[int, ...]
T = TypeVar("T")

_MOST_TAPS = 256  # every tap is unrolled
_MOST_DOTS_A_TILE = 50
_MOST_REGISTERS_A_SPAN = 12  # each has weights of its own


@dataclass(frozen=True)
class _Chunking:
    layer: Geometry

    @property
    def depth(self) -> int:
        return self.layer.dot.depth

    @property
    def size(self) -> int:
        return self.layer.dot.size

    @property
    def spare_registers(self) -> int:
        """Beside those of the sums, of a new bundle, and a few to work in."""
        return self.layer.dot.simd.registers - 2 * self.depth - 4

    @property
    def multiplier(self) -> int:
        return self.layer.outputs // self.layer.inputs

    @cached_property
    def pixels(self) -> int:
        """The neighbours whose channels are cut into chunks together, so that few lanes stay empty."""
        columns, inputs = self.layer.window.columns, self.layer.inputs
        if columns.stride == self.multiplier == 1:
            most = max(min(_MOST_REGISTERS_A_SPAN * self.size // inputs, columns.output), 1)
            return min(
                range(1, most + 1), key=lambda n: -(-columns.output // n) * -(-n * inputs // self.size)
            )
        # A chunk's inputs must lie within two registers.
        within_reach = max(2 * self.size - inputs, 0) // (columns.stride * inputs) + 1
        return max(min(self.size // self.layer.outputs, columns.output, within_reach), 1)

    @property
    def span(self) -> int:
        """The outputs of those pixels."""
        return self.pixels * self.layer.outputs

    @property
    def block(self) -> int:
        """Outputs in a chunk. It starts and ends with an input channel."""
        return min(self.span, self.size - self.size % self.multiplier)

    @cached_property
    def block_starts(self) -> Array:
        return np.minimum(np.arange(0, self.span, self.block), self.span - self.block)

    @cached_property
    def bundles(self) -> list[list[Tap]]:
        """Taps that are interleaved. A bundle also serves the output rows below that have its like."""
        rows, columns = self.layer.window
        lone_column = columns.size % self.depth == 1
        across, down = range(columns.size - lone_column), range(rows.size)
        lines = [[(y, x) for x in across] for y in down]
        if rows.output == 1 and columns.size % self.depth:
            lines = [list(itertools.product(down, range(columns.size)))]
        elif lone_column:
            lines.append([(y, columns.size - 1) for y in down])
        # The last chunk of a row is moved back, so that it is full.
        starts = (
            (line, min(at, max(len(line) - self.depth, 0)))
            for line in lines
            for at in range(0, len(line), self.depth)
        )
        return [line[start : start + self.depth] for line, start in starts]

    @cached_property
    def elements(self) -> Array:
        """[vector][lane]: which element of the chunk ends up there after interleaving."""
        copies = [np.arange(self.size)] * self.depth
        vectors = _interleave(self.layer.dot, copies, lambda picks, a, b: np.concatenate([a, b])[picks])
        return np.array(vectors)[:, :: self.depth]

    @cached_property
    def channels(self) -> Array:
        """[block][vector][lane]."""
        return np.asarray(
            (self.block_starts[:, None, None] + self.elements % self.block) % self.layer.outputs
        )

    @property
    def places(self) -> Array:
        return np.where(self.elements < self.block, self.elements, NOWHERE)

    def load(self, pointer: Pointer) -> Expr:
        """A chunk, with strided pixels drawn together and multiplied channels repeated."""
        pixel, channel = np.divmod(np.arange(self.block), self.layer.outputs)
        picks = pixel * self.layer.window.columns.stride * self.layer.inputs + channel // self.multiplier
        picks = np.append(picks, np.arange(len(picks), self.size))
        second = (pointer + self.size).load(self.size) if picks.max() >= self.size else None
        chunk, dot = shuffle(picks, pointer.load(self.size), second), self.layer.dot
        return chunk if chunk.dtype is dot.operand else dot.as_operand(chunk)

    @property
    def reads_past(self) -> bool:
        is_strided = self.pixels > 1 and self.layer.window.columns.stride > 1
        return is_strided or self.multiplier > 1 or self.block < self.size

    def packed_weights(self, filters: Array) -> Array:
        dtype = np.int8 if self.depth == 4 else self.layer.dot.operand.numpy
        weights = np.zeros((len(self.bundles), self.layer.outputs, self.depth), dtype)
        unplaced = set(itertools.chain(*self.bundles))
        for index, bundle in enumerate(self.bundles):
            for slot, (y, x) in enumerate(bundle):
                weights[index, :, slot] = filters[:, y, x, 0] if (y, x) in unplaced else 0
            unplaced -= set(bundle)
        return weights[:, self.channels].swapaxes(0, 1)

    def tile_width(self) -> int:
        """The chunks across a tile. With only one row, neighbours along it can share interleavings."""
        rows, columns = self.layer.window
        extent = columns.output // self.pixels if rows.output == 1 and columns.size > 1 else 1
        most = max(_MOST_DOTS_A_TILE // (len(self.bundles) * self.depth), 1)
        return min(range(1, min(extent, most) + 1), key=lambda n: -(-extent // n) * (n + 0.5))

    def worth_keeping(self, bundles: list[Offsets], row_step: int) -> list[Offsets]:
        """The bundles that each row of output can take over from the row above, as far as registers allow."""
        # Floats are not interleaved, so loading them again is as cheap.
        if self.layer.window.rows.output == 1 or self.depth == 1:
            return []
        shared = [bundle for bundle in bundles if _moved(bundle, row_step) in bundles]
        return shared[: self.spare_registers // self.depth]

    def offsets(self, row_stride: int, x: int) -> list[Offsets]:
        """Where each bundle's chunks lie for output column `x`, from the first window's corner."""
        (rows, columns), inputs = self.layer.window, self.layer.inputs
        return [
            tuple(
                dy * rows.dilation * row_stride + (x * columns.stride + dx * columns.dilation) * inputs
                for dy, dx in bundle
            )
            for bundle in self.bundles
        ]


def depthwise(step: Conv, target: Target) -> Kernel | None:
    return plan_depthwise(step, target).kernel("depthwise", step) if step.is_depthwise else None


def plan_depthwise(step: Conv, target: Target) -> Planned:
    layer = SimdConvolution.on(target.simd, step)
    chunking, (rows, columns) = _Chunking(layer.geometry), layer.window
    if chunking.multiplier > chunking.size:
        raise Declined(f"its depth multiplier is over {chunking.size}")
    if rows.size * columns.size > _MOST_TAPS:
        raise Declined(f"its window has over {_MOST_TAPS} taps")
    finish, tables = Finish.of(layer, chunking.channels)
    tables |= {"weights": chunking.packed_weights(layer.weights), "padding": padding_table(layer)}
    tile = (1, chunking.tile_width() * chunking.pixels)
    packing = InputPacking(layer.geometry, tile, chunking.reads_past, target.threads, converts=True)
    return Planned(_Plan(packing, finish, chunking), tables)


@dataclass(frozen=True)
class _Plan(LayerPlan):
    chunking: _Chunking

    def write_band(self, k: KernelBuilder, band: Band, output: Pointer, tables: Tables) -> None:
        chunking, packing, layer = self.chunking, self.packing, self.chunking.layer
        depth, size, (rows, columns) = chunking.depth, chunking.size, layer.window
        sums = Accumulators(self.finish, layer.dot, chunking.channels, output, tables)
        row_step = rows.stride * packing.row_stride
        offsets = {
            x: chunking.offsets(packing.row_stride, x) for x in range(0, packing.tile[1], chunking.pixels)
        }
        shared = chunking.worth_keeping(offsets[0], row_step)
        with k.loop("block", len(chunking.block_starts)) as block:
            channel = tile_start(k, block * chunking.block, chunking.span, chunking.block)
            filters = k.point("filters", tables["weights"] + block * (len(chunking.bundles) * depth * size))
            vectors = [block * depth + v for v in range(depth)]
            loads = [(filters + index * size).load(size) for index in range(len(offsets[0]) * depth)]
            room = max(chunking.spare_registers - depth * len(shared), 0) * (len(offsets) == 1)
            held = [k.let("weights", load) for load in loads[:room]] + loads[room:]
            sums.hold(k, vectors, room - len(loads))
            with band.strips(k) as (corner, place, height):
                top = k.point("top", corner + channel / chunking.multiplier)
                above = _Chunks(k, chunking, top, {})
                kept = {each: [k.mutable("kept", x) for x in above.interleaved(each)] for each in shared}
                with k.loop("y", height) as y:
                    chunks = _Chunks(k, chunking, k.point("corner", top + y * row_step), kept)
                    first = k.let("first", place + channel + y * (columns.output * layer.outputs))
                    for x, bundles in offsets.items():
                        totals = chunks.add_up([sums.start(vector) for vector in vectors], bundles, held)
                        at = first + x * layer.outputs
                        sums.store(k, list(zip(vectors, totals, strict=True)), at, chunking.places)
                    chunks.hand_down(row_step)


class _Chunks:
    """Loads and interleaves the input under a row of windows, each piece once."""

    def __init__(
        self, b: Builder, chunking: _Chunking, corner: Pointer, kept: dict[Offsets, list[Var]]
    ) -> None:
        self._b, self._chunking, self._corner, self._kept = b, chunking, corner, kept
        self._known: dict[Offsets, Sequence[Expr]] = dict(kept)

    def interleaved(self, offsets: Offsets) -> Sequence[Expr]:
        if offsets not in self._known:
            dot = self._chunking.layer.dot
            chunks = [self._b.let("chunk", self._chunking.load(self._corner + offset)) for offset in offsets]
            chunks += chunks[-1:] * (dot.depth - len(chunks))  # a short bundle has zero weights there
            self._known[offsets] = _interleave(dot, chunks, lambda *args: self._b.let("taps", shuffle(*args)))
        return self._known[offsets]

    def add_up(self, starts: list[Expr], bundles: list[Offsets], weights: list[Expr]) -> list[Expr]:
        totals, dot = list(starts), self._chunking.layer.dot
        for index, bundle in enumerate(bundles):
            for v, taps in enumerate(self.interleaved(bundle)):
                totals[v] = self._b.let("sum", dot.add(totals[v], taps, weights[index * dot.depth + v]))
        return totals

    def hand_down(self, row_step: int) -> None:
        """Gives the kept bundles their values for the next row."""
        for bundle, variables in sorted(self._kept.items()):
            for variable, taps in zip(variables, self.interleaved(_moved(bundle, row_step)), strict=True):
                self._b.assign(variable, taps)


def _moved(offsets: Offsets, distance: int) -> Offsets:
    return tuple(offset + distance for offset in offsets)


def _interleave(dot: DotProduct, chunks: list[T], pick: Callable[[Array, T, T], T]) -> list[T]:
    """Bring the same element of each chunk side by side. Packing the sums later undoes the order."""
    if len(chunks) == 1:
        return chunks
    half = len(chunks) // 2
    pairs = zip(_interleave(dot, chunks[:half], pick), _interleave(dot, chunks[half:], pick), strict=True)
    shuffles = dot.simd.unpack_indices(dot.size, half)
    return [pick(indices, a, b) for a, b in pairs for indices in shuffles]
