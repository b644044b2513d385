"""Convolution and dense layers, straight from the packed image."""

from collections.abc import Sequence
from dataclasses import dataclass

from midge.ir import Pointer
from midge.isa import Target
from midge.kernels.common.loops import tile_start
from midge.kernels.cpu.simd.dot import SimdConvolution
from midge.kernels.cpu.simd.epilogue import Accumulators, Finish
from midge.kernels.cpu.simd.gemm import Blocking, Microkernel, cheapest_blocking
from midge.kernels.cpu.simd.input_packing import InputPacking, padding_table
from midge.kernels.cpu.simd.layer_plan import LayerPlan
from midge.kernels.cpu.simd.sharing import Tables, shared_kernel
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Conv


def dense(step: Conv, target: Target) -> Kernel | None:
    """A dense layer, or a 1x1 convolution, which is a dense layer on each pixel."""
    return _kernel("dense", step, target) if _is_dense(step) else None


def convolution(step: Conv, target: Target) -> Kernel | None:
    return None if _is_dense(step) or step.is_depthwise else _kernel("convolution", step, target)


def _is_dense(step: Conv) -> bool:
    return step.groups == 1 and step.weights.shape[1:3] == (1, 1)


def _kernel(name: str, step: Conv, target: Target) -> Kernel:
    filters, blocking = cheapest_blocking(SimdConvolution.on(target.simd, step).ways_to_multiply())
    layer = filters.layer
    finish, tables = Finish.of(layer, blocking.channels)
    tables |= {"weights": filters.in_blocks(blocking.channels), "padding": padding_table(layer)}
    packing = InputPacking(layer.geometry, blocking.tile, blocking.words.reads_past, target.threads)
    return shared_kernel(name, _Plan(packing, finish, blocking), step.output, [step.input], tables)


@dataclass(frozen=True)
class _Plan(LayerPlan):
    blocking: Blocking

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        blocking, packing, layer = self.blocking, self.packing, self.blocking.layer
        sums = Accumulators(self.finish, layer.dot, blocking.channels, tables)
        corners, offsets = blocking.corners(packing.row_stride), blocking.words.offsets(packing.row_stride)
        with (
            packing.bands(k, inputs[0], tables["padding"]) as band,
            k.loop("group", layer.groups) as group,
            k.loop("block", blocking.blocks) as block,
            band.tiles(k) as (corner, place, y),
        ):
            vectors = [
                (group * blocking.blocks + block) * blocking.vectors + v for v in range(blocking.vectors)
            ]
            window = k.point("window", corner + group * layer.group_inputs)
            filters = k.point("filters", tables["weights"] + vectors[0] * (len(offsets) * layer.dot.size))
            vectors *= len(corners)
            tile = Microkernel(k, blocking, window, corners, filters)
            totals = tile.add_up([sums.start(vector) for vector in vectors], offsets, y)
            channel = tile_start(k, block * blocking.block, layer.group_outputs, blocking.block)
            first = k.point("first", output + (place + group * layer.group_outputs + channel))
            sums.store(k, list(zip(vectors, totals, strict=True)), first, blocking.places)
