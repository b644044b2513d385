"""What the rest of midge asks of an engine, and how a run is told to stop."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from midge.dtypes import Array
from midge.errors import RunError, StoppedError

SECONDS_BETWEEN_WAKINGS = 0.05  # a wait without end would miss a signal that another thread received


@dataclass(eq=False)
class Watch:
    """Engines ask it between ops, turns of a WHILE and samples. A batch's threads share one."""

    timeout: float | None = None  # seconds, for each inference
    stopped: bool = False

    def check(self, started: float) -> None:
        if self.stopped:
            raise StoppedError("the run was stopped.")
        if self.timeout is not None and time.monotonic() - started > self.timeout:
            raise StoppedError(
                f"the inference was still running after the timeout of {self.timeout:g} s. "
                "Allow more time, or check the inputs that a WHILE's condition depends on."
            )


class Engine(Protocol):
    """Runs a program, for one thread at a time. Its arrays are its own memory, not copies."""

    inputs: list[Array]
    outputs: list[Array]
    watch: Watch

    @property
    def state(self) -> dict[str, Array]:
        """Its arrays may lie elsewhere after an inference or a reset."""

    def tensor(self, index: int) -> Array | None:
        """A tensor of the main subgraph, if the engine keeps it."""

    def invoke(self) -> None: ...

    def run_batch(self, inputs: Sequence[Array], outputs: Sequence[Array], count: int, threads: int) -> None:
        """The arrays have a sample for each index of their first axis, and each sample is contiguous."""

    def reset(self) -> None: ...

    def twin(self) -> Self:
        """Another engine for the same code, as just reset."""


def located(error: RunError, source: str, sample: int | None = None) -> RunError:
    """The error, now saying where it happened."""
    error.args = (f"{source}: {error}" if sample is None else f"{source}: sample {sample}: {error}",)
    return error
