"""A seeded slice of each fuzzer, and planted faults that they must report."""

import os
import signal

import pytest

from tests.support import needs, oracles

pytest.importorskip("resource", reason="the fuzzers need a POSIX system")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

from fuzz import damage, findings, graphs, sanitized  # noqa: E402
from fuzz.campaign import Campaign  # noqa: E402
from midge.engines import NativeEngine  # noqa: E402
from midge.ops.common.node import Node  # noqa: E402


@pytest.fixture(autouse=True)
def tools():
    needs.program("gcc"), oracles.tflm_runtime()


def test_damaged_models_run_or_are_refused():
    campaign = Campaign(damage.attempt).run(range(250))
    assert not campaign.faults
    assert all(campaign.counts[stage] for stage in ("reference: refused", "reference: ran", "native: ran"))


def test_random_models_give_the_same_everywhere():
    campaign = Campaign(graphs.attempt).run(range(25))
    assert not campaign.faults
    assert all(campaign.counts[f"{stage}: ran"] for stage in ("native", "TFLM", "sanitized C"))


def test_without_a_finding_tflm_runs_and_is_right():
    campaign = Campaign(findings.attempt).run(range(200))
    assert not campaign.faults
    judged = ("TFLM: ran", "TFLM: refused, as a finding says", "mathematics: ops judged by LiteRT")
    assert all(campaign.counts[name] > 10 for name in judged)
    assert sum(name.startswith("stored: ") for name in campaign.counts) > 10


@pytest.mark.parametrize(("verdict", "fault"), [("wrong", "mathematics: "), ("refuses", "with no finding")])
def test_a_finding_that_is_missing_is_reported(verdict, fault, monkeypatch):
    def tflm(node, said, *args, tflm=Node.tflm, **options):
        if said != verdict:
            tflm(node, said, *args, **options)

    def attempt(trial):
        monkeypatch.setattr(Node, "tflm", tflm)  # in the worker alone
        findings.attempt(trial)

    assert any(fault in found for found in Campaign(attempt).run(range(30)).faults)


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("misdeed", "fault"),
    [
        (lambda: [][0], "IndexError"),
        (lambda: bytearray(2**31), "MemoryError"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "died of SIGSEGV"),
        (spin, "ran past"),
    ],
)
def test_a_fault_in_prepare_is_reported(misdeed, fault, monkeypatch):
    def attempt(trial):
        monkeypatch.setattr(Node, "output", lambda *args, **options: misdeed())  # in the worker alone
        graphs.attempt(trial)

    (found,) = Campaign(attempt, seconds=0.5).run([0]).faults
    assert fault in found


def test_a_wrong_bit_in_native_code_is_reported(monkeypatch):
    def invoke(engine, invoke=NativeEngine.invoke):
        invoke(engine)
        for output in engine.outputs:
            output.reshape(-1).view("uint8")[:1] ^= 1

    monkeypatch.setattr(NativeEngine, "invoke", invoke)
    faults = Campaign(graphs.attempt).run(range(4)).faults
    assert faults
    assert all(fault.startswith("native: ") and "differs" in fault for fault in faults)


def test_c_that_leaves_its_arena_is_reported(monkeypatch):
    def row(job, row=sanitized.Job.row):
        return row(job).replace("_ARENA_BYTES", "_ARENA_BYTES / 2")

    monkeypatch.setattr(sanitized.Job, "row", row)
    monkeypatch.setattr(graphs, "_C_SHARE", 1)
    faults = Campaign(graphs.attempt).run(range(2)).faults
    assert any("heap-buffer-overflow" in fault for fault in faults)
