"""Runs a model over batches, and gathers each sample's runs."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from midge.api import Model
from midge.data import Batch, Dataset
from midge.data.parallel import Copies, in_order, read_ahead
from midge.dtypes import Array
from midge.errors import InputError, RunError, StoppedError

_PIECES_A_THREAD = 16  # of all the data, so that threads end together


class Ran(NamedTuple):
    batch: Batch
    output: Array  # real values, a row for each run


class Runner:
    """A model with state is reset before each sample, in copies, so that the caller's is left alone."""

    def __init__(self, model: Model, output: int, data: Dataset, threads: int) -> None:
        self._model, self._output, self._data, self._threads = model, output, data, threads
        self._lanes = [model.copy() for _ in range(threads)] if model.state else []
        self._copies = Copies(model)
        self._last_sample = -1  # whose state the first lane holds

    def runs(self, batches: Iterator[Batch]) -> Iterator[Ran]:
        if self._lanes:
            batches = read_ahead(batches) if self._threads > 1 else batches
            return (self._ran(batch, self._with_state(batch)) for batch in batches)
        # Each thread takes whole pieces, so that none waits for the others at the end of a batch.
        pieces = (piece for batch in batches for piece in self._pieces(batch))
        return in_order(self._without_state, pieces, self._threads, self._copies.stop)

    def _pieces(self, batch: Batch) -> Iterator[Batch]:
        runs = len(batch.samples)
        size = max(-(-runs // self._threads), self._data.count // (self._threads * _PIECES_A_THREAD))
        for span in (slice(start, start + size) for start in range(0, runs, size)):
            yield Batch(tuple(values[span] for values in batch.inputs), batch.samples[span], batch.ends[span])

    def _without_state(self, batch: Batch) -> Ran:
        with self._copies.fresh() as model:
            return self._ran(batch, self._part(model, batch, slice(None)))

    def _ran(self, batch: Batch, raw: Array) -> Ran:
        info = self._model.outputs[self._output]
        reals = info.dequantize(raw.reshape(len(raw), *info.shape)).reshape(len(raw), -1)
        if raw.dtype.kind == "f" and not (finite := np.isfinite(reals).all(axis=1)).all():
            name = self._data.name(int(batch.samples[finite.argmin()]))
            raise InputError(
                f"{self._data.source}: the model gives NaN or infinity for sample {name}. Check its values."
            )
        return Ran(batch, reals)

    def _with_state(self, batch: Batch) -> Array:
        spans = sample_spans(batch.samples)
        share = -(-len(spans) // len(self._lanes))
        shares = [spans[start : start + share] for start in range(0, len(spans), share)]

        def work(lane: int) -> list[Array]:
            model, parts = self._lanes[lane], []
            for span in shares[lane]:
                if batch.samples[span.start] != self._last_sample:
                    model.reset()
                parts.append(self._part(model, batch, span))
            return parts

        def stop() -> None:
            for model in self._lanes:
                model.stop()

        results = [part for parts in in_order(work, range(len(shares)), len(shares), stop) for part in parts]
        self._lanes.insert(0, self._lanes.pop(len(shares) - 1))
        self._last_sample = batch.samples[-1]
        return np.concatenate(results)

    def _part(self, model: Model, batch: Batch, span: slice) -> Array:
        inputs, samples = [values[span] for values in batch.inputs], batch.samples[span]
        try:
            results = model.run_batch(*inputs, threads=1, stream=True)
        except StoppedError:
            raise
        except RunError as error:
            raise self._naming_the_sample(error, model, inputs, samples) from None
        return np.asarray(results[self._output] if isinstance(results, tuple) else results)

    def _naming_the_sample(
        self, error: RunError, model: Model, inputs: list[Array], samples: Array
    ) -> RunError:
        at = 0
        if not self._lanes:
            try:
                for at in range(len(samples)):
                    model.run(*(values[at] for values in inputs))
            except RunError as alone:
                error = alone
        return RunError(f"{self._data.source}, sample {self._data.name(int(samples[at]))}: {error}")


def sample_spans(samples: Array) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*_starts(samples).tolist(), len(samples)])]


def sample_means(parts: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """From each run's sample and row of values, each sample once with the mean of its rows."""
    held: tuple[Array, Array, Array] | None = None  # the last sample so far, which may go on
    for samples, rows in parts:
        columns = (samples, rows.astype(np.float64), np.ones(len(samples)))
        samples, sums, counts = map(np.concatenate, zip(held, columns, strict=True)) if held else columns
        if len(starts := _starts(samples)) < len(samples):
            samples, sums, counts = (
                samples[starts],
                np.add.reduceat(sums, starts),
                np.add.reduceat(counts, starts),
            )
        held = samples[-1:], sums[-1:], counts[-1:]
        if len(samples) > 1:
            yield samples[:-1], sums[:-1] / counts[:-1, None]
    if held:
        yield held[0], held[1] / held[2]


def _starts(samples: Array) -> Array:
    return np.flatnonzero(np.diff(samples, prepend=-1))
