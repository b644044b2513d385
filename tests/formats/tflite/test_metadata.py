"""The labels and the normalisation that published models carry."""

import struct
import zipfile

import numpy as np
import pytest

import midge
from midge.formats.tflite import read_bytes
from midge.formats.tflite.metadata import read_labels, read_normalizations
from tests.support import needs
from tests.support.samples import as_json, read, refusal, save_classes


@pytest.fixture
def mobilenet():
    return needs.corpus("models/coral/mobilenet_v1_0.25_128_quant.tflite")


def test_packed_labels_name_the_classes(mobilenet, tmp_path):
    listed = needs.corpus("datasets/imagenet_test.csv").read_text().splitlines()[1]
    picture = needs.corpus("datasets") / listed.split(",")[0]
    (output,) = as_json("run", mobilenet, picture, "--resize", "stretch")["runs"][0]["outputs"]
    with zipfile.ZipFile(mobilenet) as archive:
        assert output["label"] == archive.read(archive.namelist()[0]).decode().splitlines()[output["top"]]
    (tmp_path / "t.csv").write_text(f'file,label\n{picture},"{output["label"]}"')
    assert as_json("eval", mobilenet, tmp_path / "t.csv", "--resize", "stretch")["accuracy"] == 1


def test_a_packed_normalisation_scales_pixels_unless_a_range_is_given(mobilenet, tmp_path):
    content, pixels = mobilenet.read_bytes(), np.full((1, 128, 128, 3), 200, np.uint8)
    save_classes(tmp_path, pixels, [0])
    other = content.replace(struct.pack("<If", 1, 127.5), struct.pack("<If", 1, 160))  # the mean and the std
    assert (read(tmp_path, content)[0] == 200).all()
    assert (read(tmp_path, other)[0] == 128 + 128 * (200 - 160) / 160).all()
    assert (read(tmp_path, other, range="full")[0] == 200).all()


def test_a_vocabulary_that_is_marked_as_labels_names_no_class():
    result = midge.evaluate(needs.corpus("models/mlonmcu/text_class.tflite"), np.ones((1, 256), int))
    assert [each.name for each in result.classes] == ["0", "1"]


def test_without_its_archive_a_model_runs_but_is_not_scored(mobilenet, tmp_path):
    (cut := tmp_path / "cut.tflite").write_bytes(mobilenet.read_bytes()[:-30])
    data = save_classes(tmp_path / "data", np.zeros((1, 128, 128, 3), np.uint8), [0])
    assert "metadata cannot be read" in as_json("run", cut, data / "0/0.png")["warnings"][0]
    assert "--labels" in refusal("eval", cut, data)


def test_damage_anywhere_in_the_metadata_is_named_or_harmless(mobilenet):
    content, refusals = mobilenet.read_bytes(), 0
    graph = read_bytes(content)
    whole = graph.metadata["TFLITE_METADATA"]
    for at in range(len(whole)):
        graph.metadata["TFLITE_METADATA"] = whole[:at] + bytes([whole[at] ^ 0x95]) + whole[at + 1 :]
        try:
            read_normalizations(graph, 0), read_labels(graph, content, 0)
        except midge.ModelError as error:
            refusals += "metadata cannot be read" in str(error)
    assert refusals > 20
