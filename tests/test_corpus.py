from functools import lru_cache

import pytest

import midge
from midge.formats.tflite import read_bytes
from tests.support import corpus, needs, oracles
from tests.support.harness import assert_same, assert_same_runs, every_model_on_a_sample_of_engines


@lru_cache(maxsize=1)
def judged(path):
    model, runs = needs.corpus(path).read_bytes(), corpus.inputs_for(path)
    return model, runs, oracles.tflm(model, runs)


def test_no_model_is_left_out():
    needs.corpus()
    assert (len(corpus.model_paths()), len(corpus.litert_only_paths())) == (196, 10)


@pytest.mark.corpus
@every_model_on_a_sample_of_engines("path", corpus.model_paths())
def test_a_real_model_equals_tflm(path, engine):
    model, runs, expected = judged(path)
    assert_same_runs(engine(model, runs), expected)


@pytest.mark.parametrize("name", needs.HEADLINE_MODELS)
@pytest.mark.parametrize(
    "options", [{"engine": "reference"}, *({"isa": isa} for isa in midge.supported_isas())], ids=str
)
def test_a_headline_model_equals_tflm_on_every_tensor(name, options):
    model = needs.headline(name).read_bytes()
    ours, theirs = (
        midge.load(model, preserve_tensors=True, **options),
        oracles.tflm_interpreter(model, preserve=True),
    )
    tensors = [tensor for op in read_bytes(model).subgraphs[0].ops for tensor in op.outputs]
    for (x,) in corpus.inputs_for(f"models/mlperf-tiny/{name}.tflite"):
        ours.run(x)
        theirs.set_input(x, 0)
        theirs.invoke()
        for tensor in tensors:
            assert_same(
                ours.tensor(tensor.index), theirs.GetTensor(tensor.index, 0)["tensor_data"], where=str(tensor)
            )


@pytest.mark.parametrize("name", needs.HEADLINE_MODELS[:4])
def test_real_inputs_are_among_those_tried(name):
    needs.corpus()
    assert len(corpus.real_inputs(f"models/mlperf-tiny/{name}.tflite")) >= 14
