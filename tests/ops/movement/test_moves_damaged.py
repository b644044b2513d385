"""Ops that move data, with a shape, a constant or an option changed at random.

Each must be refused with one of midge's errors, or run. NumPy checks the bounds of every view and index.
"""

import contextlib
import importlib

import numpy as np
import pytest

import midge
from midge.formats.tflite import read_bytes, write_bytes
from tests.support.harness import random_values

FAMILIES = ("layout", "joining", "slicing", "padding", "gather", "blocks", "resize", "filling")
NUMBERS = (-(2**31), -9, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 7, 2**31 - 1)


def damaged(case, rng):
    graph = read_bytes(case.model())
    main = graph.subgraphs[0]
    main.ops = main.ops[: 1 + rng.integers(min(len(main.ops), 6))]
    op = main.ops[-1]
    main.outputs = list(op.outputs)
    for _ in range(rng.integers(1, 3)):
        tensor = rng.choice([*op.inputs, *op.outputs])
        numbers = [name for name, value in op.options.items() if type(value) is int and "_type" not in name]
        if numbers and rng.random() < 0.25:
            op.options[rng.choice(numbers)] = int(rng.integers(-3, 9))
        elif tensor.data is None:
            shape = list(tensor.shape)
            at = rng.integers(len(shape) + 1)
            shape[at : at + rng.integers(2)] = rng.integers(0, 4, rng.integers(2)).tolist()
            tensor.shape = tuple(shape)
        elif tensor.size and tensor.dtype.name in ("int32", "int64"):
            tensor.data = tensor.data.copy()
            tensor.data.flat[rng.integers(tensor.size)] = rng.choice(NUMBERS)
    for tensor in op.outputs:  # so that a new shape is taken, and not merely refused
        tensor.shape_signature = (-1,) * tensor.rank if rng.random() < 0.7 else None
    return write_bytes(graph)


def small_values(rng, tensor):
    if tensor.dtype.name in ("int32", "int64"):
        return np.asarray(rng.integers(-1, 3, tensor.shape), tensor.dtype.numpy)
    return random_values(rng, tensor.shape, tensor.dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_is_refused_or_runs(family):
    cases, rng, ran = (
        importlib.import_module(f"tests.ops.movement.test_{family}").CASES,
        np.random.default_rng(0),
        0,
    )
    for case in rng.choice(cases, 40):
        model = damaged(case, rng)
        inputs = [small_values(rng, tensor) for tensor in read_bytes(model).subgraphs[0].inputs]
        with contextlib.suppress(midge.ModelError, midge.RunError):
            midge.load(model, engine="reference").run(*inputs)
            ran += 1
    assert 0 < ran < 40
