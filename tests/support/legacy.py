"""TFLM in a process of its own: the older wheel, or the pinned one on a model that may abort it."""

import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

from midge.formats.tflite import read_bytes
from tests.support import oracles

# Arrays cross as bytes, since the two environments may have different versions of NumPy.
_PROGRAM = """
import pickle, sys
import numpy as np
from tflite_micro.python.tflite_micro import runtime

model, runs, count = pickle.load(sys.stdin.buffer)
interpreter = runtime.Interpreter.from_bytes(model, arena_size=32 << 20)
results = []
for inputs in runs:
    for index, (data, dtype, shape) in enumerate(inputs):
        interpreter.set_input(np.frombuffer(data, dtype).reshape(shape), index)
    interpreter.invoke()
    outputs = map(interpreter.get_output, range(count))
    results.append([(output.tobytes(), output.dtype.name, output.shape) for output in outputs])
pickle.dump(results, sys.stdout.buffer)
"""


def tflm_legacy(model, runs):
    """The judge for `arithmetic="tflm-legacy"`."""
    python = os.environ.get("MIDGE_LEGACY_TFLM_PYTHON")
    if not python:
        pytest.skip("MIDGE_LEGACY_TFLM_PYTHON does not name a Python that has the older TFLM wheel")
    process = _run(python, model, runs)
    assert process.returncode == 0, process.stderr.decode()
    return [
        [np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in outputs]
        for outputs in pickle.loads(process.stdout)
    ]


def aborts_tflm(model, runs):
    """Whether the pinned wheel takes its process down."""
    oracles.tflm_runtime()
    return -_run(sys.executable, model, runs).returncode in (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE)


def _run(python, model, runs):
    count = len(read_bytes(model).subgraphs[0].outputs)
    plain = [[(x.tobytes(), x.dtype.name, x.shape) for x in inputs] for inputs in runs]
    return subprocess.run(
        [python, "-I", "-c", _PROGRAM],
        input=pickle.dumps((model, plain, count)),
        capture_output=True,
        timeout=300,
    )
