"""Convolution and dense layers, straight from the packed image."""

from midge.ir import table
from midge.isa import Simd, Target
from midge.kernels.common.loops import operands, tile_start
from midge.kernels.cpu.simd.dot import SimdConvolution
from midge.kernels.cpu.simd.epilogue import Accumulators
from midge.kernels.cpu.simd.gemm import Microkernel, cheapest_blocking
from midge.kernels.cpu.simd.input_packing import InputPacking
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Conv


def dense(step: Conv, target: Target) -> Kernel | None:
    """A dense layer, or a 1x1 convolution, which is a dense layer on each pixel."""
    return _kernel("dense", step, target.simd) if _is_dense(step) else None


def convolution(step: Conv, target: Target) -> Kernel | None:
    return None if _is_dense(step) or step.is_depthwise else _kernel("convolution", step, target.simd)


def _is_dense(step: Conv) -> bool:
    return step.groups == 1 and step.weights.shape[1:3] == (1, 1)


def _kernel(name: str, step: Conv, simd: Simd) -> Kernel:
    blocking = cheapest_blocking(SimdConvolution.on(simd, step).ways_to_multiply())
    layer, words = blocking.layer, blocking.words
    packing, sums = (
        InputPacking(layer, blocking.tile, words.reads_past),
        Accumulators(layer, blocking.channels),
    )
    corners = blocking.corners(packing.row_stride)

    k = KernelBuilder(name, is_tuned=True)
    output, source = operands(k, step.output, [step.input])
    weights = table("weights", blocking.packed_weights())
    with (
        packing.bands(k, source) as band,
        k.loop("group", layer.groups) as group,
        k.loop("block", blocking.blocks) as block,
        band.tiles(k) as (corner, place),
    ):
        vectors = [(group * blocking.blocks + block) * blocking.vectors + v for v in range(blocking.vectors)]
        window = k.point("window", corner + group * layer.weights.shape[3])
        filters = k.point("filters", weights + vectors[0] * (words.count * layer.dot.size))
        vectors *= len(corners)
        tile = Microkernel(k, blocking, window, corners, filters)
        totals = tile.add_up([sums.start(vector) for vector in vectors], words.offsets(packing.row_stride))
        channel = tile_start(k, block * blocking.block, layer.group_outputs, blocking.block)
        first = k.point("first", output + (place + group * layer.group_outputs + channel))
        sums.store(k, list(zip(vectors, totals, strict=True)), first, blocking.places)
    return k.finish()
