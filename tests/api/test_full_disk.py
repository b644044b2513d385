"""The system itself fails each write part way, as on a full disk, through a limit on the size of files."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import midge
from tests.support import control
from tests.support.samples import SHAPE_NAMES, SHAPES, command

resource = pytest.importorskip("resource", reason="this system cannot limit the size of files")


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would cut short the bytecode of what it imports meanwhile, and fail on it ever after.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


COMMANDS = {
    "export": lambda folder: ["export", SHAPES, "-o", folder / "new" / "c"],
    "report": lambda folder: ["report", SHAPES, "-o", folder / "report.html"],
    "predictions": lambda folder: [
        *("eval", SHAPES, folder / "x.npy", "--truth", folder / "y.npy", "--labels", SHAPE_NAMES),
        *("--predictions", folder / "predictions.csv"),
    ],
}


@pytest.mark.parametrize("what", COMMANDS)
def test_a_command_says_so_and_leaves_the_folder_as_it_was(what, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((200, 24, 24, 1), np.int8))
    np.save(tmp_path / "y.npy", np.zeros(200, int))
    (tmp_path / "report.html").write_text("<!doctype html><title>earlier · midge</title>", "utf-8")
    (tmp_path / "predictions.csv").write_text("sample,label,error\n")
    before = contents(tmp_path)
    with room_for(2000):
        result = command(*COMMANDS[what](tmp_path))
    assert result.exit_code == 2
    assert f"cannot write the {what}: File too large" in " ".join(result.stderr.split())
    assert contents(tmp_path) == before


def test_an_earlier_export_stays_whole(tmp_path):
    midge.export_c(control.countdown(), tmp_path, name="model")
    before = contents(tmp_path)
    with pytest.raises(midge.InputError, match="cannot write the export"), room_for(6000):
        midge.export_c(SHAPES, tmp_path, name="model")
    assert contents(tmp_path) == before


def test_a_model_loads_without_room_for_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MIDGE_CACHE_DIR", str(tmp_path))
    with room_for(500):
        model = midge.load(control.countdown())
    assert model.run([2.5]) == -0.5
    assert not contents(tmp_path)
