import numpy as np
import pytest

from midge.passes import remove_dead_filters
from midge.steps import Conv
from tests.support import layers
from tests.support.devices import every_device
from tests.support.engines import prepared
from tests.support.harness import Case, every_case

DEAD = [0, 2, 3, 7, 8, 9, 10, 15, 17]


def with_zeros(b, output, where, bias=None):
    """Clears some of the weights of the layer that gives `output`, and may set their filters' bias."""
    (op,) = (op for op in b._subgraph.ops if output in op.outputs)
    for constant, value in zip(op.inputs[1:], (0, bias), strict=True):
        if value is not None:
            constant.data = constant.data.copy()
            constant.data[where] = value
    return output


def thinned(b, rng, bias=None, **options):
    x = layers.feed(b, rng, (1, 6, 7, 5))
    return with_zeros(b, layers.conv(b, rng, x, 20, **options), DEAD, bias)


def into_pointwise(b, rng):
    return layers.conv(b, rng, thinned(b, rng), 9, size=(1, 1))


def into_padding(b, rng):
    """At the edges the next layer sees less of the constant, so it cannot go into the bias."""
    return layers.conv(b, rng, thinned(b, rng, bias=100_000, zero_point=0), 9)


def zeros_into_padding(b, rng):
    return layers.conv(b, rng, thinned(b, rng, bias=0), 9)


def through_depthwise_and_pool(b, rng):
    x = layers.depthwise(b, rng, thinned(b, rng, activation="RELU"), padding="VALID")
    return layers.conv(b, rng, layers.pool(b, x, "AVERAGE_POOL_2D"), 9, size=(1, 1))


def through_padded_depthwise(b, rng):
    x = layers.depthwise(b, rng, thinned(b, rng, bias=100_000, zero_point=0))
    return layers.conv(b, rng, x, 9, size=(1, 1))


def flattened(b, rng):
    return layers.dense(b, rng, b.op("RESHAPE", [thinned(b, rng), [1, -1]], shape=(1, 6 * 7 * 20)), 9)


def ignored(b, rng):
    x = layers.conv(b, rng, layers.feed(b, rng, (1, 6, 7, 5)), 20)
    return with_zeros(b, layers.conv(b, rng, x, 9), (..., DEAD))


def also_an_output(b, rng):
    x = thinned(b, rng)
    return [x, layers.conv(b, rng, x, 9, size=(1, 1))]


def all_dead(b, rng):
    return layers.conv(b, rng, with_zeros(b, thinned(b, rng), ...), 9, size=(1, 1))


FILTERS_LEFT = {
    into_pointwise: 11,
    into_padding: 20,
    zeros_into_padding: 11,
    through_depthwise_and_pool: 11,
    through_padded_depthwise: 20,
    flattened: 11,
    ignored: 11,
    also_an_output: 20,
    all_dead: 1,
}
CASES = [Case(build.__name__, build) for build in FILTERS_LEFT]


def first_layers_filters(case, granule, least_share=0):
    body = remove_dead_filters(prepared(case.model()), granule, least_share).body
    return next(step for step in body if isinstance(step, Conv)).output.shape[3]


@every_case(CASES)
def test_a_thinned_network_equals_tflm(case, engine):
    case.check(engine)


@every_device
def test_it_does_on_a_device_too(engine):
    Case("all", lambda b, rng: list(np.hstack([build(b, rng) for build in FILTERS_LEFT]))).check(engine)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_filters_go_where_no_integer_changes(case):
    assert first_layers_filters(case, 1) == FILTERS_LEFT[case.build]


def test_some_stay_to_fill_the_kernels_last_group():
    assert first_layers_filters(CASES[0], 8) == 16


@pytest.mark.parametrize(("least_share", "left"), [(0.4, 11), (0.45, 20)])
def test_all_stay_if_too_few_could_go(least_share, left):
    assert first_layers_filters(CASES[0], 1, least_share) == left
