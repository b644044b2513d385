"""The epilogue of a quantized layer on a 32-bit core: from its sums to its outputs.

Where it can, it uses the fused formula of `common.requantize`, which on a DSP core is one multiply, one shift
and one saturation. Sums are doubled first, since that multiply keeps the upper half of the product.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT8, INT16, INT32, Array
from midge.fixedpoint.formulas import Clamp, Requantize
from midge.ir import Builder, Expr, Pointer, clamp, setting, table
from midge.isa.multiplies import plus_upper_product
from midge.kernels.common.convolution import Convolution
from midge.kernels.kernel import Declined
from midge.kernels.mcu.tiled.wide_epilogue import WideRequantize
from midge.steps import Conv

_LARGEST_SUM = 2**29 - 1
_LARGEST_SHIFT = 22
INT8_BOUNDS = Clamp.full(INT8)


def quantized_convolution(step: Conv) -> Convolution:
    """Declines what no microcontroller's tuned kernel takes."""
    if step.input.dtype not in (INT8, INT16) or not isinstance(step.epilogue, Requantize):
        raise Declined("it takes layers that are quantized to int8 or int16")
    layer = Convolution.of(step)
    if step.weights_zero_point or step.weights.dtype is not INT8:
        raise Declined("it takes int8 weights without a zero point")
    if not step.window.always_meets_input:
        raise Declined("a window lies wholly on the padding")
    return layer


def is_all_int8(layer: Convolution) -> bool:
    formula = layer.requantization.formula
    return layer.dtype is formula.clamp.dtype is INT8 and INT8.min <= formula.zero_point <= INT8.max


@dataclass(frozen=True)
class RequantizeTable:
    """For each channel: its bias, doubled as its sum will be; its multiplier, its offset and its shift."""

    values: Array
    is_signed: bool

    @classmethod
    def of(cls, layer: Convolution, biases: Array) -> RequantizeTable | None:
        """None if the fused formula might not give TFLM's result."""
        channels = layer.requantization
        if not is_all_int8(layer) or channels.rounds_once or layer.step.takes_any_scales:
            return None
        fits = (channels.shift >= 1) & (channels.shift <= _LARGEST_SHIFT) & (channels.largest <= _LARGEST_SUM)
        if not (fits | channels.is_constant).all():
            return None
        values = np.stack([2 * biases * ~channels.is_constant, *channels.fused], axis=1)
        return cls(values.astype(np.int32), channels.needs_sign)

    def output(self, doubled: Expr, factor: Expr, offset: Expr, shift: Expr) -> Expr:
        """Saturated to int8. A narrower clamp is left to the caller."""
        high = plus_upper_product(offset, doubled, factor)
        return clamp((high + (doubled >> 31) if self.is_signed else high) >> shift, INT8.min, INT8.max)


class ScalarEpilogue:
    """The epilogue in plain C, for a microkernel that only sums the products of x + offset."""

    def __init__(self, layer: Convolution, offset: int = 0) -> None:
        self._layer, self._biases = layer, layer.folded_bias(offset)
        is_requantized = isinstance(layer.step.epilogue, Requantize)
        self._records = RequantizeTable.of(layer, self._biases) if is_requantized else None
        self._wide = WideRequantize.of(layer, self._biases)
        self._tables: dict[str, Pointer] = {}

    def for_channel(self, b: Builder, channel: Expr) -> Callable[[Expr], Expr]:
        """Reads the channel's constants, and gives the function from its int32 sum to its output."""
        layer, records = self._layer, self._records
        known: dict[str, Expr] = {}

        def read(name: str, values: Array) -> Expr:
            if name not in known:
                column = self._tables.setdefault(name, table(name, values))
                is_uniform = not layer.step.is_updatable and (values == values[0]).all()
                known[name] = (
                    setting(name, values[0], column.memory.dtype)
                    if is_uniform
                    else b.let(name, column[channel])
                )
            return known[name]

        if wide := self._wide:
            bias = read("bias", wide.biases)
            factor, shift = read("factor", wide.multipliers).to(INT32), read("shift", wide.shifts).to(INT32)
            activation = layer.requantization.formula.clamp
            narrow = activation if _is_narrow(layer, wide.bounds) else lambda x: x.to(INT16)
            return lambda total: narrow(wide.output(total.to(INT32) + bias, factor, shift))
        if records is None:
            bias = read("bias", self._biases.astype(layer.step.accumulator.numpy))
            return lambda total: layer.step.epilogue(total.to(layer.step.accumulator) + bias, read)
        biases, factors, offsets, shifts = records.values.T
        bias, factor = read("bias", biases), read("factor", factors)
        # Where weights take little flash, these tables matter more. An offset is then worked out from its
        # shift: it is the zero point and a half, shifted.
        is_compact = layer.step.shares_weights or layer.step.has_packed_weights or layer.step.has_palette
        shift = read("shift", shifts.astype(np.int8) if is_compact else shifts).to(INT32)
        halves = 2 * layer.requantization.formula.zero_point + 1
        if (
            is_compact
            and not layer.step.is_updatable
            and (offsets == halves << shifts - 1).all()
            and np.ptp(shifts)
        ):
            offset = b.let("offset", setting("halves", halves, INT32) << shift - 1)
        else:
            offset = read("offset", offsets)

        def finish(total: Expr) -> Expr:
            output = records.output(total * 2 + bias, factor, offset, shift)
            return layer.requantization.formula.clamp(output) if _is_narrow(layer) else output.to(INT8)

        return finish


def apply_narrow_clamp(b: Builder, layer: Convolution, output: Pointer, bounds: Clamp = INT8_BOUNDS) -> None:
    """After a kernel that only saturates. Converters fit the scale to the activation, so this is rare."""
    if not _is_narrow(layer, bounds):
        return
    activation = layer.requantization.formula.clamp
    with ExitStack() as nesting:
        if layer.step.is_updatable:
            low, high = setting("low", activation.low, INT32), setting("high", activation.high, INT32)
            nesting.enter_context(b.when((low > bounds.low) | (high < bounds.high)))
        with b.loop("i", setting("output_size", layer.pixels * layer.outputs)) as i:
            b.store(output + i, activation(output[i].to(INT32)))


def _is_narrow(layer: Convolution, bounds: Clamp = INT8_BOUNDS) -> bool:
    """Whether the activation's range is narrower than the bounds, or may become so."""
    return layer.step.is_updatable or layer.requantization.formula.clamp != bounds
