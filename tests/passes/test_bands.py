import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

import midge
from midge.cli import main
from midge.export.emulation import Emulator
from midge.export.generate import generate
from midge.passes import Cascade, is_row_wise
from midge.steps import Workspace, run
from midge.steps.base import readers_of
from tests.support import layers, networks
from tests.support.devices import every_core, need_tools
from tests.support.engines import prepared, run_on_host
from tests.support.harness import Case


def bottleneck(b, rng, dtype="int8"):
    """Its inner tensors are far larger than its input and its output."""
    x = layers.conv(b, rng, layers.feed(b, rng, (1, 31, 14, 3), dtype), 16, activation="RELU")
    y = layers.conv(b, rng, layers.depthwise(b, rng, x, size=(5, 3)), 16, size=(1, 1))
    x = layers.pool(b, layers.binary(b, rng, "ADD", x, y), "MAX_POOL_2D", stride=2)
    return layers.conv(b, rng, x, 4, stride=(2, 1), dilation=(1, 2))


BOTTLENECK = Case("bottleneck", bottleneck)


def random_stretch(b, rng):
    x = layers.feed(b, rng, (1, networks.pick(rng, [5, 16, 23]), 40, networks.pick(rng, [1, 3, 8])))
    for _ in range(3):
        window = networks.random_window(rng, x) | {"padding": "SAME", "stride": (rng.integers(1, 4), 1)}
        y = layers.depthwise(b, rng, x, **window) if rng.integers(2) else layers.conv(b, rng, x, 3, **window)
        x = layers.binary(b, rng, "ADD", x, y) if x.shape == y.shape else y
    return layers.pool(b, x, "AVERAGE_POOL_2D", size=(3, 2))


@pytest.mark.parametrize("seed", range(40))
def test_bands_compute_what_whole_layers_do(seed):
    def in_bands(model, runs):
        program = prepared(model)
        assert all(map(is_row_wise, program.body))
        block = Cascade.of(program.body, 2 + seed % 7, readers_of(program)).as_block()
        assert len(block) > len(program.body)
        for (x,) in runs:
            workspace = Workspace()
            workspace[program.inputs[0]] = x
            run(block, workspace)
            yield [workspace[program.outputs[0]]]

    Case(f"cascade-{seed}", random_stretch).check(in_bands)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_the_least_ram_equals_tflm_as_c(dtype):
    def engine(model, runs):
        export = generate(prepared(model), optimize="ram")
        assert export.compiled.layout.arena_bytes < export.compiled.unbanded.arena_bytes / 2
        return run_on_host(export, runs)

    replace(BOTTLENECK, build=lambda b, rng: bottleneck(b, rng, dtype)).check(engine)


def test_cheap_bands_are_the_default_where_they_save_much_of_a_large_arena():
    def build(b, rng):
        x = layers.conv(b, rng, layers.feed(b, rng, (1, 48, 32, 1)), 16, activation="RELU")
        return layers.pool(b, x, "MAX_POOL_2D", stride=2)

    def engine(model, runs):
        export, whole = (generate(prepared(model), optimize=goal) for goal in ("balanced", "speed"))
        assert export.ram_bytes < whole.ram_bytes / 2 and not whole.compiled.cascades
        return run_on_host(export, runs)

    Case("wide", build).check(engine)
    assert not generate(prepared(BOTTLENECK.model())).compiled.cascades


@every_core
@pytest.mark.parametrize("optimize", ["ram", "flash", "speed"])
def test_each_goal_equals_tflm_on_a_device(core, optimize):
    def engine(model, runs):
        export = generate(prepared(model), target=need_tools(core), optimize=optimize, self_test=True)
        with Emulator.of(export) as emulator:
            outcome = emulator.run(runs)
        assert outcome.self_test_failure is None
        return outcome.outputs

    BOTTLENECK.check(engine)


@pytest.mark.slow
def test_a_budget_takes_no_more_bands_than_it_needs(tmp_path):
    def export(**options):
        return midge.export_c(BOTTLENECK.model(), tmp_path, target="cortex-m4", **options)

    plain, least = export(), export(optimize="ram")
    assert export(ram=plain.arena_bytes + plain.stack_bytes).bands is None
    budget = (plain.arena_bytes + least.arena_bytes) // 2 + plain.stack_bytes
    fitted = export(ram=budget)
    assert fitted.arena_bytes == plain.arena_bytes - fitted.bands.saved_bytes <= budget - fitted.stack_bytes
    assert 0 < fitted.bands.extra_calls < least.bands.extra_calls
    assert export(ram=least.arena_bytes + least.stack_bytes).arena_bytes <= least.arena_bytes


@pytest.mark.slow
def test_the_commands_say_what_bands_save_and_refuse_a_budget_out_of_reach(tmp_path):
    def command(name, *arguments):
        return CliRunner().invoke(main, [name, str(model), "--target", "cortex-m4", *map(str, arguments)])

    (model := tmp_path / "model.tflite").write_bytes(BOTTLENECK.model())
    refused = command("export", "-o", tmp_path / "out", "--ram", "2K")
    assert refused.exit_code == 1 and "the budget is 2,048" in refused.output
    assert not (tmp_path / "out").exists()
    assert "run in bands of rows" in command("export", "-o", tmp_path / "out", "--optimize", "ram").output
    least = json.loads(command("check", "--estimate", "--optimize", "ram", "--json").output)["arena_bytes"]
    over = command("check", "--estimate", "--ram", "2K", "--json")
    assert over.exit_code == 1 and json.loads(over.output)["banded_arena_bytes"] <= least
