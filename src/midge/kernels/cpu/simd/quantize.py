"""QUANTIZE from float32 without dividing. TFLM rounds x / scale."""

import numpy as np

from midge.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, UINT16
from midge.fixedpoint.formulas import Quantize
from midge.fixedpoint.rounding import round_to_int32
from midge.ir import clamp, const, minimum, select, shuffle, splat, split
from midge.isa import Simd, Target
from midge.kernels.common.loops import operands
from midge.kernels.cpu.simd.stores import Placed, Saturation
from midge.kernels.cpu.vector.elementwise import each_vector, map_axes, require_run
from midge.kernels.kernel import Declined, Kernel, KernelBuilder
from midge.steps import Map

_ONE = 2**16


def quantize(step: Map, target: Target) -> Kernel | None:
    formula = step.formula
    if not isinstance(formula, Quantize):
        return None
    dtype = formula.dtype
    if dtype not in (INT8, UINT8, INT16):
        raise Declined(f"it gives int8, uint8 or int16, not {dtype}")
    if not 2.0**-90 < abs(formula.scale) < 2.0**90 or not dtype.min <= formula.zero_point <= dtype.max:
        raise Declined("the scale or the zero point is too far out for its error bound")
    require_run(step, target.simd.bytes // dtype.size)
    return (_to_int16 if dtype is INT16 else _to_bytes)(step, formula, target.simd)


def _to_int16(step: Map, formula: Quantize, simd: Simd) -> Kernel:
    """A product with the reciprocal, mended once by its exact remainder, is the rounded quotient.

    Brisebarre, Muller and Raina prove it in IEEE Transactions on Computers 53(8), 2004.
    """
    scale, reach = np.float32(formula.scale), abs(formula.scale) * 2**17  # past which all saturate
    inverse, negated = (splat(const(float(value), FLOAT32), simd.lanes) for value in (1 / scale, -scale))
    places = np.arange(2 * simd.lanes).reshape(2, -1)

    k = KernelBuilder("quantize")
    pointers = operands(k, step.output, step.inputs)
    with each_vector(k, map_axes(step), pointers, places.size) as (output, (values,)):
        results = []
        for part in split(values, simd.lanes):
            x = k.let("x", clamp(select(part.equals(part), part, 0), -reach, reach))
            rough = k.let("rough", x * inverse)
            remainder = simd.fused_multiply_add(rough, negated, x)
            quotient = simd.fused_multiply_add(remainder, inverse, rough)
            results.append(round_to_int32(quotient) + formula.zero_point)
        (packed,) = Saturation(simd, INT16)(list(map(Placed, results, places)), {})
        packed.in_order().store(k, output)
    return k.finish()


def _to_bytes(step: Map, formula: Quantize, simd: Simd) -> Kernel:
    """Multiplies into a fixed-point number with 16 fraction bits, and adds one half.

    The upper 16 bits are then the result, unless the lower 16 show that it is too near a tie to tell. NaN and
    huge values look like that too. Such a block is done again with the division.
    """
    margin = _margin(formula)
    factor, addend = (
        splat(const(value, FLOAT32), simd.lanes)
        for value in (_ONE / formula.scale, (formula.zero_point + 0.5) * _ONE + margin)
    )
    words = np.arange(2 * simd.lanes)
    order = np.argsort(simd.pack_order(words, words + len(words)))

    k = KernelBuilder("quantize")
    with each_vector(k, map_axes(step), operands(k, step.output, step.inputs), simd.bytes) as (output, (x,)):
        a, b, c, d = (
            k.let("fixed", simd.round(simd.fused_multiply_add(part, factor, addend)).bits_as(UINT16))
            for part in split(x, simd.lanes)
        )
        first, second = (shuffle(2 * words + 1, *pair).bits_as(INT16) for pair in ((a, b), (c, d)))
        k.store(output, shuffle(order, simd.pack(first, second, formula.dtype)))
        least = minimum(minimum(a, b), minimum(c, d)).bits_as(INT32)
        with k.when(simd.any((least & (_ONE - 2 * margin)).equals(0))):
            k.store(output, formula(x))
    return k.finish()


def _margin(formula: Quantize) -> int:
    """A power of two that bounds the error, in units of 2**-16, of any result that does not saturate."""
    most_steps = max(formula.dtype.max - formula.zero_point, formula.zero_point - formula.dtype.min) + 0.5
    factor_error = abs(float(np.float32(1 / formula.scale)) * formula.scale - 1) * most_steps * _ONE
    # Rounding TFLM's quotient adds half a unit. Rounding the sum and converting it add three quarters.
    return 2 if factor_error + 1.25 < 2 else 4
