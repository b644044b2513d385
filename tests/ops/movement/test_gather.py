import numpy as np
import pytest

from midge import Quantization
from tests.support import oracles
from tests.support.engines import prepared
from tests.support.harness import Case, every_case, every_engine
from tests.support.moves import (
    assert_fails,
    assert_refused,
    built,
    every_refusal,
    given,
    in_types,
    refused_by_tflm,
)


def constant_gathers(b, feed):
    x = feed(3, 6, 35)
    return [
        b.op("GATHER", [x, [2, 0, 0, 1]]),
        b.op("GATHER", [x, [[5, 3], [1, 4]]], axis=1),
        b.op("GATHER", [x, [34, 0, 7]], axis=-1),
        b.op("GATHER", [x, [[0, 5], [1, 2], [4, 4]]], axis=2, batch_dims=1),
        *slices_in_disguise(b, feed),
    ]


def slices_in_disguise(b, feed):
    x = feed(3, 6)
    return [b.op("GATHER", [x, indices], axis=1) for indices in (4, [1, 3, 5], [[4, 3], [2, 1]], [2, 0])]


def gathers(b, feed, dtype="int32"):
    indices, scalar, x = b.input((2, 3), dtype), b.input((), dtype), feed(2, 4, 33)
    return [
        b.op("GATHER", [x, indices], axis=1),
        b.op("GATHER", [x, indices], axis=1, batch_dims=-1),
        b.op("GATHER", [x, scalar], axis=2),
    ]


def gathers_nd(b, feed):
    indices, x = b.input((3, 2), "int32"), feed(2, 4, 5)
    picks = [indices, [1, 3, 4], [[[1], [0]]], [[0, 1, 2], [1, 0, 4]]]
    return [b.op("GATHER_ND", [x, each]) for each in picks]


def lookups(b, feed):
    indices, table = b.input((4,), "int32"), feed(5, 2, 19)
    return [
        b.op("EMBEDDING_LOOKUP", [indices, table], dtype=table.dtype.name, quantization=table.quantization)
    ]


def hybrid_lookup(scale, dtype="int8", reach=127):
    def build(b, rng):
        table = b.constant(rng.integers(-reach, reach + 1, (5, 40)), dtype, Quantization(scale))
        return b.op("EMBEDDING_LOOKUP", [b.input((4,), "int32"), table], dtype="float32")

    return build


INDICES = ([[[0, 3, 1], [2, 2, 0]], 32], [[[3, 3, 3], [0, 1, 2]], 0])
PAIRS = ([[[0, 0], [1, 3], [1, 2]]],)
ROWS = ([[4, 0, 2, 2]], [[1, 3, 0, 4]])

CASES = [
    in_types("GATHER-constant", constant_gathers, ["float32", "int8"]),
    refused_by_tflm("GATHER-constant", constant_gathers, ["int16", "int32", "uint8", "bool"]),
    given(in_types("GATHER", gathers, ["float32"]), *INDICES),
    given(refused_by_tflm("GATHER-int64", lambda b, feed: gathers(b, feed, "int64"), ["int8"]), *INDICES),
    *(given(in_types("GATHER_ND", gathers_nd, [dtype]), *PAIRS) for dtype in ("float32", "int8")),
    given(refused_by_tflm("GATHER_ND", gathers_nd, ["int16"]), *PAIRS),
    *(given(in_types("EMBEDDING_LOOKUP", lookups, [dtype]), *ROWS) for dtype in ("float32", "int8")),
    given(Case("EMBEDDING_LOOKUP-hybrid", hybrid_lookup(0.013), exact=True), *ROWS),
    given(
        Case("EMBEDDING_LOOKUP-by-row", hybrid_lookup(np.arange(1, 6) / 70), oracles.litert, exact=True),
        *ROWS,
    ),
    *(
        given(Case(f"EMBEDDING_LOOKUP-{dtype}", hybrid_lookup(0.3, dtype, reach), oracles.litert), *ROWS)
        for dtype, reach in (("int4", 7), ("int2", 1))
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("make", "kind", "inputs"),
    [
        (gathers, "GATHER", [[[0, 0, 0], [0, 0, 4]], 0]),
        (gathers, "GATHER", [[[0, 0, 0], [0, 0, 0]], -1]),
        (lambda b, feed: gathers(b, feed, "int64"), "GATHER", [[[0, 0, 0], [0, 0, 0]], 2**32]),
        (gathers_nd, "GATHER_ND", [[[0, 0], [0, 4], [0, 0]]]),
        (lookups, "EMBEDDING_LOOKUP", [[0, 5, 0, 0]]),
    ],
)
@every_engine
def test_an_index_out_of_range_ends_the_inference(make, kind, inputs, engine):
    assert_fails(engine, make, kind, inputs)


def test_evenly_spaced_indices_are_a_plain_copy():
    assert {type(step).__name__ for step in prepared(built(slices_in_disguise)).body} == {"Map"}


@every_refusal(
    {
        "index out of range": lambda b, feed: b.op("GATHER", [feed(4), [2, 4]]),
        "empty axis": lambda b, feed: b.op("GATHER", [feed(0, 2), b.input((1,), "int32")]),
        "cannot share 1": lambda b, feed: b.op("GATHER", [feed(2, 4), [[0]]], axis=1, batch_dims=1),
        "cannot index": lambda b, feed: b.op("GATHER_ND", [feed(4), [[0, 0]]]),
        "needs rank 1": lambda b, feed: b.op("EMBEDDING_LOOKUP", [[0], feed(4)], dtype="int8"),
        "zero point of 0": lambda b, feed: b.op("EMBEDDING_LOOKUP", [[0], feed(4, 2)], dtype="float32"),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
