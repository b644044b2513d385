"""Spreads the samples of a batch over threads, each of which stays in native code until none are left."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from midge.dtypes import Array
from midge.emit.llvm_driver import BATCH, Frame, Job, Transfer
from midge.engines import jit
from midge.engines.binary import Place, Places
from midge.engines.engine import SECONDS_BETWEEN_WAKINGS, Watch

_SECONDS_WORTH_A_THREAD = 250e-6  # a few times what it takes to start one
_CHUNKS_A_THREAD, _LARGEST_CHUNK = 64, 32  # so that threads end together, and seldom meet at the counter

Failure = tuple[int, BaseException]  # with its sample


def threads_worth_starting(most: int, count: int, seconds_a_sample: float | None) -> int:
    worth = count if seconds_a_sample is None else int(count * seconds_a_sample / _SECONDS_WORTH_A_THREAD)
    return max(1, min(most, count, worth))


class Batch:
    def __init__(
        self,
        invoke: Callable[..., int],
        places: Places,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        samples: range,
        threads: int,
    ) -> None:
        self._inputs, self._outputs = _transfers(inputs, places.inputs), _transfers(outputs, places.outputs)
        self._job = Job(
            next=samples.start,
            count=samples.stop,
            chunk=max(1, min(len(samples) // (threads * _CHUNKS_A_THREAD), _LARGEST_CHUNK)),
            invoke=_address(invoke),
            memmove=_address(ctypes.memmove),
            inputs=ctypes.addressof(self._inputs),
            input_count=len(self._inputs),
            outputs=ctypes.addressof(self._outputs),
            output_count=len(self._outputs),
        )
        # A thread that outlives an interrupted call still has its arrays, through this object.
        self._arrays = (*inputs, *outputs)
        self._driver = _driver()

    def take_samples(self, frame: Frame) -> int:
        """Runs samples until none are left or one fails, and returns the status."""
        _, loop = self._driver
        return loop(ctypes.byref(frame), ctypes.byref(self._job))

    def run(self, workers: Sequence[Callable[["Batch"], Failure | None]], watch: Watch) -> None:
        """The first worker runs in this thread. Of several failures, the earliest sample's is raised."""
        own, *others = workers
        if not others:
            results = [own(self)]
        else:
            with ThreadPoolExecutor(len(others), "midge") as pool:
                try:
                    futures = [pool.submit(worker, self) for worker in others]
                    results = [own(self)]
                    while wait(futures, SECONDS_BETWEEN_WAKINGS).not_done:
                        pass
                    results += [future.result() for future in futures]
                except BaseException:  # such as Ctrl-C, which only this thread sees
                    watch.stopped = True
                    raise
        if failures := [result for result in results if result]:
            raise min(failures, key=lambda failure: failure[0])[1]


@cache
def _driver() -> tuple[jit.Library, Callable[..., int]]:
    """Compiled once for all models, when the first batch needs it. The function needs its library alive."""
    library = jit.Library(jit.compile_objects([BATCH], ()))
    return library, library.function("batch")


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _transfers(batches: Sequence[Array], places: Sequence[Place]) -> ctypes.Array[Transfer]:
    transfers = []
    for batch, place in zip(batches, places, strict=True):
        # Samples that are taken together need not be adjacent, as in a sliding window.
        for index, part in enumerate([batch] if batch[:1].flags.c_contiguous else batch.swapaxes(0, 1)):
            size = part[:1].nbytes
            transfers.append(Transfer(part.ctypes.data, part.strides[0], place.offset + index * size, size))
    return (Transfer * len(transfers))(*transfers)
