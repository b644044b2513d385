"""Reads data once into `Samples`, and holds some back from the search."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from itertools import groupby
from typing import IO

import numpy as np

from midge.api import TensorInfo
from midge.data import Dataset
from midge.errors import InputError
from midge.quantizer.samples import Progress, Run, Samples

MIN_RUNS = 20  # that differ
MAX_SAMPLES = 1000  # that are kept. More would add time, and no accuracy
MAX_RUNS = 10_000
_HELD_OUT = 1 / 5
_LEAST_SAMPLES = 10  # for whole samples to be held out. With fewer, the end of the data is


def spool(
    data: Dataset,
    inputs: Sequence[TensorInfo],
    file: IO[bytes],
    *,
    is_stream: bool,
    seed: int,
    skip_unreadable: bool = False,
    progress: Progress | None = None,
) -> tuple[Samples, Samples]:
    """The samples for the search, and those held out. With `is_stream`, state runs on between them."""
    random = np.random.default_rng(seed)
    record = np.dtype([(f"input{at}", info.dtype, info.shape) for at, info in enumerate(inputs)])
    wanted = range(MAX_RUNS) if is_stream else set(random.permutation(data.count)[:MAX_SAMPLES].tolist())
    share = MAX_RUNS // (1 if is_stream else min(data.count, MAX_SAMPLES))  # of the runs, for each sample
    runs, digests, last, length = list[Run](), set[bytes](), None, 0
    for batch in data.batches(skip_unreadable=skip_unreadable):
        for at, sample in enumerate(batch.samples.tolist()):
            length, last = length + 1 if sample == last or is_stream else 1, sample
            if sample in wanted and length <= share:
                values = [each[at] for each in batch.inputs]
                _require_finite(data, sample, values)
                file.write(stored := np.array(tuple(values), record).tobytes())
                digests.add(hashlib.sha256(stored).digest())
                runs.append(Run(len(runs), sample, length == 1))
        if progress:
            progress("Reading samples", int(batch.samples[-1]) + 1, data.count)
    if len(digests) < MIN_RUNS:
        count = f"{len(runs):,} inputs" + f", of which only {len(digests):,} differ" * (
            len(digests) < len(runs)
        )
        raise InputError(
            f"{data.source}: it gives {count}. Quantizing takes at least {MIN_RUNS} that differ, and is "
            "best with a few hundred that vary as the device's will."
        )
    searched, held_out = _split(runs, random)
    return Samples(file, record, searched, progress), Samples(file, record, held_out, progress)


def _require_finite(data: Dataset, sample: int, values: Sequence[np.ndarray]) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise InputError(
            f"{data.source}: sample {data.name(sample)} holds NaN or infinity, which no integer stands for. "
            "Remove it, or fill in its values."
        )


def _split(runs: list[Run], random: np.random.Generator) -> tuple[list[Run], list[Run]]:
    """Each part is shuffled, so that its first few runs are a fair sample of it."""
    starts = np.cumsum([run.is_first for run in runs]).tolist()
    episodes = [
        [run for _, run in each] for _, each in groupby(zip(starts, runs, strict=True), lambda x: x[0])
    ]
    if len(episodes) < _LEAST_SAMPLES:
        cut = len(runs) - math.ceil(len(runs) * _HELD_OUT)
        return runs[:cut], [runs[cut]._replace(is_first=True), *runs[cut + 1 :]]
    order, count = random.permutation(len(episodes)), math.ceil(len(episodes) * _HELD_OUT)
    return [run for at in order[count:] for run in episodes[at]], [
        run for at in order[:count] for run in episodes[at]
    ]
