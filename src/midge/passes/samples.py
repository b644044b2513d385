"""Takes several samples through each step at once, so that a dense layer reads its weights once for all.

Each buffer then holds the samples one after another.
"""

from dataclasses import replace
from functools import cache

from midge.steps import Buffer, Conv, Map, Pad, Pool, Program, Reduce, Step, Storage, View

_COUNTS = (24, 12, 6)  # which fill the tiles of every instruction set
_MOST_THIN_PIXELS = 4
_LEAST_THIN_SHARE = 0.1  # of the work. Each of those multiplies waits for its weight
_CACHED_BYTES = 256 << 10


def samples_worth_joining(program: Program, arena_bytes: int) -> int:
    """1 if the program cannot take more at once, or would gain little."""
    has_whole_ports = all(view.is_whole_tensor for view in (*program.inputs, *program.outputs))
    steps = [part for step in program.body for part in step.parts]
    if program.state or not has_whole_ports or not all(map(_can_join, steps)):
        return 1
    thin = [step for step in steps if isinstance(step, Conv) and _is_thin(step)]
    if sum(step.work for step in thin) <= _LEAST_THIN_SHARE * sum(step.work for step in steps):
        return 1
    room = max(_CACHED_BYTES, sum(step.weights.size for step in thin))
    return next((count for count in _COUNTS if count * arena_bytes <= room), 1)


def join_samples(program: Program, count: int) -> Program:
    """The model's inputs and outputs gain a first axis."""

    @cache
    def grown(buffer: Buffer) -> Buffer:
        return replace(buffer, size=count * buffer.size)

    def stacked(view: View) -> View:
        if view.buffer.storage is Storage.CONSTANT:
            return view.expanded(0, count)
        return View(grown(view.buffer), (count, *view.shape), (view.buffer.size, *view.strides), view.offset)

    def images(view: View) -> View:
        return stacked(view).reshape(count * view.shape[0], *view.shape[1:])

    def joined(step: Step) -> Step:
        if isinstance(step, Conv | Pool):
            return replace(step, output=images(step.output), input=images(step.input))
        if isinstance(step, Pad):
            return replace(
                step, output=stacked(step.output), input=stacked(step.input), before=(0, *step.before)
            )
        assert isinstance(step, Map | Reduce)
        output, inputs = stacked(step.output), list(map(stacked, step.inputs))
        if isinstance(step, Map):
            return replace(step, output=output, inputs=inputs)
        return replace(step, output=output, inputs=inputs, axes=tuple(axis + 1 for axis in step.axes))

    tensors = {tensor: stacked(view) for tensor, view in program.tensors.items()}
    return replace(program, body=list(map(joined, program.body)), tensors=tensors, layers={})


def _can_join(step: Step) -> bool:
    """Floats are summed in an order that suits their shape, so a sample's sums would change."""
    if isinstance(step, Conv | Pool | Reduce) and step.accumulator.is_float:
        return False
    if isinstance(step, Conv | Pool):
        has_constants = all(view.constant is not None for view in step.reads[1:])
        return has_constants and step.input.is_whole_tensor and step.output.is_whole_tensor
    return isinstance(step, Map) or (isinstance(step, Pad | Reduce) and step.output.is_whole_tensor)


def _is_thin(step: Conv) -> bool:
    pixels = step.output.size // max(step.output.shape[3], 1)
    return step.window.is_pointwise and step.groups == 1 and pixels <= _MOST_THIN_PIXELS
