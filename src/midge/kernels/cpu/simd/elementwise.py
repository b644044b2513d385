"""ADD, MUL and tables on bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.dtypes import INT16, INT32, UINT8, Array
from midge.fixedpoint.formulas import Lookup, ScaledProduct, ScaledSum
from midge.ir import Expr, Pointer, evaluate, part, shuffle, splat, split, variable
from midge.ir.expr import walk
from midge.isa import Simd, Target
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.common.loops import operands
from midge.kernels.common.requantize import Requantization
from midge.kernels.cpu.simd.fp32_requantize import Fp32Formula, Fp32Requantize
from midge.kernels.cpu.simd.requantize import FusedRequantize
from midge.kernels.cpu.simd.sharing import Tables, shared_kernel
from midge.kernels.cpu.simd.stores import NOWHERE, Saturation
from midge.kernels.cpu.vector.elementwise import MapAxes, each_vector, map_axes, require_run
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Map

_CHEAPER_THAN_A_TABLE = 6  # nodes in the formula


def add(step: Map, target: Target) -> Kernel | None:
    """ADD as an `AffineAdd`. One instruction multiplies a pair of inputs with half of each slope."""
    simd, formula = target.simd, step.formula
    if not isinstance(formula, ScaledSum):
        return None
    require_run(step, simd.lanes)
    affine, saturation = fit_affine_add(formula), Saturation.of(formula.output.clamp)
    halves = np.array([affine.upper, affine.lower])
    tables: dict[str, Array] = {
        **saturation.tables(formula.output.clamp, simd),
        "slopes": halves[:, :2].astype(np.int16),
        "bases": halves[:, 2].astype(np.int32),
        "shift": np.full(simd.lanes, affine.shift, np.int32),
    }
    return shared_kernel("add", _Add(simd, map_axes(step), saturation), step.output, step.inputs, tables)


@dataclass(frozen=True)
class _Add:
    simd: Simd
    axes: MapAxes
    saturation: Saturation
    may_recur = True

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        simd, words = self.simd, 2 * self.simd.lanes
        shuffles = simd.unpack_indices(words, 1)
        lanes = _lanes(simd, self.axes)
        places = np.array([start + indices[::2] for start in range(0, lanes, words) for indices in shuffles])
        halves = [
            (
                k.let(
                    "slopes", splat((tables["slopes"] + 2 * half).load(1, INT32), simd.lanes).bits_as(INT16)
                ),
                k.let("base", splat(tables["bases"][half], simd.lanes)),
            )
            for half in range(2)
        ]
        shift = k.let("shift", tables["shift"].load(simd.lanes))
        with each_vector(k, self.axes, [output, *inputs], lanes) as (to, values):
            results = []
            for a, b in zip(*(split(_filled(x, words).to(INT16), words) for x in values), strict=True):
                for indices in shuffles:
                    pairs = k.let("pairs", shuffle(indices, a, b))
                    upper, lower = (simd.multiply_pairs(pairs, slopes) + base for slopes, base in halves)
                    results.append((upper + (lower >> HALF_BITS)) >> shift)
            self.saturation.store(k, simd, results, to, np.where(places < lanes, places, NOWHERE), tables)


def multiply(step: Map, target: Target) -> Kernel | None:
    """Products are requantized as a layer's sums are."""
    simd, formula, dtype = target.simd, step.formula, step.output.dtype
    if not isinstance(formula, ScaledProduct) or dtype.bits != 8 or simd.has_q31_multiply:
        return None
    require_run(step, simd.lanes)
    corners = np.outer(*(np.array([dtype.min, dtype.max], np.int64) - zero for zero in formula.zero_points))
    channel = Requantization(formula.output, *np.array([[corners.min()], [corners.max()]]))
    exact = FusedRequantize.of(channel, simd)
    requantize = exact and Fp32Requantize.fit(exact, channel)
    if not requantize:
        raise Declined("no float32 multiply-add gives TFLM's result for every product")
    saturation = Saturation.of(formula.output.clamp, requantize.formula.gives_low_halves)
    tables = saturation.tables(formula.output.clamp, simd) | requantize.tables(np.zeros(simd.lanes, int))
    tables["offsets"] = np.array([*formula.zero_points, *requantize.head_start], np.int32)
    plan = _Multiply(map_axes(step), requantize.formula, saturation)
    return shared_kernel("multiply", plan, step.output, step.inputs, tables)


@dataclass(frozen=True)
class _Multiply:
    axes: MapAxes
    requantize: Fp32Formula
    saturation: Saturation
    may_recur = True

    def write(self, k: KernelBuilder, output: Pointer, inputs: Sequence[Pointer], tables: Tables) -> None:
        simd = self.requantize.simd
        vectors = min(self.axes.run.extent, simd.bytes) // simd.lanes
        places = np.arange(vectors * simd.lanes).reshape(vectors, -1)
        a_zero, b_zero, head_start = (
            k.let("offset", splat(tables["offsets"][i], simd.lanes)) for i in range(3)
        )
        with each_vector(k, self.axes, [output, *inputs], places.size) as (to, values):
            pairs = zip(*(split(x, simd.lanes) for x in values), strict=True)
            totals = [(a.to(INT32) - a_zero) * (b.to(INT32) - b_zero) + head_start for a, b in pairs]
            results = [self.requantize(x, lambda name, lanes: tables[name].load(lanes)) for x in totals]
            self.saturation.store(k, simd, results, to, places, tables)


def lookup(step: Map, target: Target) -> Kernel | None:
    """Any formula from one byte to one byte, as a table of 256 held in registers."""
    if len(step.inputs) != 1 or {step.inputs[0].dtype.bits, step.output.dtype.bits} != {8}:
        return None
    dtype = step.inputs[0].dtype
    nodes = len(list(walk([step.formula(variable("x", dtype))])))
    if nodes <= _CHEAPER_THAN_A_TABLE and not isinstance(step.formula, Lookup):
        return None
    simd, axes = target.simd, map_axes(step)
    require_run(step, simd.lanes)
    results = evaluate(step.formula, Lookup.inputs(dtype))

    k = KernelBuilder("lookup")
    pointers = operands(k, step.output, step.inputs)
    with each_vector(k, axes, pointers, _lanes(simd, axes)) as (output, (x,)):
        k.store(output, part(simd.look_up(results, _filled(x, simd.bytes).bits_as(UINT8)), 0, x.lanes))
    return k.finish()


def _lanes(simd: Simd, axes: MapAxes) -> int:
    """A register of bytes, or for a short run a half or a quarter of one."""
    return min(simd.bytes, 1 << axes.run.extent.bit_length() - 1)


def _filled(x: Expr, lanes: int) -> Expr:
    """Repeated, if it has fewer lanes."""
    return shuffle(np.arange(max(lanes, x.lanes)) % x.lanes, x)
