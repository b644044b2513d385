"""Lets native code call Python: for a custom op, and now and then to see Ctrl-C, a timeout or a stop."""

import ctypes
import threading
import time
from collections.abc import Iterator

import numpy as np

from midge.dtypes import Array
from midge.emit.llvm_driver import Frame
from midge.engines.engine import Watch
from midge.errors import RunError, StoppedError
from midge.steps import View
from midge.steps.foreign import Host

_raised = threading.local()
_POLL = ctypes.CFUNCTYPE(None)


class Callback:
    """A C function that takes a pointer to each input and output, and returns 0 unless Python raised."""

    def __init__(self, step: Host) -> None:
        views, count = [*step.inputs, *step.outputs], len(step.inputs)

        def call(*addresses: int) -> int:
            try:
                arrays = list(map(_array_at, addresses, views))
                step.function(arrays[:count], arrays[count:])
            except BaseException as error:  # nothing may unwind through the native frames
                _raised.error = error
                return 1
            return 0

        self._function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * len(views))(call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0


def failure(message: str) -> BaseException:
    """The error for a status, with what a callback raised in this thread as its cause."""
    cause: BaseException | None = vars(_raised).pop("error", None)
    if cause is not None and not isinstance(cause, Exception):  # such as Ctrl-C
        return cause
    error = RunError(message if cause is None else f"{message}: {cause!r}")
    error.__cause__ = cause
    return error


def _array_at(address: int, view: View) -> Array:
    memory = (ctypes.c_char * (view.size * view.dtype.size)).from_address(address)
    return np.frombuffer(memoryview(memory), view.dtype.numpy).reshape(view.shape)


class Poller:
    """Installs itself in the frame, and must live as long as that is in use."""

    def __init__(self, frame: Frame, watch: Watch) -> None:
        self._raised: list[BaseException] = []
        polls = _polls(frame, watch, self._raised)
        next(polls)
        self._function = _POLL(polls.__next__)
        frame.poll = ctypes.cast(self._function, ctypes.c_void_p).value

    def reason(self) -> BaseException:
        """Why the last poll did not say to go on."""
        return self._raised.pop() if self._raised else StoppedError("the run was interrupted.")


def _polls(frame: Frame, watch: Watch, raised: list[BaseException]) -> Iterator[None]:
    """A generator, as it resumes inside its `try`. A function would meet a pending Ctrl-C before its own."""
    started = 0.0
    while True:
        try:
            while True:
                yield
                if frame.fresh:
                    frame.fresh, started = 0, time.monotonic()
                watch.check(started)
                frame.go_on = 1
        except GeneratorExit:
            return
        except BaseException as error:  # nothing may unwind through the native frames
            frame.go_on = 0
            raised.append(error)
