"""Fits the rates in midge/export/estimate.py to linked images, and checks its error and the stack's bound.

python -m benchmarks.estimate [TARGET ...]
"""

import sys

import numpy as np

from midge.api.model import load_program
from midge.errors import MidgeError
from midge.export.emulation import Build, Emulator, TooLarge
from midge.export.estimate import CODE_RATES, Estimate
from midge.export.generate import generate
from midge.tools.fit import footprint
from midge.tools.trial_inputs import trial_inputs
from tests.support import needs
from tests.support.builds import compilers_for

LARGEST_FILE = 400_000
LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os"]


def programs():
    """Whole models of a microcontroller's size."""
    rows = [row for row in needs.corpus_table("index.tsv") if "tflm-layers" not in row["path"]]
    paths = [needs.corpus(row["path"]) for row in rows] + sorted(needs.corpus("converted").glob("*.tflite"))
    for path in paths:
        try:
            if path.stat().st_size <= LARGEST_FILE:
                yield load_program(path)
        except MidgeError:
            continue


def fit(terms, sizes):
    """The rates with the least relative error. A term whose rate would be negative is left out."""
    used = np.ones(terms.shape[1], bool)
    while True:
        rates = np.linalg.lstsq(terms * used / sizes[:, None], np.ones(len(sizes)))[0] * used
        if rates.min() >= 0:
            return rates
        used[rates.argmin()] = False


def share_of_stack_bound(export, turn):
    """In a run under one build, which differs from model to model."""
    compilers, level = compilers_for(export.compiled.target.name), LEVELS[turn % len(LEVELS)]
    compiler = compilers[turn % len(compilers)]
    build = Build((level,), () if compiler == "gcc" else (compiler,))
    try:
        with Emulator.of(export, build=build) as emulator:
            used = emulator.run(trial_inputs(export.compiled.program, (), 1)).stack_bytes
    except (TooLarge, MidgeError):
        return 0
    return used / (export.stack.any_level if level in ("-O0", "-O3") else export.stack.optimized)


def report(target):
    estimates, flash, shares = [], [], []
    for turn, program in enumerate(programs()):
        export = generate(program, target=target)
        estimates.append(Estimate(export.compiled))
        flash.append(footprint(export).flash_bytes)
        shares.append(share_of_stack_bound(export, turn))
    terms = np.array([estimate.terms for estimate in estimates], float)
    code = np.subtract(flash, [estimate.constant_bytes for estimate in estimates])
    misses = abs(code - [estimate.code_bytes for estimate in estimates])
    print(f"{target}, {len(code)} models")
    print(f"  best rates: {tuple(fit(terms, code).round(1).tolist())}")
    print(f"  error in code: median {np.median(misses / code):.0%}, worst {max(misses / code):.0%}")
    print(f"  error over its bound: worst {max(misses / [each.error_bytes for each in estimates]):.2f}")
    print(f"  stack over its bound: worst {max(shares):.2f}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or CODE_RATES:
        report(name)
