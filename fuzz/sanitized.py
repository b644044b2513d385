"""Builds many exports into one program, under the address and undefined-behaviour sanitizers."""

import io
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from midge.export.generate import generate
from tests.support.engines import SANITIZERS, STRICT_C

_MAIN = Path(__file__).with_name("sanitized_main.c")
_SECONDS = 60


@dataclass
class Job:
    name: str
    files: dict[str, str]
    runs: list
    outputs: list  # the type and the shape of each

    @classmethod
    def of(cls, program, target, name, runs):
        files = generate(program, target=target, name=name).files
        return cls(name, files, runs, [(each.dtype.numpy, each.shape) for each in program.main.outputs])

    @property
    def output_sizes(self):
        return [dtype.itemsize * int(np.prod(shape)) for dtype, shape in self.outputs]

    def row(self):
        functions = ", ".join(f"{self.name}_{each}" for each in ("init", "invoke", "input", "output"))
        sizes = ", ".join(map(str, [*(each.nbytes for each in self.runs[0]), *self.output_sizes, 0]))
        counts = f"{self.name.upper()}_ARENA_BYTES, {len(self.runs[0])}, {len(self.outputs)}"
        return f"{{{functions}, {counts}, (const size_t[]){{{sizes}}}}},\n"


def run_all(jobs):
    """For each job, the outputs of its runs up to the first that fails, or else the text of a fault."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        faults = [_compile(job, folder) for job in jobs]
        built = [job for job, fault in zip(jobs, faults, strict=True) if not fault]
        if not built:
            return faults
        headers = "".join(f'#include "{job.name}.h"\n' for job in built)
        rows = "".join(job.row() for job in built)
        (folder / "models.h").write_text(f"{headers}static const struct model models[] = {{\n{rows}}};\n")
        objects = [f"{job.name}.o" for job in built]
        subprocess.run(["gcc", *SANITIZERS, "-I.", _MAIN, *objects, "-o", "all"], cwd=folder, check=True)
        results = (_run(job, folder / "all", number) for number, job in enumerate(built))
        return [fault or next(results) for fault in faults]


def _compile(job, folder):
    for name, text in job.files.items():
        (folder / name).write_text(text, "utf-8")
    # As one unit, which saves a start of the compiler.
    unit = f"#define {job.name.upper()}_PORTABLE\n"  # it is built for the host, whatever its target
    unit += "".join(f'#include "{name}"\n' for name in job.files if name.endswith(".c"))
    command = ["gcc", "-pipe", "-O0", *STRICT_C, *SANITIZERS, "-I.", "-c", "-xc", "-", "-o", f"{job.name}.o"]
    built = subprocess.run(command, input=unit, cwd=folder, capture_output=True, text=True)
    return f"C does not compile: {_gist(built.stderr)}" if built.returncode else None


def _run(job, program, number):
    given = b"".join(values.tobytes() for inputs in job.runs for values in inputs)
    try:
        ran = subprocess.run(
            [program, str(number), str(len(job.runs))],
            input=given,
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
        )
    except subprocess.TimeoutExpired:
        return f"C ran past {_SECONDS} s"
    if ran.returncode:
        return f"C failed with {ran.returncode}: {_gist(ran.stderr.decode(errors='replace'))}"
    stream, sizes = io.BytesIO(ran.stdout), job.output_sizes
    return [
        [
            np.frombuffer(stream.read(size), dtype).reshape(shape)
            for size, (dtype, shape) in zip(sizes, job.outputs, strict=True)
        ]
        for _ in range(len(ran.stdout) // sum(sizes) if sum(sizes) else len(job.runs))
    ]


def _gist(text):
    found = re.search(r"error: (.*)", text, re.IGNORECASE)
    return (found[1] if found else text)[:200]
