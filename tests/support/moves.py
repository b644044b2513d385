"""Cases for ops that move elements. One model holds an op in several types and shapes, to save builds."""

from dataclasses import replace

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from midge.formats.tflite import read_bytes
from tests.support import oracles
from tests.support.engines import prepared
from tests.support.harness import Case, random_values

COMMON = ("float32", "int8", "int16", "int32")


def feeder(b, dtype):
    """Makes inputs of one type, all quantized alike."""
    zero_point = {"int8": -7, "uint8": 131, "int16": 0}.get(dtype)
    quantization = None if zero_point is None else Quantization(0.25, zero_point)
    return lambda *shape: b.input(shape, dtype, quantization)


def in_types(name, make, types, judge=oracles.tflm, **options):
    """`make(b, feed)` returns a list of outputs, where `feed(*shape)` is a new input."""

    def build(b, rng):
        return [output for dtype in types for output in make(b, feeder(b, dtype))]

    return Case(f"{name}-{'-'.join(types)}", build, judge, exact=True, **options)


def refused_by_tflm(name, make, types, **options):
    return replace(in_types(name, make, types, **options), judge=_litert_in_place_of_tflm)


def _litert_in_place_of_tflm(model, runs):
    assert any(f.verdict == "refuses" for f in prepared(model).findings)
    with pytest.raises(RuntimeError):
        oracles.tflm(model, runs)
    return oracles.litert(model, runs)


def given(case, *runs):
    """The case, where each run gives the values of the first inputs. The others are random."""
    return replace(case, inputs=lambda rng: _completed(case.model(), runs, rng))


def _completed(model, runs, rng):
    tensors = read_bytes(model).subgraphs[0].inputs
    return [
        [np.array(values, tensor.dtype.numpy) for values, tensor in zip(run, tensors, strict=False)]
        + [random_values(rng, tensor.shape, tensor.dtype) for tensor in tensors[len(run) :]]
        for run in runs
    ]


def assert_fails(engine, make, kind, *runs, dtype="int8"):
    model = built(make, dtype)
    for inputs in _completed(model, runs, np.random.default_rng(0)):
        with pytest.raises(midge.RunError, match=rf"\({kind}\) "):
            engine(model, [inputs])


def several(b, kind, inputs, like, shapes, **options):
    """An op with several outputs, each of the type of `like`."""
    outputs = [b.tensor(shape, like.dtype.name, like.quantization) for shape in shapes]
    b.add_op(kind, inputs, outputs, **options)
    return outputs


def built(make, dtype="int8"):
    b = GraphBuilder()
    return b.build(make(b, feeder(b, dtype)))


def every_refusal(refusals):
    """Marks a `test(make, message)`, from a table of messages and the models that give them."""
    return pytest.mark.parametrize(("message", "make"), refusals.items(), ids=list(refusals))


def assert_refused(make, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(built(make), engine="reference")
