"""The head is TFLM's to the byte, and the wheel loads each model in the total."""

import re

import pytest

from fuzz.storage import add_offline_plan, stored
from midge.formats.tflite import read_bytes
from midge.lower.tflm_arena import tflm_arena
from tests.support import corpus, needs, oracles
from tests.support.exports import DEMO_MODEL
from tests.support.sketches import fed, model_of, op

MOST_SPARE_BYTES, MOST_SPARE_SHARE = 24 << 10, 0.1


def assert_matches_the_wheel(model, capfd):
    oracles.tflm_interpreter(model).print_allocations()
    printed = dict(re.findall(r"Arena allocation (head|total) (\d+)", capfd.readouterr().err))
    arena, used = tflm_arena(read_bytes(model)), int(printed["total"])
    assert arena.head_bytes == int(printed["head"])
    assert used <= arena.total_bytes <= used + max(MOST_SPARE_BYTES, MOST_SPARE_SHARE * used)
    oracles.tflm_runtime().Interpreter.from_bytes(model, arena_size=arena.total_bytes)


@pytest.mark.corpus
@pytest.mark.parametrize("path", corpus.model_paths())
def test_real_models(path, capfd):
    assert_matches_the_wheel(needs.corpus(path).read_bytes(), capfd)


def test_the_demo(capfd):
    assert_matches_the_wheel(DEMO_MODEL.read_bytes(), capfd)


def test_a_plan_in_the_file_is_followed(capfd):
    model = model_of(op("NEG", op("NEG", fed((100,)))))
    assert_matches_the_wheel(stored(model, lambda model: add_offline_plan(model, [-1, 4000, -1])), capfd)
