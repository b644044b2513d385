"""What `midge report` writes and refuses. test_page.py looks at the page in a browser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import midge
from midge.tools.report.rows import assign_lanes
from tests.support.dumps import DEMO_FLOAT, DEMO_INPUTS
from tests.support.samples import DEMO, SHAPES, as_json, command


def test_the_json_is_that_of_the_other_commands(tmp_path):
    dump = "--dump", DEMO / "faulty_device.log"
    sample, page = DEMO_INPUTS / "cross.npy", tmp_path / "r.html"
    result = as_json(
        "report",
        SHAPES,
        DEMO_INPUTS,
        "--estimate",
        "--float",
        DEMO_FLOAT,
        *dump,
        "--sample",
        sample,
        "-o",
        page,
    )
    assert result["path"] == str(page) and page.read_text("utf-8").startswith("<!doctype html>")
    assert result["check"].items() < as_json("check", SHAPES, "--estimate").items()
    assert result["evaluation"].items() < as_json("eval", SHAPES, DEMO_INPUTS).items()
    assert result["quantization"] == as_json("diff", DEMO_FLOAT, SHAPES, DEMO_INPUTS)
    assert result["dump"]["first"]["op"] == "DEPTHWISE_CONV_2D"


def test_a_model_over_its_budget_still_gets_a_page(tmp_path):
    result = command("report", SHAPES, "--estimate", "--ram", "1K", "-o", tmp_path / "r.html")
    assert result.exit_code == 0 and "does not fit" in result.stdout and (tmp_path / "r.html").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([DEMO / "labels.txt"], "not a .tflite model"),
        ([SHAPES, DEMO / "nowhere"], "nowhere"),
        ([SHAPES, "--sample", DEMO_INPUTS / "cross.npy"], "Add --dump"),
        ([DEMO_FLOAT, "--float", SHAPES], "Report on the quantized twin"),
        ([SHAPES, "--target", "z80"], "no target 'z80'"),
    ],
)
def test_bad_input_leaves_the_last_page_as_it_was(arguments, cause, tmp_path):
    (page := tmp_path / "r.html").write_text(old := "<!doctype html><title>old · midge</title>", "utf-8")
    result = command("report", *arguments, "--estimate", "-o", page)
    assert result.exit_code == 2 and cause in result.stderr
    assert list(tmp_path.iterdir()) == [page] and page.read_text("utf-8") == old


def test_the_page_does_not_go_over_the_model(tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(SHAPES.read_bytes())
    with pytest.raises(midge.InputError, match="it is an input"):
        midge.report(model, model, measure=False)
    assert model.read_bytes() == SHAPES.read_bytes()


@given(st.lists(st.sets(st.integers(0, 30), max_size=3), max_size=30))
def test_no_edge_of_the_graph_runs_through_another_op(picks):
    sources = [sorted({pick % row for pick in own}) if row else [] for row, own in enumerate(picks)]
    lanes = assign_lanes(sources)
    for row, read in enumerate(sources):
        assert all(lanes[source] not in lanes[source + 1 : row] for source in read)
