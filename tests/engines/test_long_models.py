"""What keeps the first load of a long model short: shared functions, a table of calls, and several units."""

from functools import partial

import pytest

from midge.compiler import compile_program
from midge.emit.llvm import print_module
from midge.engines import jit
from midge.targets import host
from tests.kernels.test_simd import EVERY_INSTRUCTION
from tests.support import engines, layers
from tests.support.harness import Case


def blocks(b, rng):
    """Every layer has weights, scales and zero points of its own."""
    x, outputs = layers.feed(b, rng, (1, 6, 6, 16)), []
    for index in range(52):
        y = layers.conv(b, rng, x, 32, size=(1, 1), activation=("NONE", "RELU", "RELU6")[index % 3])
        y = layers.conv(b, rng, layers.depthwise(b, rng, y), 16)
        outputs += [layers.binary(b, rng, "ADD", x, y), layers.binary(b, rng, "MUL", x, y, "RELU")]
    return outputs


LONG = Case("long", blocks)
native = partial(engines.native, host.host_target())


def test_layers_that_share_a_function_keep_their_own_numbers():
    LONG.check(native)


@pytest.mark.parametrize("target", [host.AVX512_VNNI, host.AVX2], ids=engines.target_id)
def test_its_code_does_not_grow_with_its_layers(target):
    compiled = compile_program(engines.prepared(LONG.model()), target)
    functions = {choice.kernel.function for choice in compiled.choices.values()}
    (text,) = print_module([compiled.invoke], target, "generic").units
    assert len(compiled.choices) == 208 and len(functions) < 60
    assert text.count("call void @") < len(functions) + 3


def test_units_that_are_compiled_apart_call_each_other(monkeypatch):
    counts, compile_objects = [], jit.compile_objects
    monkeypatch.setattr(jit, "core_count", lambda: 3)
    monkeypatch.setattr("midge.emit.llvm._SHORTEST_UNIT", 1)
    monkeypatch.setattr(
        jit,
        "compile_objects",
        lambda units, *more: counts.append(len(units)) or compile_objects(units, *more),
    )
    EVERY_INSTRUCTION.check(native)
    assert counts == [3]
