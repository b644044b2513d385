"""A target and a kernel family can be added from outside, as docs/kernels.md shows."""

from dataclasses import replace

import pytest

from midge import Quantization
from midge.dtypes import INT8
from midge.export.generate import generate
from midge.ir import setting
from midge.isa import Backend, KernelFamily, Simd
from midge.kernels.common.loops import operands
from midge.kernels.cpu.vector import VECTOR_KERNELS
from midge.kernels.kernel import Declined, KernelBuilder
from midge.steps import Map
from midge.targets import DEVICES
from tests.support import layers
from tests.support.engines import prepared, run_on_host
from tests.support.harness import Case


def in_pairs(step, target):
    if not all(view.is_dense and view.dtype is INT8 for view in (step.output, *step.inputs)):
        return None
    if step.output.size % 2:
        raise Declined("it takes an even count")
    k = KernelBuilder("in_pairs")
    output, *inputs = operands(k, step.output, step.inputs)
    with k.loop("i", setting("count", step.output.size), step=2) as i:
        for at in (i + 1, i):
            k.store(output + at, step.formula(*(k.let("x", source[at]) for source in inputs)))
    return k.finish()


def build(b, rng):
    x = layers.conv(b, rng, layers.feed(b, rng, (1, 4, 4, 3), "int8"), 4)
    odd = layers.feed(b, rng, (1, 7), "int8")
    return [b.op("RELU", [each], quantization=Quantization(0.02, -100)) for each in (x, odd)]


def test_a_new_target_gets_its_new_family_first_and_then_the_others(monkeypatch):
    family, base = KernelFamily("paired", Backend.C, {Map: [in_pairs]}), DEVICES["rv32imc"]
    target = replace(
        base, name="new-core", kernel_families=(family, *base.kernel_families), simd=Simd(16, 32)
    )
    monkeypatch.setitem(DEVICES, target.name, target)

    def engine(model, runs):
        export = generate(prepared(model), target=target.name)
        choices = {choice.name: choice for choice in export.compiled.choices.values()}
        assert set(choices) == {"tiled.lean_convolution", "paired.in_pairs", "scalar.elementwise"}
        assert choices["scalar.elementwise"].declined == {"paired.in_pairs": "it takes an even count"}
        assert not choices["paired.in_pairs"].safe_offsets, "it does not claim to write in order"
        return run_on_host(export, runs)

    Case("new-family", build).check(engine)


def test_a_family_must_suit_its_targets_back_end():
    with pytest.raises(ValueError, match="rv32imc goes through"):
        replace(DEVICES["rv32imc"], kernel_families=(VECTOR_KERNELS,))
