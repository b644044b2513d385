"""Several samples at once through each step."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import midge
from tests.support import layers
from tests.support.engines import outputs_of
from tests.support.harness import Case, assert_same, random_values


def classifier(dtype):
    def build(b, rng):
        image, extra = layers.feed(b, rng, (1, 6, 7, 3), dtype), layers.feed(b, rng, (1, 10), dtype)
        x = layers.conv(b, rng, b.op("PAD", [image, [[0, 0], [1, 0], [0, 1], [0, 1]]]), 8, padding="VALID")
        x = layers.pool(b, layers.depthwise(b, rng, x), "MAX_POOL_2D", stride=2)
        flat = b.op("RESHAPE", [b.op("TRANSPOSE", [x, [0, 3, 1, 2]]), [1, -1]])
        scores = layers.dense(b, rng, layers.dense(b, rng, flat, 90, "RELU"), 10)
        joined = b.op("CONCATENATION", [scores, scores], axis=1)
        return [
            layers.softmax(b, layers.binary(b, rng, "ADD", scores, extra)),
            b.op("MEAN", [x, [1, 2]]),
            joined,
        ]

    return Case(f"classifier-{dtype}", build)


def perceptron(b, rng):
    return layers.dense(b, rng, layers.dense(b, rng, layers.feed(b, rng, (1, 33)), 70, "RELU"), 5)


def convolutions(b, rng):
    return layers.conv(b, rng, layers.feed(b, rng, (1, 9, 9, 4)), 8)


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setenv("MIDGE_CACHE_DIR", "")
    monkeypatch.setattr("midge.engines.binary._WORK_WORTH_COMPILING", 0)


def check_batch(content, *batches, threads=1):
    """Returns whether it took several samples at once."""
    model, judge = midge.load(content), midge.load(content, engine="reference")
    expected = outputs_of(judge.run_batch(*batches))
    for output, right in zip(outputs_of(model.run_batch(*batches, threads=threads)), expected, strict=True):
        assert_same(output, right)
    return model._engine._joined is not None


def random_batches(content, count):
    rng, infos = np.random.default_rng(count), midge.load(content, engine="reference").inputs
    return [random_values(rng, (count, *info.shape), info._type) for info in infos]


@pytest.mark.parametrize(("dtype", "count", "threads"), [("int8", 24, 1), ("int8", 131, 2), ("int16", 50, 1)])
def test_each_sample_gets_its_own_results(dtype, count, threads):
    content = classifier(dtype).model()
    assert check_batch(content, *random_batches(content, count), threads=threads)


@pytest.mark.parametrize("step", [1, 40, -3])
def test_samples_need_not_be_adjacent(step):
    signal = np.random.default_rng(0).integers(-128, 128, 2200, np.int8)
    assert check_batch(Case("perceptron", perceptron).model(), sliding_window_view(signal, 33)[::step])


@pytest.mark.parametrize(
    ("case", "count"),
    [(classifier("float32"), 30), (Case("convolutions", convolutions), 30), (Case("few", perceptron), 23)],
    ids=["floats", "no dense layer", "too few"],
)
def test_others_go_one_at_a_time(case, count):
    assert not check_batch(case.model(), *random_batches(case.model(), count))


def test_it_waits_until_the_batches_repay_a_second_compilation(monkeypatch):
    monkeypatch.setattr("midge.engines.binary._WORK_WORTH_COMPILING", 2**20)
    model, joined = midge.load(Case("perceptron", perceptron).model()), []
    for _ in range(4):
        model.run_batch(np.zeros((100, 33), np.int8))
        joined.append(model._engine._joined is not None)
    assert joined == [False, False, True, True]


def test_a_limit_that_only_one_sample_keeps_to_is_no_error(monkeypatch):
    monkeypatch.setattr("midge.limits.ARENA_BYTES.value", 2000)
    content = Case("perceptron", perceptron).model()
    assert not check_batch(content, *random_batches(content, 50))
