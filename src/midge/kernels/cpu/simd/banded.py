"""Takes the steps after a layer band by band. Each leaves its band in scratch that stays in the cache."""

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


def banded(step: Fused, layer: Planned, later: Sequence[Conv | Map], target: Target) -> Kernel:
    """`later` is the end of the chain: perhaps a pointwise layer, and then elementwise steps on bytes."""
    (plan, tables), stages, inputs = layer, list[_Stage](), [step.chain[0].reads[0]]
    packing = plan.packing.in_whole_bands(sum(each.work for each in later))
    for previous, each in zip(step.chain[-len(later) - 1 : -1], later, strict=True):
        between, views = previous.output, [each.input] if isinstance(each, Conv) else each.inputs
        dtype, channels = between.dtype, between.size // packing.layer.pixels
        own: tuple[Plan, dict[str, Array]]
        if isinstance(each, Conv):
            own = _pointwise(each, packing.band_pixels, target)
            dot = own.plan.packing.layer.dot
            plan, dtype = plan.followed_by(_AsOperand(dot)), dot.operand
        else:
            own = _elementwise(each, packing.band_pixels * channels, target)
        tables = tables | prefixed(str(len(stages)), own[1])
        stages.append(_Stage(own[0], dtype, channels, tuple(x.buffer is between.buffer for x in views)))
        inputs += [x for x in views if x.buffer is not between.buffer]
    whole = _Plan(replace(plan, packing=packing), tuple(stages), step.output.size // packing.layer.pixels)
    return shared_kernel("banded", whole, step.output, inputs, tables)


def _pointwise(step: Conv, pixels: int, target: Target) -> Planned:
    """It gets its band in the type that it multiplies, and so needs no copy."""
    source, output = (
        View.new("band", x.dtype, (1, 1, pixels, x.shape[3])) for x in (step.input, step.output)
    )
    band = replace(step, input=source, output=output, window=Window.pointwise(pixels))
    plan, tables = plan_convolution(band, replace(target, threads=1))
    operands = replace(plan.packing.layer, dtype=plan.packing.layer.dot.operand)
    return Planned(replace(plan, packing=replace(plan.packing, layer=operands, reads_past=False)), tables)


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

    layer: LayerPlan
    stages: tuple[_Stage, ...]
    channels: int  # of the output

    @property
    def may_recur(self) -> bool:
        return self.layer.may_recur and all(stage.plan.may_recur for stage in self.stages)

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        packing, others = self.layer.packing, iter(inputs)
        with packing.bands(k, next(others), tables["padding"]) as band:
            pixel = k.let("pixel", band.first_pixel)
            bands = [
                band.scratch(k, "band", stage.dtype, packing.band_pixels * stage.channels + _SLACK)
                for stage in self.stages
            ]
            bands.append(output + pixel * self.channels)
            self.layer.write_band(k, band, bands[0] + pixel * -self.stages[0].channels, tables)
            for index, (plan, _, channels, takes_band) in enumerate(self.stages):
                own = [bands[index] if is_band else next(others) + pixel * channels for is_band in takes_band]
                plan.write(k, bands[index + 1], own, under(str(index), tables))
