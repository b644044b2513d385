import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import midge
from midge import GraphBuilder
from tests.support import control, needs

DEMO = needs.ROOT / "demo" / "shapes_int8.tflite"


@pytest.fixture(scope="module")
def demo():
    return midge.load(DEMO)


def pictures(count):
    return np.random.default_rng(0).integers(-128, 128, (count, 1, 24, 24, 1), np.int8)


def threads_started_by(call):
    started = set()
    threading.setprofile(lambda *_: started.add(threading.get_ident()))
    try:
        call()
    finally:
        threading.setprofile(None)
    return len(started)


def test_a_batch_gives_what_its_samples_give(engine):
    model, xs = midge.load(DEMO, engine=engine), pictures(5)
    expected = np.stack([model.run(x) for x in xs])
    assert_array_equal(model.run_batch(xs), expected, strict=True)
    assert_array_equal(model.run_batch(xs[:, 0]), expected[:, 0], strict=True)
    assert model.run_batch(xs[:0]).shape == (0, 1, 4)


@pytest.mark.parametrize("count", [1, 2, 7, 3001])
@pytest.mark.parametrize("threads", [None, 1, 2, 5])
def test_the_number_of_threads_changes_no_result(demo, count, threads):
    xs = pictures(count)
    assert_array_equal(demo.copy().run_batch(xs, threads=threads), [demo.run(x) for x in xs])


def test_threads_are_started_only_where_they_can_help(demo):
    model, stateful = demo.copy(), midge.load(control.running_total())
    assert threads_started_by(lambda: model.run_batch(pictures(20_000), threads=2)) == 1
    assert threads_started_by(lambda: model.run_batch(pictures(20_000), threads=1)) == 0
    assert threads_started_by(lambda: model.run_batch(pictures(2), threads=2)) == 0
    assert threads_started_by(lambda: stateful.run_batch(np.ones((20_000, 2)), threads=2, stream=True)) == 0


def test_a_batch_runs_no_python_for_each_sample(demo):
    xs, events = pictures(10_000), []
    sys.setprofile(lambda *_: events.append(None))
    try:
        demo.run_batch(xs, threads=1)
    finally:
        sys.setprofile(None)
    assert len(events) < 1000


def test_samples_may_lie_anywhere(demo):
    xs = pictures(6)
    windows = np.lib.stride_tricks.sliding_window_view(xs.ravel(), 576)[::200].reshape(-1, 1, 24, 24, 1)
    for batch in (xs[::-2], np.asfortranarray(xs), xs[:, :, ::-1], np.broadcast_to(xs[0], xs.shape), windows):
        assert_array_equal(demo.run_batch(batch), [demo.run(x) for x in batch])


def test_several_inputs_and_outputs_with_scalars_and_empty_tensors(engine):
    b = GraphBuilder()
    x, y, nothing = b.input((2,), name="x"), b.input((), name="y"), b.input((0,), name="nothing")
    model = midge.load(b.build([b.op("MUL", [x, y]), y, nothing, b.constant([7])]), engine=engine)
    products, ys, nothings, sevens = model.run_batch(
        y=[2.0, 3.0], nothing=np.zeros((2, 0)), x=np.array([[1, 2], [3, 4]], ">f4")
    )
    assert (products.tolist(), ys.tolist(), sevens.tolist()) == ([[2, 4], [9, 12]], [2, 3], [[7], [7]])
    assert nothings.shape == (2, 0)


def test_a_model_with_state_runs_in_order(engine):
    model, xs = midge.load(control.running_total(), engine=engine), np.arange(600.0).reshape(-1, 2)
    assert_array_equal(model.run_batch(xs, threads=4, stream=True), np.add([100, 200], xs.cumsum(axis=0)))


def test_independent_samples_start_from_a_reset_and_leave_the_state_alone(engine):
    model, xs = midge.load(control.running_total(), engine=engine), np.arange(12.0).reshape(-1, 2)
    model.run(np.float32([1, 1]))
    assert_array_equal(model.run_batch(xs, stream=False), np.add([100, 200], xs))
    assert model.state["total"].tolist() == [101, 201]


def test_a_real_lstm_must_be_told_whether_its_samples_are_a_stream():
    model = midge.load(needs.corpus("models/coral/keras_lstm_mnist_ptq.tflite"))
    digits = np.load(needs.corpus("datasets/digits_test.npz"))
    xs, ys = digits["x"][::10, ..., 0], digits["y"][::10]
    with pytest.raises(midge.InputError, match=r"stream=False if .* stream=True if"):
        model.run_batch(xs)
    scores = model.run_batch(xs, stream=False)
    assert_array_equal(scores, [model.copy().run(x[None])[0] for x in xs])
    assert np.mean(scores.argmax(1) == ys) > 0.95


def test_a_failure_among_independent_samples_names_its_sample(engine):
    b = GraphBuilder()
    control.call_once(b, control.initializer(b, total=np.float32([1, 2])))
    total = b.op("CUMSUM", [control.accumulate(b, "total", b.input((2,))), b.input((), "int32")], shape=(2,))
    model = midge.load(b.build(total), engine=engine)
    with pytest.raises(midge.RunError, match=r"^model: sample 2: op \d+ \(CUMSUM\)"):
        model.run_batch(np.ones((4, 2)), np.int32([0, 0, 9, 0]), stream=False)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failure_names_the_first_sample_that_fails(engine, threads):
    b = GraphBuilder()
    total = b.op("CUMSUM", [b.input((2,)), b.input((), "int32")], shape=(2,))
    model, axes = midge.load(b.build(total), engine=engine), np.zeros(50_000, np.int32)
    axes[[700, *range(705, 50_000, 5)]] = 9
    with pytest.raises(midge.RunError, match=r"^model: sample 700: op 0 \(CUMSUM\)"):
        model.run_batch(np.ones((50_000, 2)), axes, threads=threads)
    assert model.run_batch(np.ones((3, 2)), axes[:3]).tolist() == [[1, 2]] * 3


@pytest.mark.parametrize(
    ("batch", "threads", "message"),
    [
        (pictures(2)[:, :, 1:], 1, r"was given shape \[1, 23, 24, 1\]"),
        (pictures(2).astype(float), 1, "was given float64. Quantize it"),
        (pictures(2), 0, "threads must be 1 or more"),
        (pictures(2), 1.5, "threads must be 1 or more"),
    ],
)
def test_a_wrong_batch_is_refused(demo, batch, threads, message):
    with pytest.raises(midge.InputError, match=message):
        demo.run_batch(batch, threads=threads)
