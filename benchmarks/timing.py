"""Times midge beside its peers. Rounds alternate, so that a noisy machine slows all alike."""

import time
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT
from tflite_micro.python.tflite_micro.runtime import Interpreter as TFLM

from midge.compat.tflm import Interpreter as Midge

_SECONDS_A_TURN = 0.0005
_MOST_SECONDS_A_ROUND = 0.05
_FEWEST_ROUNDS = 10


def interpreters(model, inputs, isa=None, with_tflm=True, threads=1):
    """`invoke` of each runtime that takes the model, with its inputs set."""
    invokes = {"midge": _with_inputs(Midge(model, isa=isa, threads=threads), inputs)}
    for name, make in [("xnnpack", partial(_litert, threads=threads)), *[("tflm", _tflm)] * with_tflm]:
        try:
            invokes[name] = make(model, inputs)
            invokes[name]()
        except RuntimeError:
            invokes.pop(name, None)
    return invokes


def _litert(model, inputs, threads):
    interpreter = LiteRT(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values)
    return interpreter.invoke


def _tflm(model, inputs):
    return _with_inputs(TFLM.from_bytes(model, arena_size=32 << 20), inputs)


def _with_inputs(interpreter, inputs):
    for index, values in enumerate(inputs):
        interpreter.set_input(values, index)
    return interpreter.invoke


def least_microseconds(invokes, rounds):
    """Other work only ever adds time, so the best of many short turns is the steadiest figure."""
    repeats = {name: max(int(_SECONDS_A_TURN / _seconds(invoke, 2)), 1) for name, invoke in invokes.items()}
    times, deadline = {name: [] for name in invokes}, time.monotonic() + rounds * _MOST_SECONDS_A_ROUND
    for done in range(rounds):
        for name, invoke in invokes.items():
            invoke()  # brings its memory back into the caches
            times[name].append(_seconds(invoke, repeats[name]))
        if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
    return {name: 1e6 * min(seconds) for name, seconds in times.items()}


def _seconds(invoke, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        invoke()
    return (time.perf_counter() - start) / repeats


def random_input(shape, dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(-128, 128, shape).astype(dtype)
