"""A microkernel's accumulators: the bias that they start from, and the epilogue that stores them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from midge.dtypes import INT8, INT16, INT32, UINT8, Array
from midge.fixedpoint.formulas import Requantize
from midge.ir import Builder, Expr, Pointer, table
from midge.kernels.cpu.simd.dot import SimdConvolution
from midge.kernels.cpu.simd.fp32_requantize import Fp32Requantize
from midge.kernels.cpu.simd.requantize import FusedRequantize
from midge.kernels.cpu.simd.stores import store_clamped, store_lanes

_FEWEST_PIXELS, _MOST_CHANNELS = 4, 1 << 13  # for a float32 form to be worth its time


def _quickest_requantize(layer: SimdConvolution) -> Fp32Requantize | FusedRequantize | None:
    if not isinstance(layer.step.epilogue, Requantize) or layer.step.accumulator is not INT32:
        return None
    exact = FusedRequantize.of(layer.requantization, layer.dot.simd)
    if exact and layer.pixels >= _FEWEST_PIXELS and layer.outputs <= _MOST_CHANNELS:
        return Fp32Requantize.fit(exact, layer.requantization) or exact
    return exact


class Accumulators:
    """`channels` is [vector][lane]: the output channel in each lane of each vector that a kernel uses."""

    def __init__(self, layer: SimdConvolution, channels: Array) -> None:
        self._layer, self._dot = layer, layer.dot
        self._channels = channels.reshape(-1, layer.dot.lanes)
        self._tables: dict[str, Pointer] = {}
        self._requantize = _quickest_requantize(layer)
        accumulator = layer.step.accumulator
        bias = layer.bias if accumulator.is_float else layer.folded_bias(layer.dot.offset)
        self._bias = (bias + self._requantize.head_start if self._requantize else bias).astype(
            accumulator.numpy
        )
        # A float's comes last, as in TFLM. First, it would take results ten times as far from TFLM's.
        self._starts_with_bias = accumulator is INT32

    def start(self, vector: Expr) -> Expr:
        return self._read(vector, "bias", self._bias) if self._starts_with_bias else self._dot.zero()

    def store(self, b: Builder, totals: Sequence[tuple[Expr, Expr]], output: Pointer, places: Array) -> None:
        """Each total comes with its vector's number. `places` is [total][lane], as for `store_lanes`."""
        results = [self._finish(vector, total) for vector, total in totals]
        epilogue, simd = self._layer.step.epilogue, self._dot.simd
        if isinstance(epilogue, Requantize) and epilogue.clamp.dtype in (INT8, UINT8, INT16):
            places = places[:, self._requantize.order] if self._requantize else places
            store_clamped(b, simd, [result.to(INT32) for result in results], output, places, epilogue.clamp)
        else:
            for result, lanes in zip(results, places, strict=True):
                store_lanes(b, result, output, lanes)

    def _finish(self, vector: Expr, total: Expr) -> Expr:
        read = partial(self._read, vector)
        if self._requantize:
            return self._requantize(total, read)
        if not self._starts_with_bias:
            total = total.to(self._layer.step.accumulator) + read("bias", self._bias)
        return self._layer.step.epilogue(total, read)

    def _read(self, vector: Expr, name: str, values: Array, lanes: Array | slice = slice(None)) -> Expr:
        channels = self._channels[:, lanes]
        if name not in self._tables:  # a layer with wide pixels has each channel several times
            self._tables[name] = table(name, np.take(values, channels % len(values)))
        count: int = channels.shape[1]
        return (self._tables[name] + vector * count).load(count)
