"""Bad files, shapes and nodes get an error that names the cause."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import midge
from fuzz import onnx_damage
from midge.formats.onnx import read_onnx, run_source
from tests.support import needs, onnx_cases, onnx_networks
from tests.support.onnx_models import Builder, check, sample_inputs


def test_without_the_onnx_package_the_hint_is_one_line():
    script = "import sys; sys.modules['onnx'] = None; import midge; import midge.formats.onnx"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].endswith("need the onnx package: pip install 'midge[onnx]'")


def test_all_unsupported_nodes_are_named_at_once():
    b = Builder()
    x = b.input(1, 2, 3, 3, 3)
    y = b.Conv(x, b.weights(2, 2, 1, 1, 1))
    y = b.MaxPool(y, kernel_shape=[1, 1, 1])
    for _ in range(5):
        y = b.Mystery(b.Relu(y), domain="own")
    b.Acosh(x)  # no output needs it
    with pytest.raises(midge.UnsupportedError) as raised:
        read_onnx(b.build(b.Asin(y), b.Cast(x, to=onnx.TensorProto.STRING)), "m.onnx")
    assert str(raised.value).splitlines() == [
        "m.onnx: the model has nodes that midge cannot convert:",
        "  Conv with 3 spatial dimensions: 'conv0'",
        "  MaxPool with 3 spatial dimensions: 'maxpool1'",
        "  own.Mystery: 'mystery3', 'mystery5', 'mystery7' and 2 more",
        "  Asin: 'asin13'",
        "  Cast with a result of type string: 'cast14'",
        "Replace those layers, and export again.",
    ]


def _open_model():
    b = Builder()
    return b.build(b.Conv(b.input("n", 3, "length"), b.weights(2, 3, 3)))


@pytest.mark.parametrize("key", ["x0", "#0"])
def test_open_dimensions_are_given_in_onnxs_order(key):
    assert check(_open_model(), input_shapes={key: [2, 3, 7]}).graph.subgraphs[0].inputs[0].shape == (2, 7, 3)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, r"open shape \[n, 3, length\]. Give one with --input-shape"),
        ({"x0": [1, 7, 3]}, r"in ONNX's order, which \[1, 7, 3\] does not fit"),
        ({"x0": [1, 3, 0]}, "whole numbers above 0"),
        ({"y": [1]}, "no input 'y'. It has 'x0'"),
    ],
)
def test_bad_input_shapes(shapes, message):
    with pytest.raises(midge.InputError, match=message):
        read_onnx(_open_model(), input_shapes=shapes)


def test_a_shape_that_a_node_cannot_take_names_the_node():
    with pytest.raises(midge.ModelError, match=r"node 'conv0' \(Conv\)"):
        read_onnx(_open_model(), input_shapes={"x0": [1, 3, 1]})


@pytest.mark.parametrize("content", [b"", b"PK\3\4 a checkpoint", onnx_networks.plain_cnn()[:2000]], ids=len)
def test_what_is_not_a_whole_model(content):
    with pytest.raises(midge.ModelError, match=r"^m\.onnx: not an ONNX model"):
        read_onnx(content, "m.onnx")


def test_a_transpose_that_leaves_an_axis_out():
    b = Builder()
    with pytest.raises(midge.ModelError, match=r"\(Transpose\) is not valid"):
        read_onnx(b.build(b.Transpose(b.input(2, 3, 4), perm=[1, 0])))


def test_a_stride_that_tflm_cannot_hold():
    b = Builder()
    with pytest.raises(midge.UnsupportedError, match="MaxPool with a window past"):
        read_onnx(b.build(b.MaxPool(b.input(1, 1, 4), kernel_shape=[1], strides=[2**40])))


def test_a_missing_file(tmp_path):
    with pytest.raises(midge.ModelError, match=r"none\.onnx: cannot read"):
        read_onnx(tmp_path / "none.onnx")


@pytest.fixture
def external(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = onnx.ModelProto.FromString(onnx_networks.plain_cnn())
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=200)
    return folder / "m.onnx"


def test_external_weights(external):
    check(external)
    with pytest.raises(midge.ModelError, match="Give the model's path"):
        read_onnx(external.read_bytes())
    (data := external.with_suffix(".data")).write_bytes(data.read_bytes()[:-1])
    with pytest.raises(midge.ModelError, match="which is truncated"):
        read_onnx(external)
    data.unlink()
    with pytest.raises(midge.ModelError, match="which is missing"):
        read_onnx(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_weights_outside_the_folder(external, way):
    outside = external.with_suffix(".data").rename(external.parent.parent / "m.data")
    model = onnx.load(external, load_external_data=False)
    if way == "link":
        needs.linux()
        external.with_suffix(".data").symlink_to(outside)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = {"relative": "../m.data", "absolute": str(outside), "link": "m.data"}[way]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(midge.ModelError, match="outside the model's folder"):
        read_onnx(external)


def test_a_huge_constant_is_refused_before_it_is_made():
    b = Builder()
    with pytest.raises(midge.ModelError, match=r"\(ConstantOfShape\).* past the limit"):
        read_onnx(b.build(b.Add(b.input(1), b.ReduceSum(b.ConstantOfShape([2**20, 2**20])))))


def test_a_function_that_calls_itself():
    b = Builder()
    call = onnx.helper.make_node("Again", ["a"], ["b"], domain="own")
    b.functions.append(onnx.helper.make_function("own", "Again", ["a"], ["b"], [call], []))
    with pytest.raises(midge.ModelError, match="nested 17 deep"):
        read_onnx(b.build(b.Again(b.input(1), domain="own")))


def test_a_loop_that_never_ends():
    b, body = Builder(), Builder(prefix="l")
    _, goes_on, state = body.input(dtype="int64"), body.input(dtype="bool"), body.input(3)
    model = b.build(b.Loop(None, True, b.input(3), body=body.graph(goes_on, state)))
    before = midge.set_limits(tensors=1000)
    try:
        with pytest.raises(midge.ModelError, match="with loops unrolled, past the limit"):
            read_onnx(model)
    finally:
        midge.set_limits(**before)


def test_the_source_is_not_run_if_that_would_take_too_long():
    b = Builder()
    reading = read_onnx(b.build(b.Conv(b.input(1, 64, 2048, 1024), b.weights(64, 64, 3, 3))))
    with pytest.raises(midge.UnsupportedError, match=r"would take about \d+ s"):
        run_source(reading, {})


def test_the_source_needs_inputs_in_the_graphs_layout():
    reading = read_onnx(onnx_networks.plain_cnn())
    with pytest.raises(midge.InputError, match=r"shape \[1, 12, 12, 3\]"):
        run_source(reading, {"x0": np.moveaxis(sample_inputs(reading)["x0"], -1, 1)})


def test_a_sample_of_damaged_files():
    needs.linux()
    onnx_cases.cases()  # once, before any fork
    counts = onnx_damage.campaign(onnx_damage.try_damaged, range(400))
    assert "FAULT" not in counts
    assert min(counts["refused"], counts["converted"]) > 40
