"""A layer on bytes, together with the steps around it. Each is optional, and they come in this order.

A pointwise layer  makes the rows that a depthwise layer needs, straight into its padded band
The layer
A max pool         is taken of the tile's sums, so that only the largest are requantized
A table            is looked up in the tile's registers, after either layer, if the CPU can permute bytes
A pointwise layer  follows a depthwise one band by band
ADD, MUL, tables   follow band by band, if threads share the layer. On one thread that gains nothing,
                   and in the tile's registers they are slower than on their own
"""

from collections.abc import Callable
from typing import TypeGuard, TypeVar

import numpy as np

from midge.dtypes import INT8, UINT8
from midge.fixedpoint.formulas import Lookup, Requantize
from midge.ir import evaluate
from midge.isa import Target
from midge.kernels.cpu.simd.banded import banded, plan_pointwise
from midge.kernels.cpu.simd.byte_ops import as_table, is_worth_a_table
from midge.kernels.cpu.simd.convolution import plan_convolution, plan_with_pool
from midge.kernels.cpu.simd.depthwise import plan_depthwise
from midge.kernels.cpu.simd.layer_plan import Planned
from midge.kernels.cpu.simd.sharing import shared_kernel
from midge.kernels.cpu.simd.winograd import plan_winograd, winograd_pays
from midge.kernels.kernel import Kernel
from midge.steps import Combine, Conv, Fused, Map, Pool, Producer

T = TypeVar("T", bound=Producer)

# A pointwise layer that goes row by row reads its weights again for each.
_SHORTEST_ROW, _MOST_WEIGHTS_FOR_A_ROW = 6, 256 << 10


def fused(step: Fused, target: Target) -> Kernel | None:
    rest, permutes = list(step.chain), target.simd.has_byte_permute

    def take(fits: Callable[[Producer], TypeGuard[T]], may: bool = True) -> T | None:
        if may and rest and fits(first := rest[0]):
            del rest[0]
            return first
        return None

    earlier = take(_is_pointwise, any(_takes_rows_from(rest[0], each) for each in rest[1:3]))
    early_table = take(_is_table, bool(earlier) and permutes)
    if not (layer := take(_is_layer)) or not step.output.is_dense:
        return None
    if earlier and not _takes_rows_from(earlier, layer):
        return None
    pool = take(_is_plain_max_pool, not layer.is_depthwise and not winograd_pays(layer, target))
    table = take(_is_table, permutes)
    pointwise = take(_is_pointwise, layer.is_depthwise)
    maps = [each for each in rest if _maps_bytes(each) and target.threads > 1]
    if len(maps) < len(rest) or (pointwise and pointwise.input.shape[3] != layer.output.shape[3]):
        return None

    main = _then(plan_with_pool(layer, pool, target) if pool else _plan_alone(layer, target), table, target)
    if not (earlier or pointwise or maps):
        return shared_kernel("fused", main.plan, step.output, [layer.input], main.tables)
    row = (
        _then(plan_pointwise(earlier, layer.input.shape[2], target), early_table, target) if earlier else None
    )
    return banded(step, row, main, [pointwise, *maps] if pointwise else maps, target)


def _then(layer: Planned, table: Map | None, target: Target) -> Planned:
    return Planned(layer.plan.followed_by(as_table(table, target.simd)), layer.tables) if table else layer


def _plan_alone(step: Conv, target: Target) -> Planned:
    if step.is_depthwise:
        return plan_depthwise(step, target)
    return plan_winograd(step, target) or plan_convolution(step, target)


def _is_layer(step: Producer) -> TypeGuard[Conv]:
    if not isinstance(step, Conv) or not isinstance(step.epilogue, Requantize):
        return False
    return step.input.dtype.bits == 8 and step.output.dtype in (INT8, UINT8)


def _is_pointwise(step: Producer) -> TypeGuard[Conv]:
    return _is_layer(step) and step.window.is_pointwise and step.groups == 1


def _takes_rows_from(first: Producer, step: Producer) -> bool:
    """Whether it is a padded depthwise layer, for which the first is worth running row by row."""
    if not (
        _is_layer(first) and _is_layer(step) and step.is_depthwise and step.input.shape == first.output.shape
    ):
        return False
    is_worth_it = step.input.shape[2] >= _SHORTEST_ROW and first.weights.size <= _MOST_WEIGHTS_FOR_A_ROW
    return is_worth_it and any(slide.is_padded for slide in step.window)


def _maps_bytes(step: Producer) -> TypeGuard[Map]:
    """Place for place."""
    views = (step.output, *step.reads)
    return isinstance(step, Map) and all(view.is_dense and view.dtype in (INT8, UINT8) for view in views)


def _is_table(step: Producer) -> TypeGuard[Map]:
    return _maps_bytes(step) and is_worth_a_table(step)


def _is_plain_max_pool(step: Producer) -> TypeGuard[Pool]:
    """Whether its windows tile the input, and it leaves each maximum as it is."""
    if not isinstance(step, Pool) or step.combine is not Combine.MAX:
        return False
    values = Lookup.inputs(step.input.dtype)
    tiles = all(slide.size == slide.stride and not slide.is_padded for slide in step.window)
    return tiles and np.array_equal(evaluate(step.finish, values, np.ones(256, np.int32)), values)
