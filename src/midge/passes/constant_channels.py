"""Restates the channels that give one output whatever the input, in numbers that tuned kernels can take.

Training leaves such filters with extreme scales and biases, and one would cost the whole layer its kernel.
"""

from dataclasses import replace

import numpy as np

from midge.dtypes import INT8, INT32
from midge.fixedpoint.formulas import Requantize
from midge.ir import Expr, evaluate, table
from midge.steps import Conv, Program, Step, View

_HALF, _SHIFT = 2**30, -2  # a multiplier of one eighth


def restate_constant_channels(program: Program) -> Program:
    return replace(program, body=list(map(_restated, program.body)))


def _restated(step: Step) -> Step:
    if not isinstance(step, Conv) or not isinstance(step.epilogue, Requantize) or step.bias is None:
        return step
    formula, weights, bias, dtype = step.epilogue, step.weights.constant, step.bias.constant, step.input.dtype
    multiplier = formula.multiplier
    if weights is None or bias is None or step.weights.dtype is not INT8 or step.weights_zero_point:
        return step
    if multiplier.mantissa.size == 1 or not dtype.min <= step.input_zero_point <= dtype.max:
        return step
    positive, negative = (half(weights, 0).sum((1, 2, 3), np.int64) for half in (np.maximum, np.minimum))
    low, high = dtype.min - step.input_zero_point, dtype.max - step.input_zero_point
    ends = bias + np.stack([positive * low + negative * high, positive * high + negative * low])

    def output(total: Expr, channel: Expr) -> Expr:
        return formula(total, lambda name, values: table(name, values)[channel])

    least, most = evaluate(output, ends.astype(step.accumulator.numpy), np.arange(len(bias))).astype(np.int64)
    # Requantizing is monotonic as long as nothing wraps.
    largest, shift = np.abs(ends.astype(float)).max(axis=0), multiplier.shift.astype(float)
    wraps = (largest >= (2**31 if step.accumulator is INT32 else 2**47)) | (largest * 2**shift >= 2**30)
    is_constant = (ends[0] == ends[1]) | ~wraps & (least == most)
    if step.shares_weights or step.has_palette:  # other weights would take more flash
        is_constant = ends[0] == ends[1]
    if not is_constant.any():
        return step
    bias = np.where(is_constant, 8 * (least - formula.zero_point), bias).astype(bias.dtype)
    multiplier = replace(
        multiplier,
        mantissa=np.where(is_constant, _HALF, multiplier.mantissa).astype(multiplier.mantissa.dtype),
        shift=np.where(is_constant, _SHIFT, multiplier.shift).astype(multiplier.shift.dtype),
    )
    return replace(
        step,
        weights=View.of(step.weights.buffer.name, weights * ~is_constant[:, None, None, None]),
        bias=View.of(step.bias.buffer.name, bias),
        epilogue=replace(formula, multiplier=multiplier),
    )
