import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import midge
from midge.cli import main
from midge.graph import Graph, Op, Subgraph
from midge.tools.byte_counts import byte_count
from midge.tools.resolver import resolver_lines
from tests.lower.test_ruin import joined
from tests.ops.control.test_control import through_everything
from tests.ops.nn.test_lstm import over
from tests.support import needs, oracles
from tests.support.exports import DEMO_MODEL
from tests.support.harness import Case, assert_same_runs, sample_inputs
from tests.support.legacy import tflm_legacy
from tests.support.sketches import fed, model_of, ones, op


def check(*arguments, model=DEMO_MODEL):
    return CliRunner().invoke(main, ["check", str(model), *arguments], catch_exceptions=False)


def test_it_describes_the_model():
    result = json.loads(check("--estimate", "--json").output)
    profile = midge.profile(DEMO_MODEL)
    assert result["inputs"][0]["shape"] == [1, 24, 24, 1]
    assert result["outputs"][0]["quantization"]["zero_points"] == [-128]
    assert result["macs"] == profile.macs == sum(each["macs"] for each in result["ops"])
    assert result["ops"][0] == {"op": "CONV_2D", "count": 3, "macs": 144 * 16 * (9 + 16) + 36 * 24 * 144}
    assert result["ram_bytes"] == result["arena_bytes"] + result["stack_bytes"]
    assert result["flash_bytes"] == result["code_bytes"] + result["constant_bytes"]


def test_the_arena_is_the_exports(tmp_path):
    exported = midge.export_c(DEMO_MODEL, tmp_path, target="esp32s3")
    result = midge.check(DEMO_MODEL, target="esp32s3", measure=False)
    assert (result.target, result.arena_bytes) == ("xtensa", exported.arena_bytes)


def test_it_names_the_layer_at_the_peak():
    b = midge.GraphBuilder()
    x = b.op("ADD", [b.input((10, 1)), [1.0]])
    y = b.op("MUL", [x, [[1.0] * 300]])
    model = b.build(b.op("ADD", [b.op("MEAN", [y, [1]]), [1.0]]))
    peak = midge.check(model, measure=False).peak
    assert (peak.index, peak.op) in [(1, "MUL"), (2, "MEAN")]
    assert sorted([peak.input_bytes, peak.output_bytes]) == [40, 12_000] and peak.live_bytes >= 12_000


@pytest.mark.parametrize("text", [65536, "65536", "64K", "64k", "64 kB", "64KiB", "0x10000", "0.0625M"])
def test_budgets_as_people_write_them(text):
    assert byte_count(text) == 65536


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ram", "lots"], "'lots' is not a number of bytes"),
        (["--ram", "-1"], "not a number of bytes"),
        (["--flash", "1.5"], "not a number of bytes"),
        (["--target", "z80"], "no target 'z80'"),
        (["--target", "c99"], "no core"),
    ],
)
def test_bad_options(arguments, message):
    result = check(*arguments)
    assert result.exit_code == 2 and message in result.output


def test_findings_come_with_their_remedies(tmp_path):
    path = tmp_path / "model.tflite"
    b = midge.GraphBuilder()
    path.write_bytes(b.build(b.op("CONCATENATION", [b.input((2, 3))] * 11)))
    (finding,) = midge.load(path, engine="reference").findings
    result = check("--estimate", model=path)
    assert result.exit_code == 0
    assert (
        "TFLM refuses: op 0 (CONCATENATION) has 11 inputs" in result.output
        and finding.remedy in result.output
    )
    assert midge.check(path, measure=False).findings == (finding,)


def test_the_resolver_has_the_ops_of_every_subgraph():
    lines = midge.check(Case("", through_everything).model(), measure=False).resolver
    assert lines[0] == f"tflite::MicroMutableOpResolver<{len(lines) - 1}> resolver;"
    assert {"resolver.AddWhile();", "resolver.AddLess();"} <= set(lines)


def test_a_custom_ops_name_stays_text():
    graph = Graph([Subgraph(ops=[Op('CUSTOM:a");\nexit(1', [], []), Op("CUSTOM:SignalPCAN", [], [])])])
    _, custom, pcan = resolver_lines(graph)
    assert pcan == "resolver.AddPCAN();"
    assert re.fullmatch(r'resolver.AddCustom\("(\\.|[^"\\\n])*", &your_registration\);', custom)


def test_an_op_that_tflm_lacks_takes_no_place():
    graph = Graph([Subgraph(ops=[Op("TILE", [], []), Op("PADV2", [], []), Op("L2_POOL_2D", [], [])])])
    assert resolver_lines(graph) == (
        "tflite::MicroMutableOpResolver<2> resolver;",
        "/* TFLM has no TILE. */",
        "resolver.AddL2Pool2D();",
        "resolver.AddPadV2();",
    )


def test_it_gives_tflms_arena_unless_tflm_refuses_the_model():
    result = json.loads(check("--estimate", "--json").output)
    assert f"arena of at most {result['tflm_arena_bytes']:,} bytes" in check("--estimate").output
    oracles.tflm_runtime().Interpreter.from_file(str(DEMO_MODEL), arena_size=result["tflm_arena_bytes"])
    refused = midge.check(model_of(op("GELU", fed((2,)))), measure=False)
    assert refused.tflm_arena_bytes is refused.tflm_tensor_bytes is None


def test_it_prints_a_ruined_tensor_and_the_build_that_a_finding_is_of(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(joined(320))
    assert "Warning: op 1 (QUANTIZE) gives a scale of 1.25" in check("--estimate", model=path).output
    path.write_bytes(over(1))
    assert "TFLM is silently wrong with CMSIS-NN: op 0" in check("--estimate", model=path).output


def test_it_says_when_integers_depend_on_the_arithmetic():
    path = needs.headline("ad01_int8")
    assert "differ between tflm and tflm-legacy (" in check("--estimate", model=path).output
    batch = np.random.default_rng(0).integers(-128, 128, (2000, 1, 640), np.int8)
    newer, older = (midge.load(path, arithmetic=name).run_batch(batch) for name in ("tflm", "tflm-legacy"))
    assert (newer != older).any()


def test_where_it_does_not_name_an_arithmetic_that_gives_the_same_integers():
    image, weights = fed((1, 40, 40, 3), "int16", midge.Quantization(0.0013)), midge.Quantization(0.017)
    model = model_of(op("CONV_2D", image, ones((2, 1, 1, 3), "int8", weights), ones(2, "int32")))
    assert midge.check(model, measure=False).other_arithmetics == ("tflm-single-rounding",)
    runs = sample_inputs(model, np.random.default_rng(0))
    assert_same_runs(tflm_legacy(model, runs), oracles.tflm(model, runs))
    assert midge.check(model_of(op("NEG", fed((2,)))), measure=False).other_arithmetics == ()
