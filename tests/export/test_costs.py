"""What the headline models cost on each core. All of it is deterministic."""

import json
import statistics
from functools import cache

import pytest

from benchmarks import device
from tests.support.devices import CORES, VECTOR_CORE, need_tools
from tests.support.needs import HEADLINE_MODELS


@cache
def figures(core):
    return [device.measure(name, need_tools(core)) for name in HEADLINE_MODELS]


@pytest.mark.emulated
@pytest.mark.parametrize("core", [*CORES, VECTOR_CORE])
def test_no_count_has_grown_by_over_two_percent(core):
    """After a change for the better: python -m benchmarks.device --record"""
    recorded = json.loads(device.RECORD.read_text())[core]
    for name, measured in zip(HEADLINE_MODELS, figures(core), strict=True):
        assert measured.instructions <= 1.02 * recorded[name]["instructions"], name
        assert measured.cycles is None or measured.cycles <= 1.02 * recorded[name]["cycles"], name


@pytest.mark.emulated
@pytest.mark.parametrize(("title", "mean", "worst"), [("RAM / peer", 0.5, 0.75), ("Flash / peer", 0.65, 1)])
def test_it_takes_less_memory_than_tflm_with_cmsis_nn(title, mean, worst):
    ratios = device.columns("cortex-m4", figures("cortex-m4"))[title]
    assert statistics.geometric_mean(ratios) <= mean and ratios.max() <= worst


@pytest.mark.emulated
def test_risc_v_vectors_take_under_a_quarter_of_the_scalar_instructions():
    for scalar, vector in zip(figures("rv32imc"), figures(VECTOR_CORE), strict=True):
        assert 4 * vector.instructions < scalar.instructions


@pytest.mark.emulated
def test_person_detection_can_take_a_third_of_the_peers_ram():
    measured = device.measure("vww_96_int8", need_tools("cortex-m4"), "ram")
    assert measured.ram <= device.PEER_RAM[HEADLINE_MODELS.index("vww_96_int8")] / 3
