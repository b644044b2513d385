"""One model on one set of runs, in every engine."""

import traceback
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

import midge
from fuzz import sanitized
from fuzz.comparison import Fault, compare
from midge.api.description import Description
from midge.api.recipe import Recipe
from midge.api.signatures import Loaded
from midge.compiler import compile_program
from midge.compiler.proof import prove
from midge.engines import Binary, NativeCode, NativeEngine, ReferenceEngine
from midge.engines.native import aligned_zeros
from midge.graph import Subgraph
from midge.steps.soundness import UNSOUND
from midge.targets.devices import DEVICES
from midge.targets.host import HOST_TARGETS, runnable_targets
from tests.support.engines import GUARD_BYTES, outputs_of, prepared
from tests.support.networks import pick

# As a user would set them for strangers' files. They keep each trial short.
LIMITS = {"tensor_bytes": 1 << 20, "arena_bytes": 16 << 20, "work": 1 << 26}
_TIMEOUT, _LSTM_TIMEOUT = 0.05, 8  # NumPy takes a millisecond for each time step
_UNKNOWN_TO_THE_WHEEL = ("int4", "uint16")  # its Python cannot pass them in or out
_TARGETS = [*HOST_TARGETS, *DEVICES.values()]


@dataclass
class Trial:
    seed: int
    counts: list[str] = field(default_factory=list)  # what was done, for the tally
    faults: list[str] = field(default_factory=list)
    is_past_limit: bool = False
    main: Subgraph | None = None
    runs: list = field(default_factory=list)
    expected: list = field(default_factory=list)  # the reference engine's outputs, up to a run that fails
    c: sanitized.Job | None = None
    for_tflm: bytes | None = None  # the model, if TFLM should either get it right or refuse it
    verdicts: dict[str, str] = field(default_factory=dict)  # of the findings, each with one cause
    questions: list = field(default_factory=list)  # for the mathematics to answer

    @contextmanager
    def stage(self, name, may_refuse=True):
        """Anything but one of midge's own exceptions is a fault, and so is a warning."""
        try:
            with warnings.catch_warnings(action="error"):
                yield
        except midge.StoppedError:
            self.counts.append(f"{name}: stopped by the timeout")
        except midge.MidgeError as error:
            self.faults += [] if may_refuse else [f"{name}: refused: {error}"]
            self.is_past_limit = "past the limit" in str(error)
            self.counts.append(f"{name}: refused" + " as an unsound step" * (UNSOUND in str(error)))
        except Fault as fault:
            self.faults.append(f"{name}: {fault}")
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-" not in frame[0]]
            place = f"{frames[-1].filename.rpartition('/')[2]} {frames[-1].name}"
            self.faults.append(f"{name}: {type(error).__name__} in {place}: {str(error)[:200]}")
        else:
            self.counts.append(f"{name}: ran")

    def reference(self, program, runs):
        self.expected = _outputs(program, None, ReferenceEngine(program), runs)
        self.main, self.runs = program.main, runs

    def show_to_tflm(self, model, program):
        stock = [finding for finding in program.findings if not finding.build]
        self.verdicts = {each.verdict: f"{each.origin and each.origin.kind} {each.cause}" for each in stock}
        self.counts.append("with a finding" if self.verdicts else "with no finding")
        if any(
            each.dtype.name in _UNKNOWN_TO_THE_WHEEL for each in program.main.inputs + program.main.outputs
        ):
            self.counts.append("TFLM: not asked, for the type of an input or output")
        elif self.expected and (not self.verdicts or "refuses" in self.verdicts):
            self.for_tflm = model

    def native(self, rng, model):
        """In an arena that starts as noise, between guards that must survive."""
        program = prepared(model)
        compiled = compile_program(program, pick(rng, runnable_targets()))
        prove(compiled.layout, compiled.choices, compiled.options.keep)
        memory = aligned_zeros(compiled.layout.arena_bytes + 2 * GUARD_BYTES, compiled.target.alignment)
        memory[:] = noise = rng.integers(0, 256, memory.size, np.uint8)
        engine = NativeEngine(NativeCode(Binary.of(compiled)), "model", memory[GUARD_BYTES:-GUARD_BYTES])
        outputs = _outputs(program, compiled, engine, self.runs)
        for guard in (slice(GUARD_BYTES), slice(-GUARD_BYTES, None)):
            if (memory[guard] != noise[guard]).any():
                raise Fault("wrote outside the arena")
        self.compare(outputs)

    def lower(self, rng, model, targets=_TARGETS):
        """For any target, even one that this machine cannot run."""
        compile_program(prepared(model), pick(rng, targets))

    def export(self, rng, model):
        self.c = sanitized.Job.of(prepared(model), pick(rng, list(DEVICES)), f"m{self.seed}", self.runs)

    def compare(self, results, is_tflm=False):
        compare(self.main, results, self.expected, is_tflm)


def _outputs(program, compiled, engine, runs):
    model, results = midge.Model(Loaded(Recipe(b""), Description.of(program, compiled), engine)), []
    kinds = {origin.kind for origin in program.origins}
    if compiled is None and kinds & {"WHILE", "UNIDIRECTIONAL_SEQUENCE_LSTM"}:
        model.timeout = _TIMEOUT if "WHILE" in kinds else _LSTM_TIMEOUT
    for inputs in runs:
        try:
            results.append(outputs_of(model.run(*inputs)))
        except midge.StoppedError:
            raise
        except midge.RunError:
            break
    return results
