import errno
from pathlib import Path

import pytest

import midge
from midge.export.folder import Destination
from tests.support.exports import contents

FILES = {"a.h": "header\n", "a.c": "code\n", "src/a_weights.c": "weights\n"}


def write(folder, files=FILES, name="a"):
    Destination(folder, name, ["src"]).write(files)


def test_its_own_files_are_replaced_and_stale_ones_removed(tmp_path):
    write(tmp_path)
    write(tmp_path, {"a.h": "new header\n", "a.c": "code\n"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.c", "a.h"]
    assert (tmp_path / "a.h").read_text().endswith("*/\nnew header\n")


def test_a_file_that_stays_the_same_is_not_touched(tmp_path):
    write(tmp_path)
    before = (tmp_path / "a.c").stat().st_ino
    write(tmp_path, FILES | {"a.h": "new header\n"})
    assert (tmp_path / "a.c").stat().st_ino == before


def edit(path):
    path.write_text(path.read_text() + "/* mine */\n")


def replace_with(make):
    def change(path):
        path.rename(path.with_name("moved"))
        make(path)

    return change


@pytest.mark.parametrize(
    "change",
    [
        edit,
        lambda path: path.write_text("my own\n"),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"\xff\xfe\x00"),
        replace_with(Path.mkdir),
        replace_with(lambda path: path.symlink_to("moved")),
        replace_with(lambda path: path.symlink_to("nowhere")),
    ],
)
def test_a_file_that_is_not_its_own_stops_the_export(tmp_path, change):
    write(tmp_path)
    change(tmp_path / "a.c")
    before = contents(tmp_path)
    with pytest.raises(midge.InputError, match=r"a\.c was not written by midge, or has been edited"):
        write(tmp_path, FILES | {"a.h": "new header\n"})
    assert contents(tmp_path) == before


def test_other_line_endings_are_no_edit(tmp_path):
    write(tmp_path)
    (tmp_path / "a.c").write_bytes((tmp_path / "a.c").read_bytes().replace(b"\n", b"\r\n"))
    write(tmp_path, FILES | {"a.c": "new code\n"})
    assert (tmp_path / "a.c").read_text().endswith("new code\n")


def test_only_its_own_files_are_stale(tmp_path):
    write(tmp_path)
    write(tmp_path, {"b.c": "another model\n"}, name="b")
    write(tmp_path / "src", {"a.c": "the same name in another folder\n"})
    edit(tmp_path / "src/a_weights.c")
    (tmp_path / "copy.c").write_bytes((tmp_path / "a.c").read_bytes())
    write(tmp_path, {"a.h": "header\n"})
    assert set(contents(tmp_path)) == {"a.h", "b.c", "copy.c", "src", "src/a.c", "src/a_weights.c"}


def test_another_models_file_is_not_overwritten(tmp_path):
    write(tmp_path, {"a_weights.c": "weights\n"})
    with pytest.raises(midge.InputError, match="belongs to the export 'a'"):
        write(tmp_path, {"a_weights.c": "code\n"}, name="a_weights")


@pytest.mark.parametrize("is_first_export", [True, False])
@pytest.mark.parametrize(
    ("method", "call"), [("write_bytes", 1), ("replace", 0), ("replace", 1), ("replace", 2)]
)
def test_a_failure_part_way_leaves_everything_as_it_was(tmp_path, monkeypatch, is_first_export, method, call):
    folder = tmp_path / "new" / "folder"
    if not is_first_export:
        write(folder, {"a.h": "old header\n", "stale.c": "old\n"})
    before, original, calls = contents(tmp_path), getattr(Path, method), iter(range(100))

    def failing(*arguments):
        if next(calls) == call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(Path, method, failing)
    with pytest.raises(midge.InputError, match="No space left"):
        write(folder)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("call", range(5))
def test_ctrl_c_just_after_a_move_loses_nothing(tmp_path, monkeypatch, call):
    write(tmp_path, {"a.h": "old header\n", "stale.c": "old\n"})
    before, original, calls = contents(tmp_path), Path.replace, iter(range(100))

    def interrupted(*arguments):
        original(*arguments)
        if next(calls) == call:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path)
    assert contents(tmp_path) == before


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "taken").write_text("mine")
    for folder in (tmp_path / "taken", tmp_path / "taken" / "below"):
        with pytest.raises(midge.InputError, match="cannot write the export"):
            write(folder)
    assert contents(tmp_path) == {"taken": b"mine"}
