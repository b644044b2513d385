"""Writing keeps all that reading saw, but for metadata that it makes untrue."""

import io
import struct
import zipfile

import numpy as np
import pytest
import tflite

import midge
from midge.formats.tflite import read_bytes, write_bytes
from midge.formats.tflite.attachments import OFFLINE_PLAN
from tests.support import needs
from tests.support.engines import reference
from tests.support.harness import assert_same_runs, sample_inputs
from tests.test_compression import plain, with_metadata


def chain():
    b = midge.GraphBuilder()
    x = b.op("ADD", [b.input((64,), name="x"), np.arange(64, dtype=np.float32)])
    return read_bytes(b.build({"y": b.op("MUL", [x, np.arange(64, dtype=np.float32)])}))


def packed_files(content):
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def seen_in(content):
    def indices(named):
        return {name: tensor.index for name, tensor in named.items()}

    graph = read_bytes(content)
    return (
        graph.description,
        {name: stored for name, stored in graph.metadata.items() if name != "buffer_location"},
        [(each.key, each.subgraph, indices(each.inputs), indices(each.outputs)) for each in graph.signatures],
        [(op.version, [t.index for t in op.intermediates]) for sub in graph.subgraphs for op in sub.ops],
        packed_files(content),
    )


def test_every_real_model_keeps_what_it_carries():
    paths = sorted([*needs.corpus("models").glob("*/*.tflite"), *needs.corpus("converted").glob("*.tflite")])
    seen = []
    for path in paths:
        content = path.read_bytes()
        seen.append(seen_in(content))
        assert seen_in(write_bytes(read_bytes(content))) == seen[-1], path
    assert all(map(any, zip(*seen, strict=True)))


def test_the_archive_moves_with_the_end_of_the_model():
    file = io.BytesIO(write_bytes(chain()))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "one\ntwo\n")
    for description in ("", "long" * 100):
        graph = read_bytes(file.getvalue())
        graph.description, graph.signatures = description, []
        content = write_bytes(graph)
        assert packed_files(content) == {"labels.txt": b"one\ntwo\n"}
        (directory,) = struct.unpack("<I", content[-6:-2])  # Python's reader would forgive a stale offset
        assert content[directory:].startswith(b"PK\1\2")
        assert write_bytes(read_bytes(content)) == content


def test_equal_constants_share_a_buffer():
    assert tflite.Model.GetRootAs(write_bytes(chain())).BuffersLength() == 2  # with the empty one


@pytest.mark.parametrize(
    ("change", "survives"),
    [
        (lambda main: setattr(main.tensors[0], "name", "renamed"), True),
        (lambda main: main.outputs.append(main.ops[0].outputs[0]), False),
        (lambda main: setattr(main.tensors[0], "shape", (2, 64)), False),
    ],
)
def test_a_memory_plan_lasts_only_while_it_holds(change, survives):
    graph = chain()
    graph.metadata = {OFFLINE_PLAN: np.array([1, 0, 5, 0, -1, 256, -1, 0], "<i4").tobytes(), "note": b"kept"}
    graph = read_bytes(write_bytes(graph))
    change(graph.subgraphs[0])
    assert set(read_bytes(write_bytes(graph)).metadata) == {"note", *[OFFLINE_PLAN] * survives}


def test_listed_compression_becomes_decode_ops_alone():
    model = write_bytes(read_bytes(with_metadata()))
    runs = sample_inputs(model, np.random.default_rng(0), 1)
    assert not read_bytes(model).metadata
    assert_same_runs(reference(model, runs), reference(plain(), runs))
