"""Models as today's converters write them: each runs as its judge does, and exports."""

from functools import lru_cache

import numpy as np
import pytest

import midge
from midge.formats.tflite import read_bytes
from tests.support import needs, op_by_op, oracles
from tests.support.devices import need_tools
from tests.support.harness import assert_same_runs, every_model_on_a_sample_of_engines, sample_inputs

NAMES = [row["file"].removesuffix(".tflite") for row in needs.corpus_table("converted/index.tsv")]
RUNNABLE = [name for name in NAMES if name != "lstm_flex"] or [""]
every_model = pytest.mark.parametrize("name", RUNNABLE)


def path_of(name):
    return needs.corpus(f"converted/{name}.tflite")


@lru_cache(maxsize=1)
def judged(name):
    model = path_of(name).read_bytes()
    runs = sample_inputs(model, np.random.default_rng(0), count=2)[:2]
    return model, runs, judge_of(name, midge.load(model, engine="reference"))(model, runs)


def judge_of(name, loaded):
    if all(finding.build for finding in loaded.findings):
        return oracles.tflm
    if loaded.outputs[0].quantization:  # LiteRT rounds integer dense layers otherwise
        return op_by_op.judge
    return oracles.litert_optimized if name == "aeq_mlp_blk" else oracles.litert


def test_flex_ops_for_an_open_batch_get_their_remedy():
    with pytest.raises(midge.UnsupportedError, match="Convert again with a batch size of 1"):
        midge.load(path_of("lstm_flex"))
    opened, fixed = (read_bytes(path_of(name).read_bytes()) for name in ("lstm_flex", "lstm_f32"))
    assert [graph.subgraphs[0].inputs[0].is_open for graph in (opened, fixed)] == [True, False]


def test_no_model_is_left_out():
    assert len(NAMES) == len(list(needs.corpus("converted").glob("*.tflite"))) == 54


@pytest.mark.corpus
@every_model_on_a_sample_of_engines("name", RUNNABLE)
def test_it_equals_its_judge(name, engine):
    model, runs, expected = judged(name)
    assert_same_runs(engine(model, runs), expected)


@pytest.mark.corpus
@pytest.mark.emulated
@every_model
def test_its_export_is_verified(name, tmp_path):
    need_tools("cortex-m4")
    result = midge.export_c(path_of(name), tmp_path, target="cortex-m4", verify=True)
    assert result.files and result.verification.runs and not result.verification.failure
