"""The whole build matrix, of which the tests run a sample: python -m fuzz.builds [TARGET ...]"""

import sys
from collections import Counter

import pytest

from midge.errors import MidgeError
from midge.export.emulation import BOARDS
from tests.support import builds


def outcome(name, target, build):
    try:
        builds.check(name, target, build)
    except (AssertionError, MidgeError, pytest.fail.Exception) as error:
        print(f"{name} on {target}, built with {build}: {str(error)[:1000]}", flush=True)
        return "faults"
    return "exact"


if __name__ == "__main__":
    totals = Counter()
    for target in sys.argv[1:] or BOARDS:
        counts = Counter(
            outcome(name, target, build) for build in builds.every_build(target) for name in builds.CASES
        )
        print(target, dict(counts), flush=True)
        totals += counts
    sys.exit(bool(totals["faults"]))
