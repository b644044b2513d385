"""Convolution with half the multiplies, for CPUs that multiply bytes as int16, and so have bits to spare.

This is Winograd's F(4, 3) down the rows. Six rows of input are mixed into six planes, each plane meets its
own mix of the window's three rows, and the six sums are mixed into four rows of output. The mixes are scaled
to be whole, and the scale divides out at the end, so nothing is rounded.
"""

from dataclasses import dataclass, replace

import numpy as np

from midge.dtypes import INT16, INT32
from midge.ir import Builder, Pointer
from midge.isa import Target
from midge.kernels.common.loops import tile_start, tiles
from midge.kernels.cpu.simd.dot import SimdConvolution
from midge.kernels.cpu.simd.epilogue import Accumulators, Finish
from midge.kernels.cpu.simd.gemm import Blocking, Microkernel, cheapest_blocking
from midge.kernels.cpu.simd.input_packing import Band, InputPacking
from midge.kernels.cpu.simd.layer_plan import LayerPlan, Planned
from midge.kernels.cpu.simd.packed_lines import padding_table
from midge.kernels.cpu.simd.sharing import Tables
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Conv, Window, WindowAxis

_ROWS, _PLANES = 4, 6
# The window's rows as a polynomial at 0, 1, -1, 2, -2 and infinity, times 24 over Lagrange's denominators.
_WEIGHT_MIXES = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.int16)
_A_THIRD = pow(3, -1, 1 << 32) - (1 << 32)  # as an int32
_MOST_SUM = INT32.max >> 3
_MOST_WEIGHTS = 1 << 20  # they take four times the memory
_FEWEST_COLUMNS, _SHORTEST_ROW = 6, 16  # of output, and of weights: with fewer, mixing costs what it saves


def winograd(step: Conv, target: Target) -> Kernel | None:
    planned = plan_winograd(step, target)
    return planned.kernel("winograd", step) if planned else None


def plan_winograd(step: Conv, target: Target) -> Planned | None:
    if not winograd_pays(step, target):
        return None
    layer = SimdConvolution.on(target.simd, step)
    if layer.largest_sum() > _MOST_SUM or np.abs(layer.weights.astype(np.int32)).max() > 255:
        raise Declined("its sums or weights leave no bits to spare")
    mixes = np.einsum("pr,orci->opci", _WEIGHT_MIXES, layer.weights)
    window = Window(WindowAxis(_PLANES, 1, _PLANES), layer.window.columns)
    filters, blocking = cheapest_blocking([replace(layer, window=window, weights=mixes)])
    # Wide pixels have each channel several times.
    finish, tables = Finish.of(layer, blocking.channels % layer.outputs)
    tables |= {"weights": filters.in_blocks(blocking.channels), "padding": padding_table(layer)}
    packing = InputPacking(layer.geometry, (_ROWS, 1), reads_past=True, threads=target.threads)
    return Planned(_Plan(packing, finish, blocking), tables)


@dataclass(frozen=True)
class _Plan(LayerPlan):
    blocking: Blocking  # of the planes

    def write_band(self, k: KernelBuilder, band: Band, output: Pointer, tables: Tables) -> None:
        blocking, packing, mixed = self.blocking, self.packing, self.blocking.layer
        dot, columns = mixed.dot, mixed.window.columns
        sums = Accumulators(self.finish, dot, blocking.channels, output, tables)
        corners, words = blocking.corners(packing.row_stride), blocking.words.count // _PLANES
        plane_size = (packing.row_stride // dot.size + 1) * dot.size
        tile_size = len(corners) * blocking.vectors * dot.lanes
        with band.rows(k) as (top, place):
            planes = k.own_scratch("planes", INT16, _PLANES * plane_size)
            parts = k.own_scratch("parts", INT32, _PLANES * tile_size)
            _mix_inputs(k, planes, plane_size, k.point("top", top), packing.row_stride, dot.size)
            with k.loop("block", blocking.blocks) as block, tiles(k, "x", columns.output, len(corners)) as x:
                vectors = [block * blocking.vectors + v for v in range(blocking.vectors)] * len(corners)
                left = k.point("left", planes + x * (columns.stride * mixed.inputs))
                with k.loop("plane", _PLANES) as plane:
                    word = (block * _PLANES + plane) * words
                    filters = k.point("filters", tables["weights"] + word * (blocking.vectors * dot.size))
                    window = k.point("window", left + plane * plane_size)
                    tile = Microkernel(k, blocking, window, corners, filters)
                    totals = tile.add_up([dot.zero()] * len(vectors), blocking.words.offsets(0)[:words])
                    for index, total in enumerate(totals):
                        k.store(parts + (plane * tile_size + index * dot.lanes), total)
                _mix_sums(k, parts, tile_size, dot.lanes)
                channel = tile_start(k, block * blocking.block, mixed.outputs, blocking.block)
                with k.loop("row", _ROWS) as row:
                    line = k.point("line", parts + row * tile_size)
                    pairs = [
                        (vector, sums.start(vector) + (line + index * dot.lanes).load(dot.lanes))
                        for index, vector in enumerate(vectors)
                    ]
                    at = place + (row * columns.output + x) * mixed.outputs + channel
                    sums.store(k, pairs, at, blocking.places)


def winograd_pays(step: Conv, target: Target) -> bool:
    rows, columns = step.window
    return (
        not target.simd.byte_operand
        and step.input.dtype.bits == 8
        and step.accumulator is INT32
        and step.groups == 1
        and not step.is_depthwise
        and (rows.size, rows.stride, rows.dilation) == (3, 1, 1)
        and rows.output >= _ROWS
        and columns.output >= _FEWEST_COLUMNS
        and columns.size * step.input.shape[3] >= _SHORTEST_ROW
        and step.weights.constant is not None
        and step.weights.size <= _MOST_WEIGHTS
    )


def _mix_inputs(b: Builder, planes: Pointer, plane_size: int, top: Pointer, stride: int, lanes: int) -> None:
    with b.loop("at", stride, step=lanes) as at:
        r = [b.let("row", (top + (at + row * stride)).load(lanes)) for row in range(_PLANES)]
        even, odd = b.let("even", r[4] - r[2]), b.let("odd", r[3] - r[1])
        even_at_one, odd_at_one = b.let("even", r[4] - r[2] * 4), b.let("odd", r[3] - r[1] * 4)
        mixes = [
            (r[0] - r[2]) * 4 + even,
            even_at_one + odd_at_one,
            even_at_one - odd_at_one,
            even + odd * 2,
            even - odd * 2,
            r[5] - r[3] - odd * 4,
        ]
        for plane, mix in enumerate(mixes):
            b.store(planes + (at + plane * plane_size), mix)


def _mix_sums(b: Builder, parts: Pointer, size: int, lanes: int) -> None:
    """Winograd's output transform, in place. Sums may wrap on the way: a third is exact modulo 2**32."""
    with b.loop("at", size, step=lanes) as at:
        p = [b.let("part", (parts + (at + plane * size)).load(lanes)) for plane in range(_PLANES)]
        even_at_one, odd_at_one = b.let("even", p[1] + p[2]), b.let("odd", p[1] - p[2])
        even, odd = b.let("even", p[3] + p[4]), b.let("odd", p[3] - p[4])
        mixes = [
            even_at_one + even + p[0],
            odd_at_one + odd * 2,
            even_at_one + even * 4,
            odd_at_one + odd * 8 + p[5],
        ]
        for row, mix in enumerate(mixes):
            b.store(parts + (at + row * size), (mix * _A_THIRD) >> 3)
