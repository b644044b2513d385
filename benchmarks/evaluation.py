"""What `evaluate` costs over `run_batch`, how it scales to two threads, and its memory. Linux only."""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

import midge
from tests.support.needs import CORPUS

SECONDS_A_TURN = 0.5
MODELS = ("kws_ref_model", "vww_96_int8")
COUNTS = (10_000, 100_000)


def samples(model, count, levels=256):
    rng, (info,) = np.random.default_rng(0), model.inputs
    x = rng.integers(-levels // 2, levels // 2, (count, *info.shape[1:]), np.int8)
    return x, rng.integers(model.outputs[0].shape[-1], size=count)


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def ratios(model, rounds):
    """Each round times all four jobs in turn, and each ratio is the median over the rounds."""
    trial = partial(model.run_batch, samples(model, 200)[0], threads=1, stream=False)
    x, y = samples(model, int(200 * SECONDS_A_TURN / min(seconds(trial) for _ in range(5))))
    jobs = [
        partial(job, threads=threads)
        for threads in (1, 2)
        for job in (partial(model.run_batch, x, stream=False), partial(midge.evaluate, model, x, y))
    ]
    found = []
    for _ in range(rounds):
        bare, full, bare_two, full_two = map(seconds, jobs)
        found.append((full / bare, full_two / bare_two, bare / bare_two, full / full_two))
    return [statistics.median(column) for column in zip(*found, strict=True)]


def write_npz(path, model, count):
    """One sample of few levels, over and over, so that the file stays small."""
    x, y = samples(model, 1000, levels=2)
    x[:] = x[0]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, part in (("x", x), ("y", y)):
            header = np.lib.format.header_data_from_array_1_0(part) | {"shape": (count, *part.shape[1:])}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for _ in range(count // len(part)):
                    file.write(part.tobytes())


def peak_megabytes(model_path, data):
    model = midge.load(model_path)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of compiling
    midge.evaluate(
        model,
        data,
        preprocessing=midge.Preprocessing(trust_scaling=True),
        predictions=data.with_suffix(".csv"),
    )
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peaks(model_path, model):
    with tempfile.TemporaryDirectory() as folder:
        for count in COUNTS:
            write_npz(data := Path(folder, "data.npz"), model, count)
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                yield fresh_process.apply(peak_megabytes, (model_path, data))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="int8 classifiers; default: KWS and VWW")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-memory", action="store_true", help="leave out the slow part")
    arguments = parser.parse_args()
    headers = ["Time over `run_batch`, 1 thread", "2 threads", "Speed-up of `run_batch`", "of `evaluate`"]
    headers += [] if arguments.no_memory else [f"Peak at {count:,}" for count in COUNTS]
    print(f"| Model | {' | '.join(headers)} |\n|---|{'--:|' * len(headers)}")
    for path in arguments.models or [CORPUS / f"models/mlperf-tiny/{name}.tflite" for name in MODELS]:
        model = midge.load(path)
        cells = [f"{ratio:.2f}x" for ratio in ratios(model, arguments.rounds)]
        cells += [] if arguments.no_memory else [f"{peak:.0f} MiB" for peak in peaks(path, model)]
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
