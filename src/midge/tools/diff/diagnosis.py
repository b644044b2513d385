"""Looks for the reason that a dump differs: by making known mistakes here, then op by op."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from midge.data.notes import some_of
from midge.dtypes import Array
from midge.errors import ModelError, RunError
from midge.fixedpoint.scales import Arithmetic
from midge.graph import Tensor
from midge.tools.diff.dump import Dump
from midge.tools.diff.explanation import ENOUGH_VALUES, Explanation, Mismatch, Mistake, agree, mismatch
from midge.tools.diff.input_faults import ExpectedInput, explain_input, faulty_inputs
from midge.tools.diff.probe import CutProbe, Probe, Values
from midge.tools.diff.suspects import Suspects

_Feed: TypeAlias = Sequence[Sequence[Array]]  # the inputs of each run

_MOST_REPEATS = 3
_ARITHMETICS = {
    Arithmetic.TFLM: "TFLM's since 13 October 2026",
    Arithmetic.LEGACY: "TFLM's until 13 October 2026",
    Arithmetic.SINGLE_ROUNDING: "that of a TFLM built with TFLITE_SINGLE_ROUNDING",
}


class _History(NamedTuple):
    """What happened to the state."""

    earlier: _Feed = ()  # runs before the dump's first
    resets: bool = False  # before each run


class Diagnosis:
    def __init__(self, probe: Probe, dump: Dump, expected: Sequence[Sequence[ExpectedInput]]) -> None:
        self._probe, self._dump, self._expected = probe, dump, expected
        inputs = probe.main.inputs
        # What the device was given, as far as the dump tells.
        self._fed = [
            [run.get(tensor.index, each.values) for tensor, each in zip(inputs, wanted, strict=True)]
            for run, wanted in zip(dump.runs, expected, strict=True)
        ]
        self._own: dict[tuple[Probe, int], dict[int, Mismatch]] = {}

    def first_differing_run(self) -> tuple[int | None, Values]:
        """The first run in which the dump differs, and the desktop's tensors in it."""
        self._probe.reset()
        for run, (dumped, expected) in enumerate(zip(self._dump.runs, self._expected, strict=True)):
            values = self._probe.run(each.values for each in expected)
            if not agree(dumped, values):
                return run, {index: array.copy() for index, array in values.items()}
        return None, self._dump.runs[0]

    def own_mismatches(self, run: int, probe: Probe | None = None) -> dict[int, Mismatch]:
        """For each dumped result: how it differs from what its op makes of the dump's own tensors."""
        probe, runs = probe or self._probe, self._dump.runs
        if (probe, run) not in self._own:
            pieces = CutProbe(probe, runs[0])
            for inputs, dumped in zip(self._fed[: run + 1], runs, strict=False):
                values = pieces.run(inputs, dumped)
            results = (index for index in probe.activations if index in runs[run] and index in probe.writers)
            self._own[probe, run] = {index: mismatch(runs[run][index], values[index]) for index in results}
        return self._own[probe, run]

    def explanations(self, run: int | None, desktop: Values) -> tuple[Explanation, ...]:
        """`run` is the first that differs, and `desktop` has the tensors that it should have."""
        if other_weights := self._other_weights(run):
            return (other_weights,)
        if run is None:
            return ()
        if lost := Suspects(self._probe, self._dump, run, self.own_mismatches(run)).overwritten(desktop):
            return self._overwritten(lost)
        found = self._wrong_inputs()
        reproductions = self._reproductions()
        return (*found, *(self._by_op() if reproductions is None else reproductions))

    def _other_weights(self, run: int | None) -> Explanation | None:
        tensors = self._probe.main.tensors
        found = {
            i: mismatch(values, np.asarray(tensors[i].data)) for i, values in self._dump.constants.items()
        }
        if not (others := [tensors[index] for index in found if found[index].differing]):
            return None
        fact = f"{others[0]} differs in {found[others[0].index].described(others[0])}"
        with suppress(ModelError):  # the constants may make no sense, as a shape's would
            if self._reproduces(self._with_constants(others), self._fed, _History()):
                claim = f"the device computes with other constants than this model's: {fact}"
                return Mistake("weights", claim, "Flash this model.").established()
        if run is None:
            text = (
                f"The constant {fact}, yet the results are those of this model's constants. "
                "So the device did not compute with what it dumped, or reads it in a layout of its own."
            )
        else:
            text = (
                f"The constant {fact}, but the dumped constants do not give the dump's values either. "
                "Compare the model on the device with this file, byte for byte."
            )
        return Explanation("weights", False, text)

    def _with_constants(self, tensors: list[Tensor]) -> Probe:
        """The model with the dump's values for these."""
        probe = self._probe
        dumped = {tensor: replace(tensor, data=self._dump.constants[tensor.index]) for tensor in tensors}
        ops = [replace(op, inputs=[t and dumped.get(t, t) for t in op.inputs]) for op in probe.main.ops]
        return probe.with_main(replace(probe.main, ops=ops), probe.program.graph.subgraphs)

    def _overwritten(self, lost: set[int]) -> tuple[Explanation, ...]:
        """Blames these tensors on overwriting, and explains whatever is still wrong without them."""
        names = some_of([str(index) for index in sorted(lost)])
        text = (
            f"These tensors were overwritten before they were dumped: {names}. "
            "Later results are right, which they would not be with these values. Dump an input before the "
            "run, and have the runtime preserve the others."
        )
        runs = [
            {index: values for index, values in run.items() if index not in lost} for run in self._dump.runs
        ]
        rest = Diagnosis(self._probe, replace(self._dump, runs=runs), self._expected)
        return (Explanation("overwritten", False, text), *rest.explanations(*rest.first_differing_run()))

    def _wrong_inputs(self) -> list[Explanation]:
        found = {}
        for expected, fed in zip(self._expected, self._fed, strict=True):
            for position, (each, values) in enumerate(zip(expected, fed, strict=True)):
                if position not in found and mismatch(values, each.values).differing:
                    found[position] = explain_input(each, values)
        return list(found.values())

    def _reproductions(self) -> list[Explanation] | None:
        """The fewest mistakes that give the whole dump. Where several do alike, they are all named."""
        trials = list(product(self._probes, self._feeds(), self._histories()))
        for count in range(4):
            fitting = []
            for (first, probe), (second, feed), (third, history) in trials:
                mistakes = [mistake for mistake in (first, second, third) if mistake]
                if len(mistakes) == count and self._reproduces(probe, feed, history):
                    fitting.append(mistakes)
            if fitting:
                return self._weighed(fitting)
        return None

    def _weighed(self, fitting: list[list[Mistake]]) -> list[Explanation]:
        """Each list gives the dump. A mistake is established if all need it, and chance is unlikely."""
        by_remedy = {mistake.remedy: mistake for mistakes in reversed(fitting) for mistake in mistakes}
        evidence, explanations = self._differing_values(), []
        for remedy, mistake in by_remedy.items():
            if not all(remedy in [each.remedy for each in mistakes] for mistakes in fitting):
                explanations.append(mistake.possible("so does another mistake"))
            elif evidence < ENOUGH_VALUES:
                explanations.append(
                    mistake.possible(f"with only {evidence} of them differing, so might chance")
                )
            else:
                explanations.append(mistake.established())
        return explanations

    def _differing_values(self) -> int:
        """How many values differ from the desktop's, on the device's inputs. A repeated run adds none."""
        self._probe.reset()
        counts = {}
        for inputs, dumped in zip(self._fed, self._dump.runs, strict=True):
            values = self._probe.run(inputs)
            for index, array in dumped.items():
                if differing := mismatch(array, values[index]).differing:
                    counts[index, hash(array.tobytes()), hash(values[index].tobytes())] = differing
        return sum(counts.values())

    def _reproduces(self, probe: Probe, feed: _Feed, history: _History) -> bool:
        probe.reset()
        try:
            for inputs in history.earlier:
                probe.run(inputs)
            for inputs, dumped in zip(feed, self._dump.runs, strict=True):
                if history.resets:
                    probe.reset()
                if not agree(dumped, probe.run(inputs)):
                    return False
        except RunError:
            return False
        return True

    @cached_property
    def _probes(self) -> list[tuple[Mistake | None, Probe]]:
        recipe = self._probe.recipe
        probes: list[tuple[Mistake | None, Probe]] = [(None, self._probe)]
        for arithmetic, whose in _ARITHMETICS.items():
            remedy = f"To match it, use --arithmetic {arithmetic.value}."
            if arithmetic.value != recipe.arithmetic:
                with suppress(ModelError):  # a multiplier may be out of this version's range
                    other = Probe(replace(recipe, arithmetic=arithmetic.value))
                    probes.append(
                        (Mistake("arithmetic", f"the device's arithmetic is {whose}", remedy), other)
                    )
        return probes

    def _feeds(self) -> Iterator[tuple[Mistake | None, _Feed]]:
        yield None, self._fed
        for position, tensor in enumerate(self._probe.main.inputs):
            if tensor.index not in self._dump.runs[0]:
                for faults in zip(
                    *(faulty_inputs(expected[position]) for expected in self._expected), strict=True
                ):
                    pairs = zip(self._fed, faults, strict=True)
                    yield faults[0][0], [[*fed[:position], x, *fed[position + 1 :]] for fed, (_, x) in pairs]

    def _histories(self) -> Iterator[tuple[Mistake | None, _History]]:
        def unreset(how: str) -> Mistake:
            claim = f"the state was not reset: the device had already run {how}"
            return Mistake("state", claim, "Reset it before the first run.")

        yield None, _History()
        if not self._probe.program.state:
            return
        for count in range(1, _MOST_REPEATS + 1):
            times = "once" if count == 1 else f"{count} times"
            yield unreset(f"{times} on the same input"), _History([self._fed[0]] * count)
        yield unreset("once on zeros"), _History([list(map(np.zeros_like, self._fed[0]))])
        if len(self._fed) > 1:
            yield unreset("through these inputs once"), _History(self._fed)
            claim = "the device resets the state before each run, so the model remembers nothing"
            remedy = "If the runs are one stream, reset it only before the first."
            ops = self._probe.main.ops
            if any(op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" and op.outputs[0].quantization for op in ops):
                remedy += (
                    " If your firmware does so, check the kernel: CMSIS-NN's integer LSTM keeps no state."
                )
            yield Mistake("state", claim, remedy), _History(resets=True)

    def _by_op(self) -> list[Explanation]:
        """Under whichever arithmetic leaves the fewest ops to blame."""
        self._probe.reset()
        run = next(
            run
            for run, (inputs, dumped) in enumerate(zip(self._fed, self._dump.runs, strict=True))
            if not agree(dumped, self._probe.run(inputs))
        )

        def suspects(probe: Probe) -> int:
            return sum(bool(found.differing) for found in self.own_mismatches(run, probe).values())

        best = min((probe for _, probe in self._probes), key=suspects)
        explanation = Suspects(best, self._dump, run, self.own_mismatches(run, best)).explanation()
        if best is self._probe:
            return [explanation]
        text = (
            f"With --arithmetic {best.recipe.arithmetic}, {suspects(best):,} of the dumped results differ on "
            f"their own inputs, and not {suspects(self._probe):,}. What follows is with that arithmetic."
        )
        return [Explanation("arithmetic", False, text), explanation]
