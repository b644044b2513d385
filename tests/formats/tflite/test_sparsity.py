import flatbuffers
import numpy as np
import pytest

import midge
from midge import Quantization
from tests.support import oracles
from tests.support.harness import assert_same_runs, every_engine, sample_inputs


def pruned(shape, block, dtype):
    rng = np.random.default_rng(0)
    kept = rng.random(np.floor_divide(shape, block)) < 0.4
    return (np.kron(kept, np.ones(block)) * rng.integers(-100, 100, shape)).astype(dtype)


def with_sparse_constant(model, dense, block, vector="Int32Vector", damage=lambda sparsity: None):
    """Tensor 0 becomes blocks in compressed rows."""
    schema = oracles.tflm_runtime().schema_fb
    rows, columns = np.floor_divide(dense.shape, block)
    blocks = dense.reshape(rows, block[0], columns, block[1]).swapaxes(1, 2)
    kept = blocks.any(axis=(2, 3))

    def level(**fields):
        made = schema.DimensionMetadataT()
        vars(made).update(fields)
        return made

    def indices(values):
        made = getattr(schema, f"{vector}T")()
        made.values = list(values)
        return made

    kind = getattr(schema.SparseIndexVector, vector)
    sparsity = schema.SparsityParametersT()
    sparsity.blockMap = [axis for axis in (0, 1) if block[axis] > 1]
    sparsity.traversalOrder = list(range(2 + len(sparsity.blockMap)))
    sparsity.dimMetadata = [
        level(denseSize=rows),
        level(
            format=schema.DimensionType.SPARSE_CSR,
            arraySegmentsType=kind,
            arraySegments=indices([0, *kept.sum(axis=1).cumsum()]),
            arrayIndicesType=kind,
            arrayIndices=indices(kept.nonzero()[1]),
        ),
        *(level(denseSize=block[axis]) for axis in sparsity.blockMap),
    ]
    damage(sparsity)
    unpacked = schema.ModelT.InitFromPackedBuf(model, 0)
    tensor = unpacked.subgraphs[0].tensors[0]
    tensor.sparsity = sparsity
    unpacked.buffers[tensor.buffer].data = np.frombuffer(blocks[kept].tobytes(), np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def dense_layer(weights, densifies):
    b = midge.GraphBuilder()
    quantized = weights.dtype == np.int8
    w = b.constant(weights, quantization=Quantization(0.002) if quantized else None)
    x = b.input((2, weights.shape[1]), weights.dtype, Quantization(0.1, 3) if quantized else None)
    return b.build(b.op("FULLY_CONNECTED", [x, b.op("DENSIFY", [w]) if densifies else w, None]))


@pytest.mark.parametrize(
    ("block", "vector"), [((1, 1), "Int32Vector"), ((1, 4), "Uint8Vector"), ((2, 4), "Uint16Vector")]
)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_densify_equals_litert(block, vector, dtype):
    weights, b = pruned((6, 16), block, dtype), midge.GraphBuilder()
    model = with_sparse_constant(b.build(b.op("DENSIFY", [weights])), weights, block, vector)
    assert_same_runs([[midge.load(model, engine="reference").run()]], oracles.litert(model, [[]]), exact=True)


@pytest.mark.parametrize(("densifies", "verdict"), [(True, "refuses"), (False, "wrong")])
@every_engine
def test_a_sparse_dense_layer_equals_litert(densifies, verdict, engine):
    weights = pruned((6, 16), (1, 4), "float32")
    model = with_sparse_constant(dense_layer(weights, densifies), weights, (1, 4))
    runs = sample_inputs(model, np.random.default_rng(0))
    assert_same_runs(engine(model, runs), oracles.litert(model, runs))
    (finding,) = midge.load(model, engine="reference").findings
    assert finding.verdict == verdict and "SPARSITY" in finding.remedy


def test_sparse_int8_weights_give_what_dense_ones_do():
    weights = pruned((6, 32), (1, 16), "int8")
    plain = dense_layer(weights, densifies=False)
    (x,), *_ = sample_inputs(plain, np.random.default_rng(0))
    output = midge.load(with_sparse_constant(plain, weights, (1, 16))).run(x)
    assert_same_runs([[output]], oracles.tflm(plain, [[x]]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda sparsity: sparsity.traversalOrder.pop(),
        lambda sparsity: sparsity.blockMap.__setitem__(0, 2),
        lambda sparsity: setattr(sparsity.dimMetadata[0], "denseSize", 2**30),
        lambda sparsity: setattr(sparsity.dimMetadata[2], "denseSize", 0),
        lambda sparsity: setattr(sparsity.dimMetadata[1], "arraySegments", None),
        lambda sparsity: sparsity.dimMetadata[1].arraySegments.values.reverse(),
        lambda sparsity: sparsity.dimMetadata[1].arrayIndices.values.__setitem__(0, 4),
        lambda sparsity: sparsity.dimMetadata[1].arrayIndices.values.pop(),
    ],
)
def test_damaged_indices_are_refused(damage):
    weights = pruned((6, 16), (1, 4), "float32")
    with pytest.raises(midge.ModelError, match="tensor 0 is sparse, and its indices do not fit"):
        midge.load(with_sparse_constant(dense_layer(weights, True), weights, (1, 4), damage=damage))
