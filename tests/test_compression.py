"""Whole models with compressed weights, from TFLM's own compressor and in the older form."""

import re
from functools import cache

import flatbuffers
import numpy as np
import pytest

import midge
from midge.export.generate import generate
from midge.formats.tflite import read_bytes, write_bytes
from tests.support import compression, layers, oracles
from tests.support.devices import every_device
from tests.support.engines import prepared
from tests.support.harness import assert_same_runs, every_engine, sample_inputs

BITS = 2


@cache
def plain():
    """A network with four different weights in each layer."""
    b, rng = midge.GraphBuilder(), np.random.default_rng(0)
    x = layers.depthwise(b, rng, layers.conv(b, rng, layers.feed(b, rng, (1, 4, 4, 16)), 24))
    graph = read_bytes(b.build([x, layers.dense(b, rng, x, 10, per_channel=False)]))
    for tensor, _ in weights_of(graph):
        tensor.data = rng.choice(np.array([-90, -20, 25, 85], np.int8), tensor.shape)
    return write_bytes(graph)


def weights_of(graph):
    """Each with the axis of its scales, if it has several."""
    tensors = [op.inputs[1] for op in graph.subgraphs[0].ops if op.inputs[1].dtype.name == "int8"]
    return [(t, t.quantization.axis if t.quantization.per_channel else None) for t in tensors]


@cache
def with_decode_ops():
    tools = pytest.importorskip("tflite_micro", reason="the TFLM wheel is not installed").compression
    specs = []
    for tensor, axis in weights_of(read_bytes(plain())):
        mode = tools.spec.PerTensor() if axis is None else tools.spec.PerChannel(axis)
        specs.append(tools.spec.Tensor(0, tensor.index, [tools.spec.LookUpTableCompression(BITS, mode)]))
    return bytes(tools.compress(plain(), specs))


@cache
def with_metadata(version=1, **changes):
    schema = oracles.tflm_runtime().schema_fb
    model, listed = schema.ModelT.InitFromPackedBuf(plain(), 0), []

    def new_buffer(data):
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(data, np.uint8)
        return len(model.buffers) - 1

    for tensor, axis in weights_of(read_bytes(plain())):
        stream, tables = compression.indices_and_tables(tensor.data, BITS, axis)
        model.subgraphs[0].tensors[tensor.index].buffer = new_buffer(stream)
        listed.append(
            {"tensor": tensor.index, "buffer": new_buffer(tables.tobytes()), "bits": BITS} | changes
        )
    model.metadata = [schema.MetadataT()]
    model.metadata[0].name = "COMPRESSION_METADATA"
    model.metadata[0].buffer = new_buffer(compression.metadata(listed, version))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


every_form = pytest.mark.parametrize("form", [with_decode_ops, with_metadata])


def check(form, engine):
    runs = sample_inputs(plain(), np.random.default_rng(0), count=2)
    expected = oracles.tflm(form(), runs)
    assert_same_runs(expected, oracles.tflm(plain(), runs))
    assert_same_runs(engine(form(), runs), expected)


@every_form
@every_engine
def test_a_compressed_model_equals_tflm(form, engine):
    check(form, engine)


@every_device
def test_a_compressed_model_equals_tflm_under_emulation(engine):
    check(with_decode_ops, engine)


def constant_bytes(model):
    text = generate(prepared(model), target="cortex-m4").files["model_weights.c"]
    return sum(
        int(bits) // 8 * int(count) for bits, count in re.findall(r"int(\d+)_t \w+\[(\d+)\][^;]*=", text)
    )


@every_form
def test_exported_weights_stay_compressed(form):
    weights = sum(tensor.size for tensor, _ in weights_of(read_bytes(plain())))
    assert weights * BITS / 8 < constant_bytes(form()) < weights / 2 < weights < constant_bytes(plain())


@every_form
def test_only_a_few_filters_are_decoded_at_a_time(form):
    tuned, plain_loops = (
        generate(prepared(form()), optimize=goal).compiled for goal in ("balanced", "flash")
    )
    assert tuned.layout.arena_bytes < 24 * 9 * 16 / 2 < plain_loops.layout.arena_bytes / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"bits": 8}, "8-bit indices"),
        ({"bits": 7}, "cannot decode tensor"),
        ({"buffer": 99}, "names buffer 99"),
        ({"buffer": 0}, "past the end of its table"),
        ({"tensor": 99}, "needs .* bytes, but its buffer has"),
    ],
)
def test_damaged_metadata_is_refused(changes, message):
    with pytest.raises(midge.ModelError, match=message):
        midge.load(with_metadata(**changes))
