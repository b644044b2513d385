"""Each float op comes out in integers that stay near it, and that stock TFLM and LiteRT both run."""

import numpy as np
import pytest

from tests.support.floats import (
    assert_stock_runtimes_run,
    dense,
    depthwise,
    nearest,
    normal,
    relative_error,
    samples_for,
)
from tests.support.sketches import fed, model_of, op

X, ROWS = fed((1, 4, 4, 6)), fed((1, 5, 8))
POSITIVE = op("ADD", op("ABS", X), 0.5)
POOL = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}


def split(b):
    halves = [b.tensor((1, 4, 4, 3)) for _ in range(2)]
    b.add_op("SPLIT", [3, X(b)], halves, num_splits=2)
    return b.op("SUB", halves)


def layer_norm(b):
    """As Keras writes it, with the mean of the centred values taken away once more."""
    x = ROWS(b)
    mean = b.op("MEAN", [x, [-1]], keep_dims=True)
    centred = b.op("SUB", [x, mean])
    rest = b.op("SQUARE", [b.op("MEAN", [centred, [-1]], keep_dims=True)])
    variance = b.op(
        "SUB", [b.op("MEAN", [b.op("SQUARED_DIFFERENCE", [x, mean]), [-1]], keep_dims=True), rest]
    )
    return b.op("DIV", [centred, b.op("SQRT", [b.op("ADD", [variance, 1e-3])])])


def attention(b):
    x = ROWS(b)
    query, key, value = (dense(b, x, 8, seed=seed) for seed in range(3))
    scores = b.op("MUL", [b.op("BATCH_MATMUL", [query, key], adj_y=True), 8**-0.5])
    return b.op("BATCH_MATMUL", [b.op("SOFTMAX", [scores]), value])


UNARY = "ABS ELU GELU HARD_SWISH LOGISTIC NEG RELU RELU6 SOFTMAX LOG_SOFTMAX SQUARE TANH L2_NORMALIZATION"
BINARY = "ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE ADD_N"
CASES = {
    **{kind: op(kind, X) for kind in UNARY.split()},
    **{kind: op(kind, X, X) for kind in BINARY.split()},
    **{kind: op(kind, POSITIVE) for kind in ("RSQRT", "SQRT", "LOG")},
    **{kind: op(kind, X, [1, 2]) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: op(kind, X, **POOL) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{kind: op(kind, X, [8, 8]) for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    **{kind: op(kind, X, [[0, 0], [1, 1], [2, 0], [0, 0]]) for kind in ("PAD", "MIRROR_PAD")},
    "global pool": op(
        "AVERAGE_POOL_2D", fed((1, 16, 16, 6)), filter_height=16, filter_width=16, padding="VALID"
    ),
    "EXP": op("EXP", op("TANH", X)),
    "DIV": op("DIV", X, POSITIVE),
    "DIV by a constant": op("DIV", X, 3.0),
    "LEAKY_RELU": op("LEAKY_RELU", X, alpha=0.2),
    "PRELU": op("PRELU", X, normal(1, 1, 6, scale=0.3)),
    "PADV2": op("PADV2", X, [[0, 0], [1, 1], [2, 0], [0, 0]], -5.0),
    "CONCATENATION": op("CONCATENATION", X, op("MUL", X, 2.0), normal(1, 4, 4, 1), axis=3),
    "PACK": op("PACK", ROWS, op("TANH", ROWS), axis=1, values_count=2),
    "SPLIT": split,
    "SLICE": op("SLICE", X, [0, 1, 1, 0], [1, 2, 2, 6]),
    "STRIDED_SLICE": op("STRIDED_SLICE", X, [0, 0, 0, 0], [1, 4, 4, 6], [1, 2, 2, 1]),
    "TRANSPOSE": op("TRANSPOSE", X, [0, 3, 1, 2]),
    "GATHER": op("GATHER", ROWS, [4, 0], axis=1),
    "REVERSE_V2": op("REVERSE_V2", ROWS, [1]),
    "SPACE_TO_DEPTH": op("SPACE_TO_DEPTH", X, block_size=2),
    "DEPTH_TO_SPACE": op("DEPTH_TO_SPACE", fed((1, 2, 2, 8)), block_size=2),
    "CUMSUM": op("CUMSUM", ROWS, 1),
    "depthwise": lambda b: depthwise(b, X(b)),
    "grouped": op("CONV_2D", X, normal(4, 3, 3, 3), normal(4), dilation_h_factor=2),
    "transposed": op(
        "TRANSPOSE_CONV",
        [1, 8, 8, 3],
        normal(3, 3, 3, 6),
        X,
        normal(3),
        stride_h=2,
        stride_w=2,
        dtype="float32",
    ),
    "constant matrix": op("ADD", op("BATCH_MATMUL", ROWS, normal(8, 3)), normal(3)),
    "layer norm": layer_norm,
    "attention": attention,
}
# TFLM or LiteRT has these in no integer type that gives the right values.
IN_FLOAT = {"DIV", "CUMSUM"}


@pytest.mark.parametrize("activations", ["int8", pytest.param("int16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_an_op_stays_near_its_float_self_and_runs_anywhere(name, activations):
    model = model_of(CASES[name])
    data = samples_for(model)
    result = nearest(model, data, activations=activations, task="regression", max_loss=5)
    assert not [finding for finding in result.check.findings if not finding.build]
    assert set(result.float_ops) <= IN_FLOAT
    assert {info.dtype for info in (*result.check.inputs, *result.check.outputs)} == {np.dtype(activations)}
    assert relative_error(model, result.content, data) < 0.06
    assert_stock_runtimes_run(result.content, data)
