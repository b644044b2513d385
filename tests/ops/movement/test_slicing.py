import numpy as np
import pytest

import midge
from tests.support import oracles
from tests.support.harness import every_case, every_engine
from tests.support.moves import (
    COMMON,
    assert_fails,
    assert_refused,
    built,
    every_refusal,
    given,
    in_types,
    refused_by_tflm,
)


def slices(b, feed):
    x = feed(3, 4, 40)
    return [
        b.op("SLICE", [x, [1, 0, 0], [2, -1, -1]]),
        b.op("SLICE", [x, [0, 1, 3], [3, 2, 35]]),
        b.op("SLICE", [x, b.constant([2, 3, 39], "int64"), b.constant([1, 1, -1], "int64")]),
        b.op("SLICE", [feed(2, 2, 3, 2, 3), [1, 0, 1, 0, 1], [1, 2, 2, 1, 2]]),
    ]


def strided_slices(b, feed):
    x = feed(3, 5, 40)
    return [
        b.op("STRIDED_SLICE", [x, [0, 1, 2], [3, 99, -1], [2, 3, 1]]),
        b.op("STRIDED_SLICE", [x, [-1, 3, 99], [-99, 0, 4], [-1, -2, -7]]),
        b.op("STRIDED_SLICE", [x, [1, 1, 1], [2, 2, 2], [1, -1, 1]], begin_mask=3, end_mask=6),
        b.op("STRIDED_SLICE", [x, [0, -1, 0], [0, 0, 0], [1, 1, 1]], end_mask=5, shrink_axis_mask=2),
        b.op("STRIDED_SLICE", [feed(4), [2], [3], [1]], shrink_axis_mask=1),
    ]


def fancy_indices(b, feed):
    x = feed(3, 4, 5)
    return [
        b.op("STRIDED_SLICE", [x, [0, 1], [0, 4], [1, 2]], ellipsis_mask=1),
        b.op("STRIDED_SLICE", [x, [1, 0, 1], [3, 0, 2], [1, 1, 1]], new_axis_mask=2, shrink_axis_mask=4),
        b.op("STRIDED_SLICE", [x, [1, 1, 2], [2, 2, 3], [1, 1, 1]], offset=True),
        b.op("STRIDED_SLICE", [x, [1], [3], [1]]),
        b.op("STRIDED_SLICE", [x, [2, 0, 0], [1, 4, 5], [1, 1, 1]]),
    ]


def run_time_slices(b, feed):
    begin, size, x = b.input((2,), "int32"), b.input((2,), "int32"), feed(5, 40)
    return [b.op("SLICE", [x, begin, [2, 33]]), b.op("SLICE", [x, begin, size], shape=(2, 33))]


def run_time_strided_slices(b, feed):
    begin, end, x = b.input((2,), "int32"), b.input((2,), "int32"), feed(5, 9)
    return [
        b.op("STRIDED_SLICE", [x, begin, end, [1, 1]], shrink_axis_mask=1, begin_mask=2, end_mask=2),
        b.op("STRIDED_SLICE", [x, begin, end, [1, -2]], shape=(1, 3)),
    ]


def updates(b, feed):
    start, x = b.input((3,), "int32"), feed(4, 3, 40)
    return [
        b.op("DYNAMIC_UPDATE_SLICE", [x, feed(2, 2, 35), start]),
        b.op("DYNAMIC_UPDATE_SLICE", [x, feed(1, 3, 40), b.constant([2**40, 0, -5], "int64")]),
        b.op("DYNAMIC_UPDATE_SLICE", [x, feed(4, 3, 40), start]),
    ]


def splice(b, feed):
    """As the converter writes `sequence[index] = item`."""
    index, sequence, item = b.input((1,), "int32"), feed(4, 2, 3), feed(1, 2, 3)
    size = b.op("CONCATENATION", [index, [-1, -1]])
    begin = b.op("CONCATENATION", [b.op("ADD", [index, [1]]), [0, 0]])
    head = b.op("SLICE", [sequence, [0, 0, 0], size], shape=(1, 1, 1))
    tail = b.op("SLICE", [sequence, begin, [-1, -1, -1]], shape=(1, 2, 3))
    head.shape_signature, tail.shape_signature = (-1, -1, -1), (-1, 2, 3)
    return [b.op("CONCATENATION", [head, item, tail], shape=(4, 2, 3))]


