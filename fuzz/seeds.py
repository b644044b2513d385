"""The sound models that the fuzzers start from: those of the tests, and the demo."""

from functools import cache

import numpy as np

from midge.formats.tflite import read_bytes
from tests.support import needs, op_table
from tests.support.networks import pick

_MOST_BYTES, _MOST_TENSOR_BYTES = 24_000, 1 << 17


@cache
def cases():
    """Each with its file."""
    return [(case, model) for case in op_table.cases() if _is_small(model := case.model())]


@cache
def converted():
    """Files of the real converter, which has its own habits, and parts that midge never writes."""
    paths = sorted(
        path for name in ("tests/converted", "demo") for path in (needs.ROOT / name).glob("*.tflite")
    )
    return list(filter(_is_small, (path.read_bytes() for path in paths)))


def _is_small(model):
    return len(model) <= _MOST_BYTES and all(
        tensor.nbytes <= _MOST_TENSOR_BYTES
        for subgraph in read_bytes(model).subgraphs
        for tensor in subgraph.tensors
    )


def values_for(rng, tensor):
    """Wide integers are often indices, so they are often small."""
    dtype, shape, mode = tensor.dtype, tensor.shape, rng.random()
    if dtype.is_float:
        return np.asarray(
            rng.normal(0, 2, shape) if mode < 0.8 else rng.integers(-8, 9, shape) / 2, dtype.numpy
        )
    if dtype.bits >= 32 and mode < 0.7:
        return np.asarray(rng.integers(0, pick(rng, [1, 2, 4]), shape), dtype.numpy)
    if mode > 0.85:
        return np.asarray(rng.choice(np.array([dtype.min, dtype.max], dtype.numpy), shape))
    return np.asarray(rng.integers(dtype.min, dtype.max, shape, dtype.numpy, endpoint=True))
