"""Copies a word at a time, and QUANTIZE on the FPU."""

from dataclasses import replace

from midge.dtypes import FLOAT32, INT8, INT32
from midge.fixedpoint.formulas import Quantize
from midge.ir import Expr, clamp, setting
from midge.isa import Target
from midge.isa.arm import truncate
from midge.kernels.common.loops import merged_axes, nest, operands
from midge.kernels.generic import elementwise
from midge.kernels.kernel import Kernel, KernelBuilder
from midge.kernels.mcu.dsp.operands import load_word, store_word
from midge.steps import Map, identity

_BYTES_A_TURN = 16


def copy(step: Map, target: Target) -> Kernel | None:
    """Streaming models spend much of their time moving their state."""
    if step.formula is not identity or step.output.dtype is not INT8:
        return None
    axes = merged_axes(step.output.shape, [step.output, *step.inputs])
    if not axes or axes[-1].strides != (1, 1) or axes[-1].extent < _BYTES_A_TURN:
        return None
    length = axes.pop().extent
    count, in_words = setting("count", length), setting("in_words", length - length % _BYTES_A_TURN)

    k = KernelBuilder("copy_words")
    with nest(k, axes, operands(k, step.output, step.inputs)) as (output, source):
        with k.loop("at", in_words, step=_BYTES_A_TURN) as at:
            to, words = k.point("to", output + at), k.point("words", source + at)
            for offset in range(0, _BYTES_A_TURN, 4):
                store_word(k, to + offset, load_word(words + offset))
        with k.loop("at", count, in_words) as at:
            k.store(output + at, source[at])
    return k.finish()


def quantize(step: Map, target: Target) -> Kernel | None:
    """The FPU's conversion saturates and takes NaN to zero, so no float is compared."""
    formula = step.formula
    if not isinstance(formula, Quantize):
        return None

    def by_halves(x: Expr) -> Expr:
        quotient = x / setting("scale", formula.scale, FLOAT32)
        halves = clamp(truncate(quotient + quotient), -(2**23), 2**23 - 1)
        rounded = (halves + 1 + (halves >> 31) >> 1) + setting("zero_point", formula.zero_point, INT32)
        return clamp(rounded, formula.dtype.min, formula.dtype.max).to(formula.dtype.storage)

    return elementwise(replace(step, formula=by_halves), "quantize")
