"""ADD, QUANTIZE and functions of one byte, without 64-bit products or float arithmetic."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from midge.dtypes import BOOL, FLOAT32, INT8, INT32, Array
from midge.fixedpoint.formulas import Clamp, Lookup, Quantize, ScaledSum
from midge.ir import Expr, clamp, const, evaluate, select, setting, table, variable
from midge.ir.expr import Apply, Load, walk
from midge.isa import Target
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.generic import elementwise
from midge.kernels.kernel import Kernel
from midge.steps import Formula, Map

_FEWEST_ELEMENTS = 64
_INFINITY, _MAGNITUDE = 0x7F80_0000, 0x7FFF_FFFF


def add(step: Map, target: Target) -> Kernel | None:
    """int8 ADD as an `AffineAdd`, which takes four 32-bit multiplies."""
    if not isinstance(step.formula, ScaledSum):
        return None
    return elementwise(replace(step, formula=affine_formula(step.formula)), "add")


def affine_formula(scaled_sum: ScaledSum) -> Formula:
    affine, activation = fit_affine_add(scaled_sum), scaled_sum.output.clamp

    def formula(a: Expr, b: Expr) -> Expr:
        upper, lower = (
            setting(f"{name}_constant", half[2], INT32)
            + a.to(INT32) * setting(f"{name}_a", half[0], INT32)
            + b.to(INT32) * setting(f"{name}_b", half[1], INT32)
            for name, half in (("upper", affine.upper), ("lower", affine.lower))
        )
        result = (upper + (lower >> HALF_BITS)) >> setting("shift", affine.shift, INT32)
        return (
            clamp(result, INT8.min, INT8.max).to(INT8)
            if activation == Clamp.full(INT8)
            else activation(result)
        )

    return formula


def lookup(step: Map, target: Target) -> Kernel | None:
    results = results_of(step)
    if results is None:
        return None
    return elementwise(replace(step, formula=Lookup(results)), "lookup")


def results_of(step: Map) -> Array | None:
    """A table of the step's results, by the input's bits. None if it is not worth its flash."""
    if len(step.inputs) != 1 or step.output.size < _FEWEST_ELEMENTS or step.output.dtype.size > 2:
        return None
    dtype = step.inputs[0].dtype
    if dtype.size > 1 or dtype is BOOL or not _is_costly(step.formula(variable("x", dtype))):
        return None
    return evaluate(step.formula, Lookup.inputs(dtype))


def _is_costly(result: Expr) -> bool:
    return any(isinstance(node, Apply | Load) or node.dtype.is_float for node in walk([result]))


def quantize(step: Map, target: Target) -> Kernel | None:
    """QUANTIZE without an FPU: a binary search among the values at which the output steps up."""
    formula = step.formula
    if target.has_fpu or not takes_thresholds(formula):
        return None
    keys = table("thresholds", evaluate(lambda x: _in_order(x.bits_as(INT32)), thresholds(formula)))

    def search(x: Expr) -> Expr:
        bits = x.bits_as(INT32)
        key, passed = select((bits & _MAGNITUDE) > _INFINITY, 0, _in_order(bits)), const(0, INT32)
        for half in (128, 64, 32, 16, 8, 4, 2, 1):
            passed = select(key >= keys[passed + (half - 1)], passed + half, passed)
        return (passed + int(formula.dtype.min)).to(formula.dtype)

    return elementwise(replace(step, formula=search), "quantize")


def takes_thresholds(formula: Formula) -> TypeGuard[Quantize]:
    return (
        isinstance(formula, Quantize)
        and formula.dtype.bits == 8
        and formula.scale > 0
        and formula.dtype.min <= formula.zero_point <= formula.dtype.max
    )


def thresholds(formula: Quantize) -> Array:
    """For each output but the lowest, the least float32 that reaches it."""

    def as_floats(keys: Array) -> Array:
        return evaluate(lambda key: _in_order(key).bits_as(FLOAT32), keys.astype(np.int32))

    outputs = np.arange(formula.dtype.min, formula.dtype.max) + 1
    below, reaching = np.full(255, -_INFINITY - 1), np.full(255, _INFINITY)
    for _ in range(32):
        middle = (below + reaching) // 2
        reaches = evaluate(formula, as_floats(middle)) >= outputs
        below, reaching = np.where(reaches, below, middle), np.where(reaches, middle, reaching)
    return as_floats(reaching)


def _in_order(bits: Expr) -> Expr:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ (bits >> 31 & _MAGNITUDE)
