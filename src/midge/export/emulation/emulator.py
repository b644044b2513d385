"""Runs an export inside the harness, and reads what the harness reports."""

from __future__ import annotations

import io
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from midge.compiler.layer_runs import layer_runs
from midge.dtypes import Array
from midge.errors import InputError, RunError
from midge.export.context import Context
from midge.export.emulation.boards import BOARDS
from midge.export.emulation.builds import RELEASE_BUILD, Build, Extras
from midge.export.emulation.cycles import TIMED_CORE
from midge.export.emulation.cycles.block_log import jumps_of_visits
from midge.export.emulation.cycles.cortex_m4 import timed_cycles
from midge.export.emulation.cycles.flash import misses_of_visits
from midge.export.emulation.cycles.llvm_mca import modelled_cycles
from midge.export.emulation.toolchain import HARNESS, Sizes, Toolchain, require_tools, tools_of
from midge.export.generate import Export
from midge.export.rendering import render

Runs: TypeAlias = Sequence[Sequence[Array]]  # the inputs of each invoke
_Report: TypeAlias = Mapping[str, list[str]]

_TIMEOUT = 300.0  # seconds
_LONGEST_TIMEOUT = 86_400

# At this shift every board's clock ticks more than twice an instruction, so counts are exact.
_FINE_SHIFT = 8
_CLOCK_PERIOD = 2**32
CALIBRATION_TURNS = 2_000_000  # of two instructions each

_FAULTS = {
    "before_arena": "wrote before the start of its arena",
    "after_arena": "wrote past the end of its arena",
    "between_parts": "wrote outside one of the parts of its memory",
    "changed_input": "changed an input that it was to keep",
    "stack_overflow": "overflowed the stack",
}


class DeviceFault(RunError):
    """The firmware crashed, hung or wrote where it must not."""


@dataclass(frozen=True)
class Outcome:
    outputs: list[list[Array]]  # of each invoke
    stack_bytes: int | None  # the deepest of any call; None when run natively
    self_test_failure: str | None  # the first layer that differs
    slice_instructions: int | None = None  # of the longest; None without slices, or when run natively


