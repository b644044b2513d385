import json
import time

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge.cli import main
from midge.graph import Op
from midge.ops import count_macs
from tests.ops.control.test_control import through_everything
from tests.support import needs
from tests.support.devices import every_core, need_tools
from tests.support.exports import DEMO_MODEL
from tests.support.harness import Case

MACS = dict(zip(needs.HEADLINE_MODELS, [2_656_768, 7_489_664, 12_501_632, 264_192, 826_368], strict=True))


def profile(*arguments):
    return CliRunner().invoke(main, ["profile", str(DEMO_MODEL), *arguments], catch_exceptions=False)


@pytest.mark.parametrize("name", MACS)
def test_the_macs_of_a_headline_model(name):
    assert midge.profile(needs.headline(name)).macs == MACS[name]


@pytest.mark.parametrize(
    ("kind", "inputs", "output", "options", "macs"),
    [
        ("TRANSPOSE_CONV", [(4,), (5, 3, 2, 7), (1, 4, 6, 7)], (1, 8, 12, 5), {}, 4 * 6 * 7 * 5 * 3 * 2),
        ("BATCH_MATMUL", [(2, 3, 5), (2, 5, 7)], (2, 3, 7), {}, 2 * 3 * 5 * 7),
        ("BATCH_MATMUL", [(2, 5, 3), (2, 5, 7)], (2, 3, 7), {"adj_x": True}, 2 * 3 * 5 * 7),
        ("SVDF", [(2, 9), (6, 9), (6, 10)], (2, 3), {}, 2 * 6 * (9 + 10)),
        (
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            [(2, 3, 5), *[(7, 5)] * 4, *[(7, 7)] * 4],
            (2, 3, 7),
            {},
            6 * 28 * 12,
        ),
    ],
)
def test_the_macs_of_other_ops(kind, inputs, output, options, macs):
    b = midge.GraphBuilder()
    tensors = [b.tensor(shape, "int8") for shape in (*inputs, output)]
    assert count_macs(Op(kind, tensors[:-1], tensors[-1:], options)) == macs


def test_each_layer_has_its_time_kernel_and_memory():
    document = json.loads(profile("--json").stdout)
    kernels = midge.load(DEMO_MODEL, preserve_tensors=True).kernels  # which fuses none either
    layers = document["layers"]
    assert [(layer["op"], tuple(layer["kernels"])) for layer in layers] == [
        (k.op, k.kernels) for k in kernels
    ]
    for layer in (layer for layer in layers if layer["kernels"]):
        assert layer["microseconds"] > 0
        assert 0 < layer["live_bytes"] <= document["arena_bytes"]
    assert document["microseconds"] == pytest.approx(sum(layer["microseconds"] for layer in layers))
    assert document["instructions"] is None


def test_the_times_are_microseconds_and_belong_to_their_layers():
    b = midge.GraphBuilder()
    small, large = b.input((4,)), b.input((200_000,))
    model = b.build([b.op("ADD", [small, small]), b.op("SOFTMAX", [large]), b.op("MUL", [small, small])])
    result, loaded, durations = midge.profile(model), midge.load(model), []
    inputs = [np.ones(info.shape, np.float32) for info in loaded.inputs]
    for _ in range(20):
        start = time.perf_counter()
        loaded.run(*inputs)
        durations.append((time.perf_counter() - start) * 1e6)
    assert result.layers[1].microseconds > 0.9 * result.microseconds
    assert 0.1 < result.microseconds / min(durations) < 10  # wide, since the machine may be busy


def test_a_loop_is_one_layer_with_the_kernels_of_its_body():
    loop, _ = midge.profile(Case("loop", through_everything).model()).layers
    assert (loop.op, loop.macs) == ("WHILE", None)
    assert len(loop.kernels) > 1


def test_the_table_has_a_row_for_each_layer_and_a_total():
    lines = profile().stdout.split("\n\n")[0].splitlines()
    assert lines[0].split()[:3] == ["#", "op", "microseconds"]
    assert [line.split()[1] for line in lines[1:-1]] == [info.op for info in midge.load(DEMO_MODEL).kernels]
    assert lines[-1].split()[::2] == ["total", "100.0%"]


@every_core
def test_a_target_gives_instruction_counts_and_their_rate(core):
    document = json.loads(profile("--target", need_tools(core), "--rate", "50", "--json").stdout)
    assert document["microseconds"] is None
    assert document["mips"] == pytest.approx(document["instructions"] * 50 / 1e6)
    assert all(bool(layer["instructions"]) == bool(layer["kernels"]) for layer in document["layers"])
    assert 0.1 < document["instructions"] / document["macs"] < 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target z80", "no target 'z80'"),
        ("--target c99", "no core to count on"),
        ("--rate 10", "needs a target"),
        ("--target xtensa --rate -1", "above 0"),
        ("--target xtensa --rate nan", "above 0"),
        ("--target xtensa --isa avx2", "cannot go with a target"),
        ("--target cortex-m55 --wait-states 2", "Add --target cortex-m4"),
        ("--target cortex-m4 --wait-states -1", "from 0 to 100"),
        ("--isa mmx", "'mmx'"),
        ("--input missing.npy", "missing.npy"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    result = profile(*options.split())
    assert (result.exit_code, message in result.stderr) == (2, True)
