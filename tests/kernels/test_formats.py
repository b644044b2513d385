import os

import pytest

from midge import Quantization
from midge.export.estimate import Estimate
from midge.export.generate import generate
from tests.support import layers
from tests.support.devices import CORES, DEVICES
from tests.support.engines import host_c, prepared, reference, run_on_host
from tests.support.format_cases import FORMATS, compressed_case, format_case
from tests.support.harness import Case
from tests.support.op_cases import op_cases

SEEDS = range(int(os.environ.get("MIDGE_DEVICE_SEEDS", 1)))
CASES = [format_case(name, seed) for name in FORMATS for seed in SEEDS]
CASES += [case for seed in SEEDS for case in (compressed_case(seed), *op_cases(seed))]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


# The scalar cores share their kernels, so each takes a part of the cases, unless more seeds are asked for.
SAMPLES = {"cortex-m0": ("int4", "16x8"), "rv32imc": ("16x4", "compressed", "products"), "xtensa": ("int4",)}


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("core", "case"),
    [
        pytest.param(core, case, id=f"{core}-{case.name}")
        for core in CORES
        for case in CASES
        if len(SEEDS) > 1 or case.name.startswith(SAMPLES.get(core, ""))
    ],
)
def test_tuned_kernels_are_exact(core, case):
    case.check(DEVICES[core])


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


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize("rows", [1, 5])
def test_layers_that_differ_only_in_scales_store_their_weights_once(target, rows):
    assert constant_bytes(unrolled(rows), target, keep_input=True) <= 16 * 200 * 1.1 + 6 * 16 * 16


def unrolled(rows):
    def build(b, rng):
        weights = b.constant(
            rng.integers(-127, 128, (16, 200)), "int8", Quantization(rng.uniform(5e-4, 1e-3, 16))
        )
        inputs = [layers.feed(b, rng, (rows, 200)) for _ in range(6)]
        return [
            b.op("FULLY_CONNECTED", [x, weights], quantization=layers.quantization(rng, "int8"))
            for x in inputs
        ]

    return build


@pytest.mark.emulated
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_layers_with_shared_weights_equal_tflm(core):
    Case("shared", lambda b, rng: unrolled(1)(b, rng) + unrolled(4)(b, rng)).check(DEVICES[core])


def weight_only(b, rng):
    """Each kind of layer, on constants that a DEQUANTIZE widens. None is small enough to be folded."""

    def widened(dtype, *shape, axis=None):
        if dtype == "float16":
            stored = b.constant(rng.normal(0, 0.1, shape) * rng.choice([1, 1e-4], shape), dtype)
        else:
            scales = rng.uniform(0.01, 0.02, 1 if axis is None else shape[axis])
            quantization = Quantization(scales, rng.integers(-2, 3, scales.size), axis or 0)
            stored = b.constant(rng.integers(-8, 8, shape), dtype, quantization)
        return b.op("DEQUANTIZE", [stored], dtype="float32")

    options = layers.window_options()
    x = b.op(
        "CONV_2D",
        [b.input((1, 2, 2, 9)), widened("int4", 72, 3, 3, 9, axis=0), widened("float16", 72)],
        **options,
    )
    x = b.op("DEPTHWISE_CONV_2D", [x, widened("int8", 1, 3, 3, 72, axis=3)], **options)
    x = b.op("RESHAPE", [b.op("ADD", [x, widened("float16", 2, 72)]), [1, 288]], shape=(1, 288))
    x = b.op("FULLY_CONNECTED", [x, widened("float16", 30, 288)])
    x = b.op("FULLY_CONNECTED", [x, b.op("TRANSPOSE", [widened("int8", 30, 40, axis=0), [1, 0]])])
    return b.op("BATCH_MATMUL", [x, widened("int8", 40, 50)])


@pytest.mark.parametrize("engine", [host_c, pytest.param(DEVICES["cortex-m4"], marks=pytest.mark.emulated)])
def test_weights_that_kernels_widen_give_the_same_floats(engine):
    Case("weight-only", weight_only, reference, exact=True).check(engine)


def test_narrow_weights_take_no_ram_unless_speed_is_asked_for():
    program = prepared(Case("weight-only", weight_only).model())
    balanced, speed = (generate(program, optimize=goal).compiled for goal in ("balanced", "speed"))
    assert balanced.layout.arena_bytes < 2 * 288 * 4 + 100 and speed.layout.arena_bytes > 30 * 288 * 4
    assert Estimate(balanced).constant_bytes <= 1.05 * Estimate(speed).constant_bytes


@pytest.mark.parametrize("level", ["-O2", "-O3"])
def test_interleaved_sums_survive_the_vectorizer(level):
    """gcc 12 got these wrong, where their counts were literals."""

    def build(b, rng):
        output = layers.quantization(rng, "int8", 0.03)
        mean = b.op("MEAN", [layers.feed(b, rng, (1, 48, 4)), [1]], quantization=output)
        return [mean, layers.conv(b, rng, layers.feed(b, rng, (1, 2, 3, 5)), 7, weights="int4")]

    Case("sums", build).check(lambda model, runs: run_on_host(generate(prepared(model)), runs, flags=[level]))
