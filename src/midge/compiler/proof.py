"""Proves that a layout never overwrites bytes that are still needed, knowing nothing of how it was made.

The program is run with no arithmetic. Each byte that a step writes gets a new stamp, both in the arena
and in a private copy of its buffer. Each byte that a step reads must bear the same stamp in both.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from midge.compiler.layout import Layout
from midge.compiler.options import Keep
from midge.dtypes import Array
from midge.kernels import Choice
from midge.steps import Block, Buffer, Conv, Map, Pool, Step, Storage, Switch, View, While, walk

_UNWRITTEN = 0


class UnsoundLayout(AssertionError):
    """A fault in midge, not in the model."""


def prove(layout: Layout, choices: Mapping[Step, Choice], keep: Keep) -> None:
    """Loops are taken twice and not at all, and each branch in turn, over inferences that share state."""
    program, simulation = layout.program, _Simulation(layout, choices)
    simulation.run(program.reset, 0)
    branches = [len(step.blocks) for step in walk(program.body)]
    for path in range(2 * max(branches, default=0) or 1 + bool(layout.state_bytes)):
        simulation.forget_scratch()
        simulation.write(dict.fromkeys(program.inputs))
        simulation.run(program.body, path)
        simulation.read(keep.views(program), "the end of the inference")


class _Simulation:
    def __init__(self, layout: Layout, choices: Mapping[Step, Choice]) -> None:
        self._layout, self._choices = layout, choices
        self._arena = np.zeros(layout.arena_bytes, np.uint32)
        self._private: dict[Buffer, Array] = {}
        self._stamps = self._turn = 0

    def forget_scratch(self) -> None:
        self._private = {
            buffer: stamps for buffer, stamps in self._private.items() if buffer.storage is Storage.STATE
        }

    def run(self, block: Block, path: int) -> None:
        for step in block:
            where = str(step.origin)
            if isinstance(step, While):
                for turn in [step.body, step.body, []] if path % 2 == 0 else [[]]:
                    self.run(step.test, path)
                    self.read([step.condition], where)
                    self.run(turn, path)
            elif isinstance(step, Switch):
                self.read([step.selector], where)
                self.run(step.blocks[path // 2 % len(step.blocks)], path)
            elif step in self._layout.saved_copies:
                self._own(step.writes[0])[...] = self._own(step.reads[0])
            else:
                self._compute(step, where, path)
                if (rings := self._layout.program.rings) and rings.turn in step.writes:
                    self._turn = self._turn + 1 if rings.turn in step.reads else 0

    def _compute(self, step: Step, where: str, path: int) -> None:
        views = self._choices[step].kernel.views.values() if step in self._choices else ()
        scratch = [v for v in views if v.buffer.data is None and v not in (*step.reads, *step.writes)]
        # A kernel may use its scratch before it has read anything, and after it has written everything.
        self.write(scratch)
        self.read(step.reads, where)
        for source in step.reads:
            for output in step.writes:
                self._check_overlap(step, source, output, where)
        if step.blocks and path % 2:  # a vendor's kernel may give way to its fallback
            self.run(step.blocks[0], path)
        else:
            self.write(step.writes)
        self.write(scratch)
        self.read(step.writes, where)

    def read(self, views: Iterable[View], where: str) -> None:
        for view in views:
            if view.buffer.storage is not Storage.CONSTANT and view.size:
                expected = self._own(view)
                if ((self._shared(view) != expected) & (expected != _UNWRITTEN)).any():
                    raise UnsoundLayout(f"{view.buffer.name!r} has been overwritten by {where}")

    def write(self, views: Iterable[View]) -> None:
        for view in views:
            own = self._own(view)
            own[...] = np.arange(1, own.size + 1, dtype=np.uint32).reshape(own.shape) + np.uint32(
                self._stamps
            )
            self._shared(view)[...] = own
            self._stamps = (self._stamps + own.size) % 2**32

    def _check_overlap(self, step: Step, source: View, output: View, where: str) -> None:
        """Within a step, a byte may be overwritten by the output that reads it last, or by a later one."""
        if source.buffer.storage is Storage.CONSTANT or source.buffer is output.buffer or not source.size:
            return
        if not np.may_share_memory(self._shared(source), self._shared(output)):
            return
        never = output.size
        overwritten_by = np.full(self._arena.size, never, np.int32)
        self._in(overwritten_by, output)[...] = np.arange(never).reshape(*output.shape, 1)
        last_readers = np.array(never)
        if (choice := self._choices.get(step)) and source in choice.safe_offsets:
            last_readers = _last_readers(step, source, choice.kernel.reads_ahead)
        if (self._in(overwritten_by, source) < last_readers[..., None]).any():
            raise UnsoundLayout(f"{where} overwrites {source.buffer.name!r} while it still reads it")

    def _own(self, view: View) -> Array:
        if view.buffer not in self._private:
            self._private[view.buffer] = np.full(view.buffer.nbytes, _UNWRITTEN, np.uint32)
        return _bytes_of(view, self._private[view.buffer])

    def _shared(self, view: View) -> Array:
        return self._in(self._arena, view)

    def _in(self, arena: Array, view: View) -> Array:
        start, size = self._layout.offsets[view.buffer], view.buffer.nbytes
        start += self._turn * self._layout.stride_of(view)
        low, high = (0, self._layout.scratch_bytes)
        if view.buffer.storage is Storage.STATE or self._layout.stride_of(view):
            low, high = high, self._layout.arena_bytes
        if not low <= start <= high - size or start % view.dtype.size:
            raise UnsoundLayout(f"{view.buffer.name!r} is out of bounds or out of line at {start}")
        return _bytes_of(view, arena[start : start + size])


def _bytes_of(view: View, buffer: Array) -> Array:
    """The view of an array with one item for each byte of its buffer, with the bytes as a last axis."""
    size = view.dtype.size
    strides = (*(stride * size for stride in view.strides), 1)
    return View(view.buffer, (*view.shape, size), strides, view.offset * size).within(buffer)


def _last_readers(step: Step, source: View, reads_ahead: bool) -> Array:
    """For each element of the source, the index of the last output that waits for it to be read, or -1."""
    outputs = np.arange(step.writes[0].size).reshape(step.writes[0].shape)
    if isinstance(step, Map):
        return outputs
    assert isinstance(step, Conv | Pool)
    if not reads_ahead:
        outputs = outputs[..., -1:]
    elif not (isinstance(step, Conv) and step.is_depthwise):
        outputs = outputs[..., :1]
    last = np.full((*source.shape[:3], outputs.shape[3]), -1)
    for _, _, readers, cells in step.window.taps():
        last[cells] = np.maximum(last[cells], outputs[readers])
    return last
