"""Steps that one desktop kernel takes together."""

from dataclasses import replace
from functools import partial

import pytest

import midge
from midge import Quantization
from midge.compiler import compile_program
from midge.steps import Fused
from midge.targets import host
from tests.support import aarch64, engines, layers
from tests.support.chains import random_chain
from tests.support.harness import Case

VBMI = host.AVX512_VNNI_VBMI


def max_pool(b, x, size=(2, 2), stride=None, padding="VALID", **options):
    return layers.pool(b, x, "MAX_POOL_2D", size, stride or size, padding, **options)


def pooled(shape, **pool):
    return lambda b, rng: max_pool(b, layers.conv(b, rng, layers.feed(b, rng, shape), 16), **pool)


def pooled_in_time(b, rng):
    """As Keras writes Conv1D and MaxPool1D: the one as a row, and the other as a column."""
    x = layers.conv(b, rng, layers.feed(b, rng, (2, 1, 41, 5)), 32, (1, 3), activation="RELU")
    return max_pool(b, b.op("RESHAPE", [x, [2, 41, 1, 32]]), (4, 1))


def with_table(b, rng, x):
    return b.op("LOGISTIC", [x], quantization=Quantization(2**-8, -128))


def separable(b, rng, shape, channels=24, between=lambda b, rng, x: x, **depthwise):
    x = layers.feed(b, rng, shape)
    middle = between(b, rng, layers.depthwise(b, rng, x, **depthwise))
    return x, middle, layers.conv(b, rng, middle, channels, (1, 1))


def residual(b, rng, kind="ADD"):
    x, _, y = separable(b, rng, (1, 24, 20, 48), 48)
    return layers.binary(b, rng, kind, x, y)


def expanded(shape, channels=72, ends_narrow=True, between=lambda b, rng, x: x, **depthwise):
    def build(b, rng):
        wide = layers.conv(b, rng, layers.feed(b, rng, shape), channels, (1, 1), activation="RELU")
        y = layers.depthwise(b, rng, between(b, rng, wide), **depthwise)
        return layers.conv(b, rng, y, 16, (1, 1)) if ends_narrow else y

    return build


