"""Runs a chain on its emulated core, in a harness of its own."""

from collections.abc import Sequence

import numpy as np

from midge.dtypes import Array
from midge.export.emulation import Emulator, Sizes
from midge.export.emulation.emulator import CALIBRATION_TURNS
from midge.export.emulation.toolchain import HARNESS
from midge.export.rendering import render
from midge.tools.chain.camera import Camera
from midge.tools.chain.source import ChainExport, init_arguments, parts_of
from midge.tools.chain.trials import Trial

_SPARE_ROW_BYTES = 3  # so that rows are neither packed nor aligned


class ChainEmulator(Emulator):
    """Its counts have two parts: a whole step from the sensor on, and the model with the decisions."""

    export: ChainExport

    def play(self, trials: Sequence[Trial], seed: int) -> tuple[bytes, int | None, str | None]:
        """The records of all runs, the stack, and the part at which the self-test failed.

        `seed` chooses the pieces in which audio is pushed.
        """
        self._build("plain", len(trials))
        report = self._start([[np.array([seed], np.uint32)], *map(self.encoded, trials)])
        stack = max((int(each, 16) for each in report["stack"]), default=None)
        return (self._folder / "outputs.bin").read_bytes(), stack, next(iter(report["self_test"]), None)

    def encoded(self, trial: Trial) -> list[Array]:
        """As the harness reads it: the count of samples or of runs, and then those."""
        data = trial.data
        if isinstance(self.export.plan.sensor, Camera):
            data = [np.pad(frame, ((0, 0), (0, _SPARE_ROW_BYTES)), constant_values=0xA5) for frame in data]
        return [np.array([data[0].size if data[0].dtype == np.int16 else len(data)], np.uint32), *data]

    def sizes(self) -> Sizes:
        """Without the self-test. The linker knows init by a name that ends in the identity."""
        name, header = self.export.name, self.export.files[f"{self.export.name}_chain.h"]
        functions = (f"{name}_chain_{each}" for each in ("init", "push", "frame", "run", "label"))
        roots = [each for each in functions if f"{each}(" in header]
        roots[0] = header.partition(f"#define {roots[0]} ")[2].split()[0]
        roots += [f"{name}_{self.export.model.identity}_blob"] * bool(self.export.blob)
        return self._toolchain.sizes(self._objects(hooked=False), roots)

    def _by_op(self, counts_of_visits: Sequence[int]) -> list[int]:
        return list(counts_of_visits)

    def _build(self, mode: str, run_count: int, spans: Sequence[range] = ()) -> None:
        name = self.export.name
        values = parts_of(self.export.plan) | {
            "name": name,
            "NAME": name.upper(),
            "mode": mode,
            "init_arguments": init_arguments(self.export),
            "trial_count": run_count,
            "spare_row_bytes": _SPARE_ROW_BYTES,
            "measures_stack": not self.is_native,
            "runs_self_test": self.has_self_test,
            "calibration_turns": CALIBRATION_TURNS,
        }
        (main := self._folder / f"{mode}.c").write_text(render("chain/harness.c", **values))
        harness = self._toolchain.compile(main, "-w", "-iquote", str(HARNESS))
        self._toolchain.link([*self._objects(hooked=False), harness])
