"""The float model, and what its inputs and outputs are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from midge.api import TensorInfo
from midge.api.description import Description
from midge.api.recipe import LoadOptions, ModelSource, Recipe
from midge.data.values import squeezed
from midge.engines import ReferenceEngine
from midge.errors import InputError, ModelError
from midge.fixedpoint.scales import Arithmetic
from midge.formats.recognition import is_onnx
from midge.formats.tflite.metadata import read_labels
from midge.graph import Graph, Op
from midge.quantizer.flattening import flatten, float_program
from midge.quantizer.loss import Kind
from midge.quantizer.network import Network, is_activation
from midge.quantizer.simplifying import simplify

Port = str | int  # a name or a position


@dataclass(frozen=True)
class Source:
    graph: Graph
    network: Network
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    labels: dict[int, tuple[str, ...]]  # that are packed in it, by the output's position
    has_new_layout: bool
    has_state: bool

    @classmethod
    def of(
        cls, model: ModelSource, options: LoadOptions, keep_layout: bool, feedback: Mapping[Port, Port]
    ) -> Source:
        labels, has_new_layout = {}, False
        if is_onnx(model):
            reading = options.read_onnx(model, keep_layout)
            graph, has_new_layout = reading.graph, bool(reading.channels_last_inputs)
        else:
            recipe = Recipe.of(model, options)
            graph, main = recipe.resized()
            if keep_layout:
                raise InputError(f"{graph.source}: --keep-layout is for ONNX models. Leave it out.")
            with suppress(ModelError):  # the model runs all the same
                labels = read_labels(graph, recipe.content, main)
        program = float_program(graph, Arithmetic.named(options.arithmetic), options.signature)
        described, network = Description.of(program), simplify(flatten(program))
        if not any(is_activation(tensor) for op in network.ops for tensor in op.outputs):
            raise InputError(
                f"{graph.source}: it computes nothing in float32, so there is nothing to quantize."
            )
        network = replace(network, feedback=_feedback(described, feedback, graph.source))
        has_state = bool(feedback or ReferenceEngine(program).state)
        return cls(
            program.graph, network, described.inputs, described.outputs, labels, has_new_layout, has_state
        )

    @property
    def fed_inputs(self) -> list[TensorInfo]:
        """Those that take samples."""
        return [info for position, info in enumerate(self.inputs) if position not in self.network.feedback]

    @property
    def results(self) -> list[int]:
        """The positions of the outputs that are not state."""
        return [at for at in range(len(self.outputs)) if at not in self.network.feedback.values()]

    @property
    def may_stream(self) -> bool:
        """Whether it has state, and no LSTM that takes a whole sequence in one run."""
        return self.has_state and not any(map(_takes_a_sequence, self.network.ops))

    def kinds(self, task: str | None) -> dict[int, Kind]:
        """How each output is judged. Indices count only where there are no scores to tell more."""
        reals = [at for at in self.results if self.outputs[at].dtype.kind == "f"]
        return {at: self._kind(self.outputs[at], task) for at in reals} or dict.fromkeys(
            self.results, "indices"
        )

    def _kind(self, output: TensorInfo, task: str | None) -> Kind:
        row = squeezed(output.shape)
        if task == "regression" or len(row) > 1:
            return "values"
        if output._last_op == ("SOFTMAX" if row else "LOGISTIC"):
            return "probabilities"
        if output._last_op == "LOGISTIC":  # each is the answer to a question of its own
            return "values"
        if task == "classifier" or output._last_op == "LOG_SOFTMAX":
            return "logits"
        return "either" if row and row not in (squeezed(info.shape) for info in self.inputs) else "values"


def _takes_a_sequence(op: Op) -> bool:
    steps = op.input(0).extent(0 if op.options.get("time_major") else 1)
    return op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" and steps > 1


def _feedback(model: Description, given: Mapping[Port, Port], source: str) -> dict[int, int]:
    """For each input that holds state, the output that it is fed from."""
    feedback = {}
    for input_, output in given.items():
        origin, to = (
            _position(model.outputs, output, "output", source),
            _position(model.inputs, input_, "input", source),
        )
        ends = model.outputs[origin], model.inputs[to]
        if len({(squeezed(each.shape), each.dtype) for each in ends}) > 1 or to in feedback:
            raise InputError(
                f"{source}: the output {ends[0]} cannot feed the input {ends[1]}. Check --feedback."
            )
        feedback[to] = origin
    return feedback


def _position(infos: Sequence[TensorInfo], port: Port, role: str, source: str) -> int:
    for position, info in enumerate(infos):
        if port in (info.name, info.tensor_name, position, str(position)):
            return position
    raise InputError(f"{source}: it has no {role} {port!r}. Its {role}s are {', '.join(map(str, infos))}.")
