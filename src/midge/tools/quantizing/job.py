"""Has the search choose the formats, makes the file, and judges that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from midge.api.recipe import Recipe
from midge.compiler import Keep
from midge.data import Dataset, Preprocessing
from midge.dtypes import INT4, INT8
from midge.errors import InputError
from midge.fixedpoint.scales import Arithmetic
from midge.quantizer.extents import Extents
from midge.quantizer.heads import split_outputs
from midge.quantizer.loss import Judge, Kind
from midge.quantizer.network import Network
from midge.quantizer.pruning import prune
from midge.quantizer.runner import Runner
from midge.quantizer.samples import Samples
from midge.quantizer.search import Excess, Goal, Search
from midge.quantizer.simplifying import simplify
from midge.tools.check import Check
from midge.tools.quantizing import account
from midge.tools.quantizing.account import Quantized, Score
from midge.tools.quantizing.accuracy import Accuracy
from midge.tools.quantizing.packing import Packer
from midge.tools.quantizing.request import Request
from midge.tools.quantizing.source import Source


@dataclass(frozen=True)
class Job:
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
