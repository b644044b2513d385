"""Any mixture of formats that the search might try is a sound model."""

import numpy as np
import pytest

from midge.quantizer import search
from midge.quantizer.assembly import Formats
from tests.quantizer.test_ops import attention, layer_norm
from tests.support.floats import assert_stock_runtimes_run, nearest, relative_error, samples_for
from tests.support.networks import network_case
from tests.support.sketches import model_of


def check_mixture(model, seed, monkeypatch):
    random, try_formats = np.random.default_rng(seed), search.Search._try

    def at_random(self, calibration, _):
        groups = dict.fromkeys(calibration.ranges.groups.values())
        return try_formats(
            self, calibration, Formats(wide=frozenset(g for g in groups if random.random() < 0.3))
        )

    monkeypatch.setattr(search.Search, "_try", at_random)
    data = samples_for(model, 40)
    result = nearest(model, data, task="regression", max_loss=1000)
    assert not result.float_ops and not [each for each in result.check.findings if not each.build]
    assert relative_error(model, result.content, data) < 0.25
    assert_stock_runtimes_run(result.content, data)


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_random_network(seed, monkeypatch):
    check_mixture(network_case(seed, "float32", every_tensor=seed % 2).model(), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sketch", [attention, layer_norm])
def test_a_transformers_parts(sketch, seed, monkeypatch):
    check_mixture(model_of(sketch), seed, monkeypatch)