CASES = [
    given(in_types("SLICE-run-time", run_time_slices, ["int8"]), [[0, 4], [2, 33]], [[3, 7], [-1, -1]]),
    given(
        refused_by_tflm("STRIDED_SLICE-run-time", run_time_strided_slices, ["int8"]),
        [[0, 8], [1, 2]],
        [[-1, -5], [77, -99]],
    ),
    *(
        given(in_types("DYNAMIC_UPDATE_SLICE", updates, [dtype]), [[1, 0, 3]], [[9, -1, 2**31 - 1]])
        for dtype in COMMON
    ),
    given(in_types("splice", splice, ["float32"], oracles.litert), [[0]], [[2]], [[3]]),
    in_types("SLICE", slices, (*COMMON, "bool")),
    refused_by_tflm("SLICE", slices, ["uint8", "int64"]),
    in_types("STRIDED_SLICE", strided_slices, (*COMMON, "bool")),
    refused_by_tflm("STRIDED_SLICE", strided_slices, ["uint8", "int64"]),
    refused_by_tflm("STRIDED_SLICE-masks", fancy_indices, ["int8"]),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


@pytest.mark.parametrize(
    ("make", "kind", "inputs"),
    [
        (run_time_slices, "SLICE", [[4, 0], [2, 33]]),
        (run_time_slices, "SLICE", [[0, 0], [2, -1]]),
        (run_time_strided_slices, "STRIDED_SLICE", [[5, 8], [6, 2]]),
        (run_time_strided_slices, "STRIDED_SLICE", [[0, 3], [1, -99]]),
        (splice, "CONCATENATION", [[4]]),
    ],
)
@every_engine
def test_a_part_that_does_not_fit_ends_the_inference(make, kind, inputs, engine):
    assert_fails(engine, make, kind, inputs)


def test_an_index_with_a_negative_stride_is_a_finding():
    content = built(lambda b, feed: b.op("STRIDED_SLICE", [feed(4), [2], [3], [-1]], shrink_axis_mask=1))
    model, x = midge.load(content, engine="reference"), np.int8([5, 6, 7, 8])
    assert [finding.verdict for finding in model.findings] == ["wrong"]
    assert model.run(x) == 7 != oracles.tflm(content, [[x]])[0][0]


@pytest.mark.parametrize(
    "make",
    [
        lambda b, feed: b.op("DYNAMIC_UPDATE_SLICE", [feed(4), feed(2), 1]),
        lambda b, feed: b.op("REVERSE_V2", [feed(4), 0]),
        lambda b, feed: b.op("MIRROR_PAD", [feed(4), [1, 1]]),
        lambda b, feed: b.op("FILL", [[4], feed(1)], dtype="int8"),
    ],
)
def test_an_operand_of_another_rank_than_tflm_takes_is_a_finding(make):
    assert [finding.verdict for finding in midge.load(built(make), engine="reference").findings] == [
        "refuses"
    ]
    with pytest.raises(RuntimeError):
        oracles.tflm(built(make), [])


@every_refusal(
    {
        "not inside": lambda b, feed: b.op("SLICE", [feed(4), [2], [3]]),
        "needs 2 numbers": lambda b, feed: b.op("SLICE", [feed(4, 4), [2], [1]]),
        "cannot fit": lambda b, feed: b.op("DYNAMIC_UPDATE_SLICE", [feed(4), feed(5), [0]]),
        "stride of 0": lambda b, feed: b.op("STRIDED_SLICE", [feed(4), [0], [4], [0]]),
        "too many indices": lambda b, feed: b.op("STRIDED_SLICE", [feed(4), [0, 0], [1, 1], [1, 1]]),
        "do not take 1 of the 4": lambda b, feed: b.op(
            "STRIDED_SLICE", [feed(4), [4], [5], [1]], shrink_axis_mask=1
        ),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
