"""Loading and dropping models must leave nothing behind. `benchmarks.loads` does it 10,000 times."""

import gc
import weakref

import pytest

import midge
from benchmarks import loads
from tests.support import control

pytestmark = pytest.mark.skipif(not loads.CAN_MEASURE, reason="the C library is not glibc 2.33 or later")


def test_a_dropped_model_is_freed_at_once(engine):
    gc.disable()
    try:
        model = midge.load(control.calculator(), engine=engine)
        model.signature("scale").run_batch([[1.0, 2.0]], stream=True)
        engines = [weakref.ref(member.engine) for member in model._signatures.members]
        del model
        assert [each() for each in engines] == [None, None]
    finally:
        gc.enable()


def test_loads_from_the_cache_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MIDGE_CACHE_DIR", str(tmp_path))
    heap_bytes, code_bytes = loads.growth_a_load(control.countdown(), 400)
    assert heap_bytes < 100
    assert code_bytes < 100


def test_compilations_leave_only_what_llvmlite_cannot_free():
    heap_bytes, code_bytes = loads.growth_a_load(control.countdown(), 40)
    assert heap_bytes < 2500
    assert code_bytes < 100
