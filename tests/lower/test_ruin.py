"""Scales that leave a tensor no values are named, and following the advice brings the values back."""

import numpy as np
import pytest

import midge
from midge import Quantization as Q
from midge.formats.tflite import read_bytes
from midge.lower.ruin import ruins
from tests.support import needs
from tests.support.sketches import fed, held, model_of, ones, op

SCORES = op("LOGISTIC", fed((1, 64), "int8", Q(0.1)), quantization=Q(1 / 256, -128))
LOWEST = float(np.finfo(np.float32).min)


def warnings(model):
    return list(ruins(read_bytes(model)))


def joined(largest):
    """Boxes that reach `largest`, and then scores."""
    shared = Q(largest / 255, -128)
    scores = op("QUANTIZE", SCORES, quantization=shared)
    return model_of(op("CONCATENATION", fed((1, 4), "int8", shared), scores, axis=1))


def distinct_scores(model):
    logits = np.arange(-32, 32, dtype=np.int8)[np.newaxis]
    return len(np.unique(midge.load(model, engine="reference").run(np.zeros((1, 4), np.int8), logits)[0, 4:]))


def test_scores_under_the_scale_of_boxes():
    (warning,) = warnings(joined(320))
    assert "can then only be 0 or 1.25." in warning and "bring them to one range" in warning
    assert distinct_scores(joined(320)) == 2
    assert not warnings(joined(1)) and distinct_scores(joined(1)) == 64


def padded(constant):
    scale = Q(-constant / 255, 127)
    pad = op(
        "PADV2", fed((1, 2, 2, 1), "int8", scale), [[0, 0], [1, 1], [1, 1], [0, 0]], held(-128, "int8", scale)
    )
    return pad, op(
        "CONV_2D", pad, ones((1, 1, 1, 1), "int8", Q(0.01)), quantization=Q(0.05), shape=(1, 4, 4, 1)
    )


def test_padding_with_the_lowest_float():
    pad, convolved = map(model_of, padded(LOWEST))
    (warning,) = warnings(pad)
    assert "scale of 1.3e+36" in warning and "the constant -3.4e+38" in warning
    with pytest.raises(
        midge.ModelError, match=r"scale of 1.3e\+36, set by the constant -3.4e\+38 .* \(PADV2\). Replace"
    ):
        midge.load(convolved)
    cured = model_of(padded(-10)[1])
    assert not warnings(cured) and not midge.load(cured, engine="reference").findings


@pytest.mark.corpus
def test_trained_models_draw_no_warning():
    paths = [
        *needs.corpus("converted").glob("*.tflite"),
        *needs.corpus("models/mlperf-tiny").glob("*.tflite"),
    ]
    assert [path.name for path in paths if warnings(path.read_bytes())] == []
