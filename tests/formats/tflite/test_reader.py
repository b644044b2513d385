import contextlib
import io
import struct
import zipfile

import flatbuffers
import numpy as np
import pytest
import tflite
from hypothesis import given, settings
from hypothesis import strategies as st

import midge
from midge import GraphBuilder, Quantization
from midge.formats.tflite import read_bytes, read_file, write_bytes
from tests.support import needs, oracles

DEMO = needs.ROOT / "demo" / "shapes_int8.tflite"
X = np.array([1, -2, 3], np.float32)


def adder():
    b = GraphBuilder()
    return b.build(b.op("ADD", [b.input((3,), name="x"), b.constant([10.0, 20.0, 30.0], name="offsets")]))


def patched(model, find_table, slot, packed):
    """The model with one field of a table overwritten."""
    table = find_table(tflite.Model.GetRootAs(model))._tab
    assert table.Offset(4 + 2 * slot), "the field is not stored"
    start = table.Pos + table.Offset(4 + 2 * slot)
    return model[:start] + packed + model[start + len(packed) :]


def changed(model, change):
    graph = read_bytes(model)
    change(graph)
    return write_bytes(graph)


def test_every_real_model_is_read_and_survives_being_written_again():
    def summary(graph):
        return [
            (
                [
                    (t.name, t.dtype.name, t.shape, t.quantization, t.data is not None and t.data.tobytes())
                    for t in sub.tensors
                ],
                [(op.kind, [t and t.index for t in op.inputs], op.custom_options) for op in sub.ops],
            )
            for sub in graph.subgraphs
        ]

    paths = sorted(needs.corpus("models").glob("*/*.tflite"))
    assert len(paths) > 200
    for path in paths:
        graph = read_file(path)
        again = read_bytes(write_bytes(graph))
        assert summary(again) == summary(graph), path
        for sub, sub_again in zip(graph.subgraphs, again.subgraphs, strict=True):
            for op, op_again in zip(sub.ops, sub_again.ops, strict=True):
                assert op.options.items() <= op_again.options.items(), path


@pytest.mark.parametrize(("slot", "zero"), [(0, b"\0"), (3, bytes(4))], ids=["one-byte", "four-byte"])
def test_either_opcode_field_may_be_missing(slot, zero):
    b = GraphBuilder()
    model = b.build(b.op("MUL", [b.input((3,)), 2.0]))
    assert (midge.load(patched(model, lambda m: m.OperatorCodes(0), slot, zero)).run(X) == 2 * X).all()


def test_a_zip_may_follow_the_model():
    file = io.BytesIO(adder())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "one\ntwo\n")
    assert midge.load(file.getvalue()).run(X).tolist() == [11, 18, 33]


def test_constants_and_custom_options_may_follow_the_flatbuffer():
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(adder(), 0)
    op, buffer, start = model.subgraphs[0].operators[0], model.buffers[1], 4096
    tail = buffer.data.tobytes() + b"options"
    buffer.data, buffer.offset, buffer.size = None, start, 12
    op.largeCustomOptionsOffset, op.largeCustomOptionsSize = start + 12, 7
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    content = bytes(builder.Output()).ljust(start) + tail
    assert read_bytes(content).subgraphs[0].ops[0].custom_options == b"options"
    assert midge.load(content).run(X).tolist() == [11, 18, 33]


def test_constants_may_lie_at_any_alignment():
    b = GraphBuilder()
    model = b.build(b.op("CUMSUM", [b.constant([1, 2**40, 3], "int64"), b.input((), "int32")]))
    shifted = struct.pack("<I", struct.unpack_from("<I", model)[0] + 4) + model[4:8] + bytes(4) + model[8:]
    assert midge.load(shifted).run(np.int32(0)).tolist() == [1, 2**40 + 1, 2**40 + 4]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("int4", [-8, 7, 0]), ("int4", [1, -1, 3, -4]), ("uint4", [15, 0, 8]), ("int2", [-2, 1, 0, -1, 1])],
)
def test_narrow_types_are_packed_and_unpacked(dtype, values):
    b = GraphBuilder()
    model = b.build(b.op("DEQUANTIZE", [b.constant(values, dtype, Quantization(0.5))], dtype="float32"))
    assert tflite.Model.GetRootAs(model).Buffers(1).DataLength() == 2
    assert midge.load(model).run().tolist() == [value / 2 for value in values]
    assert oracles.litert(model, [[]])[0][0].tolist() == [value / 2 for value in values]


def with_tensor(index, /, **fields):
    return changed(adder(), lambda graph: vars(graph.subgraphs[0].tensors[index]).update(fields))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "not a .tflite model: it is empty"),
        (lambda: b"\x89PNG\r\n\x1a\n" + bytes(100), "not a .tflite model"),
        (lambda: adder()[:100], "truncated or damaged"),
        (
            lambda: patched(adder(), lambda m: m.Subgraphs(0).Tensors(1), 2, struct.pack("<I", 99)),
            r"tensor 1 \('offsets'\) names buffer 99, but there are 2",
        ),
        (lambda: with_tensor(1, shape=(4,)), r"tensor 1 \('offsets'\) is float32\[4\] and needs 16 bytes"),
        (lambda: with_tensor(0, shape=(2**20, 2**20)), r"tensor 0 \('x'\) has shape .* past the limit"),
        (lambda: with_tensor(0, shape=(1,) * 9), "rank 9, past the limit"),
        (lambda: with_tensor(1, index=7), r"op 0 \(ADD\) uses tensor 7, but there are 3"),
        (lambda: with_tensor(1, data=None), r"op 0 \(ADD\) reads tensor 1 \('offsets'\), which has no data"),
        (lambda: changed(adder(), lambda graph: graph.subgraphs.clear()), "no subgraph"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_cause(make, message, tmp_path):
    path = tmp_path / "bad.tflite"
    path.write_bytes(make())
    with pytest.raises(midge.ModelError, match=rf"bad\.tflite: .*{message}"):
        midge.load(path)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent.tflite", tmp_path):
        with pytest.raises(midge.ModelError, match=f"{path.name}: cannot read the model"):
            midge.load(path)


def test_a_file_cut_anywhere_is_refused():
    model = DEMO.read_bytes()
    for length in range(0, len(model) - 4, 37):
        with pytest.raises(midge.ModelError):
            midge.load(model[:length], engine="reference")


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 2**16), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_loads_or_raises_midges_own_error(damage):
    model = bytearray(DEMO.read_bytes())
    for position, byte in damage:
        model[-1 - position * 7919 % len(model)] = byte
    with contextlib.suppress(midge.ModelError):
        assert midge.load(model, engine="reference").kernels is not None


@pytest.mark.parametrize("cause", ["its data in another file", "multi-axis scales"])
def test_storage_that_tflm_lacks_is_refused_by_name(cause):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(adder())
    tensor = model.subgraphs[0].tensors[1]
    if cause.endswith("scales"):
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.detailsType = schema.QuantizationDetails.MultiAxisQuantization
        tensor.quantization.details = schema.MultiAxisQuantizationT()
    else:
        tensor.buffer, tensor.externalBuffer = 0, 0x8000_0001
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with pytest.raises(midge.UnsupportedError, match=f"offsets.* has {cause}"):
        midge.load(bytes(builder.Output()))
