"""State that slides along a ring. Each stream here is long enough to come to its end twice."""

import pickle

import numpy as np
import pytest

import midge
from midge.compat.tflm import Interpreter
from midge.compiler import compile_program
from midge.targets import host_target
from tests.support import layers, oracles
from tests.support.control import assign, call_once, initializer, read
from tests.support.engines import prepared
from tests.support.harness import Case, assert_same_runs, every_case, sample_inputs


def rows(b, x, start, stop=None):
    ends = [1, x.shape[1] if stop is None else stop, *x.shape[2:]]
    return b.op("STRIDED_SLICE", [x, [0, start, 0, 0], ends, [1] * 4])


def remembered(b, rng, x, length, name="past", trims_first=False, keeps=None):
    """The past with `x` joined on. The oldest rows are dropped before that, or after."""
    shape, new = (1, length, *x.shape[2:]), x.shape[1]
    first = rng.integers(-99, 99, shape).astype(x.dtype.numpy)
    if name == "past":  # a later CALL_ONCE would be a branch, and the other variables start blank
        call_once(b, initializer(b, x.quantization, past=first))
    past = read(b, name, b.constant(first, quantization=x.quantization))
    joined = b.op("CONCATENATION", [rows(b, past, new) if trims_first else past, x], axis=1)
    assign(b, name, joined if trims_first else rows(b, joined, *(keeps or [new])))
    return past, joined


def filtered(b, rng, x, length, **options):
    _, joined = remembered(b, rng, x, length, **options)
    return layers.conv(b, rng, joined, 24, (joined.shape[1], 1), padding="VALID")


def stream(length=5, new=1, dtype="int8", **options):
    return lambda b, rng: filtered(b, rng, layers.feed(b, rng, (1, new, 1, 20), dtype), length, **options)


def stacked(b, rng, count=3):
    """Each layer writes straight into the next ring. The first layer's output is the model's too."""
    x = first = filtered(b, rng, layers.feed(b, rng, (1, 1, 1, 8)), 2)
    for number in range(1, count):
        x = filtered(b, rng, x, 1 + number % 4, name=f"past{number}", trims_first=number % 4 == 3)
    return [x, first]


def showing(pick):
    def build(b, rng):
        return pick(b, *remembered(b, rng, layers.feed(b, rng, (1, 1, 1, 20)), 4))

    return build


def case(name, build):
    def inputs(rng):
        return sample_inputs(Case(name, build).model(), rng, 70)

    return Case(name, build, inputs=inputs)


RINGS = [
    (case("trimmed after", stream()), 1),
    (case("trimmed before", stream(trims_first=True)), 1),
    (case("three rows a turn", stream(7, 3)), 1),
    (case("floats", stream(dtype="float32")), 1),
    (case("stacked", stacked), 3),
    (case("a part is an output", showing(lambda b, past, joined: rows(b, joined, 2, 4))), 1),
    (case("the past is read late", showing(lambda b, past, joined: b.op("RELU", [past]))), 1),
    (case("the window is an output", showing(lambda b, past, joined: joined)), 0),
    (case("more is new than kept", stream(2, 3)), 0),
    (case("the newest is not kept", stream(5, 2, keeps=(1, 6))), 0),
]
STACKED = case("stacked", stacked)


@every_case([each for each, _ in RINGS])
def test_a_stream_equals_tflm(case, engine):
    case.check(engine)


@pytest.mark.parametrize(("case", "count"), RINGS, ids=lambda each: getattr(each, "name", None))
def test_which_state_gets_a_ring(case, count):
    rings = compile_program(prepared(case.model()), host_target()).program.rings
    assert (len(rings.strides) if rings else 0) == count


def test_a_model_whose_other_calls_are_in_a_table():
    long = case("long", lambda b, rng: stacked(b, rng, 70))
    assert compile_program(prepared(long.model()), host_target()).program.rings
    content, runs = long.model(), long.runs(long.model())
    model, judge = midge.load(content), midge.load(content, engine="reference")
    assert_same_runs([model.run(*inputs) for inputs in runs], [judge.run(*inputs) for inputs in runs])


def test_the_state_can_be_read_set_and_pickled_at_every_turn():
    content, runs = STACKED.model(), STACKED.runs(STACKED.model())
    model, other, judge = midge.load(content), midge.load(content), midge.load(content, engine="reference")
    other.run(*runs[0])  # so the two are at different turns
    for inputs in runs[:40]:
        np.testing.assert_equal(dict(model.state), dict(judge.state))
        other.state = model.state
        copy = pickle.loads(pickle.dumps(model))
        model.run_batch(np.stack([inputs[0]] * 3), stream=False)
        assert_same_runs([each.run(*inputs) for each in (model, other, copy)], [judge.run(*inputs)] * 3)


def test_a_reset_in_mid_ring_starts_afresh():
    content, runs = STACKED.model(), STACKED.runs(STACKED.model())
    model, batch = midge.load(content), np.stack([x for (x,) in runs])
    for _ in range(2):
        assert_same_runs(
            list(zip(*model.run_batch(batch, stream=True), strict=True)), oracles.tflm(content, runs)
        )
        model.reset()


def test_tflms_reset_blanks_the_state_where_it_will_be_read():
    content, runs, results = STACKED.model(), STACKED.runs(STACKED.model()), []
    for interpreter in (Interpreter(content), Interpreter(content, engine="reference")):
        for index, (x,) in enumerate(runs[:7]):
            if index == 5:
                interpreter.reset()
            interpreter.set_input(x, 0)
            interpreter.invoke()
        results.append(interpreter.get_output(1))
    np.testing.assert_array_equal(*results)
