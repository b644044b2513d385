"""Takes the steps around a layer band by band. What lies between them is scratch that stays in the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from midge.dtypes import Array, DType
from midge.ir import Expr, Pointer
from midge.isa import Target
from midge.kernels.cpu.simd.byte_ops import fit_add, fit_lookup, fit_multiply
from midge.kernels.cpu.simd.convolution import plan_convolution
from midge.kernels.cpu.simd.dot import DotProduct
from midge.kernels.cpu.simd.elementwise import MapPlan
from midge.kernels.cpu.simd.layer_plan import LayerPlan, Planned
from midge.kernels.cpu.simd.sharing import Plan, Tables, prefixed, shared_kernel, under
from midge.kernels.cpu.simd.stores import Registers
from midge.kernels.cpu.vector.elementwise import map_axes
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Conv, Fused, Map, View, Window

_SLACK = 4  # a pointwise layer may read a word past the last pixel, which meets zero weights


def banded(
    step: Fused, earlier: Planned | None, layer: Planned, later: Sequence[Conv | Map], target: Target
) -> Kernel:
    """`earlier` is a pointwise layer on one row. `later` is perhaps another, and then steps on bytes."""
    (plan, tables), stages, inputs = layer, list[_Stage](), [step.chain[0].reads[0]]
    packing = plan.packing.in_whole_bands(step.work - plan.packing.layer.macs)
    first = None
    if earlier:
        if not packing.may_compute_rows:
            raise Declined("its bands would need some rows twice")
        first = earlier.plan.followed_by(_AsOperand(packing.layer.dot))
        tables = tables | prefixed("earlier", earlier.tables)
    for previous, each in zip(step.chain[-len(later) - 1 : -1], later, strict=True):
        between, views = previous.output, [each.input] if isinstance(each, Conv) else each.inputs
        dtype, channels = between.dtype, between.size // packing.layer.pixels
        own: tuple[Plan, dict[str, Array]]
        if isinstance(each, Conv):
            own = _without_a_copy(plan_pointwise(each, packing.band_pixels, target))
            dot = own.plan.packing.layer.dot
            plan, dtype = plan.followed_by(_AsOperand(dot)), dot.operand
        else:
            own = _elementwise(each, packing.band_pixels * channels, target)
        tables = tables | prefixed(str(len(stages)), own[1])
        stages.append(_Stage(own[0], dtype, channels, tuple(x.buffer is between.buffer for x in views)))
        inputs += [x for x in views if x.buffer is not between.buffer]
    channels = step.output.size // packing.layer.pixels
    whole = _Plan(first, replace(plan, packing=packing), tuple(stages), channels)
    return shared_kernel("banded", whole, step.output, inputs, tables)


def plan_pointwise(step: Conv, pixels: int, target: Target) -> Planned:
    """For only so many of its pixels, on one thread."""
    source, output = (
        View.new("band", x.dtype, (1, 1, pixels, x.shape[3])) for x in (step.input, step.output)
    )
    band = replace(step, input=source, output=output, window=Window.pointwise(pixels))
    return plan_convolution(band, replace(target, threads=1))


def _without_a_copy(pointwise: Planned) -> Planned:
    """For a band that is in the type that it multiplies."""
    plan, layer = pointwise.plan, pointwise.plan.packing.layer
    packing = replace(plan.packing, layer=replace(layer, dtype=layer.dot.operand), reads_past=False)
    return Planned(replace(plan, packing=packing), pointwise.tables)


def _elementwise(step: Map, count: int, target: Target) -> tuple[Plan, dict[str, Array]]:
    simd, band = target.simd, View.new("band", step.output.dtype, (count,))
    fitted = fit_add(step, simd) or fit_multiply(step, simd) or fit_lookup(step, simd)
    if not fitted or count < simd.lanes:
        raise Declined("it takes ADD, MUL and tables, on bands that fill a vector")
    axes = map_axes(replace(step, output=band, inputs=[band] * len(step.inputs)))
    return MapPlan(simd, axes, fitted.op), fitted.tables


@dataclass(frozen=True)
class _AsOperand:
    dot: DotProduct

    def __call__(self, operands: Sequence[Expr], registers: Registers) -> Expr:
        return self.dot.as_operand(operands[0])


class _Stage(NamedTuple):
    """A step on one band."""

    plan: Plan
    dtype: DType  # of the band that it takes
    channels: int  # likewise, for each pixel of the layer
    takes_band: tuple[bool, ...]  # for each input. The others are whole tensors of the same shape


@dataclass(frozen=True)
class _Plan:
    """The tables of each stage are under its index."""

    earlier: LayerPlan | None
    layer: LayerPlan
    stages: tuple[_Stage, ...]
    channels: int  # of the output

    @property
    def may_recur(self) -> bool:
        plans = [self.earlier, self.layer, *(stage.plan for stage in self.stages)]
        return all(plan.may_recur for plan in plans if plan)

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        packing, source, others = self.layer.packing, inputs[0], iter(inputs[1:])

        def compute_row(to: Pointer, row: Expr) -> None:
            assert self.earlier
            row_size = self.earlier.packing.row_stride
            self.earlier.write(k, to, [source + row * row_size], under("earlier", tables))

        with packing.bands(k, source, tables["padding"], compute_row if self.earlier else None) as band:
            pixel = k.let("pixel", band.first_pixel)
            bands = [
                k.own_scratch("band", stage.dtype, packing.band_pixels * stage.channels + _SLACK)
                for stage in self.stages
            ]
            # The layer counts its places from the start of the whole tensor.
            origin = bands[0] + pixel * -self.stages[0].channels if bands else output
            self.layer.write_band(k, band, origin, tables)
            bands.append(output + pixel * self.channels)
            for index, (plan, _, channels, takes_band) in enumerate(self.stages):
                own = [bands[index] if is_band else next(others) + pixel * channels for is_band in takes_band]
                plan.write(k, bands[index + 1], own, under(str(index), tables))
