"""Requantizing in float32 is tried on every sum that a layer can reach, so on both sides of every step."""

from functools import partial

import numpy as np
import pytest

from midge import Quantization
from midge.compiler import compile_program
from midge.targets import host
from tests.support import engines, layers, oracles
from tests.support.harness import Case, assert_same_runs

EVERY_PAIR = np.stack(np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2), -1).reshape(-1, 2)
RUNS = [[EVERY_PAIR, *EVERY_PAIR.T.copy()]]


def staircases(b, rng):
    """With weights of 127 and 1, the pairs of inputs give every sum between the least and the most."""
    x, outputs = b.input(EVERY_PAIR.shape, "int8", Quantization(1, 3)), []
    for activation, zero_point in (("RELU", -128), ("NONE", 11), ("RELU", -90), ("NONE", -128)):
        for scales in (2 ** rng.uniform(-13, -2, 8), 2.0 ** -np.arange(2, 10), 1 / np.arange(3, 300, 41)):
            inputs = [
                x,
                b.constant([[127, 1]] * 8, "int8", Quantization(scales)),
                b.constant(rng.uniform(-60, 60, 8) // scales, "int32", Quantization(scales)),
            ]
            options = {"quantization": Quantization(1, zero_point), "fused_activation_function": activation}
            outputs.append(b.op("FULLY_CONNECTED", inputs, **options))
    factors = [layers.feed(b, rng, EVERY_PAIR.shape[:1]) for _ in "ab"]
    return outputs + [layers.binary(b, rng, "MUL", *factors, activation) for activation in ("NONE", "RELU6")]


def far_past_the_clamp(b, rng):
    """The lowest and the highest inputs give results that int16 cannot hold."""
    x, scales = b.input((8, 64), "int8", Quantization(1, 3)), Quantization(rng.uniform(0.1, 0.9, 20))
    weights = b.constant(rng.integers(1, 128, (20, 64)) * rng.choice([-1, 1], (20, 1)), "int8", scales)
    return b.op("FULLY_CONNECTED", [x, weights], quantization=Quantization(1, 11))


MODEL = Case("staircases", staircases).model
TARGETS = [target for target in host.runnable_targets() if target.simd]
ENGINES = {
    **{engines.target_id(target): partial(engines.native, target) for target in TARGETS},
    **{f"like-{target.name}": engines.by_meaning(target) for target in (host.AVX512, host.AVX2)},
}


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
def test_every_sum_gives_tflms_integer(engine):
    assert_same_runs(engine(MODEL(), RUNS), oracles.tflm(MODEL(), RUNS))


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
def test_a_result_past_int16_saturates(engine):
    Case("far past the clamp", far_past_the_clamp).check(engine)


def test_it_does_with_a_single_rounding_too():
    native, reference = (
        engine(MODEL(), RUNS, arithmetic="tflm-single-rounding")
        for engine in (partial(engines.native, host.host_target()), engines.reference)
    )
    assert_same_runs(native, reference)


@pytest.mark.parametrize("target", [host.AVX512, host.AVX2], ids=engines.target_id)
def test_most_of_these_layers_get_a_line(target):
    choices = compile_program(engines.prepared(MODEL()), target).choices.values()
    fitted = [any(table.name == "slope" for table in each.kernel.function.parameters) for each in choices]
    assert sum(fitted) > len(fitted) / 2
