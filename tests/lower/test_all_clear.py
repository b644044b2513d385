"""Models that TFLM runs without complaint, and gets wrong. None may pass for sound."""

import numpy as np
import pytest

import midge
from fuzz.storage import schema, stored
from midge import Quantization as Q
from tests.support import needs, oracles
from tests.support.engines import reference
from tests.support.sketches import fed, held, model_of, ones, op

ONE_TO_FOUR, UNIT = [[1, 2, 3, 4]], fed((1, 4), "int8", Q(1))


def findings(model):
    return midge.load(model, engine="reference").findings


def answers(model, *inputs):
    """midge's and TFLM's."""
    return [judge(model, [list(inputs)])[0][0].ravel().tolist() for judge in (reference, oracles.tflm)]


def test_weights_behind_the_flatbuffer():
    inside = model_of(op("FULLY_CONNECTED", fed((1, 4)), held([[1] * 4, [2] * 4], "float32")))
    behind = stored(inside, lambda model: [model.buffers[model.subgraphs[0].tensors[1].buffer]])
    (finding,) = findings(behind)
    assert finding.verdict == "wrong" and "behind the flatbuffer" in finding.cause and not findings(inside)
    ours, theirs = answers(behind, np.float32(ONE_TO_FOUR))
    assert ours == [10, 20] != theirs


def test_a_matrix_with_a_scale_per_channel():
    model = model_of(op("BATCH_MATMUL", UNIT, ones((4, 2), "int8", Q([1, 2], 0, 1))))
    (finding,) = findings(model)
    assert finding.verdict == "wrong" and "only the first" in finding.cause
    assert answers(model, np.int8(ONE_TO_FOUR)) == [[10, 20], [10, 10]]


def test_packing_values_of_two_scales():
    model = model_of(op("PACK", fed((1,), "int8", Q(0.1)), fed((1,), "int8", Q(0.01)), values_count=2))
    (finding,) = findings(model)
    assert finding.verdict == "wrong" and "does not rescale" in finding.cause
    assert answers(model, np.int8([100]), np.int8([100])) == [[100, 100]] * 2  # 1.0 is 10 steps of 0.1


def test_weights_with_a_zero_point():
    weights = held(np.full((1, 1, 1, 4), 41), "int8", Q(1, 40))
    model = model_of(op("CONV_2D", fed((1, 1, 1, 4), "int8", Q(1)), weights, quantization=Q(5)))
    (finding,) = findings(model)
    assert finding.verdict == "wrong" and "zero point for its weights" in finding.cause
    assert answers(model, np.int8([[ONE_TO_FOUR]])) == [[82]] * 2  # the sum, 10, is 2 steps of 5


@pytest.mark.parametrize(
    ("path", "kind", "build"),
    [
        ("tflm/dtln_noise_suppression", "UNIDIRECTIONAL_SEQUENCE_LSTM", "CMSIS-NN"),
        ("lyra/soundstream_encoder", "CONV_2D", "esp-nn"),
    ],
)
def test_what_only_a_vendors_kernels_get_wrong(path, kind, build):
    found = findings(needs.corpus(f"models/{path}.tflite"))
    assert {(each.op, each.verdict, each.build) for each in found if each.build} == {(kind, "wrong", build)}


@pytest.mark.parametrize(("size", "depth"), [(1, 4), (3, 2)])
def test_other_convolutions_suit_esp_nn(size, depth):
    weights = ones((2, size, size, depth), "int8", Q(0.1))
    assert not findings(model_of(op("CONV_2D", fed((1, 3, 3, 4), "int8", Q(0.1)), weights)))


@pytest.mark.parametrize("name", ["int2", "uint4"])
def test_a_narrow_type_is_called_by_its_name(name):
    def retype(model):
        model.subgraphs[0].tensors[0].type = getattr(schema().TensorType, name.upper())

    with pytest.raises(midge.UnsupportedError, match=f"has {name} for its input"):
        midge.load(stored(model_of(op("NEG", fed((4,)))), retype))


def test_hard_swish_keeps_tflms_rounding_at_a_shift_past_int16():
    values = np.arange(-128, 128, dtype=np.int8)
    for scales in [(0.06, 50), (1e-7, 1e-7)]:
        ours, theirs = answers(
            model_of(op("HARD_SWISH", fed((256,), "int8", Q(scales[0])), quantization=Q(scales[1]))), values
        )
        assert ours == theirs
