"""Inputs of a model, kept in a temporary file so that they can be gone through many times."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from midge.dtypes import Array

Progress = Callable[[str, int, int], None]  # takes what is being done, the runs done, and the runs in all


class Run(NamedTuple):
    place: int  # in the file
    sample: int  # its number in the data
    is_first: bool  # the model's state is reset before it


@dataclass(frozen=True)
class Samples:
    """A run has a value for each input of the model, but for those that are fed back from its outputs."""

    file: IO[bytes]
    record: np.dtype[np.void]  # a field for each input
    runs: Sequence[Run]
    progress: Progress | None = None
    stage: str = ""

    def __len__(self) -> int:
        return len(self.runs)

    def __iter__(self) -> Iterator[tuple[Run, Sequence[Array]]]:
        for number, run in enumerate(self.runs):
            if self.progress:
                self.progress(self.stage, number, len(self))
            self.file.seek(run.place * self.record.itemsize)
            (stored,) = np.frombuffer(self.file.read(self.record.itemsize), self.record)
            yield run, list(stored)

    def during(self, stage: str) -> Samples:
        return replace(self, stage=stage)

    def first(self, count: int) -> Samples:
        return replace(self, runs=self.runs[:count])
