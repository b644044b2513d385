"""Settles what a chain is made of, from the user's options and the model's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from midge.api import TensorInfo
from midge.api.description import Description
from midge.api.recipe import Recipe
from midge.data import Preprocessing
from midge.data.notes import Notes
from midge.data.packed import with_packed
from midge.data.preprocessing import given_options, has_front_end, require_applicable
from midge.data.reader import naming
from midge.data.values import Converter
from midge.errors import InputError
from midge.formats.tflite.metadata import read_labels
from midge.steps import Program
from midge.tools.boxes.finding import own_size
from midge.tools.chain.camera import Camera
from midge.tools.chain.decisions import Classifier, Locator, has_classes
from midge.tools.chain.microphone import Microphone
from midge.tools.chain.options import Chain

_LEAST_AUDIO_RATE = 2000  # a lower one in a model's metadata is that of the rows of an array


@dataclass(frozen=True)
class Plan:
    program: Program
    options: Preprocessing  # the user's
    sensor: Microphone | Camera | None
    decisions: Classifier | Locator | None
    runs_a_second: float | None

    @property
    def stages(self) -> dict[str, Recipe]:
        """The models that run beside the user's, by the names that their exports end in."""
        before = {"features": self.sensor.front_end} if isinstance(self.sensor, Microphone) else {}
        return before | ({"head": Recipe.of(self.decisions.stage)} if self.decisions else {})


def plan_chain(chain: Chain, recipe: Recipe, program: Program) -> Plan:
    if not isinstance(chain, Chain):
        raise InputError(f"`chain` must be a midge.Chain, not {chain!r:.80}.")
    description, source = Description.of(program), program.graph.source
    inputs, outputs = description.inputs, description.outputs
    with naming(source):
        sensor, rate = _sensor(chain, inputs), chain.rate
    if isinstance(sensor, Microphone):
        if rate is not None or chain.boxes:
            raise InputError("--rate and --boxes cannot apply to audio. Leave them out.")
        rate = sensor.runs_a_second

    packed = (
        {} if chain.labels is not None else read_labels(program.graph, recipe.content, program.main_index)
    )
    decisions: Classifier | Locator | None = None
    if chain.boxes:
        if len(inputs) != 1:
            raise InputError(f"{source}: a detector has one input, not {len(inputs)}.")
        if isinstance(sensor, Camera):
            converter, size = sensor.converter, sensor.size
        else:
            converter, size = Converter(inputs[0], Preprocessing(), Notes()), own_size(inputs[0])
        decisions = Locator(chain, program.main, outputs, packed, converter, size)
    elif has_classes(chain, inputs, outputs):
        decisions = Classifier(chain, outputs, packed, rate, source)
    elif sensor is None:
        raise InputError(f"{source}: the chain would do nothing. Give --features, --camera or --boxes.")
    return Plan(program, chain.preprocessing, sensor, decisions, rate)


def _sensor(chain: Chain, inputs: Sequence[TensorInfo]) -> Microphone | Camera | None:
    given = chain.preprocessing
    options = with_packed(given, inputs[0]) if len(inputs) == 1 else given
    if chain.frame and not options.camera:
        raise InputError("a frame needs its pixel format. Add --camera.")
    is_fast = (options.sample_rate or 0) >= _LEAST_AUDIO_RATE
    is_audio = has_front_end(options) or given.sample_rate is not None or is_fast
    if not (options.camera or is_audio):
        if idle := [name for name in given_options(given) if name != "encoding"]:
            raise InputError(
                f"--{idle[0].replace('_', '-')} needs a sensor. Add --camera for pictures, "
                "or --features or --sample-rate for audio."
            )
        return None
    if len(inputs) != 1:
        raise InputError(f"a sensor feeds one input, but the model has {len(inputs)}.")
    if options.camera and has_front_end(options):
        raise InputError("a camera's frames cannot go through a front end. Leave out one of them.")
    require_applicable(given, [Camera.kind if options.camera else Microphone.kind])
    return Camera(inputs[0], options, chain.frame) if options.camera else Microphone(inputs[0], options)