def folded(b, rng, x):
    return b.op("RESHAPE", [x, [1, x.shape[1], -1, x.shape[3] // 2]])


def gated(b, rng):
    x = layers.feed(b, rng, (1, 32, 30, 24))
    y = layers.binary(b, rng, "MUL", layers.conv(b, rng, x, 24), x)
    return with_table(b, rng, layers.binary(b, rng, "ADD", layers.feed(b, rng, x.shape), y))


def scaled_by_channel(b, rng):
    y = layers.conv(b, rng, layers.feed(b, rng, (1, 30, 30, 8)), 24)
    return layers.binary(b, rng, "MUL", y, layers.feed(b, rng, (24,)))


def pair(*args, **options):
    return lambda b, rng: separable(b, rng, *args, **options)[-1]


# Each with the lengths of its fused chains, on one thread and on two.
CHAINS = [
    (Case("a pool", pooled((2, 12, 14, 3))), [2], [2]),
    (Case("a pool that leaves edges out", pooled((1, 41, 35, 8), size=(3, 3))), [2], [2]),
    (Case("a pool in time", pooled_in_time), [2], [2]),
    (Case("a pool that overlaps", pooled((1, 12, 12, 3), stride=1)), [], []),
    (Case("a pool on padding", pooled((1, 11, 11, 3), padding="SAME")), [], []),
    (Case("a pool that clamps", pooled((1, 12, 12, 3), activation="RELU_N1_TO_1")), [], []),
    (Case("a pool and a table", lambda b, rng: with_table(b, rng, pooled((1, 9, 8, 3))(b, rng))), [3], [3]),
    (Case("a pair", pair((2, 12, 10, 70))), [2], [2]),
    (Case("a pair in bands", pair((1, 56, 40, 48), 8, stride=2)), [2], [2]),
    (Case("a pair whose last band is moved back", pair((1, 101, 30, 33))), [2], [2]),
    (Case("a pair along a column", pair((1, 964, 1, 40), size=(5, 1), padding="VALID")), [2], [2]),
    (Case("a pair around a table", pair((1, 9, 9, 12), between=with_table, multiplier=3)), [3], [3]),
    (Case("an inverted block", expanded((2, 14, 14, 10))), [3], [3]),
    (Case("one in bands that share rows", expanded((2, 48, 40, 6), 96)), [3], [3]),
    (Case("one with a stride", expanded((1, 48, 33, 8), stride=2, size=(5, 3))), [3], [3]),
    (Case("one with a dilation", expanded((1, 48, 40, 8), dilation=2)), [3], [3]),
    (Case("one around a table", expanded((1, 10, 9, 5), ends_narrow=False, between=with_table)), [3], [3]),
    (Case("one without padding", expanded((1, 14, 14, 8), padding="VALID")), [2], [2]),
    (Case("one that is reshaped", expanded((1, 12, 12, 8), between=folded)), [2], [2]),
    (Case("the middle is an output", lambda b, rng: list(separable(b, rng, (1, 8, 8, 16))[1:])), [], []),
    (Case("a pair and an ADD", residual), [2], [3]),
    (Case("a pair and a SUB", partial(residual, kind="SUB")), [2], [3]),
    (Case("a MUL, an ADD and a table", gated), [], [4]),
    (Case("a MUL that broadcasts", scaled_by_channel), [], []),
]
CASES = [case for case, *_ in CHAINS]
RANDOM = [Case(f"chain-{seed}", random_chain) for seed in range(12)]
by_name = {"ids": lambda each: getattr(each, "name", "")}


def shared(target):
    return replace(target, threads=2)


@pytest.mark.parametrize(("case", "alone", "on_two"), CHAINS, **by_name)
def test_which_steps_are_fused(case, alone, on_two):
    for target, lengths in ((VBMI, alone), (shared(VBMI), on_two)):
        choices = compile_program(engines.prepared(case.model()), target).choices
        assert [len(step.chain) for step in choices if isinstance(step, Fused)] == lengths
        assert not any(choice.clamps for choice in choices.values())


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("case", CASES, **by_name)
def test_a_chain_equals_tflm(case, threads):
    """On the best instruction set, and on one of the others, which take turns."""
    targets = host.runnable_targets()
    others = targets[1:-1] or targets
    for target in (targets[0], others[(CASES.index(case) + threads) % len(others)]):
        case.check(partial(engines.native, replace(target, threads=threads)))


@pytest.mark.parametrize("case", RANDOM, **by_name)
def test_a_random_chain_equals_tflm(case):
    targets = host.runnable_targets()
    case.check(partial(engines.native, shared(targets[RANDOM.index(case) % len(targets)])))


@pytest.mark.emulated
@pytest.mark.parametrize(
    "engine", [engines.by_meaning(VBMI), partial(aarch64.emulated, host.NEON_DOT)], ids=["vbmi", "neondot"]
)
@pytest.mark.parametrize("case", CASES, **by_name)
def test_a_chain_equals_tflm_on_other_cpus(case, engine):
    case.check(engine)


def test_each_op_of_a_chain_names_its_kernel_but_a_profile_times_them_apart():
    if (isa := midge.supported_isas()[0]) == "generic":
        pytest.skip("this CPU lacks the instruction set of any tuned kernel")
    content = Case("pair", pair((1, 8, 8, 16))).model()
    assert [info.kernels for info in midge.load(content).kernels] == [(f"{isa}.fused",)] * 2
    depthwise, dense = midge.profile(content).layers
    assert (depthwise.kernels, dense.kernels) == ((f"{isa}.depthwise",), (f"{isa}.dense",))
    assert depthwise.microseconds > 0 < dense.microseconds
