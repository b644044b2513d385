import os

import pytest

from midge.export.estimate import Estimate
from midge.export.generate import generate
from tests.support import layers
from tests.support.devices import CORES, every_device
from tests.support.engines import prepared, run_on_host
from tests.support.format_cases import FORMATS, format_case
from tests.support.harness import Case

SEEDS = range(int(os.environ.get("MIDGE_DEVICE_SEEDS", 1)))
every_case = pytest.mark.parametrize(
    "case", [format_case(name, seed) for name in FORMATS for seed in SEEDS], ids=lambda case: case.name
)


@every_case
@every_device
def test_tuned_kernels_are_exact(case, engine):
    case.check(engine)


@every_case
@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m4"])
def test_the_c_that_stands_in_for_assembly_is_exact(case, target):
    case.check(lambda model, runs: run_on_host(generate(prepared(model), target=target), runs, flags=["-O0"]))


def constant_bytes(build, target, **options):
    compiled = generate(prepared(Case("sizes", build).model()), target=target, **options).compiled
    return Estimate(compiled).constant_bytes


@pytest.mark.parametrize("target", ["c99", *CORES])
@pytest.mark.parametrize("optimize", ["balanced", "flash"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_int4_weights_take_half_a_byte(target, optimize, dtype):
    def build(b, rng):
        x = layers.feed(b, rng, (1, 6, 6, 32), dtype)
        x = layers.conv(b, rng, x, 16, weights="int4")
        x = layers.depthwise(b, rng, x, size=(9, 9), weights="int4")
        x = layers.conv(b, rng, x, 16, size=(5, 5), groups=2, weights="int4")
        return layers.dense(b, rng, b.op("RESHAPE", [x, [1, 576]], shape=(1, 576)), 8, weights="int4")

    weights, channels = 16 * (9 * 32 + 81 + 25 * 8) + 8 * 576, 3 * 16 + 8
    assert constant_bytes(build, target, optimize=optimize) <= weights / 2 + 20 * channels
