from dataclasses import replace

import numpy as np

from midge.dtypes import TENSOR_TYPES
from midge.formats.tflite import read_bytes, write_bytes
from midge.graph import Blocks
from tests.support import oracles
from tests.support.harness import Case, every_case
from tests.support.moves import assert_refused, every_refusal, given


def weights(b, rng, shape, block, dtype="int4", shifted=False):
    low, high = TENSOR_TYPES[dtype].min, TENSOR_TYPES[dtype].max
    tensor, counts = b.constant(rng.integers(low, high + 1, shape), dtype), np.floor_divide(shape, block)
    zero_points = rng.integers(low, high + 1, counts, np.int32) if shifted else None
    tensor.blocks = Blocks(block, rng.uniform(0.01, 0.1, counts).astype(np.float16), zero_points)
    return tensor


def real(model):
    """The values of a model's blockwise tensor."""
    (tensor,) = (each for each in read_bytes(model).subgraphs[0].tensors if each.blocks)
    blocks, ones = tensor.blocks, np.ones(tensor.blocks.shape, np.float32)
    zero_points = 0 if blocks.zero_points is None else np.kron(blocks.zero_points, ones)
    return np.float32((tensor.data - zero_points) * np.kron(blocks.scales, ones))


def dense(shape, units, block, *kind, judge=oracles.litert_optimized, **options):
    def build(b, rng):
        inputs = [
            b.input(shape),
            weights(b, rng, (units, shape[-1]), block, *kind),
            np.float32(rng.normal(size=units)),
        ]
        return b.op("FULLY_CONNECTED", inputs, **options)

    return Case(f"dense-{shape}-{block}-{kind}", build, judge)


def on_whole_steps(case):
    """For what LiteRT lacks: inputs from -128 to 127 lose nothing to quantizing, so the product judges."""

    def inputs(rng):
        x = rng.integers(-128, 128, read_bytes(case.model()).subgraphs[0].inputs[0].shape)
        x[:, :2] = -128, 127
        return [[np.float32(x)]]

    def judge(model, runs):
        bias = read_bytes(model).subgraphs[0].ops[0].inputs[2].data
        return [[x @ real(model).T + bias] for (x,) in runs]

    return replace(case, inputs=inputs, judge=judge)


def lookup(dtype):
    def build(b, rng):
        table = weights(b, rng, (5, 64), (1, 32), dtype)
        return b.op("EMBEDDING_LOOKUP", [b.input((4,), "int32"), table], dtype="float32")

    return given(Case(f"lookup-{dtype}", build, oracles.litert, exact=True), [[4, 0, 2, 2]])


def dequantize(*args):
    def build(b, rng):
        return b.op("DEQUANTIZE", [weights(b, rng, *args)], dtype="float32")

    return Case(f"dequantize-{args}", build, lambda model, runs: [[real(model)] for _ in runs], exact=True)


CASES = [
    dense((3, 96), 10, (1, 32), fused_activation_function="RELU"),
    dense((2, 2, 128), 33, (1, 64), keep_num_dims=True),
    on_whole_steps(dense((3, 24), 6, (2, 8), "int2")),
    on_whole_steps(dense((2, 48), 5, (1, 16), "int4", True)),
    lookup("int4"),
    lookup("int2"),
    dequantize((6, 64), (1, 32)),
    dequantize((4, 6, 8), (2, 3, 4), "uint4", True),
]


@every_case(CASES)
def test_equals_its_judge(case, engine):
    case.check(engine)


def test_writing_a_model_again_adds_no_tensors():
    model = CASES[3].model()
    assert write_bytes(read_bytes(model)) == model


def with_blocks(shape, scales, kind="FULLY_CONNECTED"):
    def make(b, feed):
        tensor = b.constant(np.ones((4, 8)), "int4")
        tensor.blocks = Blocks(shape, scales)
        return b.op(
            kind,
            [b.input((4, 4 if kind == "BATCH_MATMUL" else 8)), tensor],
            shape=(4, 8 if kind == "BATCH_MATMUL" else 4),
        )

    return make


@every_refusal(
    {
        r"into blocks of \[1, 3\]": with_blocks((1, 3), np.ones((4, 2), np.float16)),
        r"into blocks of \[1, 0\]": with_blocks((1, 0), np.ones((4, 2), np.float16)),
        "do not fit the blocks": with_blocks((1, 4), np.ones((3, 2), np.float16)),
        "needs float scales": with_blocks((1, 4), np.ones((4, 2), np.int8)),
        "has blockwise scales": with_blocks((1, 4), np.ones((4, 2), np.float16), "BATCH_MATMUL"),
    }
)
def test_refuses(make, message):
    assert_refused(make, message)
