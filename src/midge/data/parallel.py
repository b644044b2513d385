"""Spreads work on samples over threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from midge.api import Model
from midge.engines.engine import SECONDS_BETWEEN_WAKINGS
from midge.engines.jit import core_count
from midge.errors import InputError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 1024
_WAITING = 2  # items, so that a thread need not wait for the reader to wake


def thread_count(threads: int | None, model: Model | None = None) -> int:
    if threads is None:
        return 1 if model and model._description.calls_python else core_count()
    if not isinstance(threads, int) or not 1 <= threads <= _MOST_THREADS:
        raise InputError(f"threads must be from 1 to {_MOST_THREADS:,}, not {threads!r}.")
    return threads


def in_order(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    stop: Callable[[], None] = lambda: None,
) -> Iterator[_Result]:
    """`map`, with the threads working only a little ahead of the reader.

    If the reader gives up, as at Ctrl-C, `stop` is called until they have ended.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads + _WAITING:
                    yield _first_result(pending)
            while pending:
                yield _first_result(pending)
        finally:
            begun = [future for future in pending if not future.cancel()]
            while wait(begun, SECONDS_BETWEEN_WAKINGS).not_done:
                stop()


def _first_result(pending: deque[Future[_Result]]) -> _Result:
    while wait([pending[0]], SECONDS_BETWEEN_WAKINGS).not_done:
        pass
    return pending.popleft().result()


def read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Another thread makes the next item while the caller works on this one. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, items, None)
            yield item


class Copies:
    """Lends out copies of a model, so that each sample in progress has a state of its own."""

    def __init__(self, model: Model) -> None:
        self._model, self._made, self._spare = model, list[Model](), list[Model]()

    def stop(self) -> None:
        for model in self._made:
            model.stop()

    @contextmanager
    def fresh(self) -> Iterator[Model]:
        try:
            model = self._spare.pop()
        except IndexError:
            self._made.append(model := self._model.copy())
        model.reset()
        try:
            yield model
        finally:
            self._spare.append(model)