class Emulator:
    """Each method starts the firmware afresh. A model's state lasts through the runs of one call."""

    def __init__(self, export: Export, folder: Path, extras: Extras, timeout: float, build: Build) -> None:
        self.export, self._folder, self._extras, self._timeout = export, folder, extras, timeout
        self._main = export.compiled.program.main
        self._target = export.compiled.target.name
        self._toolchain = Toolchain(BOARDS[self._target], folder, extras, build)
        self.is_native = BOARDS[self._target].machine is None
        self._times_slices = bool(export.compiled.options.slice_cost) and not self.is_native
        self.has_self_test = f"{export.name}_self_test(void *" in export.files[f"{export.name}.h"]
        (folder / "export").mkdir()
        for name, text in export.files.items():
            (folder / "export" / name).write_text(text, "utf-8")

    @classmethod
    @contextmanager
    def of(
        cls,
        export: Export,
        extras: Extras | None = None,
        timeout: float | None = None,
        builds_only: bool = False,
        build: Build = RELEASE_BUILD,
    ) -> Iterator[Self]:
        """An emulator in a temporary folder. With `builds_only`, QEMU need not be installed."""
        if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
            raise InputError(
                f"the timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout}."
            )
        if not builds_only:
            board = BOARDS[export.compiled.target.name]
            require_tools(tool for tool in tools_of(board) if not (build.compiler and tool is board.compiler))
        with tempfile.TemporaryDirectory(prefix="midge-") as folder:
            yield cls(export, Path(folder), extras or Extras(), timeout or _TIMEOUT, build)

    def run(self, runs: Runs) -> Outcome:
        """Raises RunError for a status other than 0, and DeviceFault for worse."""
        self._build("plain", len(runs))
        report = self._start(runs, _FINE_SHIFT if self._times_slices else None)
        stream = io.BytesIO((self._folder / "outputs.bin").read_bytes())
        outputs = [
            [np.frombuffer(stream.read(t.nbytes), t.dtype.numpy).reshape(t.shape) for t in self._main.outputs]
            for _ in runs
        ]
        stack_bytes = max(_numbers(report, "stack"), default=None)
        longest = next(
            (round(ticks / _ticks_an_instruction(report)) for ticks in _numbers(report, "slice")), None
        )
        return Outcome(outputs, stack_bytes, next(iter(report["self_test"]), None), longest)

    def sizes(self) -> Sizes:
        """The model's sizes as firmware links it: with the compiler's routines, without the self-test."""
        functions = ["invoke", "init", "input", "output"]
        if self.export.compiled.options.has_context:
            functions = [f"context_{each}" for each in (*functions, "invoke_slice")] + [
                f"{self.export.identity}_blob"
            ]
        roots = [f"{self.export.name}_{function}" for function in functions]
        return self._toolchain.sizes(self._objects(hooked=False), roots)

    def count_instructions(self, inputs: Sequence[Array]) -> list[int]:
        """The instructions that each op of the main subgraph takes, in the first invoke."""
        self._build("count", 1)
        fine = self._start([inputs], _FINE_SHIFT)
        # The clock has 32 bits. A second run, with a slower clock, tells how often it wrapped.
        coarse = self._start([inputs], 0)
        rate = _ticks_an_instruction(fine)
        (overhead,) = _numbers(fine, "overhead")
        counts = []
        for ticks, rough, turns in zip(
            _numbers(fine, "ticks"), _numbers(coarse, "ticks"), _numbers(fine, "visits"), strict=True
        ):
            wraps = round(((rough << _FINE_SHIFT) - ticks) / _CLOCK_PERIOD)
            counts.append(round((ticks + wraps * _CLOCK_PERIOD) / rate) - turns * round(overhead / rate))
        return counts

    def estimate_cycles(self, inputs: Sequence[Array]) -> list[int]:
        """The cycles of each op in the first invoke, for a target that has a `cycle_model`."""
        self._prepare_for_a_model(inputs)
        with self._toolchain.logged() as log:
            visits = jumps_of_visits(log)
        if self._target == TIMED_CORE:
            return self._by_op(list(map(timed_cycles, visits)))
        return self._by_op(modelled_cycles(visits, self._folder / "firmware.elf", self._target))

    def count_flash_misses(self, inputs: Sequence[Array]) -> list[int]:
        """The reads of each op in the first invoke that wait for the flash."""
        machine = BOARDS[self._target].machine
        assert machine is not None
        self._prepare_for_a_model(inputs)
        return self._by_op(misses_of_visits(self._toolchain, machine, self._folder, self._timeout))

    def _prepare_for_a_model(self, inputs: Sequence[Array]) -> None:
        self._build("trace", 1, [range(0)] * len(layer_runs(self.export.compiled)))
        self._prepare([inputs])

    def _by_op(self, counts_of_visits: Sequence[int]) -> list[int]:
        totals = [0] * len(self._main.ops)
        for run, count in zip(layer_runs(self.export.compiled), counts_of_visits, strict=True):
            totals[run.origin.index] += count
        return totals

    def trace(self, runs: Runs, spans: Sequence[range]) -> list[bytes]:
        """In the last run, as each run of a layer ends: the bytes of the arena in its span."""
        self._build("trace", len(runs), spans)
        self._start(runs)
        with (self._folder / "outputs.bin").open("rb") as stream:
            return [stream.read(len(span)) for span in spans]

    def _objects(self, hooked: bool) -> list[Path]:
        name, compile = self.export.name, self._toolchain.compile
        folder = self._folder / "export"
        hooks = [f'-D{name.upper()}_HOOKS="../hooks.h"'] if hooked else []
        ours = [
            compile(folder / file, *(hooks if file == f"{name}.c" else []))
            for file in self.export.files
            if not file.endswith(".h")
        ]
        return ours + [
            compile(source, "-iquote", str(folder), is_ours=False) for source in self._extras.sources
        ]

    def _build(self, mode: str, run_count: int, spans: Sequence[range] = ()) -> None:
        values = {
            "name": self.export.name,
            "NAME": self.export.name.upper(),
            "main": self._main,
            "context": Context.of(self.export.compiled),
            "has_blob": self.export.blob is not None,
            "mode": mode,
            "run_count": run_count,
            "spans": spans,
            "measures_stack": mode == "plain" and not self.is_native,
            "times_slices": mode == "plain" and self._times_slices,
            "runs_self_test": mode == "plain" and self.has_self_test,
            "calibration_turns": CALIBRATION_TURNS,
        }
        (self._folder / "hooks.h").write_text(render("emulation/hooks.h", **values))
        with tempfile.NamedTemporaryFile("w", suffix=".c", dir=self._folder, delete=False) as main:
            main.write(render("emulation/main.c", **values))
        harness = self._toolchain.compile(Path(main.name), "-w", "-iquote", str(HARNESS))
        self._toolchain.link([*self._objects(hooked=mode != "plain"), harness])

    def _prepare(self, runs: Runs) -> None:
        with (self._folder / "inputs.bin").open("wb") as file:
            file.writelines(values.tobytes() for inputs in runs for values in inputs)
        for name in ("outputs.bin", "report.txt"):
            (self._folder / name).write_bytes(b"")

    def _start(self, runs: Runs, shift: int | None = None) -> _Report:
        self._prepare(runs)
        try:
            process = self._toolchain.run(self._timeout, shift)
        except subprocess.TimeoutExpired:
            raise self._fault(f"did not finish in {self._timeout:g} s") from None
        report = defaultdict(list)
        for line in (self._folder / "report.txt").read_text("utf-8", "replace").splitlines():
            key, _, value = line.partition(" ")
            report[key].append(value)
        self._check(report, process)
        return report

    def _check(self, report: _Report, process: subprocess.CompletedProcess[str]) -> None:
        for key, cause in _FAULTS.items():
            if key in report:
                raise self._fault(cause)
        for status in _numbers(report, "status"):
            compiled = self.export.compiled
            cause = compiled.failures.get(status, f"the export returned the status {status:#x}")
            raise RunError(f"{compiled.program.graph.source}: {cause}")
        if "done" not in report:
            said = process.stderr.strip().splitlines()[:1] or [f"exit status {process.returncode}"]
            raise self._fault(
                f"crashed ({said[0]})" if self.is_native else _crash(process.returncode, said[0])
            )

    def _fault(self, cause: str) -> DeviceFault:
        return DeviceFault(f"on {self._target} the export {cause}.")


def _crash(exit_status: int, message: str) -> str:
    if exit_status == 3:  # MIDGE_FAULTED in board.h
        return (
            "crashed with a CPU fault, such as a bad address, an unaligned access or an unknown instruction"
        )
    return f"stopped the emulator ({message})"


def _ticks_an_instruction(report: _Report) -> Fraction:
    short, long = _numbers(report, "calibration")
    return Fraction(long - short, 2 * CALIBRATION_TURNS).limit_denominator(1000)


def _numbers(report: _Report, key: str) -> list[int]:
    return [int(value, 16) for value in report[key]]
