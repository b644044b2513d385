"""What the native engine assumes of operating systems."""

import subprocess
import sys

import pytest

from midge.compiler import compile_program
from midge.engines import Binary
from midge.targets import host
from tests.kernels.test_simd import EVERY_INSTRUCTION
from tests.support import needs
from tests.support.engines import prepared
from tests.support.exports import DEMO_MODEL, call

# PR_SET_MDWE, which is what systemd's MemoryDenyWriteExecute sets.
WITHOUT_GENERATED_CODE = """
import ctypes, sys
from midge.cli import main
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):
    sys.exit(77)
main()
"""


@pytest.mark.parametrize(("engine", "status"), [("native", 2), ("reference", 0)])
def test_a_system_that_forbids_generated_code_gets_an_error_and_no_crash(engine, status):
    needs.linux()
    arguments = "run", DEMO_MODEL, DEMO_MODEL.parent / "inputs" / "cross.npy", "--engine", engine
    ran = subprocess.run([sys.executable, "-c", WITHOUT_GENERATED_CODE, *arguments], capture_output=True)
    if ran.returncode == 77:
        pytest.skip("this kernel lacks PR_SET_MDWE")
    assert (ran.returncode, b"Use the reference engine" in ran.stderr) == (status, bool(status))


@pytest.mark.parametrize(
    ("triple", "target"),
    [
        ("x86_64-pc-windows-msvc-elf", host.GENERIC),
        ("x86_64-apple-darwin", host.AVX2),
        ("arm64-apple-darwin", host.NEON_DOT),
    ],
)
def test_code_for_other_systems_calls_only_what_every_process_there_has(triple, target, tmp_path):
    binary = Binary.of(compile_program(prepared(EVERY_INSTRUCTION.model()), target), triple)
    (tmp_path / "model.o").write_bytes(*binary.objects)
    symbols = [line.split()[-2:] for line in call("llvm-nm", tmp_path / "model.o").splitlines()]
    defined, called = ({name.lstrip("_") for kind, name in symbols if kind == wanted} for wanted in "TU")
    assert defined == {"invoke", "reset"} and called <= {"memcpy", "memmove", "memset", "bzero", "chkstk"}
