"""Runs the examples of each page in order, in a folder with the demo and the files that they name.

A `console` block must print what it shows, but for its numbers if `<!-- figures vary -->` stands above it.
In a `python` block, a comment after a `print` is what it prints. One that starts with `# NAME.py` is a file.
"""

import os
import re
import shutil
import sys
import tomllib

import numpy as np
import pytest

from tests.support import control, needs
from tests.support.devices import need_tools
from tests.support.exports import call
from tests.support.samples import DEMO, save_wav

PAGES = {path.name: path for path in [needs.ROOT / "README.md", *sorted(needs.ROOT.glob("docs/*.md"))]}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
BLOCK = re.compile(r"^(?:<!-- (.*) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
# These are CI's own steps, or measure for minutes.
NOT_RUN = re.compile(r"apt-get|\bpip\b|pytest|\.ci/|python -m (benchmarks|fuzz|tests)\b")
COMMANDS = 'exe="$1"; python() { "$exe" "$@"; }; midge() { python -m midge "$@"; }\n'


def examples(page):
    blocks = BLOCK.findall(TEXTS[page])
    return [each for each in blocks if each[1] in ("sh", "console", "python") and not NOT_RUN.search(each[2])]


def lay_out_files(text, folder):
    shutil.copytree(DEMO, folder / "demo")
    (folder / "calculator.tflite").write_bytes(control.calculator())
    for row in [*needs.corpus_table("index.tsv"), *needs.corpus_table("inputs.tsv")]:
        if re.search(rf"[ \"]{re.escape(name := row['path'].rpartition('/')[2])}", text):
            shutil.copy(needs.corpus(row["path"]), folder / name)
    if "events.csv" in text:
        (folder / "events.csv").write_text(re.search(r"```csv\n(.*?)```", text, re.DOTALL)[1])
        (folder / "words.txt").write_text("silence\nunknown\nyes\nno\n")
        for name in ("kitchen", "radio"):
            save_wav(folder / f"{name}.wav", np.zeros(10 * 16000))
        for label in ("normal", "anomaly"):
            (folder / "machines" / label).mkdir(parents=True)
            np.linspace(-80, 10, 128 * 6, dtype="f").tofile(folder / "machines" / label / "0.bin")


def shell(script):
    environment = os.environ | {"PYTHONPATH": str(needs.ROOT / "src")}
    return call("bash", "-ec", COMMANDS + script, "-", sys.executable, env=environment, input="")


def check_console(block, figures_vary):
    def comparable(text):
        return re.sub(r"\d[\d,.]*", "0", text).split() if figures_vary else text.strip().splitlines()

    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        answer_is_no = " || test $? = 1" * ("--dump" in command)
        assert comparable(shell(command + answer_is_no)) == comparable(shown)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    needs.corpus()
    need_tools("cortex-m4")
    monkeypatch.chdir(tmp_path)
    lay_out_files(TEXTS[page], tmp_path)
    variables, printed = {"__name__": "__main__"}, ""
    for note, language, block in examples(page):
        if language == "sh":
            printed += shell(block)
        elif language == "console":
            check_console(block, note == "figures vary")
        elif file := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / file[1]).write_text(block)
        else:
            exec(compile(block, page, "exec"), variables)
            shown = re.findall(r"^ *print\(.*\)  # (.*)", block, re.MULTILINE)
            assert [line for line in capsys.readouterr().out.splitlines() if line in shown] == shown
    assert all(words in printed for words in re.findall(r"It prints `(.*?)`", TEXTS[page]))


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", TEXTS[page])):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_table_of_packages_is_the_rule_that_is_checked():
    contracts = tomllib.loads((needs.ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    (layers,) = (each["layers"] for each in contracts if each["type"] == "layers")
    section = TEXTS["architecture.md"].split("## Packages")[1].split("\n## ")[0]
    rows = [re.findall(r"\w+", row) for row in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)]
    assert [layer.split(" | ") for layer in reversed(layers)] == [*rows, ["__main__"]]
