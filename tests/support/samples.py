"""Small models and files for the tests of reading data and of evaluating."""

import json

import numpy as np
import soundfile
from click.testing import CliRunner
from PIL import Image

import midge
from midge.cli import main
from midge.data import Preprocessing, open_data
from tests.support import needs

DEMO = needs.ROOT / "demo"
SHAPES, SHAPE_NAMES = DEMO / "shapes_int8.tflite", DEMO / "labels.txt"


def passing(shape, dtype="float32", *quantization):
    """The bytes of a model whose output is its input, flat."""
    b = midge.GraphBuilder()
    x = b.input(shape, dtype, *quantization)
    return b.build(b.op("RESHAPE", [x], shape=(1, np.prod(shape))))


def loaded(content):
    return midge.load(content, engine="reference")


def read(data, model, **options):
    """Every input that the data gives, stacked, and the notes."""
    dataset = open_data(data, loaded(model).inputs, Preprocessing(**options))
    return np.array([run.inputs[0] for run in dataset.runs()]), dataset.notes


def save_wav(path, samples, rate=16000, subtype="PCM_16"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype)
    return path


def save_classes(folder, pictures, labels):
    """As PNGs, in a folder for each label."""
    for number, (pixels, label) in enumerate(zip(pictures, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(folder / f"{label}/{number}.png")
    return folder


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def refusal(*arguments):
    """The message of a command that must stop, and print no result."""
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    return result.stderr


def as_json(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
