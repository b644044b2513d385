"""SignalRfft, SignalIrfft and SignalFftAutoScale."""

import math

from midge.dtypes import FLOAT32, INT16, INT32
from midge.errors import ModelError, UnsupportedError
from midge.fixedpoint import fourier
from midge.graph import Op
from midge.ir import Builder, Pointer, const, leading_zeros, maximum, select, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.flex_options import FlexOptions, stored_count
from midge.ops.common.node import Node, Value
from midge.ops.signal.fft import MAX_LENGTH, RealFft
from midge.ops.signal.operands import check_element_type, samples, signal_op
from midge.steps import Block, Map, Routine

_TYPES = (FLOAT32, INT16, INT32)


def rfft(node: Node) -> Block:
    x = samples(node, _TYPES)
    plan = _plan(node, x, direction=-1)
    if x.shape[-1] > plan.length:
        raise ModelError(f"has an fft_length of {plan.length}, which is too short for its {x}.")
    output = node.output((*x.shape[:-1], plan.length + 2), [x.dtype]).view
    return plan.forward(x.view, output)


def irfft(node: Node) -> Block:
    x = samples(node, _TYPES)
    plan = _plan(node, x, direction=1)
    if x.shape[-1] != plan.length + 2:
        raise ModelError(
            f"needs {plan.length + 2} numbers, two for each bin, along the last axis of its {x}."
        )
    output = node.output((*x.shape[:-1], plan.length), [x.dtype]).view
    return plan.inverse(x.view, output)


def _plan(node: Node, x: Value, direction: int) -> RealFft:
    options = FlexOptions(node, "T", "fft_length")
    check_element_type(node, options, x)
    length = options.integer("fft_length", 4, MAX_LENGTH)
    if length % 2 or fourier.radices(length // 2) is None:
        raise UnsupportedError(
            f"has an fft_length of {length}, on which TFLM crashes. "
            "Use an even one with no prime factor above 5."
        )
    return RealFft(length, math.prod(x.shape[:-1]), x.dtype, direction)


def fft_auto_scale(node: Node) -> Block:
    """Shifts a frame up as far as it will go.

    TFLM holds the peak in an int16, where 32768 wraps. So a sample of -32768 hides all before it.
    """
    x = samples(node, [INT16], rank=1)
    output, shift = node.output(x.shape, [INT16], index=0), node.output((), [INT32], index=1)

    def headroom(b: Builder, bits: Pointer, input: Pointer) -> None:
        peak = b.mutable("peak", const(0, INT32))
        with b.loop("i", setting("count", x.view.size)) as i:
            sample = b.let("sample", input[i].to(INT32))
            b.assign(peak, select(sample > peak, sample, maximum(peak, -sample)).to(INT16).to(INT32))
        b.store(bits, select(peak > 0, leading_zeros(maximum(peak, 1)) - 17, 0))

    return [
        Routine("headroom", headroom, {"input": x.view}, {"bits": shift.view}),
        Map(output.view, [x.view, shift.view], lambda sample, bits: (sample.to(INT32) << bits).to(INT16)),
    ]


def _frame_bytes(op: Op) -> int:
    return stored_count(op, "fft_length") * op.input(0).dtype.size


OPS = {
    "CUSTOM:SignalRfft": OpDef(
        rfft,
        max_inputs=1,
        persistent=lambda op: 384 + 5 * _frame_bytes(op) // 2,
        scratch=lambda op: [_frame_bytes(op)],
    ),
    "CUSTOM:SignalIrfft": OpDef(irfft, max_inputs=1, persistent=lambda op: 384 + 5 * _frame_bytes(op) // 2),
    "CUSTOM:SignalFftAutoScale": signal_op(fft_auto_scale, max_inputs=1),
}
