import numpy as np

import midge
from midge import GraphBuilder, Quantization
from tests.support import layers, oracles
from tests.support.harness import Case, every_case, every_engine
from tests.support.moves import assert_fails, assert_refused, every_refusal, given, in_types, refused_by_tflm


def depths(b, feed):
    return [
        b.op("SPACE_TO_DEPTH", [feed(2, 4, 6, 3)], block_size=2),
        b.op("SPACE_TO_DEPTH", [feed(1, 3, 6, 13)], block_size=3),
        b.op("DEPTH_TO_SPACE", [feed(2, 2, 3, 18)], block_size=3),
    ]


def batches(b, feed):
    return [
        b.op("SPACE_TO_BATCH_ND", [feed(2, 4, 6, 3), [2, 3], [[0, 0], [0, 0]]]),
        b.op("BATCH_TO_SPACE_ND", [feed(12, 2, 3, 35), [2, 3], [[1, 0], [2, 3]]]),
        b.op("BATCH_TO_SPACE_ND", [feed(4, 5, 1), [4], [[0, 3]]]),
    ]


def padded_batches(b, feed):
    return [
        b.op("SPACE_TO_BATCH_ND", [feed(2, 3, 5, 35), [2, 3], [[1, 2], [4, 0]]]),
        b.op("SPACE_TO_BATCH_ND", [feed(1, 7, 1), [4], [[2, 3]]]),
    ]


def run_time_batches(b, feed):
    blocks, margins = b.input((2,), "int32"), b.input((2, 2), "int32")
    spread = b.op("SPACE_TO_BATCH_ND", [feed(1, 3, 4, 2), blocks, margins], shape=(6, 2, 2, 2))
    return [spread, b.op("BATCH_TO_SPACE_ND", [feed(6, 2, 2, 2), blocks, margins], shape=(1, 3, 4, 2))]


def dilated(b, rng):
    """As Keras converts a dilated Conv1D with an open batch: the file gives every batch as 1."""
    x = b.op("SPACE_TO_BATCH_ND", [b.input((1, 21, 3)), [4], [[4, 3]]])
    x = layers.weighted(b, rng, "CONV_2D", b.op("EXPAND_DIMS", [x, -3]), (5, 1, 3, 3), padding="VALID")
    y = b.op("BATCH_TO_SPACE_ND", [b.op("RESHAPE", [x, [-1, 5, 5]]), [4], [[0, 1]]])
    for tensor in (op.outputs[0] for op in b._subgraph.ops):
        tensor.shape, tensor.shape_signature = (1, *tensor.shape[1:]), (-1, *tensor.shape[1:])
    return y


OPEN_BATCH = Case("SPACE_TO_BATCH_ND-open-batch", dilated, oracles.litert)
CASES = [
    in_types("depth", depths, ["float32", "int8"]),
    refused_by_tflm("depth", depths, ["uint8", "int32"]),
    in_types("batch", batches, ["float32", "int8"]),
    refused_by_tflm("batch", batches, ["uint8", "int16"]),
    in_types("SPACE_TO_BATCH_ND-padded", padded_batches, ["float32", "int8", "uint8"], oracles.litert),
    OPEN_BATCH,
    given(
        in_types("batch-run-time", run_time_batches, ["float32"], oracles.litert),
        [[2, 3], [[1, 0], [0, 2]]],
        [[3, 2], [[1, 2], [0, 0]]],
    ),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def test_warns_that_tflm_trusts_an_open_batch():
    finding, _ = midge.load(OPEN_BATCH.model(), engine="reference").findings
    assert (finding.op, finding.verdict) == ("SPACE_TO_BATCH_ND", "wrong")
    assert "[4, 7, 3]" in finding.cause


def test_warns_that_tflm_does_not_pad_with_the_zero_point():
    b = GraphBuilder()
    model = b.build(
        b.op("SPACE_TO_BATCH_ND", [b.input((1, 1, 1), "int8", Quantization(1, 9)), [2], [[0, 1]]])
    )
    x, loaded = np.full((1, 1, 1), 5, np.int8), midge.load(model, engine="reference")
    assert loaded.run(x).ravel().tolist() == [5, 9]
    assert [finding.verdict for finding in loaded.findings] == ["wrong"]


@every_engine
def test_blocks_that_do_not_fit_end_the_inference(engine):
    assert_fails(
        engine, run_time_batches, "SPACE_TO_BATCH_ND", [[0, 3], [[1, 0], [0, 2]]], [[2, 3], [[2, -1], [0, 2]]]
    )


@every_refusal(
    {
        "into blocks of 2": lambda b, feed: b.op("SPACE_TO_DEPTH", [feed(1, 3, 4, 1)], block_size=2),
        "make blocks of 2": lambda b, feed: b.op("DEPTH_TO_SPACE", [feed(1, 3, 4, 6)], block_size=2),
        "block size above 0": lambda b, feed: b.op("DEPTH_TO_SPACE", [feed(1, 3, 4, 6)]),
        "paddings that do not relate": lambda b, feed: b.op(
            "SPACE_TO_BATCH_ND", [feed(1, 5, 1), [2], [[0, 0]]]
        ),
        "crops that do not relate": lambda b, feed: b.op("BATCH_TO_SPACE_ND", [feed(3, 5, 1), [2], [[0, 0]]]),
        "has blocks of": lambda b, feed: b.op("BATCH_TO_SPACE_ND", [feed(2, 5, 1), [0], [[0, 0]]]),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
