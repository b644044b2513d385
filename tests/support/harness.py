"""One way to check a model: run it through its judge and through an engine, and compare."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest

from midge import GraphBuilder
from midge.formats.tflite import read_bytes
from tests.support import oracles
from tests.support.engines import ENGINES, reference

# As docs/exactness.md states it: a share of the largest finite magnitude in the tensor.
FLOAT_TOLERANCE = 1e-5

every_engine = pytest.mark.parametrize(
    "engine",
    [
        pytest.param(engine, id=name, marks=[pytest.mark.slow] * (name == "c"))
        for name, engine in ENGINES.items()
    ],
)


def every_model_on_a_sample_of_engines(argument, models):
    """Each gets NumPy, C and the best instruction set. The other sets take turns, to save time."""
    best, *others = [name for name in ENGINES if name not in ("reference", "c")]
    params = [
        pytest.param(model, ENGINES[name], id=f"{name}-{model}", marks=[pytest.mark.slow] * (name == "c"))
        for index, model in enumerate(models)
        for name in ["reference", best, *others[index % max(len(others), 1) :][:1], "c"]
    ]
    return pytest.mark.parametrize((argument, "engine"), params)


@dataclass(frozen=True)
class Case:
    """`build(builder, rng)` returns the outputs. `inputs(rng)`, if given, returns the sets of inputs."""

    name: str
    build: Callable
    judge: Callable = oracles.tflm
    inputs: Callable | None = None
    exact: bool = False  # floats too must have the judge's bits
    options: dict = field(default_factory=dict)  # for midge.load

    def model(self):
        builder = GraphBuilder()
        return builder.build(self.build(builder, self._rng()))

    def runs(self, model):
        return self.inputs(self._rng()) if self.inputs else sample_inputs(model, self._rng())

    def check(self, engine):
        model = self.model()
        runs = self.runs(model)
        actual = engine(model, runs, **self.options)
        try:
            expected = self.judge(model, runs)
        except pytest.skip.Exception:  # on a platform without the wheels, the engines must at least agree
            assert_same_runs(actual, reference(model, runs, **self.options), self.exact)
            raise
        assert_same_runs(actual, expected, self.exact)

    def _rng(self):
        return np.random.default_rng(zlib.crc32(self.name.encode()))


def every_case(cases):
    """Marks a `test(case, engine)`."""
    assert len({case.name for case in cases}) == len(cases)
    return lambda test: pytest.mark.parametrize("case", cases, ids=lambda case: case.name)(every_engine(test))


def sample_inputs(model, rng, count=3):
    """Random sets of inputs, then the lowest, the highest, and a mix of the two."""
    tensors = read_bytes(model).subgraphs[0].inputs
    runs = [[random_values(rng, t.shape, t.dtype) for t in tensors] for _ in range(count)]
    for picks in ([0], [1], [0, 1]):
        runs.append([np.asarray(rng.choice(_extremes(t.dtype)[picks], t.shape)) for t in tensors])
    return runs


def random_values(rng, shape, dtype):
    if dtype.is_float:
        return np.asarray(rng.normal(0, 2, shape), dtype.numpy)
    return np.asarray(rng.integers(dtype.min, dtype.max, shape, dtype.numpy, endpoint=True))


def _extremes(dtype):
    return np.array([-8, 8] if dtype.is_float else [dtype.min, dtype.max], dtype.numpy)


def assert_same_runs(actual, expected, exact=False):
    for run, (outputs, wanted) in enumerate(zip(actual, expected, strict=True)):
        for index, (output, right) in enumerate(zip(outputs, wanted, strict=True)):
            assert_same(output, np.asarray(right), exact, f"run {run}, output {index}")


def assert_same(actual, expected, exact=False, where=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    if exact or expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, where)
    else:
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, 0, FLOAT_TOLERANCE * largest, err_msg=where)
