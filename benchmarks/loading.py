"""Times the load and first run of a model in a new process, beside `import numpy` in the same process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import midge
from tests.support import layers
from tests.support.needs import HEADLINE_MODELS, headline

_CHILD = """
import json, re, sys, time
started = time.perf_counter()
import numpy
importing = time.perf_counter() - started
from midge import load
def peak_megabytes():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before, started = peak_megabytes(), time.perf_counter()
model = load(sys.argv[1])
model.run(*(numpy.zeros(info.shape, info.dtype) for info in model.inputs))
print(json.dumps([importing, time.perf_counter() - started, peak_megabytes() - before]))
"""


def heavy(megabytes):
    """Four dense layers."""
    b, rng, width = midge.GraphBuilder(), np.random.default_rng(0), round((megabytes * 1e6 / 4) ** 0.5)
    x = layers.feed(b, rng, (1, width))
    for _ in range(4):
        x = layers.dense(b, rng, x, width)
    return b.build(x)


def long(ops):
    """Residual blocks, in which every layer has scales and zero points of its own."""
    b, rng = midge.GraphBuilder(), np.random.default_rng(0)
    x = layers.feed(b, rng, (1, 8, 8, 16))
    for _ in range(ops // 4):
        y = layers.depthwise(b, rng, layers.conv(b, rng, x, 32, size=(1, 1), activation="RELU"))
        y = layers.conv(b, rng, y, 16, size=(1, 1))
        x = b.op("ADD", [x, y], quantization=layers.quantization(rng, "int8"))
    return b.build(x)


def measure(name, model, rounds):
    first, cached = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.tflite")
            path.write_bytes(model)
            environment = os.environ | {"MIDGE_CACHE_DIR": str(Path(folder, "cache"))}
            for results in (first, cached):
                command = [sys.executable, "-c", _CHILD, path]
                results.append(json.loads(subprocess.check_output(command, env=environment)))
    importing = min(result[0] for result in first + cached)
    (_, seconds, megabytes), (_, again, _) = np.min(first, axis=0), np.min(cached, axis=0)
    print(
        f"{name:<24}{importing:8.3f}{seconds:8.2f}{seconds / importing:8.1f}{megabytes:8.0f}"
        f"{again:8.3f}{again / importing:8.2f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: the five int8 MLPerf Tiny models")
    parser.add_argument("--growth", action="store_true", help="made-up models of up to 40 MB and 2,000 ops")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("Least seconds, their ratio to the import's, and megabytes of memory")
    print(f"{'model':<24}{'numpy':>8}{'first':>8}{'ratio':>8}{'MB':>8}{'cached':>8}{'ratio':>8}")
    if arguments.growth:
        for megabytes in (10, 20, 40):
            measure(f"{megabytes} MB", heavy(megabytes), arguments.rounds)
        for ops in (500, 1000, 2000):
            measure(f"{ops} ops", long(ops), arguments.rounds)
    else:
        for path in arguments.models or map(headline, HEADLINE_MODELS):
            measure(path.stem, path.read_bytes(), arguments.rounds)


if __name__ == "__main__":
    main()
