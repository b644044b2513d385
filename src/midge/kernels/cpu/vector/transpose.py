"""A copy that reads down columns and writes along rows, in square tiles that are turned in registers."""

from midge.ir import Expr, shuffle
from midge.isa import Target
from midge.kernels.common.loops import Axis, merged_axes, nest, operands, power_of_two_within, tiles
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.steps import Map, identity

_ROW_BYTES = 16  # x86 interleaves within 128 bits, however wide the register
_LEAST_SIDE = 4


def transpose(step: Map, target: Target) -> Kernel | None:
    if step.formula is not identity:
        return None
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    written, read = (next((axis for axis in axes if axis.strides[side] == 1), None) for side in (0, 1))
    if written is None or read is None or written is read:
        return None
    fitting = power_of_two_within(min(written.extent, read.extent))
    side = min(fitting, min(target.simd.bytes, _ROW_BYTES) // step.output.dtype.size)
    outer = [axis for axis in axes if axis is not written and axis is not read]
    if side < _LEAST_SIDE:
        is_planar = written.extent == read.strides[0] < _LEAST_SIDE and read.extent >= _ROW_BYTES
        return _interleave(step, outer, written, read) if is_planar else None
    k = KernelBuilder("transpose")
    with (
        nest(k, outer, operands(k, step.output, step.inputs)) as (output, source),
        tiles(k, "row", read.extent, side) as row,
        tiles(k, "column", written.extent, side) as column,
    ):
        vectors = [
            k.let("x", (source + row + (column + i) * written.strides[1]).load(side)) for i in range(side)
        ]
        for _ in range(side.bit_length() - 1):
            vectors = [k.let("x", vector) for vector in _riffled(vectors)]
        for i, vector in enumerate(vectors):
            k.store(output + column + (row + i) * read.strides[0], vector)
    return k.finish()


def _interleave(step: Map, outer: list[Axis], planes: Axis, pixels: Axis) -> Kernel:
    """Two or three planes, as in the NCHW image of a model from PyTorch."""
    k, lanes = KernelBuilder("interleave"), _ROW_BYTES // step.output.dtype.size
    with (
        nest(k, outer, operands(k, step.output, step.inputs)) as (output, source),
        tiles(k, "pixel", pixels.extent, lanes) as pixel,
    ):
        rows = [(source + pixel + i * planes.strides[1]).load(lanes) for i in range(planes.extent)]
        pairs = (shuffle(range(2 * lanes), a, b) for a, b in (rows[:2], rows[-1:] * 2))
        order = [plane * lanes + lane for lane in range(lanes) for plane in range(planes.extent)]
        k.store(output + pixel * planes.extent, shuffle(order, *pairs))
    return k.finish()


def _riffled(vectors: list[Expr]) -> list[Expr]:
    """The first half interleaved with the second. Doing so log2(side) times transposes a square."""
    side, half = len(vectors), len(vectors) // 2
    order = [lane + second for lane in range(side) for second in (0, side)]
    return [
        shuffle(order[start : start + side], a, b)
        for a, b in zip(vectors[:half], vectors[half:], strict=True)
        for start in (0, side)
    ]
