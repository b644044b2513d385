"""A closed pipe, a full disk and signals, in real processes: the status, no traceback, and nothing left."""

import os
import signal
import subprocess
import sys
import time
from importlib import import_module

import numpy as np
import pytest

from tests.support import control, needs
from tests.support.samples import DEMO, SHAPES, command

CHECK = "check", SHAPES, "--estimate", "--ram", "1K"  # whose own status would be 1
RUN = "run", SHAPES, DEMO / "inputs/cross.npy", "--json"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    needs.linux()
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    return folder


def started(*arguments, before="", **streams):
    script = f"import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{before}\n"
    script += "from midge.cli import main\nmain()"
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([sys.executable, "-Bc", script, *map(str, arguments)], text=True, **streams)


def ending(process):
    try:
        _, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    return process.returncode, errors


def wait_for(condition, process):
    deadline = time.monotonic() + 60
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"the command never got that far: {ending(process)}")
        time.sleep(0.01)


@pytest.mark.parametrize("arguments", [CHECK, RUN, ["--help"]], ids=["check", "run", "help"])
def test_a_closed_pipe_gives_141(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        assert ending(started(*arguments, stdout=pipe)) == (141, "")


def test_a_full_disk_gives_2_and_a_message():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        status, errors = ending(started(*CHECK, stdout=full))
        assert status == 2 and errors.startswith("Error: No space left") and errors.count("\n") == 1
        assert ending(started("check", "--no-such-option", stderr=full))[0] == 2


def test_a_full_temporary_folder_gives_2_and_a_message(scratch, tmp_path):
    needs.program("gcc")
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    status, errors = ending(started("export", SHAPES, "--verify", "-o", tmp_path / "c", before=limit))
    assert status == 2 and "TMPDIR" in errors and errors.count("\n") == 1
    assert list(tmp_path.rglob("*")) == [scratch]


@pytest.mark.parametrize(
    ("name", "arguments", "status"),
    [
        ("SIGINT", ["eval", "--predictions"], 130),
        ("SIGTERM", ["eval", "--predictions"], 143),
        ("SIGTERM", ["report", "--estimate", "-o"], 143),
        ("SIGHUP", ["report", "--estimate", "-o"], 129),
    ],
)
def test_a_signal_leaves_nothing_behind(name, arguments, status, scratch, tmp_path):
    (model := tmp_path / "endless.tflite").write_bytes(control.countdown())
    np.save(data := tmp_path / "x.npy", np.full((4, 1), np.inf, np.float32))
    process = started(arguments[0], model, data, "--task", "autoencoder", *arguments[1:], tmp_path / "out")
    wait_for(lambda: any(tmp_path.glob(".midge-*/*")), process)
    time.sleep(0.3)
    for _ in range(2):  # as an impatient user does
        process.send_signal(getattr(signal, name))
    assert ending(process) == (status, "")
    assert set(tmp_path.rglob("*")) == {scratch, model, data}


def test_a_signal_while_the_compiler_runs_leaves_nothing_behind(scratch, tmp_path):
    needs.program("gcc")
    process = started("export", SHAPES, "--verify", "-o", tmp_path / "c")
    wait_for(lambda: any(name.startswith("cc") for *_, names in os.walk(scratch) for name in names), process)
    process.terminate()
    assert ending(process) == (143, "")
    assert list(tmp_path.rglob("*")) == [scratch]


def test_a_signal_that_comes_during_a_finalizer_is_not_lost(monkeypatch):
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(
        import_module("midge.tools.check"), "check", lambda *_, **__: (bool(Interrupted()), time.sleep(5))
    )
    assert command(*CHECK).exit_code == 143
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_fault_in_midge_is_not_taken_for_a_no(monkeypatch):
    monkeypatch.setattr(import_module("midge.tools.check"), "check", lambda *_, **__: 1 / 0)
    result = command(*CHECK)
    assert result.exit_code == 70 and "ZeroDivisionError" in result.stderr
