"""Files of two exports never link together."""

import itertools
import subprocess

import numpy as np
import pytest

import midge
from tests.support import layers, needs
from tests.support.exports import call

MAIN = """
    #include <stdio.h>
    #include "model.h"
    static uint8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));
    int main(void) {
        printf("%s %08lx", model_identity(), MODEL_IDENTITY);
        return model_init(arena) || model_invoke(arena);
    }"""
SOURCES = ("main.c", "model.c", "model_weights.c")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Two of one architecture, each compiled with a program. They differ in their weights and scales."""
    results = {}
    for seed in (0, 1):
        b, rng, folder = midge.GraphBuilder(), np.random.default_rng(seed), tmp_path_factory.mktemp("export")
        results[folder] = midge.export_c(
            b.build(layers.dense(b, rng, layers.feed(b, rng, (1, 8)), 4)), folder
        )
        (folder / "main.c").write_text(MAIN)
        call("gcc", "-c", *SOURCES, cwd=folder)
    return results


def test_only_the_objects_of_one_export_link(exports, tmp_path):
    for folders in itertools.product(exports, repeat=len(SOURCES)):
        objects = [(folder / name).with_suffix(".o") for folder, name in zip(folders, SOURCES, strict=True)]
        linked = subprocess.run(["gcc", *objects, "-o", tmp_path / "a"], capture_output=True, text=True)
        if len(set(folders)) == 1:
            assert call(tmp_path / "a").split() == [exports[folders[0]].identity] * 2
        else:
            assert linked.returncode and "undefined reference" in linked.stderr


def test_the_code_refuses_the_header_of_another_export(exports):
    old, new = exports
    command = [needs.program("gcc"), f"-I{old}", "-fsyntax-only", "-xc", "-"]
    result = subprocess.run(command, input=(new / "model.c").read_text(), capture_output=True, text=True)
    assert result.returncode and "model.h is of another export" in result.stderr
