"""Which files a command's output may replace, and what they keep."""

import shutil

import pytest

from tests.support import needs
from tests.support.samples import DEMO, SHAPES, command

WRITERS = {
    "report": ("report", SHAPES, "--estimate", "-o"),
    "predictions": ("eval", SHAPES, DEMO / "inputs", "--predictions"),
}
OTHER_FILES = {
    "b.tflite": SHAPES.read_bytes(),
    "table.csv": b"file,label\na.png,cat\n",
    "samples.csv": b"sample,label\na.png,cat\n",
    "index.html": b"<!doctype html>\n<title>My page</title>",
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", OTHER_FILES)
def test_a_file_of_another_kind_is_not_replaced(writer, name, tmp_path):
    (path := tmp_path / name).write_bytes(OTHER_FILES[name])
    result = command(*WRITERS[writer], path)
    assert result.exit_code == 2 and "will not be replaced" in result.stderr
    assert path.read_bytes() == OTHER_FILES[name] and list(tmp_path.iterdir()) == [path]


def test_predictions_do_not_go_over_a_sample_of_the_list(tmp_path):
    sample = shutil.copy(DEMO / "inputs/cross.npy", tmp_path)
    (tmp_path / "list.csv").write_text("file,label\ncross.npy,1\n")
    result = command("eval", SHAPES, tmp_path / "list.csv", "--predictions", sample)
    assert result.exit_code == 2 and "it is an input" in result.stderr
    assert (tmp_path / "cross.npy").read_bytes() == (DEMO / "inputs/cross.npy").read_bytes()


@pytest.mark.parametrize("writer", WRITERS)
def test_an_empty_or_earlier_output_is_replaced_and_keeps_its_mode(writer, tmp_path):
    needs.linux()
    (path := tmp_path / "out").touch()
    for mode in (0o600, 0o664):
        path.chmod(mode)
        before = path.stat().st_ino
        assert command(*WRITERS[writer], path).exit_code == 0
        assert path.stat().st_ino != before and path.stat().st_size and path.stat().st_mode & 0o777 == mode


def test_an_exported_file_keeps_its_mode(tmp_path):
    needs.linux()
    command("export", SHAPES, "-o", tmp_path)
    (source := tmp_path / "model.c").chmod(0o600)
    before = source.read_text()
    assert command("export", SHAPES, "-o", tmp_path, "--target", "cortex-m4").exit_code == 0
    assert source.read_text() != before and source.stat().st_mode & 0o777 == 0o600
