"""ADD, MUL and tables on a register of bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from midge.dtypes import INT16, INT32, UINT8, Array, DType
from midge.fixedpoint.formulas import Lookup, ScaledProduct, ScaledSum
from midge.ir import Expr, evaluate, part, shuffle, split, variable
from midge.ir.expr import walk
from midge.isa import Simd
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.common.requantize import Requantization
from midge.kernels.cpu.simd.fp32_requantize import Fp32Formula, Fp32Requantize
from midge.kernels.cpu.simd.requantize import FusedRequantize
from midge.kernels.cpu.simd.stores import NOWHERE, Placed, Registers, Saturation
from midge.kernels.kernel import Declined
from midge.steps import Map

_CHEAPER_THAN_A_TABLE = 6  # nodes in the formula


class ByteOp(Hashable, Protocol):
    def __call__(self, operands: Sequence[Expr], registers: Registers) -> Expr:
        """The operands and the result have the same lanes, which fit a register."""


class Fitted(NamedTuple):
    op: ByteOp
    tables: dict[str, Array]  # a register each


def fit_add(step: Map, simd: Simd) -> Fitted | None:
    formula = step.formula
    if not isinstance(formula, ScaledSum):
        return None
    affine, saturation = fit_affine_add(formula), Saturation.of(simd, formula.output.clamp)
    tables = saturation.tables(formula.output.clamp) | {"shift": np.full(simd.lanes, affine.shift, np.int32)}
    for half, (*slopes, base) in (("upper", affine.upper), ("lower", affine.lower)):
        tables[f"{half}_slopes"] = np.tile(np.array(slopes, np.int16), simd.lanes)
        tables[f"{half}_base"] = np.full(simd.lanes, base, np.int32)
    return Fitted(_Add(saturation), tables)


def fit_multiply(step: Map, simd: Simd) -> Fitted | None:
    formula, dtype = step.formula, step.output.dtype
    if not isinstance(formula, ScaledProduct) or dtype.bits != 8 or simd.has_q31_multiply:
        return None
    corners = np.outer(*(np.array([dtype.min, dtype.max], np.int64) - zero for zero in formula.zero_points))
    channel = Requantization(formula.output, *np.array([[corners.min()], [corners.max()]]))
    exact = FusedRequantize.of(channel, simd)
    requantize = exact and Fp32Requantize.fit(exact, channel)
    if not requantize or not all(dtype.min <= zero <= dtype.max for zero in formula.zero_points):
        raise Declined("no float32 multiply-add gives TFLM's result for every product")
    saturation = Saturation.of(simd, formula.output.clamp, requantize.formula.gives_low_halves)
    lanes = np.zeros(simd.lanes, int)
    tables = saturation.tables(formula.output.clamp) | requantize.tables(lanes)
    tables["head_start"] = requantize.head_start.astype(np.int32)[lanes]
    for name, zero in zip(("a_zero", "b_zero"), formula.zero_points, strict=True):
        tables[name] = np.full(2 * simd.lanes, zero, np.int16)
    return Fitted(_Multiply(saturation, requantize.formula), tables)


def fit_lookup(step: Map, simd: Simd) -> Fitted | None:
    return Fitted(as_table(step, simd), {}) if is_worth_a_table(step) else None


def is_worth_a_table(step: Map) -> bool:
    if len(step.inputs) != 1 or {step.inputs[0].dtype.bits, step.output.dtype.bits} != {8}:
        return False
    nodes = list(walk([step.formula(variable("x", step.inputs[0].dtype))]))
    return len(nodes) > _CHEAPER_THAN_A_TABLE or isinstance(step.formula, Lookup)


def as_table(step: Map, simd: Simd) -> ByteOp:
    results = evaluate(step.formula, Lookup.inputs(step.inputs[0].dtype))
    return _Table(simd, results.tobytes(), step.output.dtype)


@dataclass(frozen=True)
class _Widening(ABC):
    """Takes two operands to int16, and works in int32 from there."""

    saturation: Saturation

    def __call__(self, operands: Sequence[Expr], registers: Registers) -> Expr:
        count, words = operands[0].lanes, 2 * self.saturation.simd.lanes
        halves = (split(_filled(x, count + -count % words).to(INT16), words) for x in operands)
        results = [
            Placed(values, np.where(start + lanes < count, start + lanes, NOWHERE))
            for start, a, b in zip(range(0, count, words), *halves, strict=True)
            for values, lanes in self._results(a, b, registers)
        ]
        (packed,) = self.saturation(results, registers)
        return packed.in_order().values

    @abstractmethod
    def _results(self, a: Expr, b: Expr, registers: Registers) -> Iterator[Placed]:
        """Two vectors, each with the lanes of `a` and `b` that it is of."""


class _Add(_Widening):
    """ADD as an `AffineAdd`. One instruction multiplies a pair of inputs with half of each slope."""

    def _results(self, a: Expr, b: Expr, registers: Registers) -> Iterator[Placed]:
        simd = self.saturation.simd
        for indices in simd.unpack_indices(a.lanes, 1):
            pairs = shuffle(indices, a, b)
            upper, lower = (
                simd.multiply_pairs(pairs, registers[f"{half}_slopes"]) + registers[f"{half}_base"]
                for half in ("upper", "lower")
            )
            yield Placed((upper + (lower >> HALF_BITS)) >> registers["shift"], indices[::2])


@dataclass(frozen=True)
class _Multiply(_Widening):
    """Products are requantized as a layer's sums are. A mask leaves one of each pair to multiply."""

    requantize: Fp32Formula

    def _results(self, a: Expr, b: Expr, registers: Registers) -> Iterator[Placed]:
        a, b = a - registers["a_zero"], b - registers["b_zero"]
        for first, mask in enumerate((0xFFFF, ~0xFFFF)):
            products = self.saturation.simd.multiply_pairs(a, (b.bits_as(INT32) & mask).bits_as(INT16))
            results = self.requantize(products + registers["head_start"], lambda name, _: registers[name])
            yield Placed(results, np.arange(first, a.lanes, 2))


@dataclass(frozen=True)
class _Table:
    """Any formula from one byte to one byte, as its 256 results held in registers."""

    simd: Simd
    results: bytes
    dtype: DType

    def __call__(self, operands: Sequence[Expr], registers: Registers) -> Expr:
        (x,), results = operands, np.frombuffer(self.results, self.dtype.numpy)
        return part(self.simd.look_up(results, _filled(x, self.simd.bytes).bits_as(UINT8)), 0, x.lanes)


def _filled(x: Expr, lanes: int) -> Expr:
    """Repeated, if it has fewer lanes."""
    return shuffle(np.arange(lanes) % x.lanes, x)
