"""The real models that TFLM refuses, against LiteRT. docs/exactness.md has the reasons."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest

from midge.formats.tflite import read_bytes, write_bytes
from tests.support import corpus, needs, oracles
from tests.support.engines import reference
from tests.support.harness import (
    assert_same,
    assert_same_runs,
    every_engine,
    every_model_on_a_sample_of_engines,
    sample_inputs,
)

pytestmark = pytest.mark.corpus

UNROLLED_LSTM = "models/arm-kws/basic_lstm_quantized_small.tflite"
SPECTRUM_INSIDE = "models/arm-kwt/kwt1_non_stream.tflite"
SEGMENTER = "models/coral/deeplabv3_mnv2_dm05_pascal_quant.tflite"


@lru_cache(maxsize=1)
def judged(path):
    model, runs = needs.corpus(path).read_bytes(), corpus.inputs_for(path)
    if path == SEGMENTER:  # it finds only background in noise, so compare the scores too
        graph = read_bytes(model)
        main = graph.subgraphs[0]
        main.outputs.append(main.ops[-1].inputs[0])
        model, runs = write_bytes(graph), [runs[0], runs[-1]]
    return model, runs, oracles.litert(model, runs)


@every_model_on_a_sample_of_engines("path", [p for p in corpus.litert_only_paths() if p != UNROLLED_LSTM])
def test_a_real_model_equals_litert(path, engine):
    model, runs, expected = judged(path)
    for inputs, outputs, wanted in zip(runs, engine(model, runs), expected, strict=True):
        if path == SPECTRUM_INSIDE and np.ptp(inputs[0]) == 0:
            # The spectrum of a constant is rounding error, of which the model takes the logarithm.
            np.testing.assert_allclose(outputs[0], wanted[0], atol=5e-3 * np.abs(wanted[0]).max())
        else:
            assert_same_runs([outputs], [wanted])


@every_engine
def test_another_signature_of_a_real_model_equals_litert(engine):
    model = needs.corpus("models/lyra/quantizer.tflite").read_bytes()
    module = oracles.litert_module()
    encode = module.Interpreter(
        model_content=model, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF
    ).get_signature_runner("encode")
    frames = np.random.default_rng(0).normal(0, 2, (3, 1, 1, 64)).astype(np.float32)
    runs = [[np.array(count, np.int32), x] for count, x in zip((1, 30, 46), frames, strict=True)]
    named = [encode(num_quantizers=count, input_frames=x) for count, x in runs]
    assert_same_runs(engine(model, runs, signature="encode"), [[y["output_1"], y["output_0"]] for y in named])


@every_engine
def test_the_unrolled_lstm_equals_tflm_once_its_fill_is_a_constant(engine):
    """LiteRT rounds int8 dense layers otherwise, and 49 time steps make much of that."""
    model, runs = needs.corpus(UNROLLED_LSTM).read_bytes(), corpus.inputs_for(UNROLLED_LSTM)
    graph = read_bytes(model)
    ops = graph.subgraphs[0].ops
    (fill,) = (op for op in ops if op.kind == "FILL")
    ops.remove(fill)
    fill.outputs[0].data = np.full(fill.outputs[0].shape, fill.inputs[1].data)
    assert_same_runs(engine(model, runs), oracles.tflm(write_bytes(graph), runs))


def test_each_op_of_the_unrolled_lstm_agrees_with_litert():
    """Each gets inputs of its own, so that no difference is passed on."""
    graph = read_bytes(needs.corpus(UNROLLED_LSTM).read_bytes())
    main, graph.signatures = graph.subgraphs[0], []

    def as_input(tensor):
        if tensor is None or tensor.data is not None or tensor.dtype.name != "int8":
            return tensor
        main.tensors.append(replace(tensor, index=len(main.tensors)))
        main.inputs.append(main.tensors[-1])
        return main.tensors[-1]

    for op in main.ops:
        op.inputs = list(map(as_input, op.inputs))
    kinds = [op.kind for op in main.ops for _ in op.outputs]
    main.outputs = [tensor for op in main.ops for tensor in op.outputs]
    model = write_bytes(graph)
    runs = sample_inputs(model, np.random.default_rng(0), count=1)[:1]
    for kind, ours, theirs in zip(kinds, *reference(model, runs), *oracles.litert(model, runs), strict=True):
        if kind == "FULLY_CONNECTED":
            np.testing.assert_allclose(ours.astype(int), theirs, atol=1)
        else:
            assert_same(ours, theirs, where=kind)
