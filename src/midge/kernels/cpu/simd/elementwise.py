"""ADD, MUL and tables on bytes."""

import numpy as np

from midge.dtypes import INT16, INT32, UINT8, Array, dtype_of
from midge.fixedpoint.formulas import Lookup, ScaledProduct, ScaledSum
from midge.ir import Expr, evaluate, shuffle, split, variable
from midge.ir.expr import walk
from midge.isa import Target
from midge.kernels.common.affine_add import HALF_BITS, fit_affine_add
from midge.kernels.common.loops import operands
from midge.kernels.common.requantize import Requantization
from midge.kernels.cpu.simd.fp32_requantize import Fp32Requantize
from midge.kernels.cpu.simd.requantize import FusedRequantize
from midge.kernels.cpu.simd.stores import repeated, store_clamped
from midge.kernels.cpu.vector.elementwise import each_vector, map_axes, require_run
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Map

_CHEAPER_THAN_A_TABLE = 6  # nodes in the formula


def add(step: Map, target: Target) -> Kernel | None:
    """ADD as an `AffineAdd`. One instruction multiplies a pair of inputs with half of each slope."""
    simd = target.simd
    formula = step.formula
    if not isinstance(formula, ScaledSum):
        return None
    require_run(step, simd.bytes)
    affine, words = fit_affine_add(formula), 2 * simd.lanes
    shuffles = simd.unpack_indices(words, 1)
    places = np.array([start + indices[::2] for start in (0, words) for indices in shuffles])

    k = KernelBuilder("add", is_tuned=True)
    halves = [
        (
            k.let("slopes", repeated("slopes", half[:2], INT16, words)),
            k.let("base", repeated("base", half[2], INT32, simd.lanes)),
        )
        for half in (affine.upper, affine.lower)
    ]
    shift = k.let("shift", repeated("shift", affine.shift, INT32, simd.lanes))
    with each_vector(k, step, operands(k, step.output, step.inputs), simd.bytes) as (output, inputs):
        results = []
        for a, b in zip(*(split(x.to(INT16), words) for x in inputs), strict=True):
            for indices in shuffles:
                pairs = k.let("pairs", shuffle(indices, a, b))
                upper, lower = (simd.multiply_pairs(pairs, slopes) + base for slopes, base in halves)
                results.append((upper + (lower >> HALF_BITS)) >> shift)
        store_clamped(k, simd, results, output, places, formula.output.clamp)
    return k.finish()


def multiply(step: Map, target: Target) -> Kernel | None:
    """Products are requantized as a layer's sums are."""
    simd = target.simd
    formula, dtype = step.formula, step.output.dtype
    if not isinstance(formula, ScaledProduct) or dtype.bits != 8 or simd.has_q31_multiply:
        return None
    require_run(step, simd.lanes)
    corners = np.outer(*(np.array([dtype.min, dtype.max], np.int64) - zero for zero in formula.zero_points))
    channel = Requantization(formula.output, *np.array([[corners.min()], [corners.max()]]))
    exact = FusedRequantize.of(channel, simd)
    requantize = exact and Fp32Requantize.fit(exact, channel)
    if not requantize:
        raise Declined("no float32 multiply-add gives TFLM's result for every product")
    vectors = min(map_axes(step)[1].extent, simd.bytes) // simd.lanes
    places = np.arange(vectors * simd.lanes).reshape(vectors, -1)

    def read(name: str, values: Array) -> Expr:
        return repeated(name, values, dtype_of(values), simd.lanes)

    k = KernelBuilder("multiply")
    head_start = repeated("start", requantize.head_start, INT32, simd.lanes)
    with each_vector(k, step, operands(k, step.output, step.inputs), places.size) as (output, inputs):
        pairs = zip(*(split(x, simd.lanes) for x in inputs), strict=True)
        results = [requantize(formula.total(a, b) + head_start, read) for a, b in pairs]
        store_clamped(k, simd, results, output, places, formula.output.clamp)
    return k.finish()


def lookup(step: Map, target: Target) -> Kernel | None:
    """Any formula from one byte to one byte, as a table of 256 held in registers."""
    if len(step.inputs) != 1 or {step.inputs[0].dtype.bits, step.output.dtype.bits} != {8}:
        return None
    dtype = step.inputs[0].dtype
    nodes = len(list(walk([step.formula(variable("x", dtype))])))
    if nodes <= _CHEAPER_THAN_A_TABLE and not isinstance(step.formula, Lookup):
        return None
    require_run(step, target.simd.bytes)
    results = evaluate(step.formula, Lookup.inputs(dtype))

    k = KernelBuilder("lookup")
    with each_vector(k, step, operands(k, step.output, step.inputs), target.simd.bytes) as (output, (x,)):
        k.store(output, target.simd.look_up(results, x.bits_as(UINT8)))
    return k.finish()
