"""The native engine's code for AArch64, run under qemu-user."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import midge
from midge.compiler import compile_program
from midge.engines import Binary
from tests.support import needs
from tests.support.engines import prepared

TRIPLE = "aarch64-unknown-linux-gnu"
# The older core lacks the dot product, so code that used it by mistake would die there.
CORES = {"neon": "cortex-a53", "neondot": "neoverse-n1"}


def emulated(target, model, runs, **options):
    compiler, qemu = needs.program("aarch64-linux-gnu-gcc"), needs.program("qemu-aarch64")
    binary = Binary.of(compile_program(prepared(model, **options), target), TRIPLE)
    places = binary.places
    with tempfile.TemporaryDirectory() as name:
        code, program = Path(name, "model.o"), Path(name, "model")
        code.write_bytes(*binary.objects)
        main = Path(__file__).with_name("aarch64_main.c")
        subprocess.run([compiler, "-static", main, code, "-lm", "-o", program], check=True)
        sizes = map(str, (binary.constants.size, places.scratch_bytes, places.arena_bytes))
        command = [qemu, "-cpu", CORES[target.name], program, *sizes]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            arena = np.random.default_rng(0).integers(0, 256, places.arena_bytes, np.uint8)

            def request(letter):
                server.stdin.write(letter + arena.tobytes())
                server.stdin.flush()
                status = int.from_bytes(server.stdout.read(4), "little")
                arena[:] = np.frombuffer(server.stdout.read(arena.size), np.uint8)
                if status:
                    raise midge.RunError(binary.failures[status])

            server.stdin.write(binary.constants.tobytes())
            request(b"r")
            results = []
            for inputs in runs:
                for place, values in zip(places.inputs, inputs, strict=True):
                    place.within(arena)[...] = values
                request(b"i")
                results.append([place.within(arena).copy() for place in places.outputs])
    return results
