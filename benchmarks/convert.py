"""Converts every real model that has a finding, and runs each result in the TFLM wheel and in LiteRT.

python -m benchmarks.convert [PART_OF_A_NAME ...]
"""

import sys

import numpy as np

import midge
from midge.api.model import load_program
from tests.support import needs, oracles
from tests.support.engines import reference
from tests.support.harness import assert_same_runs, sample_inputs


def failure(action):
    try:
        action()
    except (AssertionError, RuntimeError, ValueError) as error:
        return " ".join(str(error).split())[:200]
    return None


def examine(path, findings):
    """Whether it comes out right, counting the findings of all builds and of the reference kernels alone."""
    result = midge.convert(path)
    left = [finding for finding in result.findings if not finding.build]
    runs = sample_inputs(result.content, np.random.default_rng(0), 2)[:2]
    tflm = litert = "not run"
    if not left:
        expected = reference(result.content, runs)
        tflm = failure(lambda: assert_same_runs(oracles.tflm(result.content, runs), expected))
        litert = failure(lambda: oracles.litert(result.content, runs[:1], "AUTO"))
    moved = max((each.largest / (each.span or 1) for each in result.differences), default=float("nan"))
    print(
        f"{path.stem}: {len(findings)} findings, {len(result.findings)} left, moved {moved:.2g} of the range "
        f"({', '.join(repair.name for repair in result.repairs)}). "
        f"TFLM: {tflm or 'equal'}. LiteRT: {litert or 'runs'}.",
        flush=True,
    )
    return not (tflm or result.findings), not tflm


def main(parts):
    any_build, reference_kernels = [], []
    for path in sorted([*needs.CORPUS.glob("models/*/*.tflite"), *needs.CORPUS.glob("converted/*.tflite")]):
        if parts and not any(part in str(path) for part in parts):
            continue
        try:
            findings = load_program(path).findings
        except midge.ModelError:
            print(f"{path.stem}: midge cannot load it.")
            continue
        if findings:
            for_all, for_reference = examine(path, findings)
            any_build.append(for_all)
            reference_kernels += [for_reference] * any(not finding.build for finding in findings)
    for title, results in (("any build", any_build), ("the reference kernels", reference_kernels)):
        print(f"With findings for {title}: {sum(results)} of {len(results)} come out with none, and right.")


if __name__ == "__main__":
    main(sys.argv[1:])
