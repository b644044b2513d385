"""Tries a range of seeds, each in a capped process, and keeps the tally."""

import os
import re
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import click

import midge
from fuzz import grafting, sanitized, seeds
from fuzz.comparison import Fault
from fuzz.isolation import Died, Isolated
from fuzz.trial import LIMITS, Trial
from tests.support import oracles
from tests.support.engines import reference

_EXPORTS_A_BUILD = 50


class Campaign:
    def __init__(self, attempt, report=lambda seed, fault: None, seconds=20):
        """`attempt(trial)` does all that midge does in its own process."""
        self._attempt, self._report, self._seconds = attempt, report, seconds
        self.counts, self.faults = Counter(), defaultdict(list)

    def run(self, numbers):
        for load in (seeds.converted, grafting.stock, oracles.tflm_runtime, oracles.litert_module):
            load()  # once, before any fork
        exported = []
        with (
            closing(Isolated(self._try, self._seconds)) as worker,
            closing(Isolated(_ask, 4, is_quiet=True)) as runtime,
        ):
            for seed in numbers:
                try:
                    trial = worker(seed)
                except Died as death:
                    trial = Trial(seed, faults=[f"midge {death}"])
                self.counts.update(["seeds", *trial.counts])
                for fault in trial.faults:
                    self._record(seed, fault)
                if trial.for_tflm:
                    self._ask_tflm(runtime, trial)
                self._ask_the_mathematics(runtime, trial)
                exported += [trial] if trial.c else []
                if len(exported) == _EXPORTS_A_BUILD:
                    self._build(exported)
            self._build(exported)
        return self

    def _try(self, seed):
        midge.set_limits(**LIMITS)
        self._attempt(trial := Trial(seed))
        return trial

    def _ask_tflm(self, runtime, trial):
        results = _answer(runtime, oracles.tflm, trial.for_tflm, trial.runs[: len(trial.expected)])
        fails = isinstance(results, str)
        if trial.verdicts and fails:
            self.counts["TFLM: refused, as a finding says"] += 1
        elif trial.verdicts:
            self._record(trial.seed, f"TFLM runs what it is said to refuse: {trial.verdicts['refuses']}")
        elif fails:
            kinds = " ".join(sorted({op.kind for op in trial.main.ops}))
            self._record(trial.seed, f"TFLM {results}, with no finding, on {kinds}")
        else:
            self._judge("TFLM", trial, results)

    def _ask_the_mathematics(self, runtime, trial):
        """LiteRT runs each twin. Where it cannot, midge's own float ops do, which other trials judge."""
        for question in trial.questions:
            answers, judge = [question.inputs], "NumPy"
            if question.twin:
                answers, judge = _answer(runtime, oracles.litert, question.twin, answers), "LiteRT"
            if isinstance(answers, str):
                answers, judge = _answer(runtime, reference, question.twin, [question.inputs]), "midge"
            if isinstance(answers, str):
                self.counts["mathematics: ops with no judge"] += 1
                continue
            try:
                question.check(answers[0])
                self.counts[f"mathematics: ops judged by {judge}"] += 1
            except Fault as fault:
                return self._record(trial.seed, f"mathematics: {fault}")
        return None

    def _build(self, trials):
        for trial, results in zip(trials, sanitized.run_all([each.c for each in trials]), strict=True):
            if isinstance(results, str):
                self._record(trial.seed, results)
            else:
                self._judge("sanitized C", trial, results)
        trials.clear()

    def _judge(self, name, trial, results):
        try:
            trial.compare(results, is_tflm=name == "TFLM")
            self.counts[f"{name}: ran"] += 1
        except Fault as fault:
            self._record(trial.seed, f"{name}: {fault}")

    def _record(self, seed, fault):
        self.faults[re.sub(r"-?\d[\d.e+-]*", "N", fault)[:120]].append(seed)
        self._report(seed, fault)


def _answer(runtime, judge, model, runs):
    """The outputs of each run, or else what went wrong."""
    try:
        return runtime(judge, model, runs)
    except Died as death:
        return str(death)


def _ask(judge, model, runs):
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)  # where TFLM gives its reason
        try:
            return judge(model, runs)
        except Exception as error:
            log.seek(0)
            return f"raised '{(log.readline().strip() or str(error)).rpartition('/')[2][:120]}'"


def command(attempt, file_of, default_count):
    @click.command()
    @click.option("--first", default=0, show_default=True, help="The first seed.")
    @click.option("--count", default=default_count, show_default=True)
    @click.option("--save", type=Path, help="Only write the first seed's file here.")
    def main(first, count, save):
        if save:
            save.write_bytes(file_of(first))
            return
        campaign = Campaign(attempt, lambda seed, fault: click.echo(f"seed {seed}: {fault}"))
        campaign.run(range(first, first + count))
        for name, times in sorted(campaign.counts.items()):
            click.echo(f"{times:8,}  {name}")
        for kind, numbers in sorted(campaign.faults.items()):
            click.echo(f"{len(numbers):8,}  FAULT {kind} (seeds {', '.join(map(str, numbers[:4]))})")
        raise SystemExit(bool(campaign.faults))

    return main
