import re

import numpy as np
import pytest

import midge
from midge import GraphBuilder, Quantization
from tests.support import needs

SCALE = Quantization(0.1)


def refusal(build):
    b = GraphBuilder()
    model = b.build(build(b))
    with pytest.raises(midge.ModelError) as caught:
        midge.load(model)
    return caught.value


def test_all_unsupported_ops_and_types_are_listed_at_once():
    def build(b):
        x = b.op("UNIQUE", [b.input((4,))], shape=(4,))
        x = b.op("CUSTOM:Mystery", [b.op("UNIQUE", [x], shape=(4,))], shape=(4,))
        return [x, b.op("SOFTMAX", [b.input((4,), "int64", name="counts")], shape=(4,))]

    error = refusal(build)
    assert isinstance(error, midge.UnsupportedError)
    for part in ("op 0 (UNIQUE)", "1 more", "op 2 (CUSTOM:Mystery)", "op 3 (SOFTMAX) has int64", "'counts'"):
        assert part in str(error)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("CUSTOM:ethos-u", "made by Vela.*model from before"),
        ("CUSTOM:FlexErf", "without SELECT_TF_OPS"),
        ("CUSTOM:Mystery", r"midge.custom.op\('Mystery'\)"),
        ("LSH_PROJECTION", "neither TFLM nor midge"),
    ],
)
def test_an_unknown_op_is_refused_in_one_line_with_what_to_do(kind, advice):
    error = refusal(lambda b: b.op(kind, [b.input((4,))], shape=(4,)))
    assert isinstance(error, midge.UnsupportedError)
    assert re.fullmatch(rf"model: op 0 \({kind}\) .*{advice}.*", str(error))
    assert len(str(error)) < 200


def test_a_real_vela_model_is_refused():
    with pytest.raises(midge.UnsupportedError, match="made by Vela"):
        midge.load(needs.corpus("models/tflm/person_detect_vela.tflite"))


def test_an_unknown_op_stops_only_the_signatures_that_reach_it():
    b = GraphBuilder()
    train = b.subgraph()
    train.finish({"loss": train.op("CUSTOM:FlexErf", [train.input((4,))], shape=(4,))}, "train")
    model = midge.load(b.build({"y": b.op("ADD", [b.input((1,)), 1.0])}))
    assert model.run([1.0]) == 2
    assert [(each.subgraph, each.op, each.verdict) for each in model.findings] == [
        (1, "CUSTOM:FlexErf", "refuses")
    ]
    with pytest.raises(midge.UnsupportedError, match="op 0 of subgraph 1"):
        model.signature("train")


def image(b, dtype="float32", quantization=None):
    return b.input((1, 4, 4, 3), dtype, quantization)


def ones(*shape):
    return np.ones(shape, np.float32)


SAME = {"shape": (1, 4, 4, 3)}
PER_CHANNEL = Quantization([1, 2, 3], 0, axis=3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda b: b.op("MEAN", [image(b), [4]], shape=(1,)),
            "has axis 4, out of range for shape [1, 4, 4, 3]",
        ),
        (lambda b: b.op("SUM", [image(b, "int8", SCALE), [-5]], shape=(1,)), "has axis -5, out of range"),
        (lambda b: b.op("SUM", [image(b), np.array([1], np.int64)], shape=(1,)), "has int64 for its axes"),
        (lambda b: b.op("CUMSUM", [image(b), 4], **SAME), "has axis 4, out of range"),
        (lambda b: b.op("CUMSUM", [image(b), [0, 1]], **SAME), "needs exactly one number"),
        (lambda b: b.op("CUMSUM", [b.input(()), 0], shape=()), "needs at least one axis"),
        (
            lambda b: b.op(
                "CUMSUM", [image(b, "int8", Quantization(2**20)), 0], quantization=Quantization(1), **SAME
            ),
            "Give its output a larger scale",
        ),
        (
            lambda b: b.op(
                "REDUCE_MAX", [image(b, "int8", SCALE), np.int32([])], quantization=Quantization(0.2), **SAME
            ),
            "differs",
        ),
        (
            lambda b: b.op("QUANTIZE", [image(b)], dtype="int32", quantization=SCALE, **SAME),
            "has int32 for its output",
        ),
        (
            lambda b: b.op("QUANTIZE", [image(b, "int64", SCALE)], dtype="int8", quantization=SCALE, **SAME),
            "has int64",
        ),
        (
            lambda b: b.op("QUANTIZE", [image(b, "uint16", SCALE)], dtype="int8", quantization=SCALE, **SAME),
            "has uint16",
        ),
        (
            lambda b: b.op("QUANTIZE", [image(b, "int8", SCALE)], quantization=PER_CHANNEL, **SAME),
            "a scale per channel",
        ),
        (
            lambda b: b.op("QUANTIZE", [image(b, "int8", PER_CHANNEL)], quantization=SCALE, **SAME),
            "a scale per channel",
        ),
        (lambda b: b.op("QUANTIZE", [image(b)], dtype="int8", **SAME), "has no scale"),
        (
            lambda b: b.op("QUANTIZE", [image(b)], dtype="int8", quantization=Quantization(0), **SAME),
            "a scale of 0",
        ),
        (lambda b: b.op("ADD", [image(b), ones(2)], **SAME), "do not broadcast"),
        (lambda b: b.op("CONV_2D", [image(b), ones(3, 1, 1, 2)], **SAME), "channels do not fit"),
        (lambda b: b.op("CONV_2D", [image(b), ones(3, 1, 1, 3), ones(2)], **SAME), "do not fit its bias"),
        (lambda b: b.op("CONV_2D", [image(b), ones(3, 1, 1, 3)], stride_w=0, **SAME), "stride_w 0"),
        (lambda b: b.op("CONV_2D", [image(b)], **SAME), "lacks its weights"),
        (lambda b: b.op("PAD", [image(b), [[0, 0], [-1, 1], [0, 0], [0, 0]]], **SAME), "negative"),
    ],
)
def test_an_op_that_cannot_be_right_is_refused_by_name_and_cause(build, message):
    text = str(refusal(build))
    assert text.startswith("model: op 0 (")
    assert message in text
