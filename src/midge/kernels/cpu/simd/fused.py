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
from typing import NamedTuple, TypeGuard, TypeVar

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


class _Parts(NamedTuple):
    earlier: Conv | None
    early_table: Map | None
    layer: Conv
    pool: Pool | None
    table: Map | None
    later: list[Conv | Map]


def fused(step: Fused, target: Target) -> Kernel | None:
    if not step.output.is_dense or not (parts := _parts(list(step.chain), target)):
        return None
    earlier, early_table, layer, pool, table, later = parts
    main = _then(plan_with_pool(layer, pool, target) if pool else _plan_alone(layer, target), table, target)
    if earlier:
        row = plan_pointwise(earlier, layer.input.shape[2], target)
        return banded(step, _then(row, early_table, target), main, later, target)
    if later:
        return banded(step, None, main, later, target)
    return shared_kernel("fused", main.plan, step.output, [layer.input], main.tables)


def _parts(rest: list[Producer], target: Target) -> _Parts | None:
    """None unless every step of the chain has a place in the order."""

    def take(fits: Callable[[Producer], TypeGuard[T]], may: bool = True) -> T | None:
        if may and rest and fits(first := rest[0]):
            del rest[0]
            return first
        return None

    earlier = take(_is_pointwise, any(_takes_rows_from(rest[0], each) for each in rest[1:3]))
    early_table = take(_is_table, bool(earlier) and target.simd.has_byte_permute)
    if not (layer := take(_is_layer)) or (earlier and not _takes_rows_from(earlier, layer)):
        return None
    pool = take(_is_plain_max_pool, not layer.is_depthwise and not winograd_pays(layer, target))
    table = take(_is_table, target.simd.has_byte_permute)
    later: list[Conv | Map] = []
    if pointwise := take(_is_pointwise, layer.is_depthwise):
        if pointwise.input.shape[3] != layer.output.shape[3]:  # after a RESHAPE
            return None
        later.append(pointwise)
    while each := take(_maps_bytes, target.threads > 1):
        later.append(each)
    return None if rest else _Parts(earlier, early_table, layer, pool, table, later)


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
    if not (_is_layer(first) and _is_layer(step) and step.is_depthwise):
        return False
    is_worth_it = step.input.shape[2] >= _SHORTEST_ROW and first.weights.size <= _MOST_WEIGHTS_FOR_A_ROW
    is_padded = any(slide.is_padded for slide in step.window)
    return is_worth_it and is_padded and step.input.shape == first.output.shape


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
