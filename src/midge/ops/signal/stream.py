"""The signal ops that cut a stream of samples into frames, or join frames up again.

Until a frame is whole TFLM leaves its output as it was. Here it is zeros.
"""

import math
from functools import partial

from midge import limits
from midge.dtypes import BOOL, FLOAT32, INDEX, INT16, INT32, DType, Shape
from midge.errors import ModelError
from midge.graph import Op
from midge.ir import Builder, Expr, Pointer, clamp, const, maximum, select, setting
from midge.ops.common.definition import OpDef
from midge.ops.common.flex_options import FlexOptions, stored_count
from midge.ops.common.node import Node, Value
from midge.ops.signal.operands import check_element_type, samples, signal_op
from midge.steps import Block, Map, Routine, View


def window(node: Node) -> Block:
    x, weights = samples(node, [INT16]), node.input(1, [INT16], "weights", rank=1)
    shift = setting("shift", FlexOptions(node, "shift").integer("shift", high=31), INT32)
    length = weights.view.size
    if not length or x.view.size % length:
        raise ModelError(f"has {weights}, that do not fit its {x}.")
    output, shape = node.output(x.shape, [INT16]), (x.view.size // length, length)
    return [
        Map(
            output.view.reshape(*shape),
            [x.view.reshape(*shape), weights.view],
            lambda sample, weight: _saturated(sample.to(INT32) * weight.to(INT32) >> shift),
        )
    ]


def delay(node: Node) -> Block:
    x = samples(node, [INT16])
    held = FlexOptions(node, "delay_length").integer("delay_length")
    if held == 0:
        node.output(x.shape, [INT16], alias=x.view)
        return []
    output = node.output(x.shape, [INT16])
    rows, length, size = setting("rows", _rows(x)), setting("length", x.shape[-1]), setting("delay", held)

    def body(b: Builder, output: Pointer, ring: Pointer, oldest: Pointer, input: Pointer) -> None:
        at = b.mutable("at", clamp(oldest[0].to(INDEX), 0, size - 1))  # users can assign any state
        with b.loop("i", length) as i:
            with b.loop("row", rows) as row:
                b.store(output + row * length + i, ring[row * size + at])
                b.store(ring + row * size + at, input[row * length + i])
            b.assign(at, select(at + 1 < size, at + 1, 0))
        b.store(oldest, at.to(INT32))

    state = {"ring": _history(node, INT16, _rows(x), held), "oldest": node.state("oldest", INT32, ())}
    return [Routine("delay", body, {"input": x.view}, {"output": output.view}, state)]


def framer(node: Node) -> Block:
    x = samples(node, [INT16])
    options = FlexOptions(node, "frame_size", "frame_step", "prefill")
    frame_size, frame_step = options.integer("frame_size", 1), options.integer("frame_step", 1)
    if x.shape[-1] % frame_step:
        raise ModelError(f"has a step of {frame_step}, which does not divide the length of its {x}.")
    if options.flag("prefill"):
        if frame_step > frame_size:
            raise ModelError(f"cannot prefill frames of {frame_size} that have a step of {frame_step}.")
        kept, steps_to_wait = frame_size, 0
    else:
        steps_to_wait = (frame_size - 1) // frame_step
        kept = (steps_to_wait + 1) * frame_step
    count = x.shape[-1] // frame_step
    outputs = _frames_and_flag(node, (*x.shape[:-1], count, frame_size))
    rows, frames, held = setting("rows", _rows(x)), setting("frames", count), setting("held", kept)
    size, step = setting("size", frame_size), setting("step", frame_step)

    def body(
        b: Builder, output: Pointer, valid: Pointer, history: Pointer, wait: Pointer, input: Pointer
    ) -> None:
        first = b.let("first", wait[0].to(INDEX))
        with b.loop("row", rows) as row, b.loop("frame", frames) as frame:
            recent, index = b.point("recent", history + row * held), b.let("index", row * frames + frame)
            _push(b, recent, held, input + index * step, step)
            _copy_if(b, frame >= first, output + index * size, recent, size)
        b.store(valid, first.equals(0))
        b.store(wait, maximum(first - frames, 0).to(INT32))

    state = {
        "history": _history(node, INT16, _rows(x), kept),
        "wait": node.state("wait", INT32, (), steps_to_wait),
    }
    return [Routine("framer", body, {"input": x.view}, outputs, state)]


def stacker(node: Node) -> Block:
    x = samples(node, [INT16], rank=1)
    options = FlexOptions(
        node, "num_channels", "stacker_left_context", "stacker_right_context", "stacker_step"
    )
    channels = setting("channels", options.integer("num_channels", x.view.size, x.view.size))
    left, right = options.integer("stacker_left_context"), options.integer("stacker_right_context")
    frames = left + 1 + right
    pause = setting("pause", options.integer("stacker_step", 1, min(frames, INT32.max)) - 1, INT32)
    outputs = _frames_and_flag(node, (frames * x.view.size,))
    size = setting("size", frames * x.view.size)

    def body(
        b: Builder,
        output: Pointer,
        valid: Pointer,
        history: Pointer,
        wait: Pointer,
        started: Pointer,
        input: Pointer,
    ) -> None:
        # The first frame stands in for those before it.
        with b.when(started[0].equals(0)), b.loop("frame", setting("frames", frames)) as frame:
            _copy(b, history + frame * channels, input, channels)
        b.store(started, const(1, INT32))
        _push(b, history, size, input, channels)
        ready = b.let("ready", wait[0].equals(0))
        _copy_if(b, ready, output, history, size)
        b.store(valid, ready)
        b.store(wait, select(ready, pause, wait[0] - 1))

    state = {
        "history": _history(node, INT16, frames, x.view.size),
        "wait": node.state("wait", INT32, (), right),
        "started": node.state("started", INT32, ()),
    }
    return [Routine("stacker", body, {"input": x.view}, outputs, state)]


def overlap_add(node: Node) -> Block:
    x = samples(node, (FLOAT32, INT16))
    if len(x.shape) < 2:
        raise ModelError(f"needs an axis of frames and one of samples for its {x}.")
    *outer, count, frame_size = x.shape
    options = FlexOptions(node, "T", "frame_step")
    check_element_type(node, options, x)
    frame_step = options.integer("frame_step", 1, frame_size)
    output = node.output((*outer, count * frame_step), [x.dtype])
    rows, frames = setting("rows", math.prod(outer)), setting("frames", count)
    size, step = setting("size", frame_size), setting("step", frame_step)

    def add(a: Expr, b: Expr) -> Expr:
        return a + b if x.dtype is FLOAT32 else _saturated(a.to(INT32) + b.to(INT32))

    def body(b: Builder, output: Pointer, history: Pointer, input: Pointer) -> None:
        with b.loop("row", rows) as row, b.loop("frame", frames) as frame:
            sums, index = b.point("sums", history + row * size), b.let("index", row * frames + frame)
            with b.loop("i", step) as i:
                b.store(output + index * step + i, add(sums[i], input[index * size + i]))
            with b.loop("i", size, step) as i:  # the last `step` sums stay zero
                b.store(sums + (i - step), add(sums[i], input[index * size + i]))

    state = {"history": _history(node, x.dtype, math.prod(outer), frame_size)}
    return [Routine("overlap_add", body, {"input": x.view}, {"output": output.view}, state)]


def _rows(x: Value) -> int:
    return math.prod(x.shape[:-1])


def _history(node: Node, dtype: DType, rows: int, length: int) -> View:
    size = rows * length * dtype.size
    limits.TENSOR_BYTES.check(size, f"needs {size:,} bytes of state")
    return node.state("history", dtype, (rows, length))


def _frames_and_flag(node: Node, shape: Shape) -> dict[str, View]:
    return {
        "output": node.output(shape, [INT16], index=0).view,
        "valid": node.output((), [BOOL], index=1).view,
    }


def _push(b: Builder, history: Pointer, held: Expr, new: Pointer, count: Expr) -> None:
    _copy(b, history, history + count, held - count)
    _copy(b, history + (held - count), new, count)


def _copy(b: Builder, target: Pointer, source: Pointer, count: Expr) -> None:
    with b.loop("i", count) as i:
        b.store(target + i, source[i])


def _copy_if(b: Builder, ready: Expr, target: Pointer, source: Pointer, count: Expr) -> None:
    with b.loop("i", count) as i:
        b.store(target + i, select(ready, source[i], 0))


def _saturated(value: Expr) -> Expr:
    return clamp(value, INT16.min, INT16.max).to(INT16)


def _tflm_rings(option: str, op: Op) -> int:
    x = op.input(0)
    return 64 + x.size // max(x.extent(-1), 1) * (96 + 4 * (x.extent(-1) + stored_count(op, option)))


OPS = {
    "CUSTOM:SignalWindow": signal_op(window, max_inputs=2),
    "CUSTOM:SignalDelay": OpDef(delay, max_inputs=1, persistent=partial(_tflm_rings, "delay_length")),
    "CUSTOM:SignalFramer": OpDef(framer, max_inputs=1, persistent=partial(_tflm_rings, "frame_size")),
    "CUSTOM:SignalStacker": signal_op(stacker, max_inputs=1),
    "CUSTOM:SignalOverlapAdd": signal_op(overlap_add, max_inputs=1),
}
