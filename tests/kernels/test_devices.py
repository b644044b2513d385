import math
import os
from functools import partial

import numpy as np
import pytest

from midge import Quantization
from midge.export.emulation import Build
from midge.export.generate import generate
from midge.kernels import select_kernel
from midge.steps import Conv
from midge.targets import device_target
from tests.support import builds, oracles
from tests.support.device_cases import FAMILIES, device_case
from tests.support.devices import VECTOR_CORE, emulated, every_device
from tests.support.engines import prepared, reference, run_on_host
from tests.support.format_cases import FORMATS, format_case
from tests.support.harness import Case, assert_same_runs
from tests.support.op_cases import op_cases

SEEDS = range(int(os.environ.get("MIDGE_DEVICE_SEEDS", 1)))
CASES = [device_case(family, seed) for family in FAMILIES for seed in SEEDS]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@every_case
@every_device
def test_tuned_kernels_equal_tflm(case, engine):
    case.check(engine)


VECTOR_FAMILIES = [
    "convolution",
    "pointwise",
    "depthwise",
    "dense",
    "odd-scales",
    "pool",
    "reduction",
    "binary",
]


@pytest.mark.emulated
@pytest.mark.parametrize("family", VECTOR_FAMILIES)
@pytest.mark.parametrize("seed", SEEDS)
def test_risc_v_vectors_equal_tflm(family, seed):
    device_case(family, seed).check(partial(emulated, VECTOR_CORE))


@pytest.mark.emulated
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", VECTOR_CORE])
def test_tuned_kernels_round_once_where_asked(target):
    families = ("depthwise", "pointwise", "dense")
    case = Case("once", lambda b, rng: [FAMILIES[family](b, rng) for family in families * 3])
    model, options = case.model(), {"arithmetic": "tflm-single-rounding"}
    runs = case.runs(model)
    assert_same_runs(emulated(target, model, runs, **options), reference(model, runs, **options))


def select_lean(step, target):
    """With no scratch, or with room for one window if that meets padding."""
    room = math.inf
    if isinstance(step, Conv) and not step.is_depthwise:
        window = math.prod(step.weights.shape[1:]) * step.input.dtype.size
        room = window + 15 if any(slide.is_padded for slide in step.window) else 0
    return select_kernel(step, target, room)


@pytest.mark.parametrize("family", ["convolution", "pointwise", "dense", "odd-scales", "int16"])
@pytest.mark.parametrize("seed", SEEDS)
@every_device
def test_lean_kernels_equal_tflm(family, seed, engine, monkeypatch):
    monkeypatch.setattr(
        "midge.compiler.pipeline.select_kernel", lambda step, target, *_: select_lean(step, target)
    )
    device_case(family, seed).check(engine)


@pytest.mark.emulated
def test_the_lean_kernel_of_risc_v_vectors_and_the_c_that_stands_in_for_them(monkeypatch):
    builds.check_exact("integer", VECTOR_CORE, Build(("-O1", "-DMODEL_PORTABLE")))
    monkeypatch.setattr(
        "midge.compiler.pipeline.select_kernel", lambda step, target, *_: select_lean(step, target)
    )
    device_case("convolution").check(partial(emulated, VECTOR_CORE))


@every_case
@pytest.mark.parametrize(
    "target",
    ["cortex-m55", *(pytest.param(core, marks=pytest.mark.emulated) for core in ("cortex-m4", "cortex-m0"))],
)
def test_the_c_that_stands_in_for_assembly_equals_tflm(case, target):
    case.check(lambda model, runs: run_on_host(generate(prepared(model), target=target), runs, flags=["-O0"]))


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m4", "rv32imc", VECTOR_CORE])
def test_the_cases_reach_every_tuned_kernel(target):
    chosen = {
        select(step, device_target(target)).name
        for select in (select_kernel, select_lean)
        for case in [*CASES, *map(format_case, FORMATS), *op_cases()]
        for step in prepared(case.model()).body
    }
    family = device_target(target).kernel_families[0]
    candidates = [
        each for forms in (family.candidates, family.lean) for form in forms.values() for each in form
    ]
    assert {f"{family.name}.{each.__name__}" for each in candidates} <= chosen


@every_device
def test_quantize_is_exact_around_every_tie_and_at_the_extremes(engine):
    scale, zero_point = np.float32(0.0137), 127
    ties = ((np.arange(-260, 5) + 0.5) * scale).astype(np.float32)
    near = (ties.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32).ravel()
    extremes = np.array([np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 0, -0.0, 1e-44, -1e-44], np.float32)

    def case(values, judge):
        def build(b, rng):
            return [
                b.op(
                    "QUANTIZE", [b.input(values.shape)], dtype="int8", quantization=Quantization(scale, zero)
                )
                for zero in (zero_point, -128)
            ]

        return Case("ties", build, judge, inputs=lambda rng: [[values, -values]])

    case(near, oracles.tflm).check(engine)
    # TFLM leaves these undefined.
    first, second = (
        [127, 127, 127, -128, 127, -128, *[127] * 4],
        [-128, -128, -128, 127, -128, 127, *[-128] * 4],
    )
    expected = [np.array(row * 2, np.int8) for row in (first, second)]
    case(np.tile(extremes, 2), oracles.formula(lambda *_: expected)).check(engine)
