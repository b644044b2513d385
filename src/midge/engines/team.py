"""The threads that help with the large layers of one inference."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from midge.emit.llvm_driver import TEAM, Frame
from midge.engines import jit


class Team:
    """Helpers wait in native code, at full load, while an inference runs. Between inferences they sleep."""

    def __init__(self, frame: Frame, threads: int) -> None:
        self._frame, self._helpers = frame, min(threads, jit.core_count()) - 1
        self._help = _driver().function("help")
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork leaves the threads behind
        frame.spread = _driver().address("spread")

    def run(self, invoke: Callable[[], int]) -> int:
        if (process := os.getpid()) not in self._pools:
            self._pools = {process: ThreadPoolExecutor(max(self._helpers, 1), "midge")}
            self._frame.unclaimed = 0  # the fork may have come in the middle of a layer
        helping = []
        try:
            self._frame.is_open = 1
            for _ in range(self._helpers):
                helping.append(self._pools[process].submit(self._help, ctypes.byref(self._frame)))
            return invoke()
        finally:
            self._frame.is_open = 0
            for future in helping:
                future.cancel()  # one that has not turned up yet


@cache
def _driver() -> jit.Library:
    return jit.Library(jit.compile_objects([TEAM], ()))
