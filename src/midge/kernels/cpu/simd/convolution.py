"""Convolution and dense layers, straight from the packed image."""

import itertools
from dataclasses import dataclass

from midge.ir import Pointer
from midge.isa import Target
from midge.kernels.common.loops import tile_start
from midge.kernels.cpu.simd.dot import SimdConvolution
from midge.kernels.cpu.simd.epilogue import Accumulators, Finish
from midge.kernels.cpu.simd.fp32_requantize import Fp32Formula
from midge.kernels.cpu.simd.gemm import Blocking, Microkernel, cheapest_blocking
from midge.kernels.cpu.simd.input_packing import Band, InputPacking
from midge.kernels.cpu.simd.layer_plan import LayerPlan, Planned
from midge.kernels.cpu.simd.packed_lines import padding_table
from midge.kernels.cpu.simd.sharing import Tables
from midge.kernels.cpu.simd.weight_packing import PackedFilters
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Conv, Pool


def dense(step: Conv, target: Target) -> Kernel | None:
    """A dense layer, or a 1x1 convolution, which is a dense layer on each pixel."""
    return plan_convolution(step, target).kernel("dense", step) if _is_dense(step) else None


def convolution(step: Conv, target: Target) -> Kernel | None:
    if _is_dense(step) or step.is_depthwise:
        return None
    return plan_convolution(step, target).kernel("convolution", step)


def _is_dense(step: Conv) -> bool:
    return step.groups == 1 and step.weights.shape[1:3] == (1, 1)


def plan_convolution(step: Conv, target: Target) -> Planned:
    return _planned(*cheapest_blocking(SimdConvolution.on(target.simd, step).ways_to_multiply()), target)


def plan_with_pool(step: Conv, pool: Pool, target: Target) -> Planned:
    """For a max pool whose windows tile its input. The largest sum gives the largest output."""
    layer = SimdConvolution.on(target.simd, step)
    filters, blocking = cheapest_blocking(layer.with_pool(pool).ways_to_multiply())
    if blocking.rank > cheapest_blocking(layer.ways_to_multiply())[1].rank:
        raise Declined("tiles of whole windows would be slower")
    planned = _planned(filters, blocking, target)
    if not isinstance(planned.plan.finish.formula, Fp32Formula):
        raise Declined("its sums are not proved to rise with its outputs")
    return planned


def _planned(filters: PackedFilters, blocking: Blocking, target: Target) -> Planned:
    layer = filters.layer
    finish, tables = Finish.of(layer, blocking.channels)
    tables |= {"weights": filters.in_blocks(blocking.channels), "padding": padding_table(layer)}
    packing = InputPacking(layer.geometry, blocking.tile, blocking.words.reads_past, target.threads)
    return Planned(_Plan(packing, finish, blocking), tables)


@dataclass(frozen=True)
class _Plan(LayerPlan):
    blocking: Blocking

    def write_band(self, k: KernelBuilder, band: Band, output: Pointer, tables: Tables) -> None:
        blocking, packing, layer = self.blocking, self.packing, self.blocking.layer
        sums = Accumulators(self.finish, layer.dot, blocking.channels, output, tables)
        corners, offsets = blocking.corners(packing.row_stride), blocking.words.offsets(packing.row_stride)
        with (
            k.loop("group", layer.groups) as group,
            k.loop("block", blocking.blocks) as block,
            band.tiles(k) as (corner, place, y),
        ):
            vectors = [
                (group * blocking.blocks + block) * blocking.vectors + v for v in range(blocking.vectors)
            ]
            window = k.point("window", corner + group * layer.group_inputs)
            filters = k.point("filters", tables["weights"] + vectors[0] * (len(offsets) * layer.dot.size))
            tile = Microkernel(k, blocking, window, corners, filters)
            totals = blocking.pooled(tile.add_up([sums.start(v) for v in vectors] * len(corners), offsets, y))
            channel = tile_start(k, block * blocking.block, layer.group_outputs, blocking.block)
            at = place + group * layer.group_outputs + channel
            sums.store(k, list(zip(itertools.cycle(vectors), totals)), at, blocking.places)
