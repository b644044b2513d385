import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import midge
from tests.support import control

FOR_EVER, THREE_TURNS = np.float32([np.inf]), np.float32([2.5])
CALLS = {
    "run": lambda model: model.run(FOR_EVER),
    "batch": lambda model: model.run_batch([FOR_EVER] * 4, threads=3),
    "batch-with-one-endless": lambda model: model.run_batch([[3e5], FOR_EVER], threads=2),
    "evaluate": lambda model: midge.evaluate(
        model, np.stack([FOR_EVER] * 400), task="autoencoder", threads=2
    ),
}
every_call = pytest.mark.parametrize("call", [CALLS["run"], CALLS["batch"]], ids=["run", "batch"])


@pytest.fixture
def countdown(engine):
    model, threads = midge.load(control.countdown(), engine=engine), threading.active_count()
    yield model
    assert threading.active_count() == threads
    model.timeout = None
    assert model.run(THREE_TURNS) == -0.5


@contextmanager
def ctrl_c_soon():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@every_call
def test_a_timeout_ends_an_endless_while(countdown, call):
    countdown.timeout = 0.05
    with pytest.raises(midge.StoppedError, match=r"^model: (sample 0: )?the inference .* timeout of 0.05 s"):
        call(countdown)


def test_the_timeout_is_for_each_inference():
    model = midge.load(control.countdown())
    model.timeout = 0.3
    assert not model.run_batch(np.full((4000, 1), 20_000.0), threads=1).any()


@every_call
def test_another_thread_can_stop_a_run(countdown, call):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call, countdown)
        while wait([running], 0.05).not_done:
            countdown.stop()
    assert isinstance(running.exception(), midge.StoppedError)


def test_a_stop_with_nothing_running_does_not_linger(countdown):
    countdown.stop()
    assert countdown.run_batch([THREE_TURNS]) == -0.5


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_ctrl_c_ends_an_endless_while(countdown, call):
    with ctrl_c_soon():
        call(countdown)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_batch_without_loops(threads):
    b = midge.GraphBuilder()
    model = midge.load(b.build(b.op("SUM", [b.input((1_000_000,)), [0]])))
    hours_of_samples = np.broadcast_to(np.ones(1_000_000, np.float32), (50_000_000, 1_000_000))
    with ctrl_c_soon():
        model.run_batch(hours_of_samples, threads=threads)


@pytest.mark.parametrize("how", ["timeout", "ctrl-c"])
def test_one_long_inference_ends_between_two_ops(engine, how):
    b, size = midge.GraphBuilder(), {"native": 1000, "reference": 200}[engine]
    x = b.input((size, size))
    for _ in range(40):
        x = b.op("BATCH_MATMUL", [x, x])
    model = midge.load(b.build(x), engine=engine, preserve_tensors=True)
    identity, model.timeout = np.eye(size, dtype=np.float32), 0.05 if how == "timeout" else None
    with pytest.raises(midge.StoppedError) if how == "timeout" else ctrl_c_soon():
        model.run(identity)
    assert not model.tensor(x.index).any()


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "1"])
def test_a_wrong_timeout_is_refused(seconds):
    with pytest.raises(midge.InputError, match="seconds above 0"):
        midge.load(control.countdown(), engine="reference").timeout = seconds
