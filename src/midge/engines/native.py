"""Runs a program as machine code: one call an inference, with no allocation and without the GIL."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from midge.dtypes import Array
from midge.emit.llvm_driver import STOPPED, Frame
from midge.engines import jit
from midge.engines.batch import Batch, Failure, threads_worth_starting
from midge.engines.binary import Binary
from midge.engines.callbacks import Callback, Poller, failure
from midge.engines.engine import Watch, located
from midge.engines.forking import LOADING
from midge.engines.team import Team
from midge.errors import ModelError, RunError


class NativeCode:
    """Machine code and its constants. Neither changes, so any number of engines can share them."""

    def __init__(self, binary: Binary, compile_for: Callable[[int], Binary] | None = None) -> None:
        """`compile_for` gives the same model for a number of samples at once."""
        self.samples, self._joining, self._compile_for = binary.samples, binary.joining, compile_for
        self._joined: NativeCode | None = None
        self._samples_seen = 0
        self.places, self.failures, self.threads = binary.places, binary.failures, binary.threads
        self.library = jit.Library(binary.objects)
        self.constants = aligned_zeros(binary.constants.size, binary.places.alignment)
        self.constants[:] = binary.constants
        self._callbacks = {offset: Callback(step) for offset, step in binary.hosts.items()}
        for offset, callback in self._callbacks.items():
            self.constants[offset : offset + 8].view(np.uint64)[0] = callback.address

    def joined(self, count: int) -> NativeCode | None:
        """Code that takes several samples at once, if that suits a batch of this many."""
        if not ((joining := self._joining) and self._compile_for) or count < joining.samples:
            return None
        self._samples_seen += count
        if self._joined is None and self._samples_seen >= joining.after:
            try:
                with LOADING:
                    self._joined = self._joined or NativeCode(self._compile_for(joining.samples))
            except ModelError:  # the larger arena is past a limit
                self._joining = None
        return self._joined


class NativeEngine:
    def __init__(
        self, code: NativeCode, source: str, arena: Array | None = None, watch: Watch | None = None
    ) -> None:
        places = code.places
        self._code, self._source, self.watch = code, source, watch or Watch()
        self._arena = arena = aligned_zeros(places.arena_bytes, places.alignment) if arena is None else arena
        self.inputs = [place.within(arena) for place in places.inputs]
        self.outputs = [place.within(arena) for place in places.outputs]
        self._turn = places.turn.within(arena) if places.turn else None
        self._states: dict[int, dict[str, Array]] = {}  # for each turn of the rings
        start = arena.ctypes.data
        self._frame = Frame(start, start + places.scratch_bytes, code.constants.ctypes.data)
        self._poller = Poller(self._frame, self.watch)
        self._alone, self._reset = (
            partial(code.library.function(name), ctypes.byref(self._frame)) for name in ("invoke", "reset")
        )
        self._invoke = self._alone
        if code.threads > 1:
            self._invoke = partial(Team(self._frame, code.threads).run, self._alone)
        self._seconds_a_sample: float | None = None  # in the last batch
        self._joined: NativeEngine | None = None
        self.reset()

    @property
    def state(self) -> dict[str, Array]:
        turn = 0 if self._turn is None else int(self._turn)
        if turn not in self._states:
            places = self._code.places.state
            self._states[turn] = {name: place.within(self._arena, turn) for name, place in places.items()}
        return self._states[turn]

    def tensor(self, index: int) -> Array | None:
        place = self._code.places.tensors.get(index)
        return place.within(self._arena) if place else None

    def invoke(self) -> None:
        if status := self._invoke():
            raise self._error(status)

    def run_batch(self, inputs: Sequence[Array], outputs: Sequence[Array], count: int, threads: int) -> None:
        done = 0
        if self.watch.timeout is None and (code := self._code.joined(count)):  # a timeout is for each sample
            self._joined = self._joined or NativeEngine(code, self._source, watch=self.watch)
            done = count - count % code.samples
            grouped = [
                [x[:done].reshape(-1, code.samples, *x.shape[1:]) for x in each] for each in (inputs, outputs)
            ]
            self._joined._run_samples(grouped[0], grouped[1], range(done // code.samples), threads)
        self._run_samples(inputs, outputs, range(done, count), threads)

    def _run_samples(
        self, inputs: Sequence[Array], outputs: Sequence[Array], samples: range, threads: int
    ) -> None:
        threads = threads_worth_starting(threads, len(samples), self._seconds_a_sample)
        helpers = [NativeEngine(self._code, self._source, watch=self.watch) for _ in range(threads - 1)]
        batch = Batch(self._alone.func, self._code.places, inputs, outputs, samples, threads)
        batch.run([engine._work_on for engine in (self, *helpers)], self.watch)

    def reset(self) -> None:
        self._reset()

    def twin(self) -> Self:
        return type(self)(self._code, self._source)

    def _work_on(self, batch: Batch) -> Failure | None:
        frame, started = self._frame, time.perf_counter()
        frame.samples_done, frame.fresh = 0, 1
        if status := batch.take_samples(frame):
            return frame.sample, self._error(status, frame.sample * self._code.samples)
        seconds = time.perf_counter() - started
        self._seconds_a_sample = (
            seconds / frame.samples_done if frame.samples_done else self._seconds_a_sample
        )
        return None

    def _error(self, status: int, sample: int | None = None) -> RunError:
        error = self._poller.reason() if status == STOPPED else failure(self._code.failures[status])
        if not isinstance(error, RunError):  # from a signal's handler, as with Ctrl-C
            raise error
        return located(error, self._source, sample)


def aligned_zeros(size: int, alignment: int) -> Array:
    memory = np.zeros(size + alignment, np.uint8)
    start = -memory.ctypes.data % alignment
    return memory[start : start + size]
