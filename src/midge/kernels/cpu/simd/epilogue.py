"""A microkernel's accumulators: the bias that they start from, and the epilogue that stores them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from midge.dtypes import INT8, INT16, INT32, UINT8, Array, DType
from midge.fixedpoint.formulas import Clamp, Epilogue, Requantize
from midge.ir import Builder, Expr, Pointer, table
from midge.kernels.cpu.simd.byte_ops import ByteOp
from midge.kernels.cpu.simd.dot import DotProduct, SimdConvolution
from midge.kernels.cpu.simd.fp32_requantize import Fp32Formula, Fp32Requantize
from midge.kernels.cpu.simd.requantize import FusedFormula, FusedRequantize
from midge.kernels.cpu.simd.sharing import Tables
from midge.kernels.cpu.simd.stores import Placed, Saturation, registers_of

_FEWEST_PIXELS, _MOST_CHANNELS = 4, 1 << 13  # for a float32 form to be worth its time


@dataclass(frozen=True)
class Finish:
    """How sums become outputs: by a quick formula that reads tables, or else by the step's own epilogue."""

    accumulator: DType
    formula: Fp32Formula | FusedFormula | Epilogue
    saturation: Saturation | None
    tail: tuple[ByteOp, ...] = ()  # on each register of outputs. They take no tables

    @classmethod
    def of(cls, layer: SimdConvolution, channels: Array) -> tuple[Finish, dict[str, Array]]:
        """Also gives its tables. `channels` is as for `Accumulators`."""
        accumulator, epilogue, dot = layer.step.accumulator, layer.step.epilogue, layer.dot
        channels = channels.reshape(-1, dot.lanes)
        bias = layer.bias if accumulator.is_float else layer.folded_bias(dot.offset)
        tables: dict[str, Array] = {}
        saturation, requantize = None, _quickest_requantize(layer)
        if isinstance(epilogue, Requantize) and epilogue.clamp.dtype in (INT8, UINT8, INT16):
            takes_low_halves = bool(requantize and requantize.formula.gives_low_halves)
            saturation = Saturation.of(dot.simd, epilogue.clamp, takes_low_halves)
            tables |= saturation.tables(epilogue.clamp)
        if requantize:
            bias = bias + requantize.head_start
            tables |= requantize.tables(channels)
        tables["bias"] = bias.astype(accumulator.numpy)[channels]
        return cls(accumulator, requantize.formula if requantize else epilogue, saturation), tables

    @property
    def may_recur(self) -> bool:
        return isinstance(self.formula, Fp32Formula | FusedFormula | Clamp)


def _quickest_requantize(layer: SimdConvolution) -> Fp32Requantize | FusedRequantize | None:
    if not isinstance(layer.step.epilogue, Requantize) or layer.step.accumulator is not INT32:
        return None
    exact = FusedRequantize.of(layer.requantization, layer.dot.simd)
    if exact and layer.pixels >= _FEWEST_PIXELS and layer.outputs <= _MOST_CHANNELS:
        return Fp32Requantize.fit(exact, layer.requantization) or exact
    return exact


class Accumulators:
    """`channels` is [vector][lane]: the output channel in each lane of each vector that a kernel uses."""

    def __init__(
        self, finish: Finish, dot: DotProduct, channels: Array, output: Pointer, tables: Tables
    ) -> None:
        self._finish, self._dot, self._output = finish, dot, output
        self._channels = channels.reshape(-1, dot.lanes)
        self._tables = dict(tables)
        self._rows: dict[tuple[Expr, str], Expr] = {}  # of tables, by vector and name
        # A float's comes last, as in TFLM. First, it would take results ten times as far from TFLM's.
        self._starts_with_bias = finish.accumulator is INT32

    def start(self, vector: Expr) -> Expr:
        return self._read(vector, "bias", self._dot.lanes) if self._starts_with_bias else self._dot.zero()

    def hold(self, b: Builder, vectors: Sequence[Expr], most: int) -> None:
        """Loads the constants of these vectors here, if they take no more than so many registers."""
        for vector in vectors:
            self._result(vector, self.start(vector))
        if len(self._rows) <= most:
            self._rows = {key: b.let(key[1], row) for key, row in self._rows.items()}

    def store(self, b: Builder, totals: Sequence[tuple[Expr, Expr]], at: Expr, places: Array) -> None:
        """Each total comes with its vector's number. `places` is [total][lane], counted from `at`."""
        formula, saturation = self._finish.formula, self._finish.saturation
        if isinstance(formula, FusedFormula):
            places = places[:, formula.order]
        results = [Placed(self._result(*total), lanes) for total, lanes in zip(totals, places, strict=True)]
        if saturation:
            ends = {name: each for name, each in self._tables.items() if name in ("low", "high")}
            wide = [Placed(values.to(INT32), lanes) for values, lanes in results]
            results = list(saturation(wide, registers_of(self._dot.simd, ends)))
        first = b.point("first", self._output + at)
        results = [ordered for ordered in map(Placed.in_order, results) if ordered.places.size]
        for op in self._finish.tail:  # on all registers at once, since one long chain would stall the CPU
            results = [Placed(op([b.let("bytes", values)], {}), lanes) for values, lanes in results]
        for result in results:
            result.store(b, first)

    def _result(self, vector: Expr, total: Expr) -> Expr:
        formula = self._finish.formula
        if isinstance(formula, Fp32Formula | FusedFormula):
            return formula(total, partial(self._read, vector))
        if not self._starts_with_bias:
            total = total.to(self._finish.accumulator) + self._read(vector, "bias", total.lanes)
        return formula(total, partial(self._read_own, vector))

    def _read(self, vector: Expr, name: str, lanes: int) -> Expr:
        if (vector, name) not in self._rows:
            self._rows[vector, name] = (self._tables[name] + vector * lanes).load(lanes)
        return self._rows[vector, name]

    def _read_own(self, vector: Expr, name: str, values: Array) -> Expr:
        if name not in self._tables:  # a layer with wide pixels has each channel several times
            self._tables[name] = table(name, np.take(values, self._channels % len(values)))
        return self._read(vector, name, self._dot.lanes)
