"""Open dimensions. LiteRT, which works out every shape afresh, is the judge."""

import numpy as np
import pytest

import midge
from midge import GraphBuilder
from midge.formats.tflite import read_bytes, write_bytes
from tests.lower.test_folding import flattened
from tests.support import layers, oracles
from tests.support.harness import assert_same_runs, every_engine, sample_inputs


def resized(model, shapes):
    graph = read_bytes(model)
    graph.resize_inputs(0, shapes)
    return write_bytes(graph)


def classifier(b, rng):
    x = layers.weighted(b, rng, "CONV_2D", b.input((1, 6, 6, 2), name="x"), (4, 3, 3, 2), padding="VALID")
    x = b.op("MEAN", [x, [1, 2]], keep_dims=True)
    by_option = b.op("RESHAPE", [x], new_shape=[-1, 2, 2])
    return b.op("SOFTMAX", [layers.weighted(b, rng, "FULLY_CONNECTED", flattened(b, by_option), (3, 4))])


def doubled_once(b, rng):
    test, body = b.subgraph(), b.subgraph()
    (again, _), (_, x) = ((each.input((), "bool"), each.input((1, 1, 1, 2))) for each in (test, body))
    options = {
        "cond_subgraph_index": test.finish(again),
        "body_subgraph_index": body.finish([body.constant(False), body.op("ADD", [x, x])]),
    }
    outputs = [b.tensor((), "bool"), b.tensor((1, 1, 1, 2))]
    b.add_op("WHILE", [True, b.input((1, 1, 1, 2), name="x")], outputs, **options)
    return outputs[1]


def model_of(build):
    b = GraphBuilder()
    return b.build(build(b, np.random.default_rng(0)))


@pytest.mark.parametrize("build", [classifier, doubled_once])
@every_engine
def test_shapes_follow_from_a_resized_input(build, engine):
    model, shapes = model_of(build), {"x": (3, 9, 5, 2)}
    runs = sample_inputs(resized(model, shapes), np.random.default_rng(0))
    assert_same_runs(engine(model, runs, input_shapes=shapes), oracles.litert(resized(model, shapes), runs))


def test_only_a_change_of_shape_is_a_finding():
    same, other = (
        midge.load(model_of(classifier), engine="reference", input_shapes={"x": (batch, 6, 6, 2)})
        for batch in (1, 4)
    )
    assert (same.findings, [finding.verdict for finding in other.findings]) == ((), ["refuses"])
    assert (other.inputs[0].shape, other.outputs[0].shape) == ((4, 6, 6, 2), (4, 3))


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"y": (1, 6, 6, 2)}, midge.InputError, "no input 'y'. It has 'x'"),
        ({"x": (6, 6, 2)}, midge.InputError, "needs 4 numbers"),
        ({"x": (-1, 6, 6, 2)}, midge.InputError, "whole numbers above 0"),
        ({"x": (1.5, 6, 6, 2)}, midge.InputError, "whole numbers above 0"),
        ({"x": 4}, midge.InputError, "looks like"),
        ({"x": (2**40, 6, 6, 2)}, midge.InputError, "past the limit"),
        (
            {"x": (1, 10_000, 10_000, 2)},
            midge.ModelError,
            r"CONV_2D\) gives tensor 3, which .* past the limit",
        ),
        ({"x": (1, 6, 6, 3)}, midge.ModelError, "CONV_2D"),
    ],
)
def test_refuses_a_shape(shapes, error, message):
    with pytest.raises(error, match=message):
        midge.load(model_of(classifier), engine="reference", input_shapes=shapes)


def test_refuses_a_batch_that_a_reshape_has_fixed():
    model = model_of(lambda b, rng: b.op("RESHAPE", [b.input((1, 2, 3), name="x"), [1, 6]]))
    with pytest.raises(midge.ModelError, match=r"RESHAPE\) cannot give shape \[1, 6\]"):
        midge.load(model, engine="reference", input_shapes={"x": (2, 2, 3)})


def test_a_wrong_shape_that_is_not_open_is_refused():
    model = model_of(lambda b, rng: b.op("CONCATENATION", [x := b.input((1, 3)), x], shape=(1, 3)))
    with pytest.raises(midge.ModelError, match=r"gives shape \[2, 3\]"):
        midge.load(model, engine="reference")


def test_an_error_points_to_an_open_input():
    b = GraphBuilder()
    x = b.input((1, 1, 3), name="audio")
    x.shape_signature = (-1, -1, 3)
    model = b.build(b.op("SLICE", [x, [0, 4, 0], [1, 2, 3]], shape=(1, 2, 3)))
    with pytest.raises(midge.ModelError, match=r"'audio' has the open shape \[-1, -1, 3\].*input_shapes"):
        midge.load(model, engine="reference")
    assert midge.load(model, engine="reference", input_shapes={"audio": (1, 9, 3)}).outputs[0].shape == (
        1,
        2,
        3,
    )
