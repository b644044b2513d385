"""For tests that export to a folder and build what is there."""

import subprocess
from unittest import mock

import midge
from midge.export.emulation import BOARDS, RELEASE_BUILD, Extras, builds_to_verify
from midge.export.emulation.toolchain import HARNESS, Toolchain
from tests.support import needs
from tests.support.devices import need_tools

DEMO_MODEL = needs.ROOT / "demo" / "shapes_int8.tflite"


def contents(folder):
    """Everything below a folder: a file's bytes, or None."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def call(program, *arguments, **options):
    """What a command prints. It must succeed."""
    command = [needs.program(str(program)), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_firmware(target, folder, main, defines=(), shift=None, build=RELEASE_BUILD, status=0):
    """Build the folder's C files with the text `main`, run them, and return what they write to `out`."""
    (folder / "main.c").write_text(main)
    (folder / "out").touch()
    toolchain = Toolchain(BOARDS[need_tools(target)], folder, Extras([], [HARNESS], defines), build)
    toolchain.link([toolchain.compile(source) for source in sorted(folder.glob("*.c"))])
    result = toolchain.run(120, shift)
    assert result.returncode == status, result.stderr
    return (folder / "out").read_bytes()


def verified_chain(model, folder, target, chain, inputs=(), cc=None, cflags="-O2 -Wall -Wextra -Werror"):
    """Verifies an export with a chain and its self-test. To save time it is linked at one address only."""
    options = {"chain": chain, "inputs": inputs, "self_test": True, "cc": cc, "cflags": cflags}
    with mock.patch("midge.export.emulation.builds_to_verify", lambda *given: builds_to_verify(*given)[:1]):
        found = midge.export_c(model, folder, target=need_tools(target), verify=True, **options).verification
    assert found.self_test
    return found
