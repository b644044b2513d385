"""Reads the model and the samples, has the search choose, and judges the file that it makes."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import chain

from midge.api.recipe import LoadOptions, ModelSource, Recipe, Shapes
from midge.compiler import Keep
from midge.data import Dataset, DataSource, Preprocessing, open_data
from midge.dtypes import INT4, INT8
from midge.errors import InputError
from midge.fixedpoint.scales import Arithmetic
from midge.formats.tflite import c_array
from midge.quantizer.extents import Extents
from midge.quantizer.heads import split_outputs
from midge.quantizer.loss import Judge, Kind
from midge.quantizer.network import Network
from midge.quantizer.pruning import prune
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Progress, Samples
from midge.quantizer.search import Excess, Goal, Search
from midge.quantizer.simplifying import simplify
from midge.quantizer.spooling import spool
from midge.tools.check import Check
from midge.tools.evaluation.classes import ClassNames
from midge.tools.quantizing import account
from midge.tools.quantizing.account import GoalError, Quantized, Score
from midge.tools.quantizing.accuracy import Accuracy
from midge.tools.quantizing.packing import Packer
from midge.tools.quantizing.request import TASKS, Request, require_choice, require_seed
from midge.tools.quantizing.source import Port, Source
from midge.tools.text_output import A_MODEL, staged_file
from midge.tools.trial_inputs import PathLike


def quantize(
    model: ModelSource,
    data: DataSource,
    output: PathLike | None = None,
    *,
    preprocessing: Preprocessing | None = None,
    max_loss: float | None = None,
    activations: str | None = None,
    weights: str | None = None,
    io_type: str | None = None,
    target: str = "cortex-m4",
    optimize: str = "balanced",
    ram: int | str | None = None,
    flash: int | str | None = None,
    task: str | None = None,
    truth: DataSource | None = None,
    labels: ClassNames | None = None,
    label_kind: str | None = None,
    keys: Sequence[str] = (),
    stream: bool | None = None,
    feedback: Mapping[Port, Port] | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    keep_layout: bool = False,
    progress: Progress | None = None,
    arithmetic: str = "tflm",
    signature: str | None = None,
    input_shapes: Shapes | None = None,
) -> Quantized:
    """Make an integer .tflite file of a float model, and write it to `output`, if that is given.

    If no model holds `max_loss` within the budgets, the nearest is written, and GoalError is raised.
    `progress` is called with what is being done, the steps done and the steps in all. docs/quantize.md has
    the rest.
    """
    request = Request.of(max_loss, activations, weights, io_type, target, optimize, ram, flash)
    require_choice(task, TASKS, "task")
    require_seed(seed)
    loading = LoadOptions(arithmetic=arithmetic, signature=signature, input_shapes=input_shapes)
    source = Source.of(model, loading, keep_layout, feedback or {})
    dataset = open_data(data, source.fed_inputs, preprocessing, truth=truth, keys=keys)
    options = preprocessing or Preprocessing()
    if task == "regression" and (labels is not None or label_kind):
        raise InputError("the task regression has no classes. Leave out --labels and --label-kind.")
    if stream and not source.has_state:
        raise InputError(f"{source.graph.source}: it has no state, so --stream cannot apply. Leave it out.")
    accuracy = (
        None if task == "regression" else Accuracy(source, dataset, labels, label_kind, options.encoding)
    )
    with ExitStack() as stack:
        path = c_array.split_path(model)[0] if isinstance(model, str | os.PathLike) else None
        sources = chain([path, data, truth, labels, options.front_end], dataset.paths())
        file = None if output is None else stack.enter_context(staged_file(output, "model", A_MODEL, sources))
        searched, held_out = spool(
            dataset,
            source.fed_inputs,
            stack.enter_context(tempfile.TemporaryFile()),
            is_stream=bool(stream),
            seed=seed,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
        dataset.notes.require_fit(options)
        if stream is None and source.may_stream and all(run.is_first for run in searched.runs):
            raise InputError(
                f"{source.graph.source}: it has state, and each sample is one run. Give --stream if they "
                "follow on from one another, or --no-stream if the state is reset for each."
            )
        task = task or ("classifier" if accuracy and (accuracy.names or accuracy.is_known) else None)
        job = _Job(source, request, Arithmetic.named(arithmetic), dataset, options, accuracy, seed)
        result = job.run(source.kinds(task), searched, held_out)
        if file:
            file.buffer.write(result.content)
    if result.misses:
        raise GoalError(result)
    return result


@dataclass(frozen=True)
class _Job:
    source: Source
    request: Request
    arithmetic: Arithmetic
    dataset: Dataset
    preprocessing: Preprocessing
    accuracy: Accuracy | None
    seed: int

    def run(self, kinds: Mapping[int, Kind], searched: Samples, held_out: Samples) -> Quantized:
        request, accuracy = self.request, self.accuracy
        floats = Runner(self.source.network, self.arithmetic, Keep.TENSORS)
        extents, labels = Extents.of(floats, searched), {}
        if accuracy and accuracy.position is not None:
            accuracy.settle(floats, kinds[accuracy.position], searched)
            labels = {accuracy.position: accuracy.names} if accuracy.names else {}
        network, parts = split_outputs(prune(floats.network, extents), extents)
        if network is not floats.network:
            floats = Runner(simplify(network), self.arithmetic, Keep.TENSORS)
            extents = Extents.of(floats, searched)
        packer = Packer(
            self.source, self.arithmetic, self.preprocessing, self.dataset.notes.has_pixels, parts, labels
        )
        judge = self._judge(floats, kinds, packer.origins, searched)

        @cache
        def finished(network: Network) -> tuple[Recipe, Check]:
            recipe = Recipe(packer.content(network), network.source, arithmetic=self.arithmetic.value)
            return recipe, request.check(recipe)

        def excess(network: Network) -> Excess:
            return request.excess(finished(network)[1]) if request.has_budget else Excess()

        goal = Goal(request.max_loss, request.ports, request.activations, request.weights, excess)
        outcome = Search(floats, extents, judge, searched, goal, self.seed).best()
        chosen = outcome.chosen
        recipe, check = finished(chosen.assembly.network)
        written = Runner(chosen.assembly.network, self.arithmetic, graph=recipe.graph())

        def score(samples: Samples) -> Score:
            loss = judge.between(floats, written, samples.during("Scoring"))
            shares: tuple[float | None, float | None] = None, None
            if accuracy and accuracy.is_known and accuracy.position is not None and not parts:
                kind = kinds[accuracy.position]
                shares = accuracy.of(written, kind, samples), accuracy.of(floats, kind, samples)
            return Score(len(samples), loss.points, loss.uncertainty, loss.agreement, loss.error, *shares)

        scores = score(searched), score(held_out)
        return Quantized(
            recipe.content,
            tuple(self._misses(*scores, check)),
            request.max_loss,
            *scores,
            int8_loss=outcome.plain.loss.points if outcome.effects else None,
            widened=tuple(account.widened(chosen, outcome.effects)),
            int4_weights=account.int4_weights(chosen),
            float_ops=account.float_ops(chosen),
            int8_share=account.int8_share(chosen),
            needs_export=any(each.verdict == "refuses" and not each.build for each in check.findings),
            check=check,
            notes=tuple(self._notes(packer, check)),
            preprocessing=self.dataset.notes.steps,
            warnings=self.dataset.notes.warnings,
            unreadable=tuple(self.dataset.unreadable),
        )

    def _judge(
        self, floats: Runner, kinds: Mapping[int, Kind], origins: list[int], samples: Samples
    ) -> Judge:
        own_kinds: dict[int, Kind] = {
            at: kinds[origin] if origins.count(origin) == 1 else "values"
            for at, origin in enumerate(origins)
            if origin in kinds
        }
        judge = Judge(own_kinds, floats.outputs(samples.during("Running the float model")))
        if not judge.parts:
            raise InputError(
                f"{self.dataset.source}: the float model gives the same outputs for all of it, so nothing "
                "shows what quantizing loses. Give samples that vary, scaled as in training."
            )
        return judge

    def _misses(self, searched: Score, held_out: Score, check: Check) -> Iterator[str]:
        most, excess = self.request.max_loss, self.request.excess(check)
        if searched.loss > most or held_out.loss - held_out.uncertainty > most:  # those samples are few
            loss = max(searched.loss, held_out.loss)
            yield f"It loses {loss:.2f} points, where --max-loss allows {most:g}."
            yield from self._advice()
        for name, over, budget in (
            ("RAM", excess.ram, check.ram_budget),
            ("flash", excess.flash, check.flash_budget),
        ):
            if over:
                yield f"It takes {over:,} bytes more {name} than the {budget:,} allowed."

    def _advice(self) -> Iterator[str]:
        request = self.request
        if request.weights is INT4 or request.has_budget:
            yield "Wider weights or a larger budget may lose less."
        elif request.activations is INT8:
            yield "Without --activations int8, the tensors that lose most get 16 bits."
        elif request.ports is INT8:
            yield "More samples may help, or --io-type int16."

    def _notes(self, packer: Packer, check: Check) -> Iterator[str]:
        if self.source.has_new_layout:
            shapes = " and ".join(map(str, check.inputs))
            yield f"Channels now come last, in {shapes}. --keep-layout keeps ONNX's order."
        for origin, info in enumerate(self.source.outputs):
            parts = [
                str(each) for each, at in zip(check.outputs, packer.origins, strict=True) if at == origin
            ]
            if len(parts) > 1:
                yield f"The output {info} joined values of unlike ranges, and is now {' and '.join(parts)}."
