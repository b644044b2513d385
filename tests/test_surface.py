"""The public surface is what docs/api.md lists."""

import dataclasses
import re
from functools import reduce

import pytest

import midge
from tests.support import needs, surface
from tests.support.dumps import DEMO_FLOAT, DEMO_INPUTS
from tests.support.samples import SHAPES, as_json, command

DOCS = "".join(path.read_text("utf-8") for path in [*needs.ROOT.glob("docs/*.md"), needs.ROOT / "README.md"])


def test_the_page_lists_what_the_package_has():
    """Nothing listed may go or change. After an addition, run `python -m tests.support.surface`."""
    assert surface.PAGE.read_text("utf-8") == surface.page()


@pytest.mark.parametrize(
    ("arguments", "result", "more"),
    [
        (["check", SHAPES, "--estimate"], midge.Check, {"model"}),
        (["eval", SHAPES, DEMO_INPUTS], midge.Classification, {"model", "data"}),
        (["diff", DEMO_FLOAT, SHAPES, DEMO_INPUTS], midge.QuantizationDiff, set()),
        (["export", SHAPES, "-o", "out"], midge.ExportResult, {"model"}),
        (["profile", SHAPES], midge.Profile, {"model"}),
        (["report", SHAPES, "--estimate", "-o", "out"], midge.Report, {"model"}),
    ],
)
def test_the_json_has_the_fields_of_the_result(arguments, result, more, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert set(as_json(*arguments)) == {field.name for field in dataclasses.fields(result)} | more


def test_the_docs_name_only_what_is_public():
    for_users = DOCS.replace((needs.ROOT / "docs/kernels.md").read_text("utf-8"), "")
    for name in set(re.findall(r"(?<![\w/.-])midge\.([\w.]*\w)", for_users)):
        first, *rest = name.split(".")
        assert first in (*midge.__all__, "__version__") and reduce(getattr, rest, getattr(midge, first)), name


def test_a_guide_describes_each_option():
    guides = DOCS.replace(surface.PAGE.read_text("utf-8"), "")
    for name in surface.main.commands:
        options = set(re.findall(r"--[a-z-]+[a-z]", command(name, "--help").stdout)) - {"--help"}
        assert [each for each in options if not re.search(rf"{each}(?![a-z-])", guides)] == []
